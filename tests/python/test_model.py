"""A loaded model's interface: its signature, its options and the SIMD target."""

import os
import subprocess
import sys

import numpy as np
import pytest
import tilecast as tc
from helpers import Graph, assert_close, assert_outputs, load, parse, raises, tensor
from reference import relu

TARGETS = ["baseline", "avx2", "avx512"]


def test_inputs_and_outputs_are_described_in_graph_order():
    proto = parse(
        """(float[batch,3,?] z, int64 a, bool[] m) => (bool[] y, float[batch,3,?] x, int64 b) {
            x = Add(z, w)  b = Neg(a)  y = Not(m) }""",
        {"w": 1},
    )
    model = load(proto)
    image, scalar, unranked = (np.float32, ("batch", 3, None)), (np.int64, ()), (np.bool_, None)

    def described(values):
        assert all(isinstance(value.dtype, np.dtype) for value in values)
        return [(value.name, value.dtype, value.shape) for value in values]

    assert described(model.inputs) == [("z", *image), ("a", *scalar), ("m", *unranked)]
    assert described(model.outputs) == [("y", *unranked), ("x", *image), ("b", *scalar)]
    for shape in [(), (2, 1, 3)]:
        feeds = {"m": np.zeros(shape, bool), "a": tensor(4), "z": tensor(np.ones((2, 3, 5)))}
        assert_outputs(proto, model.run(feeds), [np.ones(shape, bool), feeds["z"] + 1, -4])


@pytest.mark.parametrize("optimize", [False, True])
def test_outputs_may_name_values_that_would_be_fused_away(noise, optimize):
    g = Graph()
    x, w, b = noise(3, 8), noise(8, 5), noise(5)
    product = g.MatMul(g.input(x), w)
    biased = g.Add(product, b)
    y = g.Relu(biased)
    values = {product: x @ w, biased: x @ w + b, y: relu(x @ w + b)}
    for names in ([product], [y, biased], [biased, y, product]):
        model = load(g.model(y), outputs=names, optimize=optimize)
        outputs = model.run(g.feeds)
        assert list(outputs) == [output.name for output in model.outputs] == names
        for name in names:
            assert_close(outputs[name], values[name])


def test_an_unknown_name_in_outputs_is_an_error():
    with raises(ValueError, "nowhere"):
        load(parse("(float[2] x) => (float[2] y) { y = Relu(x) }"), outputs=["nowhere"])


def test_the_target_is_within_the_limit_set_for_this_process():
    assert TARGETS.index(tc.isa()) <= TARGETS.index(os.environ.get("TILECAST_ISA") or "avx512")


def test_the_environment_can_limit_a_process_to_the_baseline():
    command = [sys.executable, "-c", "import tilecast; print(tilecast.isa())"]
    environment = {**os.environ, "TILECAST_ISA": "baseline"}
    assert subprocess.check_output(command, env=environment, text=True).strip() == "baseline"
