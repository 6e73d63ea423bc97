"""ViT-Base at batch 8 beside eager PyTorch: reshaping, latency, throughput and memory."""

import argparse
import ctypes
import gc
import itertools
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tilecast as tc
import tilecast.torch
import torch

from bench import networks, suite
from bench.networks import Network
from bench.pytorch import common

ENGINES = ("eager", "backend", "export")
CASE = suite.IMAGE_CASES[1]
RESHAPES = re.compile(
    r"aten::(_unsafe_view|view|reshape|flatten|t|transpose|permute|expand|select|slice|unsqueeze"
    r"|contiguous|clone)$"
)
MIB = 2**20


def prepare(
    network: Network, engine: str, ready: Callable[[], None] = lambda: None
) -> Callable[[], Any]:
    """`ready` is called when compiling is over, before the first run."""
    (x,) = networks.make_inputs(network, CASE).values()
    if engine == "export":
        model = tilecast.torch.export(network, x)
        ready()
        return partial(model.run, {model.inputs[0].name: x})
    for weights in network.parameters():
        weights.sum()  # They are mapped from their file, and resident once they have been read.
    if engine == "eager":
        ready()
        return partial(network.forward, x)

    def backend(*args: Any) -> Any:
        compiled, calls = tilecast.torch.backend(*args), itertools.count()

        def call(*inputs: Any) -> Any:
            if next(calls) == 0:
                ready()
            return compiled(*inputs)

        return call

    return partial(torch.compile(network, backend=backend, fullgraph=True), x)


def status_bytes(key: str) -> int:
    return int(Path("/proc/self/status").read_text().split(key + ":")[1].split()[0]) * 1024


def eager_profile(run: Callable[[], Any]) -> tuple[float, float]:
    """The milliseconds in views and layout copies, and the most bytes of tensors alive at once."""
    with torch.profiler.profile(profile_memory=True) as profile:
        run()

    def is_outermost(event: Any) -> bool:
        parent = event.cpu_parent
        return parent is None or (not RESHAPES.match(parent.name) and is_outermost(parent))

    reshapes = [e for e in profile.events() if RESHAPES.match(e.name) and is_outermost(e)]
    changes = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    live = itertools.accumulate(e.nbytes() for e in sorted(changes, key=lambda e: e.start_ns()))
    return sum(event.cpu_time_total for event in reshapes) / 1e3, max(live)


def tilecast_profile(run: Callable[[], Any]) -> tuple[float, float]:
    """The same, where all of the arena counts as alive."""
    with tc.profile() as profile:
        run()
    report = profile.report()
    copies = sum(kernel["time_ms"] for kernel in report["kernels"] if kernel["copy_cause"])
    return copies, report["arena_bytes"]


def memory(engine: str) -> str:
    """What is held is the growth of the process's peak anonymous memory over a few runs."""
    before: dict[str, int] = {}

    def ready() -> None:
        gc.collect()
        tc.empty_cache()
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        before.update({key: status_bytes(key) for key in ("VmHWM", "RssFile")})

    network = common.build(suite.VIT)  # It stays: unmapping its file would count as growth.
    with torch.no_grad():
        run = prepare(network, engine, ready)
        for _ in range(4):
            run()
        peak, code = (status_bytes(key) - value for key, value in before.items())
        _, live = (eager_profile if engine == "eager" else tilecast_profile)(run)
    held = peak - code
    return f"held {held / MIB:.1f} MiB, live {live / MIB:.1f}, beyond {(held - live) / MIB:.1f}"


def speed(rounds: int) -> None:
    network = common.build(suite.VIT)
    runs = {engine: prepare(network, engine) for engine in ENGINES}
    common.take_turns(runs, 1, 0.01)
    for engine, samples in common.take_turns(runs, rounds, 0.01).items():
        p50, p99 = np.percentile(samples, [50, 99])
        reshaping, _ = (eager_profile if engine == "eager" else tilecast_profile)(runs[engine])
        print(
            f"{engine:8} reshaping {reshaping:.2f} ms, median {p50:.0f} ms, P99 {p99:.0f} ms, "
            f"{CASE.images / np.mean(samples) * 1e3:.2f} pictures/s"
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.pytorch.workload", description=__doc__)
    parser.add_argument("--only", choices=("speed", "memory"))
    parser.add_argument("--rounds", type=int, default=20)
    arguments = parser.parse_args()
    if arguments.only != "memory":
        with torch.no_grad():
            speed(arguments.rounds)
    if arguments.only != "speed":
        for engine in ENGINES:
            print(f"{engine:8} {common.in_new_process(memory, engine)}", flush=True)


if __name__ == "__main__":
    main()
