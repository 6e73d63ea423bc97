"""Models on the GPU: where values lie, replays, errors, files, profiles and the command line."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tilecast as tc
from gpu import EMULATED, assert_same, up
from helpers import Graph, assert_close, load, raises, reopened


@pytest.fixture
def encoder(noise):
    """The ONNX model of an embedding, a layer and a norm, its output's name, and its formula."""
    table, w, bias = noise(50, 32), noise(32, 48), noise(48)
    g = Graph()
    ids = g.input(np.zeros((1, 1), "int64"), shape=["batch", "length"], name="ids")
    y = g.Softmax(g.Tanh(g.Add(g.MatMul(g.Gather(table, ids), w), bias)))

    def formula(ids):
        powers = np.exp(np.tanh(table[ids] @ w + bias))
        return powers / powers.sum(-1, keepdims=True)

    return g.model(y), y, formula


def test_replays_follow_their_inputs_and_shapes(encoder, rng):
    onnx_model, y, formula = encoder
    model = load(onnx_model, device="cuda", buckets={"batch": [2], "length": [3]})
    held = []
    for shape in [(2, 3)] * 3 + [(5, 40)] * 3 + [(2, 3)] * 2 + [(0, 3)] * 2:
        ids = rng.integers(0, 50, shape)
        held.append((model.run({"ids": up(ids)})[y], model.run({"ids": ids})[y], ids))
    for on_gpu, on_cpu, ids in held:
        assert_close(on_cpu, formula(ids))
        assert_same(on_gpu, on_cpu)


def test_a_bad_index_in_a_replay_names_its_node_and_harms_nothing(encoder):
    onnx_model, y, formula = encoder
    model = load(onnx_model, device="cuda")
    good = np.array([[1, 2, 3]])
    for _ in range(3):
        assert_close(model.run({"ids": good})[y], formula(good))
        with raises(IndexError, "Gather_0", "index 50"):
            model.run({"ids": up(good + [0, 0, 47])})


def test_threads_and_streams_share_a_model(encoder):
    onnx_model, y, formula = encoder
    model = load(onnx_model, device="cuda")

    def serve(seed):
        with tc.stream(tc.Stream("cuda") if seed % 2 else None):
            for ids in np.random.default_rng(seed).integers(0, 50, (6, 2, 2 + seed % 3)):
                assert_close(model.run({"ids": ids[:, ::-1]})[y], formula(ids[:, ::-1]))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(serve, range(6)))


def test_one_file_serves_both_devices(encoder):
    onnx_model, y, formula = encoder
    feeds = {"ids": np.array([[4, 9]])}
    model = load(onnx_model, device="cuda")
    np.testing.assert_array_equal(reopened(model, device="cuda").run(feeds)[y], model.run(feeds)[y])
    assert_close(reopened(model, device="cpu").run(feeds)[y], formula(feeds["ids"]))
    fast = reopened(load(onnx_model, device="cpu"), device="cuda", precision="fast")
    assert "cuBLASLt tf32" in [step["algorithm"] for step in fast.plan(feeds)["steps"]]
    with raises(ValueError, "ids", "loaded for the CPU"):
        load(onnx_model, device="cpu").run({"ids": up(feeds["ids"])})


def test_a_state_stays_on_the_gpu():
    g = Graph()
    past = g.input(np.zeros((1, 0)), shape=[1, "past"], name="past")
    present = g.Concat(past, g.input(np.zeros((1, 1)), name="x"), axis=1)
    total = g.ReduceSum(present, keepdims=0)
    model = load(g.model(total, present), device="cuda")
    state = model.state({"past": present})
    sums = [model.run({"x": np.float32([[i]])}, state=state)[total].item() for i in range(4)]
    assert sums == [0, 1, 3, 6]
    assert state.values()["past"].tolist() == [[0, 1, 2, 3]]


def test_an_operator_without_a_kernel_is_named(noise):
    g = Graph()
    y = g.Det(g.input(noise(2, 3, 3)))
    with raises(NotImplementedError, "Det_0", "CUDA back end lacks"):
        load(g.model(y), device="cuda").run(g.feeds)


def test_the_command_line_runs_and_profiles(encoder, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(encoder[0].SerializeToString())

    def call(*words):
        command = ["tilecast", *words, path, "--device", "cuda", "--shape", "ids=2x3", "--json"]
        return json.loads(subprocess.check_output(command))

    assert call("run")["outputs"][0]["shape"] == [2, 3, 48]
    report = call("profile", "--runs", "3")
    assert report["limits"]["gpu"]
    rows = {row["kernel"]: row for row in report["kernels"]}
    assert {"upload", "gather", "matmul", "softmax", "download"} <= set(rows)
    assert "MatMul_1" in rows["matmul"]["nodes"]
    assert all(row["median_ms"] > 0 for row in rows.values())


def test_without_a_driver_or_a_gpu_the_error_says_so():
    hidden = {**os.environ, "CUDA_VISIBLE_DEVICES": ""} | (
        {"LD_LIBRARY_PATH": ""} if EMULATED else {}
    )
    code = "import tilecast as tc; assert not tc.is_available('cuda'); tc.ones(1).to('cuda')"
    result = subprocess.run(
        [sys.executable, "-c", code], env=hidden, check=False, capture_output=True, text=True
    )
    assert "NotImplementedError" in result.stderr
    assert "NVIDIA's driver" in result.stderr
