"""Jitted kernels: their answers, and the cache that processes share."""

import os
import subprocess
import sys

import numpy as np
import pytest
import tilecast as tc
from dsl_cases import CASES, assert_matches, inputs_for, kernels, rms_norm
from helpers import DTYPES, raises, sample
from tilecast import dsl


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TILECAST_CACHE_DIR", str(tmp_path))
    return tmp_path / "kernels"


def has_vector_form(dtype):
    return str(dtype) != "float16" or tc.isa() != "baseline"


@pytest.mark.parametrize("case", CASES)
def test_jitted_formulas_equal_numpy(case, rng):
    inputs, output, reference = case("n", "d")
    op = dsl.build(inputs, output, jit=True)
    for n, d in [(70, 64), (37, 301), (20, 4200)]:
        arrays = inputs_for(op, rng, n=n, d=d)
        assert_matches(op, reference, arrays)
    compiles = case.__name__ != "product" and has_vector_form(output.dtype)
    assert kernels(op, *arrays)[-1].endswith("(jit)") == compiles


def mixed(a, b):
    """Many functions in one expression, whose every part reaches the result."""
    if a.dtype.kind == "b":
        return dsl.where(a ^ b, a.astype("float32"), (a | b).astype("int8"))
    value = dsl.where(a < b, dsl.maximum(a * b, a), dsl.minimum(a + b, b) - abs(a))
    if a.dtype.kind in "iu":
        return (value ^ (a >> 2)) + (a << b) + (a == b) + (a * 0.25).astype("int32").astype(a.dtype)
    return value + a / b + (b > 0.5) - b**3


def assert_jit_changes_nothing(inputs, outputs, arrays):
    jitted, plain = (dsl.build(inputs, outputs, jit=jit) for jit in (True, False))
    for got, expected in zip(jitted(*arrays), plain(*arrays), strict=True):
        got, expected = (np.asarray(y).astype(np.float64) for y in (got, expected))
        np.testing.assert_array_equal(got, expected)
        np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]))
    return kernels(jitted, *arrays)


@pytest.mark.parametrize("dtype", [*DTYPES, "bfloat16"])
def test_elementwise_results_are_the_interpreters(dtype, rng):
    a, b = dsl.placeholder((9, 1031), dtype), dsl.placeholder((9, 1031), dtype)
    y = dsl.compute((9, 1031), lambda i, j: mixed(a[i, j], b[i, j]))
    arrays = [sample(rng, dtype.replace("bfloat16", "float32"), 9, 1031) for _ in range(2)]
    if "float" in dtype:
        arrays[0][0, :5] = arrays[1][1, :5] = [np.nan, np.inf, -np.inf, -0.0, 6e4]
    found = assert_jit_changes_nothing([a, b], [y], [tc.asarray(x).to(dtype) for x in arrays])
    assert found == ["elementwise (jit)" if has_vector_form(dtype) else "elementwise"]


FUNCTIONS = ["sqrt", "exp", "log", "log1p", "floor", "ceil", "round", "sin", "cos", "atan"]
FUNCTIONS += ["tanh", "erf", "sigmoid", "gelu", "silu"]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_element_functions_are_the_interpreters(name, rng):
    any_float = rng.integers(0, 2**32, 3000, np.uint32).view(np.float32)
    special = [np.nan, np.inf, -np.inf, -0.0, 2**23 - 0.5, 1e-40]
    a = np.concatenate([np.arange(-999, 999) / 8, special, np.nan_to_num(any_float)], dtype="f")
    x = dsl.placeholder(a.shape)
    y = dsl.compute(a.shape, lambda i: getattr(dsl, name)(x[i]))
    assert assert_jit_changes_nothing([x], [y], [a]) == ["elementwise (jit)"]


def test_quotients_of_bytes_are_exact():
    x, a = dsl.placeholder(256, "uint8"), np.arange(256, dtype=np.uint8)
    for divisor in (255, 127.5, -3, 0, 1e-40, 3e38):
        op = dsl.build(x, dsl.compute(256, lambda i, by=divisor: x[i] / by), jit=True)
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(op(a), a.astype(np.float32) / np.float32(divisor))


