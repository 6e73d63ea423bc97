"""Operators in C++, from the example plugin and from one that reports what it is given."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import tilecast as tc
from helpers import assert_close, assert_mentions, load, parse, raises, reopened

BUILD = Path(tc.__file__).parents[2]
MEDIAN, PROBE = BUILD / "examples/median_plugin.so", BUILD / "tests/probe_plugin.so"


def median_model(window=5):
    return parse(f"""(float[n, d] x) => (float[n, d] y) {{
        a = Relu(x)  [filter] m = com.example.Median <window = {window}> (a)  y = Add(m, x) }}""")


def expected_median(x):
    padded = np.pad(np.maximum(x, 0), [(0, 0), (2, 2)], "edge")
    return np.median(np.lib.stride_tricks.sliding_window_view(padded, 5, 1), 2) + x


def test_a_plugin_runs_is_profiled_and_is_saved(rng):
    model = load(median_model(), plugins=[MEDIAN], threads=3)
    again = reopened(model, plugins=[str(MEDIAN)])
    for shape in [(1, 1), (200, 301), (0, 4)]:
        x = rng.standard_normal(shape).astype(np.float32)
        for one in (model, again):
            assert_close(one.run({"x": x})["y"], expected_median(x))
    x = rng.standard_normal((50, 9)).astype(np.float32)
    for out, given in zip(model.run_many([{"x": x}, {"x": x.T}]), (x, x.T), strict=True):
        assert_close(out["y"], expected_median(given))
    with tc.profile() as profile:
        model.run({"x": x})
    assert "plugin" in profile.table()


def test_a_model_names_the_plugins_that_it_lacks():
    with raises(NotImplementedError, "com.example.Median"):
        load(median_model(), plugins=[PROBE])
    with raises(NotImplementedError, "com.example.Median", "median_plugin.so"):
        reopened(load(median_model(), plugins=[MEDIAN]))


def test_accepted_layouts():
    x = np.zeros((2, 3, 4, 10), np.float32)[:, ::-1, :, :5]
    wanted = [[60, 20, 5, 1], [60, 1, 15, 3], [120, -40, 10, 1], [120, -40, 10, 1]]
    for accepts, strides in enumerate(wanted):
        graph = f"""(float[a, b, c, d] x) => (int64[4] y) {{
            y = com.example.Strides <accepts = {accepts}> (x) }}"""
        model = load(parse(graph), plugins=[PROBE])
        assert model.run({"x": x})["y"].tolist() == strides
        assert (model.run({"x": x[..., ::2]})["y"][3] == 2) == (accepts == 3)


def echo(attributes):
    graph = f"(float[n] x) => (double[m, k] y) {{ [echo] y = com.example.Echo {attributes} (x) }}"
    return load(parse(graph), plugins=[PROBE, MEDIAN], threads=2)


def test_attributes_of_each_type():
    feeds = {"x": np.zeros(5, np.float32)}
    assert echo("").run(feeds)["y"].tolist() == [[-1, 0]] * 2
    model = echo('<real = 0.5, text = "abc", integers = [7, 8], reals = [0.25]>')
    for one in (model, reopened(model, plugins=[PROBE])):
        assert one.run(feeds)["y"].tolist() == [[0.5, 3, 7, 8, 0.25]] * 2
    with raises(NotImplementedError, "colour"):
        echo("<colour = 3>")


def test_what_a_plugin_throws_names_the_node():
    with raises(ValueError, "filter", "window must be odd"):
        load(median_model(4), plugins=[MEDIAN])
    model = echo('<text = "fail">')
    with raises(IndexError, "echo", "row 3 was asked to fail"):
        model.run({"x": np.zeros(400, np.float32)})
    assert model.run({"x": np.zeros(2, np.float32)})["y"].tolist() == [[-1, 4]]


def test_files_that_are_no_plugins(tmp_path):
    with pytest.raises(FileNotFoundError):
        load(median_model(), plugins=[tmp_path / "absent.so"])
    with raises(ValueError, "cannot load", "test_plugins.py"):
        load(median_model(), plugins=[__file__])
    with raises(ValueError, "is no plugin"):
        load(median_model(), plugins=[tc._core.__file__])


def test_the_command_line(tmp_path, rng):
    def invoke(*arguments):
        command = ["tilecast", *arguments]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=False)

    x = rng.standard_normal((3, 20)).astype(np.float32)
    np.save(tmp_path / "x.npy", x)
    onnx.save(median_model(), tmp_path / "model.onnx")
    assert invoke("compile", "model.onnx", "--plugin", MEDIAN, "-o", "model.tcm").returncode == 0
    run = ["run", "model.tcm", "--input", "x=x.npy", "-o", "out"]
    assert_mentions(invoke(*run).stderr, "median_plugin.so")
    assert_mentions(invoke("inspect", "model.tcm").stdout, "median_plugin.so")
    assert invoke(*run, "--plugin", MEDIAN).returncode == 0
    assert_close(np.load(tmp_path / "out/y.npy"), expected_median(x))


def test_the_example():
    script = Path(__file__).parents[2] / "examples/custom_ops.py"
    assert "equals NumPy" in subprocess.check_output([sys.executable, script, MEDIAN], text=True)
