""".npy inputs in every form that NumPy writes, and the refusal of all else."""

import subprocess

import numpy as np
import onnx
import pytest
from helpers import DTYPES, EXACT, Graph, assert_close, assert_mentions, sample


def copy_through(folder, arrays):
    """Runs a model that hands on inputs like `arrays`, from the files NAME.npy."""
    g = Graph()
    copies = [g.Identity(g.input(x, x.dtype.name, name=name)) for name, x in arrays.items()]
    onnx.save(g.model(*copies), folder / "copy.onnx")
    inputs = [word for name in arrays for word in ("--input", f"{name}={name}.npy")]
    command = ["tilecast", "run", "copy.onnx", *inputs, "-o", "out"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    return result, [folder / "out" / f"{name}.npy" for name in copies]


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)], ids=str)
@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("order", "CF")
def test_every_dtype_order_and_version(rng, tmp_path, version, byte_order, order):
    arrays = {dtype: sample(rng, dtype, 2, 3, 4) for dtype in DTYPES}
    for name, x in arrays.items():
        with (tmp_path / f"{name}.npy").open("wb") as file:
            np.lib.format.write_array(
                file, x.astype(x.dtype.newbyteorder(byte_order), order), version
            )
    result, files = copy_through(tmp_path, arrays)
    assert result.returncode == 0, result.stderr
    for x, file in zip(arrays.values(), files, strict=True):
        assert np.load(file).dtype == x.dtype
        assert_close(np.load(file), x, EXACT)


def with_header(text, major=1):
    return b"\x93NUMPY" + bytes([major, 0, len(text), 0]) + text.encode() + b"\1\2\3\4\5\6"


def test_a_header_of_another_writer(tmp_path):
    header = '{"shape":(2L,3L),"fortran_order":True,"descr":"<u1"}'
    (tmp_path / "x.npy").write_bytes(with_header(header))
    _, [file] = copy_through(tmp_path, {"x": np.zeros((2, 3), np.uint8)})
    assert np.load(file).tolist() == [[1, 3, 5], [2, 4, 6]]


def assert_refused(folder, fact):
    result, _ = copy_through(folder, {"x": np.zeros(2, np.uint8)})
    assert result.returncode == 1
    assert_mentions(result.stderr, "x.npy", fact)


@pytest.mark.parametrize(
    ("dtype", "name"),
    [
        ("c8", "complex"),
        ("U3", "string"),
        ("S3", "bytes"),
        ("O", "object"),
        ("M8[s]", "datetime"),
        ("m8[s]", "timedelta"),
        ("V4", "void"),
        ("longdouble", "long double"),
        ([("shape", "f4")], "structured"),
    ],
    ids=str,
)
def test_other_dtypes_are_refused_by_name(tmp_path, dtype, name):
    np.save(tmp_path / "x.npy", np.zeros(2, dtype))
    assert_refused(tmp_path, name)


@pytest.mark.parametrize(
    ("shape", "major", "fact"),
    [
        ("(2,)", 4, "version 4"),
        ("(1.2,)", 1, 'lacks a ")"'),
        ("(-2,)", 1, "negative"),
        ("(1000000000000,)", 1, "truncated"),
        (f"({2**64},)", 1, "64 bits"),
        (str((2**32,) * 2), 1, "too many elements"),
        (str((1,) * 13), 1, "12 axes"),
    ],
)
def test_a_bad_header_is_refused(tmp_path, shape, major, fact):
    header = f"{{'descr': '|u1', 'fortran_order': False, 'shape': {shape}}}"
    (tmp_path / "x.npy").write_bytes(with_header(header, major))
    assert_refused(tmp_path, fact)


def test_an_archive_is_refused(tmp_path):
    with (tmp_path / "x.npy").open("wb") as file:
        np.savez(file, x=np.zeros(2, np.uint8))
    assert_refused(tmp_path, ".npz")
