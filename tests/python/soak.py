"""A soak test: `python soak.py SECONDS`. Memory must stay flat, and every result keep its bits.

Callers share models of several thread counts, and pick at random among runs of more shapes than a
model keeps plans for, errors, timeouts, cancellations, reloads, eager calls and forks.
"""

import gc
import hashlib
import os
import pickle
import statistics
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import serving
import tilecast as tc
from helpers import load, tensor
from networks import VOCABULARY, cnn, decoder, encoder, feeds_for

CALLERS = 4
SAMPLES = 20
SIZES = {encoder: range(1, 62), decoder: range(1, 62), cnn: range(16, 77)}
OPTIONS = [{"threads": 1}, {"threads": 2, "memory_limit": 4 << 20}, {"threads": 5}]


def digest(outputs):
    return hashlib.blake2b(b"".join(value.tobytes() for value in outputs.values())).digest()


class Soak:
    def __init__(self, shapes):
        rng = np.random.default_rng(0)
        self.protos = {network: network() for network in SIZES}
        self.models = {n: [load(self.protos[n], **options) for options in OPTIONS] for n in SIZES}
        self.counter = load(serving.counter())
        self.jobs = {}
        for network, sizes in SIZES.items():
            alone = load(self.protos[network], threads=1)
            chosen = rng.permutation([(batch, size) for batch in (1, 2, 3) for size in sizes])
            requests = [feeds_for(network, rng, *shape) for shape in chosen[:shapes]]
            self.jobs[network] = [(feeds, digest(alone.run(feeds))) for feeds in requests]

    def pick(self, rng, network=None):
        network = network or rng.choice(list(SIZES))
        feeds, expected = self.jobs[network][rng.integers(len(self.jobs[network]))]
        return rng.choice(self.models[network]), feeds, expected

    def run(self, rng):
        model, feeds, expected = self.pick(rng)
        assert digest(model.run(feeds)) == expected

    def run_many(self, rng):
        network = rng.choice(list(SIZES))
        models, requests, expected = zip(*(self.pick(rng, network) for _ in range(5)), strict=True)
        assert tuple(map(digest, models[0].run_many(requests))) == expected

    def into_buffers(self, rng):
        model, feeds, expected = self.pick(rng)
        order = rng.choice(["C", "F"])
        out = {name: np.zeros_like(y, order=order) for name, y in model.run(feeds).items()}
        model.run(feeds, out=out)
        assert digest(out) == expected

    def bad_input(self, rng):
        model, feeds, _ = self.pick(rng, encoder)
        for error, ids in [(IndexError, feeds["ids"] + VOCABULARY), (ValueError, feeds["ids"] > 0)]:
            with pytest.raises(error):
                model.run(feeds | {"ids": ids})

    def bad_file(self, rng):
        contents = self.pick(rng)[0].to_bytes()
        with pytest.raises(ValueError):
            tc.load(contents[: rng.integers(len(contents))])

    def past_the_limit(self, rng):
        with pytest.raises(MemoryError):
            self.models[cnn][1].run({"image": np.zeros((1, 3, 1024, 1024), np.float32)})

    def timeout(self, rng):
        model, feeds, expected = self.pick(rng)
        try:
            assert digest(model.run(feeds, timeout=rng.uniform(0, 1e-3))) == expected
        except TimeoutError:
            assert digest(model.run(feeds)) == expected

    def cancel(self, rng):
        jobs = [self.pick(rng) for _ in range(4)]
        futures = [model.run_async(feeds) for model, feeds, _ in jobs]
        for future, (_, _, expected) in zip(futures, jobs, strict=True):
            if not (rng.random() < 0.5 and future.cancel()):
                assert digest(future.result()) == expected

    def state(self, rng):
        state, count = self.counter.state({"total": "sum"}), rng.integers(1, 50)
        self.counter.run({"trips": tensor(count)}, state=state)
        with pytest.raises(TimeoutError):
            self.counter.run({"trips": tensor(serving.FOR_EVER)}, state=state, timeout=1e-3)
        assert state.values()["total"][0] == count

    def reload(self, rng):
        network, i = rng.choice(list(SIZES)), rng.integers(len(OPTIONS))
        old = self.models[network][i]
        fresh = pickle.loads(pickle.dumps(old)) if i else load(self.protos[network], **OPTIONS[i])
        feeds, expected = self.pick(rng, network)[1:]
        assert digest(fresh.run(feeds)) == expected

    def eager(self, rng):
        # In integers for NumPy, whose BLAS hangs if another thread forks.
        x = rng.integers(-9, 9, rng.integers(1, 120, 2))
        t = tc.asarray(x).float()
        assert np.array_equal((t @ t.mT).sum(0), (x @ x.T).sum(0))

    def fork(self, rng):
        child = os.fork()
        if child == 0:
            try:
                for action in (self.run, self.cancel, self.run_many):
                    action(rng)
                os._exit(0)
            finally:
                traceback.print_exc()
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0

    def call(self, seed, seconds):
        shares = {self.run: 40, self.run_many: 4, self.into_buffers: 4, self.bad_input: 4}
        shares |= {self.timeout: 4, self.cancel: 4, self.eager: 8}
        rare = [self.bad_file, self.past_the_limit, self.state, self.reload, self.fork]
        actions = rare + [action for action, share in shares.items() for _ in range(share)]
        rng, done, end = np.random.default_rng(seed), Counter(), time.monotonic() + seconds
        while not done or time.monotonic() < end:
            for action in rng.permutation(actions):
                action(rng)
                done[action.__name__] += 1
        return done


def footprint():
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return {
        "resident MiB": pages * os.sysconf("SC_PAGESIZE") / 2**20,
        "allocated MiB": tc.memory_stats()["allocated_bytes"] / 2**20,
        "objects": sys.getallocatedblocks(),
        "threads": len(os.listdir("/proc/self/task")),
        "files": len(os.listdir("/proc/self/fd")),
    }


def soak(seconds, shapes=183, samples=SAMPLES):
    """Returns the footprint after each equal part of the time."""
    state, done, footprints = Soak(shapes), Counter(), []
    with ThreadPoolExecutor(CALLERS) as pool:
        for sample in range(samples):
            seeds = range(sample * CALLERS, (sample + 1) * CALLERS)
            done += sum(pool.map(state.call, seeds, [seconds / samples] * CALLERS), Counter())
            footprints.append(footprint())
            print(*(f"{name} {value:.1f}" for name, value in footprints[-1].items()), sep=", ")
    print(dict(done))
    return footprints


def assert_flat(footprints, slack):
    """The last quarter against the second, since the caches fill in the first."""
    quarter = len(footprints) // 4
    for name, most in slack.items():
        early = statistics.median(sample[name] for sample in footprints[quarter : 2 * quarter])
        late = statistics.median(sample[name] for sample in footprints[-quarter:])
        assert late <= early + most, f"{name} grew from {early:.1f} to {late:.1f}"


# A model's threads for futures come and go.
SLACK = {"resident MiB": 8, "allocated MiB": 4, "objects": 1000, "threads": 10, "files": 0}

if __name__ == "__main__":
    assert_flat(soak(float(sys.argv[1])), SLACK)
