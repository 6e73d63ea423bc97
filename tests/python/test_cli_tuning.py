"""The commands for tuning: profile, compare, and bench against a baseline."""

import json
import os
import pty
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
import tilecast as tc
from helpers import assert_mentions, noise_source, parse
from test_cli import invoke, output_of, report_of

LAYERS = """
    (float[4,16] x) => (float[4,16] y) {
        [first] a = MatMul(x, w1)   [act] b = Relu(a)
        [second] c = MatMul(b, w2)  [bias] d = Add(c, shift)
        [third] y = MatMul(d, w3) }"""
SHAPES = {"w1": (16, 16), "w2": (16, 16), "shift": (16,), "w3": (16, 16)}


def save_layers(path, fault=0.0):
    noise = noise_source(0)
    weights = {name: noise(*shape) for name, shape in SHAPES.items()}
    weights["shift"][3] += fault
    onnx.save(parse(LAYERS, weights), path)


@pytest.fixture(autouse=True)
def _beside_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_layers("model.onnx")


def comparison(arguments, status):
    result = invoke(f"compare {arguments} --json")
    assert result.returncode == status, result.stderr
    return json.loads(result.stdout)


def test_profile_prints_the_compile_summary_and_the_table_and_writes_its_files():
    text = output_of("profile model.onnx --runs 3 --threads 1 -o page.html --trace trace.json")
    assert_mentions(text, "3 kernels do the work of 5 nodes", "4x16 -> 4x16", "first", "Verdict")
    assert "second" in Path("page.html").read_text()
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert sum(event.get("cat") == "kernel" for event in events) == 9


def test_profile_as_json():
    report = report_of("profile model.onnx --runs 2 --threads 1")
    assert (report["calls"], report["flops"]) == (2, 2 * 3 * 2 * 4 * 16 * 16)
    assert min(report["limits"]["float32_gflops"], *report["limits"]["gb_per_s"].values()) > 0


def test_compare_checks_the_values_that_the_fused_graph_computes():
    report = comparison("model.onnx", 0)
    assert (report["passed"], report["first_drift"]) == (True, None)
    assert [(value["name"], value["nodes"]) for value in report["values"]] == [
        ("b", ["first", "act"]),
        ("d", ["second", "bias"]),
        ("y", ["third"]),
    ]
    assert len(comparison("model.onnx --disable epilogue", 0)["values"]) == 5


@pytest.mark.parametrize("fault", [0.5, np.nan, np.inf])
def test_a_planted_fault_is_traced_to_its_node(fault):
    save_layers("faulty.onnx", fault)
    drift = comparison("faulty.onnx --reference model.onnx", 2)["first_drift"]
    assert (drift["name"], drift["nodes"]) == ("d", ["second", "bias"])
    result = invoke("compare faulty.onnx --reference model.onnx --no-optimize")
    assert result.returncode == 2
    assert_mentions(result.stdout, 'drift is "d"', 'Made by Add "bias"')


def test_fast_precision_is_compared_with_float32():
    graph = "(float[64,256] x) => (float[64,256] y) { a = Tanh(x)  y = MatMul(a, w) }"
    onnx.save(parse(graph, {"w": noise_source(0)(256, 256)}), "wide.onnx")
    report = comparison("wide.onnx --precision fast", 0)
    assert report["tolerance"] == 1e-2
    assert report["values"][0]["error"] < 1e-6
    [product] = [
        k
        for k in report_of("profile wide.onnx --precision fast --runs 1")["kernels"]
        if k["unit"] == "matrix"
    ]
    # A CPU on which int16 gains nothing stays in float32.
    assert (report["values"][-1]["error"] > 1e-5) == (product["compute"] == "int16")


def test_the_tolerance_sets_the_status():
    save_layers("faulty.onnx", 0.5)
    assert comparison("faulty.onnx --reference model.onnx --tolerance 0.5", 0)["passed"]


def test_a_compiled_model_is_compared_with_its_source():
    output_of("compile model.onnx")
    assert len(comparison("model.tcm --reference model.onnx", 0)["values"]) == 3
    assert_mentions(invoke("compare model.tcm").stderr, "model.tcm", "--reference")


def test_compare_with_expected_files():
    x = np.ones((4, 16), np.float32)
    np.save("x.npy", x)
    y = tc.load("model.onnx").run({"x": x})["y"].astype(np.float64)

    def against(expected, status):
        np.save("y.npy", expected)
        [value] = comparison("model.onnx --input x=x.npy --expected y=y.npy", status)["values"]
        return value

    assert against(y, 0)["error"] == 0
    assert against(y * 1.25, 2)["error"] == pytest.approx(0.2)
    assert_mentions(against(y.T, 2)["mismatch"], "[4,16]", "[16,4]")
    assert_mentions(invoke("compare model.onnx --expected z=y.npy").stderr, '"z"', '"y"')


def test_integers_must_be_equal_and_equal_infinities_agree():
    graph = "(int64[2] n, float[2] x) => (int64[2] m, float[2] y) { m = Neg(n)  y = Log(x) }"
    onnx.save(parse(graph), "edges.onnx")
    np.save("n.npy", [10**9, 1])
    np.save("m.npy", [-(10**9), -2])
    np.save("x.npy", np.float32([0, -1]))
    assert comparison("edges.onnx --input x=x.npy", 0)["passed"]
    drift = comparison("edges.onnx --input n=n.npy --expected m=m.npy", 2)["first_drift"]
    assert drift["mismatch"] == "element 1 is -1, not -2"


def test_bench_pairs_kernels_with_those_of_a_baseline():
    output_of("bench model.onnx --runs 9 --threads 1 --no-optimize --save base.json")
    base = json.loads(Path("base.json").read_text())
    assert len(base["kernels"]) == 5
    assert min(base["runs_per_s"], base["arena_bytes"], base["peak_resident_bytes"]) > 0
    # No noise can hide a baseline of an hour.
    base["p50_ms"] = base["kernels"][0]["time"]["ms"] = 3.6e6
    Path("base.json").write_text(json.dumps(base))

    against = report_of("bench model.onnx --runs 9 --threads 1 --baseline base.json")["baseline"]
    assert (against["change"], len(against["kernels"])) == ("faster", 3)
    top = against["kernels"][0]
    assert (top["nodes"], top["change"]) == (["first", "act"], "faster")
    assert (top["kernels_before"], top["kernels_after"]) == (["matmul", "elementwise"], ["matmul"])
    text = output_of("bench model.onnx --runs 9 --threads 2 --baseline base.json")
    assert_mentions(
        text, "which had", "1 threads", "P99", "faster", "matmul + elementwise -> matmul"
    )


@pytest.mark.parametrize("content", ["", "{", "[1]", '{"p50_ms": "slow"}'])
def test_a_damaged_baseline_is_refused(content):
    Path("base.json").write_text(content)
    result = invoke("bench model.onnx --baseline base.json")
    assert (result.returncode, result.stdout) == (1, "")
    assert_mentions(result.stderr, "base.json", "--save")


def test_progress_shows_only_on_a_terminal():
    assert invoke("bench model.onnx --runs 4").stderr == ""
    ours, theirs = pty.openpty()
    command = ["tilecast", "bench", "model.onnx", "--runs", "4"]
    environment = {**os.environ, "TERM": "xterm"}
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=theirs, env=environment, check=True)
    os.write(theirs, b"$")
    shown = b""
    while not shown.endswith(b"$"):
        shown += os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert_mentions(shown.decode(), "Loading", "Timing [", "100%")
    assert shown.endswith(b"\r\x1b[K$")