def test_what_has_no_vector_form_is_left_to_the_interpreter(rng):
    x, k = dsl.placeholder((40, 50)), dsl.reduce_axis(50)
    power = dsl.compute(x.shape, lambda i, j: abs(x[i, j]) ** 1.7 + x[i, j] % 0.75)
    norm = dsl.compute(40, lambda i: dsl.max(x[i, k] * x[i, k], k) ** 0.3)
    a = rng.standard_normal((40, 50), np.float32)
    assert assert_jit_changes_nothing([x], [power, norm], [a]) == ["elementwise", "fold (jit)"]


@pytest.mark.parametrize("dtype", ["float16", "float64", "int16"])
def test_reductions_of_other_dtypes(dtype, rng):
    x, k = dsl.placeholder(("n", "d"), dtype), dsl.reduce_axis("d")
    y = dsl.compute("n", lambda i: dsl.sum(abs(x[i, k] - dsl.min(x[i, k], k)), k))
    jitted, plain = (dsl.build(x, y, jit=jit) for jit in (True, False))
    a = (9 * rng.standard_normal((83, 83))).astype(dtype)
    if dtype != "int16":
        a[5, 82] = np.nan
    for given in (a, a.T):
        np.testing.assert_allclose(jitted(given), plain(given), 1e-3)


def test_errors_are_the_interpreters():
    x = dsl.placeholder(64, "int32")
    op = dsl.build(x, dsl.compute(64, lambda i: 64 // x[i] + 1), jit=True)
    with raises(ValueError, "division by zero"):
        op(np.arange(64, dtype=np.int32))
    assert op(np.full(64, 8, np.int32)).tolist() == [9] * 64


def test_names_never_reach_the_compiler(tmp_path, monkeypatch):
    copy = tmp_path / "source.cpp"
    compiler = tmp_path / "compiler"
    compiler.write_text(
        f'#!/bin/sh\nfor a; do case $a in *.cpp) cp "$a" "{copy}";; esac; done\nexec c++ "$@"\n'
    )
    compiler.chmod(0o700)
    monkeypatch.setenv("CXX", str(compiler))
    name = 'marker"); }\n#error {} %s'
    x = dsl.placeholder(name, name=name)
    op = dsl.build(x, dsl.compute(name, lambda i: x[i] * 1.0625, name=name), jit=True)
    assert op(np.full(20, 16, np.float32)).tolist() == [17] * 20
    assert "marker" not in copy.read_text() and "#include" not in copy.read_text()


def test_without_a_compiler(monkeypatch):
    inputs, y, _ = rms_norm("n", 32)
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv("PATH", "")
    with raises(NotImplementedError, "needs a C++ compiler"):
        dsl.build(inputs, y, jit=True)
    assert dsl.build(inputs, y)(np.ones((2, 32), np.float32), np.ones(32, np.float32)).shape == (
        2,
        32,
    )


def test_a_folder_that_others_can_write_is_refused(cache):
    cache.mkdir()
    cache.chmod(0o777)
    x = dsl.placeholder(32)
    with raises(ValueError, "others can write", cache):
        dsl.build(x, dsl.compute(32, lambda i: x[i] * 1.03125), jit=True)


CHILD = """
import numpy as np
from tilecast import dsl
x, k = dsl.placeholder((4, "length")), dsl.reduce_axis("length")
op = dsl.build(x, dsl.compute(4, lambda i: dsl.mean(x[i, k] * 3, k)), jit=True, threads=1)
op.precompile(length=[128, 256])
assert op(np.ones((4, 256), np.float32)).tolist() == [3] * 4
"""


def test_processes_share_the_cache(cache):
    def run_children(count, **variables):
        command = [sys.executable, "-c", CHILD]
        children = [subprocess.Popen(command, env=os.environ | variables) for _ in range(count)]
        assert [child.wait() for child in children] == [0] * count

    run_children(2)
    files = sorted(cache.iterdir())
    assert [file.suffix for file in files] == [".so"] * 2
    run_children(1, CXX="false")  # It would fail if it were run.
    whole = files[0].read_bytes()
    files[0].write_bytes(whole[: len(whole) // 2])
    run_children(1)
    assert files[0].stat().st_size == len(whole)
