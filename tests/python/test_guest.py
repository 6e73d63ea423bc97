"""A good guest: the process's share of the CPU, its other threads, and its floating-point mode."""

import ctypes
import os
import platform
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import serving
import tilecast as tc
from helpers import Graph, assert_passes_in_child, assert_same_bits, load, parse, raises, tensor
from networks import VOCABULARY, cnn, encoder, feeds_for

COUNT_THREADS = "import tilecast; print(tilecast.get_num_threads())"
DENORMAL = np.float32(2.0**-140)


def default_threads(*wrapper):
    return int(subprocess.check_output([*wrapper, sys.executable, "-c", COUNT_THREADS]))


def test_the_default_thread_count_follows_the_affinity_mask():
    cpus = os.sched_getaffinity(0)
    assert default_threads("taskset", "-c", str(min(cpus))) == 1
    assert default_threads() <= len(cpus)


@pytest.mark.parametrize(
    ("files", "quota"),
    [
        ({"cpu.max": "150000 100000"}, 1),
        ({"cpu.max": "20000 100000"}, 1),
        ({"cpu.max": "200000 100000"}, 2),
        ({"cpu.max": "max 100000"}, None),
        ({"cpu.cfs_quota_us": "50000", "cpu.cfs_period_us": "50000"}, 1),
        ({"cpu.cfs_quota_us": "-1", "cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_the_default_thread_count_follows_the_cgroups_quota(tmp_path, files, quota):
    """A folder of the test's stands for the cgroups, in a mount namespace of the child's own."""
    isolated = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*isolated, "true"], capture_output=True, check=False).returncode != 0:
        pytest.skip("this user may not make namespaces")
    mocked = [*isolated, "sh", "-c", 'mount --bind "$0" /sys/fs/cgroup && exec "$@"', tmp_path]
    cores = default_threads(*mocked)
    with open("/proc/self/cgroup") as groups:
        folder = tmp_path / groups.readline().split(":")[1]
    folder.mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text + "\n")
    assert default_threads(*mocked) == min(cores, quota or cores)


@pytest.mark.native
def test_an_idle_model_uses_under_a_hundredth_of_a_core(rng):
    feeds = feeds_for(cnn, rng, 2, 64)

    def in_child():
        model = load(cnn(), threads=4)
        model.run_async(feeds).result()
        model.run(feeds)
        assert len(os.listdir("/proc/self/task")) >= 4
        time.sleep(0.05)
        before = time.process_time()
        time.sleep(0.5)
        assert time.process_time() - before < 0.005

    assert_passes_in_child(in_child)


def test_all_models_share_one_pool(rng):
    feeds = feeds_for(cnn, rng, 2, 64)

    def in_child():
        before = len(os.listdir("/proc/self/task"))
        for threads in (3, 2, 3, 1):
            load(cnn(), threads=threads).run(feeds)
        assert len(os.listdir("/proc/self/task")) == before + 2

    assert_passes_in_child(in_child)


@pytest.mark.parametrize("call", ["run", "run_many", "plan", "load", "to_bytes", "eager"])
def test_long_calls_release_the_interpreter(noise, call):
    contents, x = (
        serving.perceptron(noise)[0].SerializeToString(),
        tc.tensor(tensor(noise(512, 128))),
    )
    model, feeds, calls = tc.load(contents), {"x": x}, []
    work = {
        "run": lambda: model.run(feeds),
        "run_many": lambda: model.run_many([feeds]),
        "plan": lambda: model.plan(feeds),
        "load": lambda: tc.load(contents),
        "to_bytes": model.to_bytes,
        "eager": lambda: x @ x.T,
    }[call]
    work()

    def in_child():
        sys.setswitchinterval(1000)  # So that only a release lets the other thread go on.
        other = threading.Timer(0.01, calls.clear)
        other.start()
        while not other.finished.is_set():
            assert len(calls) < 100_000
            calls.append(work() is None)

    assert_passes_in_child(in_child)


def test_a_model_keeps_the_plans_of_the_last_128_shapes():
    model = load(parse("(float[n] x) => (float[n] y) { y = Relu(x) }"))

    def planned(sizes):
        with tc.profile() as profile:
            for n in sizes:
                model.run({"x": np.zeros(n, np.float32)})
        return profile.report()["plan_misses"]

    assert planned(range(1, 301)) == 300
    assert planned(range(300, 0, -1)) == 300 - 128


@pytest.mark.native
def test_the_pool_keeps_a_bounded_share_of_what_is_freed():
    for size, count in [(1 << 18, 300), (1 << 28, 6)]:
        blocks = [tc.empty(size, dtype=tc.uint8) for _ in range(count)]
        tc.empty_cache()
        blocks.clear()
        assert 0 < tc.memory_stats()["cached_bytes"] <= min(64 * size, 1 << 30)
    tc.empty_cache()


class FloatEnvironment:
    """The thread's floating-point control word, through glibc's fenv_t."""

    # The word's place there, its bits that are no status flags, rounding upwards, and flushing.
    WORD, CONTROL, UPWARDS, FLUSH = {
        "x86_64": (7, ~0x3F, 0x4000, 0x8040),
        "aarch64": (0, ~0, 1 << 22, 1 << 24),
    }[platform.machine()]

    def __init__(self):
        self.libm, self.words = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()

    def get(self):
        assert self.libm.fegetenv(self.words) == 0
        return self.words[self.WORD] & self.CONTROL

    def set(self, word):
        self.words[self.WORD] = word
        assert self.libm.fesetenv(self.words) == 0


@pytest.mark.parametrize("mode", ["UPWARDS", "FLUSH"])
def test_the_callers_floating_point_mode_changes_nothing_and_is_kept(rng, mode):
    tiny = parse("(float[1] x) => (float[1] y) { y = Mul(x, w) }", {"w": [DENORMAL]})
    cases = [(network(), feeds_for(network, rng, 2, 33)) for network in (cnn, encoder)]
    cases.append((tiny, {"x": tensor([3.0])}))
    expected = [load(proto).run(feeds) for proto, feeds in cases]
    assert expected[2]["y"] == 3 * 2.0**-140, "only matrix kernels flush"
    x = tc.tensor(tensor(rng.standard_normal((200, 300))))
    eager = {"y": tc.exp(x @ x.T / 300).numpy()}

    def in_child():
        environment = FloatEnvironment()
        wanted = environment.get() | getattr(environment, mode)
        environment.set(wanted)
        for (proto, feeds), outputs in zip(cases, expected, strict=True):
            model = load(proto, threads=3)
            assert_same_bits(model.run(feeds), outputs)
            assert_same_bits(model.run_async(feeds).result(), outputs)
        assert_same_bits({"y": tc.exp(x @ x.T / 300).numpy()}, eager)
        with raises(IndexError):
            load(cases[1][0]).run(cases[1][1] | {"ids": cases[1][1]["ids"] + VOCABULARY})
        with raises(TimeoutError):
            load(serving.one_kernel()).run(serving.tokens(50_000), timeout=0.02)
        assert environment.get() == wanted

    assert_passes_in_child(in_child)


# name: (the shape of the input, that of the weights, the operator, its attributes)
WEIGHTED = {
    "one_row": ((1, 300), (300, 200), "MatMul", {}),
    "one_column": ((300, 200), (200, 1), "MatMul", {}),
    "matmul": ((50, 300), (300, 200), "MatMul", {}),
    "gemm": ((2, 300), (200, 300), "Gemm", {"transB": 1}),
    "conv": ((1, 3, 20, 20), (16, 3, 5, 5), "Conv", {}),
    "grouped": ((1, 32, 9, 9), (32, 8, 3, 3), "Conv", {"group": 4}),
    "depthwise": ((1, 32, 20, 20), (32, 1, 3, 3), "Conv", {"group": 32}),
    "wide_depthwise": ((1, 32, 20, 20), (32, 1, 2, 9), "Conv", {"group": 32}),
    "winograd": ((1, 96, 28, 28), (96, 96, 3, 3), "Conv", {"pads": [1] * 4}),
    "transposed": ((1, 16, 9, 9), (16, 16, 2, 2), "ConvTranspose", {"strides": [2, 2]}),
}


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize("name", WEIGHTED)
def test_matrix_kernels_read_denormal_weights_as_zero(name, constant):
    """That is what spares them a CPU's slow path. Otherwise these sums would be about 1e-11."""
    shape, weights, op, attributes = WEIGHTED[name]
    g = Graph()
    x, w = g.input(np.full(shape, 1e30)), g.operand(np.full(weights, DENORMAL), constant)
    y = g.node(op, x, w, **attributes)
    assert not load(g.model(y)).run(g.feeds)[y].any()


@pytest.mark.parametrize("op", ["Mul", "LayerNormalization"])
def test_denormal_factors_are_multiplied_exactly_in_float64(noise, op):
    g = Graph()
    x, w = noise(5, 70), tensor(noise(70) * np.where(np.arange(70) % 2, 1, 2.0**-135))
    y = g.node(op, g.input(x), w)
    model, plain = load(g.model(y)), load(g.model(y), disable=["denormals"])
    outputs = model.run(g.feeds)
    assert model.plan(g.feeds)["steps"] != plain.plan(g.feeds)["steps"]
    assert_same_bits(outputs, plain.run(g.feeds))
    assert outputs[y][:, ::2].any()
