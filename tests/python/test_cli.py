"""The command line: run, inspect and bench, and how they fail."""

import json
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
import tilecast as tc
from helpers import (
    DTYPES,
    EXACT,
    assert_close,
    assert_mentions,
    assert_same_bits,
    parse,
    sample,
    tensor,
)
from networks import cnn, encoder, feeds_for

MODELS = {
    "model.onnx": """
        (float[batch,3] pixels, float[3] shift) => (float[batch,3] total, int64[2] dims) {
            a = Add(pixels, shift)  total = Add(a, shift)  dims = Shape(pixels) }""",
    "odd.onnx": "(float[2] x) => (float[2] y) { a = Frobnicate(x)  b = Relu(a)  y = Quux(b) }",
}


@pytest.fixture(autouse=True)
def _in_a_folder_of_models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, graph in MODELS.items():
        onnx.save(parse(graph), name)


def invoke(arguments):
    command = ["tilecast", *arguments.split()]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)


def output_of(arguments):
    result = invoke(arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def report_of(arguments):
    return json.loads(output_of(f"{arguments} --json"))


def run(arguments):
    outputs = report_of(f"run {arguments} -o out")["outputs"]
    return {output["name"]: np.load(output["file"]) for output in outputs}


def described(values):
    return [(value["name"], value["dtype"], value["shape"]) for value in values]


def test_run_writes_each_output_and_reports_it(noise):
    pixels, shift = noise(4, 3), noise(3)
    np.save("p.npy", tensor(pixels))
    np.save("s.npy", tensor(shift))
    report = report_of("run model.onnx --input pixels=p.npy --input shift=s.npy -o out")
    assert described(report["outputs"]) == [("total", "float32", [4, 3]), ("dims", "int64", [2])]
    for output in report["outputs"]:
        assert Path(output["file"]).samefile(f"out/{output['name']}.npy")
    assert_close(np.load("out/total.npy"), pixels + 2 * shift)
    assert_close(np.load("out/dims.npy"), [4, 3])


def test_run_gives_the_same_bits_as_python(rng):
    onnx.save(cnn(), "cnn.onnx")
    feeds = feeds_for(cnn, rng, 2, 20)
    np.save("image.npy", feeds["image"])
    outputs = run("cnn.onnx --input image=image.npy --threads 2")
    assert_same_bits(outputs, tc.load("cnn.onnx").run(feeds))


@pytest.mark.parametrize(
    ("dtype", "shape", "order"),
    [(dtype, (2, 3), "C") for dtype in DTYPES]
    + [("float32", shape, "F") for shape in [(), (5,), (0, 3), (2, 3, 4)]],
    ids=str,
)
def test_npy_files_round_trip(rng, dtype, shape, order):
    onnx_name = {"float32": "float", "float64": "double"}.get(dtype, dtype)
    onnx.save(parse(f"({onnx_name}[] x) => ({onnx_name}[] y) {{ y = Identity(x) }}"), "copy.onnx")
    x = sample(rng, dtype, *shape).copy(order)
    np.save("x.npy", x)
    y = run("copy.onnx --input x=x.npy")["y"]
    assert y.dtype == dtype
    assert_close(y, x, EXACT)


def test_inputs_not_given_are_seeded_with_dynamic_axes_of_one():
    outputs = run("model.onnx")
    assert outputs["total"].shape == (1, 3)
    assert np.isfinite(outputs["total"]).all()
    assert len(np.unique(outputs["total"])) == 3
    assert_same_bits(run("model.onnx"), outputs)


def test_shape_sets_the_size_of_seeded_inputs_and_token_ids_stay_in_range():
    onnx.save(encoder(), "encoder.onnx")
    hidden, _ = run("encoder.onnx --shape ids=2x9 --shape mask=2x9").values()
    assert hidden.shape[:2] == (2, 9)
    assert np.isfinite(hidden).all()


def test_inspect():
    report = report_of("inspect model.onnx")
    image = ("float32", ["batch", 3])
    assert described(report["inputs"]) == [("pixels", *image), ("shift", "float32", [3])]
    assert described(report["outputs"]) == [("total", *image), ("dims", "int64", [2])]
    assert report["operators"] == {"Add": 2, "Shape": 1}
    assert report["unsupported"] == []


def test_inspect_succeeds_and_lists_everything_unsupported():
    report = report_of("inspect odd.onnx")
    assert report["operators"] == {"Frobnicate": 1, "Relu": 1, "Quux": 1}
    assert len(report["unsupported"]) == 2
    assert_mentions("\n".join(report["unsupported"]), "Frobnicate", "Quux")


def test_bench():
    report = report_of("bench model.onnx --runs 7 --threads 2 --shape pixels=500x3")
    assert (report["runs"], report["threads"]) == (7, 2)
    assert 0 <= report["p50_ms"] <= report["p99_ms"]


@pytest.mark.parametrize(
    ("arguments", "facts"),
    [
        ("--help", ["run", "inspect", "bench"]),
        ("run model.onnx", ["total", "dims", "float32"]),
        ("inspect model.onnx", ["pixels", "batch", "float32", "total", "Add"]),
        ("inspect odd.onnx", ["Frobnicate", "Quux"]),
        ("bench model.onnx --runs 3", ["ms"]),
    ],
)
def test_plain_text_output(arguments, facts):
    assert_mentions(output_of(arguments), *facts)


@pytest.mark.parametrize(
    ("arguments", "facts"),
    [
        ("run absent.onnx", ["absent.onnx"]),
        ("inspect absent.onnx", ["absent.onnx"]),
        ("bench absent.onnx", ["absent.onnx"]),
        ("inspect blank.onnx", ["blank.onnx", "empty"]),
        ("run odd.onnx", ["Frobnicate", "Quux"]),
        ("run model.onnx --input pixels=absent.npy", ["absent.npy"]),
        ("run model.onnx --input pixels=odd.onnx", ["odd.onnx"]),
        ("run model.onnx --input pixels=cut.npy", ["cut.npy"]),
        ("run model.onnx --input pixels=doubles.npy", ["pixels", "float64", "float32"]),
        ("run model.onnx --input image=floats.npy", ["image", "pixels"]),
        ("run model.onnx --shape image=2x3", ["image", "pixels"]),
        ("run model.onnx --shape pixels=2x17", ["pixels", "17"]),
        ("run model.onnx --shape pixels=2xwide", ["wide"]),
        ("run model.onnx --sideways", ["--sideways"]),
    ],
)
def test_an_error_goes_to_stderr_with_a_failing_status(arguments, facts):
    Path("blank.onnx").touch()
    np.save("doubles.npy", np.ones((2, 3)))
    np.save("floats.npy", np.ones((2, 3), np.float32))
    Path("cut.npy").write_bytes(Path("floats.npy").read_bytes()[:-4])
    result = invoke(f"{arguments} --json")
    assert result.returncode > 0, "below 0 is death by a signal"
    assert result.stdout == ""
    assert_mentions(result.stderr, *facts)
