"""Running out of memory or disk is an error, after which everything still works."""

import contextlib
import resource
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
import tilecast as tc
from helpers import Graph, assert_passes_in_child, load, parse, raises
from networks import encoder, feeds_for

MB = 1 << 20


@contextlib.contextmanager
def limited(kind, most):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (most, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


def memory_to_spare(spare):
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    return limited(resource.RLIMIT_AS, pages * resource.getpagesize() + spare)


def outer_sum():
    """Its arena holds n * n floats."""
    graph = "(float[n,1] x) => (float y) { t = Transpose(x)  p = Add(x, t)  s = Softmax(p)"
    return load(parse(graph + " y = ReduceSum <keepdims = 0> (s) }"), threads=2)


def loading(suffix):
    def prepare(folder):
        g = Graph()
        model = g.model(g.MatMul(g.input(np.ones((1, 4096))), np.full((4096, 4096), 0.1)))
        path = folder / f"model{suffix}"
        onnx.save(model, path) if suffix == ".onnx" else load(model).save(path)
        return lambda: tc.load(path).run(g.feeds)["MatMul_0"][0, 0] * 10

    return prepare


def running(folder):
    model = outer_sum()
    return lambda: model.run({"x": np.ones((4096, 1), np.float32)})["y"]


def running_in_the_background(folder):
    model = outer_sum()
    model.run_async({"x": np.ones((2, 1), np.float32)}).result()
    return lambda: model.run_async({"x": np.ones((4096, 1), np.float32)}).result()["y"]


def running_in_a_thread(folder):
    run, pool = running(folder), ThreadPoolExecutor(1)
    pool.submit(int).result()
    return lambda: pool.submit(run).result()


def eagerly(folder):
    return lambda: (tc.ones((4096, 1)) + tc.zeros((1, 4096))).mean(0).sum().item()


def on_a_stream(folder):
    def work(n=4096):
        with tc.stream(stream):
            return tc.nn.softmax((tc.ones((n, 1)) + tc.zeros((1, n))).mT, -1).sum().item()

    stream = tc.Stream()
    work(2)
    return work


@pytest.mark.native
@pytest.mark.parametrize(
    "prepare",
    [
        pytest.param(loading(".onnx"), id="onnx"),
        pytest.param(loading(".tcm"), id="tcm"),
        running,
        running_in_the_background,
        running_in_a_thread,
        eagerly,
        on_a_stream,
    ],
)
def test_running_out_of_memory(tmp_path, prepare):
    def starve_and_retry():
        work = prepare(tmp_path)
        tc.empty_cache()
        with memory_to_spare(24 * MB), pytest.raises(MemoryError):
            work()
        assert work() == pytest.approx(4096, rel=1e-3)

    assert_passes_in_child(starve_and_retry)


@pytest.mark.native
def test_idle_memory_is_given_up_before_an_allocation_fails():
    def allocate():
        tc.empty(200 * MB, dtype="uint8")
        with memory_to_spare(24 * MB):
            assert tc.empty(100 * MB, dtype="uint8").numel() == 100 * MB

    assert_passes_in_child(allocate)


@pytest.mark.parametrize("what", ["save", "export_json", "export_html", "export_chrome_trace"])
def test_a_full_disk_keeps_the_old_file(rng, tmp_path, what):
    model, path = load(encoder()), tmp_path / "file"
    with tc.profile() as profile:
        model.run(feeds_for(encoder, rng, 1, 5))
    write = getattr(model if what == "save" else profile, what)
    write(path)
    size = path.stat().st_size
    path.write_bytes(b"old")

    def fill():
        with limited(resource.RLIMIT_FSIZE, size // 2), raises(OSError, "cannot write", path):
            write(path)
        assert list(tmp_path.iterdir()) == [path]
        assert path.read_bytes() == b"old"
        write(path)

    assert_passes_in_child(fill)
    assert path.stat().st_size > size // 2


def test_the_command_line_reports_a_full_disk(tmp_path):
    onnx.save(parse("(float[999] x) => (float[999] y) { y = Neg(x) }"), tmp_path / "model.onnx")
    command, old = ["tilecast", "run", tmp_path / "model.onnx"], tmp_path / "out" / "y.npy"
    old.parent.mkdir()
    old.write_bytes(b"old")

    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    options = {"stderr": subprocess.PIPE, "text": True}
    result = subprocess.run(
        [*command, "-o", old.parent], preexec_fn=limit_files, check=False, **options
    )
    assert result.returncode == 1 and "y.npy" in result.stderr
    assert list(old.parent.iterdir()) == [old] and old.read_bytes() == b"old"
    with open("/dev/full", "w") as full:
        result = subprocess.run(command, stdout=full, check=False, **options)
    assert result.returncode == 1 and "No space left" in result.stderr
