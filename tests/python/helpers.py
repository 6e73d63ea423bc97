"""Builds small ONNX models, runs them on tilecast and compares the answers."""

import contextlib
import functools
import multiprocessing
import os
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
import tilecast as tc
from onnx import helper, numpy_helper

SIGNED = ["int8", "int16", "int32", "int64"]
INTEGERS = [*SIGNED, "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float16", "float32", "float64"]
DTYPES = ["bool", *INTEGERS, *FLOATS]

FLOAT_MIN = float(np.finfo(np.float32).min)
INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1

# Tolerances as (rtol, atol), for data that the tests scale to about one.
EXACT = (0.0, 0.0)
CLOSE = (1e-5, 1e-5)
LONG_SUM = (1e-4, 1e-4)
ROUNDING = {"float16": (2e-3, 2e-3), "float32": CLOSE, "float64": (1e-12, 1e-12)}


def rounded(x):
    """The nearest float32 values, held as float64 so that formulas stay in float64."""
    return np.asarray(x, np.float32).astype(np.float64)


def noise_source(seed):
    """A function from dimensions to repeatable standard normal noise, `rounded`."""
    state = np.random.RandomState(seed)
    return lambda *shape: rounded(state.standard_normal(shape))


def sample(rng, dtype, *shape):
    """Random values of a dtype; integers cover their whole range."""
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        return np.asarray(rng.integers(limits.min, limits.max, shape, dtype, endpoint=True))
    x = rng.standard_normal(shape)
    return np.asarray(x > 0 if dtype == "bool" else x, dtype)


def onnx_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def tensor(value, dtype=None):
    """A C-ordered copy. Unless a dtype is named, float64 data stands for float32."""
    value = np.array(value, dtype, order="C")
    return value.astype(np.float32) if dtype is None and value.dtype == np.float64 else value


class Graph:
    """A model under construction, whose values are their names.

    `g.Gemm(x, w, transB=1)` adds a node, named after its output. An operand that is not a name
    becomes an initializer, and None leaves an optional one out.
    """

    def __init__(self, opset=23):
        self.opset = opset
        self.nodes, self.inputs, self.initializers = [], [], []
        self.feeds = {}

    def input(self, value, dtype=None, shape=None, name=None):
        """Declares an input, by default of the shape of `value`, which `check` will feed."""
        name = name or f"input_{len(self.inputs)}"
        value = self.feeds[name] = tensor(value, dtype)
        shape = value.shape if shape is None else shape
        self.inputs.append(helper.make_tensor_value_info(name, onnx_type(value.dtype), shape))
        return name

    def constant(self, value, dtype=None):
        name = f"constant_{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(tensor(value, dtype), name))
        return name

    def operand(self, value, constant):
        return self.constant(value) if constant else self.input(value)

    def node(self, op, *operands, outputs=1, **attributes):
        name = f"{op}_{len(self.nodes)}"
        names = [name] if outputs == 1 else [f"{name}_{i}" for i in range(outputs)]
        inputs = [
            "" if x is None else x if isinstance(x, str) else self.constant(x) for x in operands
        ]
        self.nodes.append(helper.make_node(op, inputs, names, name, **attributes))
        return name if outputs == 1 else names

    def __getattr__(self, op):
        if not onnx.defs.has(op):
            raise AttributeError(op)
        return functools.partial(self.node, op)

    def model(self, *outputs):
        """The model with these outputs, typed by ONNX's own inference as an exporter's are."""
        outputs = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, outputs, self.initializers)
        opsets = [helper.make_opsetid("", self.opset)]
        model = helper.make_model(graph, ir_version=10, opset_imports=opsets)
        return onnx.shape_inference.infer_shapes(model, strict_mode=True)


def parse(graph, weights=None, opset=17):
    """A model from the ONNX text of its graph; `weights` become its initializers."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> test {graph}')
    for name, value in (weights or {}).items():
        model.graph.initializer.append(numpy_helper.from_array(tensor(value, np.float32), name))
    return model


def declared_dtype(value_info):
    return helper.tensor_dtype_to_np_dtype(value_info.type.tensor_type.elem_type)


def load(model, **options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        path.write_bytes(model.SerializeToString())
        return tc.load(path, **options)


def reopened(model, **options):
    """The model after a trip through a .tcm file."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.tcm")
        model.save(path)
        return tc.load(path, **options)


def assert_close(actual, expected, tol=CLOSE, label=""):
    """Shapes must match, NaN equals NaN, and only floats get the tolerance."""
    assert isinstance(actual, np.ndarray), label
    assert actual.shape == np.shape(expected), label
    if actual.dtype.name == "bfloat16":
        # Two units in the last place, as in onnx's own runner.
        actual, expected = actual.astype(np.float32), np.asarray(expected, np.float32)
        tol = (max(tol[0], 2**-6), tol[1])
    if actual.dtype.kind == "f":
        np.testing.assert_allclose(actual.astype(np.float64), expected, *tol, err_msg=label)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=label)


def assert_outputs(model, outputs, expected, tol=CLOSE, label=""):
    """The outputs have the names, order and dtypes that `model` declares, and these values."""
    assert list(outputs) == [info.name for info in model.graph.output], label
    for info, value in zip(model.graph.output, expected, strict=True):
        where = f"{info.name} {label}"
        assert outputs[info.name].dtype == declared_dtype(info), where
        assert_close(outputs[info.name], value, tol, where)


def assert_same_bits(outputs, expected):
    assert list(outputs) == list(expected)
    for name, value in expected.items():
        bits = f"u{value.itemsize}"
        np.testing.assert_array_equal(outputs[name].view(bits), value.view(bits), err_msg=name)


def check(g, expected, tol=CLOSE):
    """Runs `g` without rewrites, with them and from a file, and compares what `expected` names."""
    model = g.model(*expected)
    shapes = [value.shape for value in g.feeds.values()]
    for optimize in (False, True):
        loaded = load(model, optimize=optimize)
        outputs = loaded.run(g.feeds)
        assert_outputs(model, outputs, expected.values(), tol, f"{optimize=} {shapes=}")
    assert_same_bits(reopened(loaded).run(g.feeds), outputs)


def assert_mentions(message, *facts):
    """Each fact is in the message; spaces are ignored, so "2,3" matches any style of shape."""
    for fact in facts:
        assert str(fact).replace(" ", "") in message.replace(" ", ""), f"{fact!r} in {message!r}"


@contextlib.contextmanager
def raises(error, *facts):
    with pytest.raises(error) as caught:
        yield
    assert_mentions(str(caught.value), *facts)


def assert_passes_in_child(function):
    """Calls `function` after a fork, where a crash or a deadlock fails one test, not the run."""
    if os.environ.get("TESTS_UNDER_QEMU"):
        pytest.skip("qemu-user aborts when a forked child starts a thread")
    child = multiprocessing.get_context("fork").Process(target=function)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # Python warns if threads exist.
        child.start()
    child.join(120)
    exit_code = child.exitcode
    child.kill()
    child.join()
    assert exit_code == 0, "1 is an exception, below 0 a signal, None a hang"
