"""What a plan shows: views run no kernel, epilogues share a step, and the arena is reused."""

import numpy as np
import pytest
from helpers import Graph, check, load
from networks import encoder, feeds_for
from reference import conv


def plan(g, *outputs, **options):
    return load(g.model(*outputs), **options).plan(g.feeds)


def kernels(plan):
    return [step["kernel"] for step in plan["steps"]]


def step_of(plan, node):
    (step,) = (step for step in plan["steps"] if node in step["nodes"] and step["kernel"] != "copy")
    return step


VIEWS = {
    "reshape": lambda g, x: g.Reshape(x, [8, -1]),
    "flatten": lambda g, x: g.Flatten(x, axis=2),
    "squeeze": lambda g, x: g.Squeeze(g.Unsqueeze(x, [0, 2]), [0]),
    "transpose": lambda g, x: g.Transpose(x, perm=[2, 0, 1]),
    "slice": lambda g, x: g.Slice(x, [1, -1], [3, 0], [0, 2], [1, -2]),
    "split": lambda g, x: g.Split(x, [2, 4], axis=1, outputs=2)[1],
    "expand": lambda g, x: g.Expand(x, [3, 4, 6, 8]),
    "identity": lambda g, x: g.Dropout(g.Identity(x)),
    "chain": lambda g, x: g.Slice(g.Transpose(g.Reshape(x, [4, 6, 2, 4])), [1], [3], [0]),
}


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("view", VIEWS)
def test_a_view_runs_no_kernel(noise, view, optimize):
    g = Graph()
    y = g.Exp(VIEWS[view](g, g.Softmax(g.input(noise(4, 6, 8)))))
    assert kernels(plan(g, y, optimize=optimize)) == ["softmax", "elementwise"]


def test_products_read_split_heads_in_place(noise):
    g = Graph()
    q, k = (g.Reshape(g.input(x), [2, 9, 3, 16]) for x in noise(2, 2, 9, 48))
    y = g.MatMul(g.Transpose(q, perm=[0, 2, 1, 3]), g.Transpose(k, perm=[0, 2, 3, 1]))
    assert kernels(plan(g, y)) == ["matmul"]


def test_shape_arithmetic_and_constants_run_no_kernel(noise):
    g = Graph()
    x = g.input(noise(3, 4, 5), shape=["batch", "length", 5])
    rows = g.Mul(g.Gather(g.Shape(x), 0), g.Gather(g.Shape(x), 1))
    flat = g.Reshape(x, g.Concat(g.Unsqueeze(rows, [0]), [-1], axis=0))
    y = g.MatMul(flat, g.Transpose(g.Sqrt(g.Abs(noise(7, 5)))))
    assert kernels(plan(g, y)) == ["matmul"]


@pytest.mark.parametrize("activation", ["Relu", "Gelu"])
@pytest.mark.parametrize("batch", [2, "batch"])
def test_bias_activation_and_residual_join_a_product(noise, batch, activation):
    g = Graph()
    x = g.input(noise(2, 9, 32), shape=[batch, 9, 32])
    product = g.MatMul(x, noise(32, 32))
    biased = g.Add(product, noise(32))
    activated = g.node(activation, biased)
    y = g.Add(activated, x)
    (step,) = plan(g, y)["steps"]
    assert step["kernel"] == "matmul"
    assert set(step["nodes"]) == {product, biased, activated, y}
    assert kernels(plan(g, y, optimize=False)) == ["matmul", *["elementwise"] * 3]


@pytest.mark.parametrize(("kernel", "group"), [("conv", 1), ("depthwise_conv", 16)])
def test_residual_and_activation_join_a_convolution(noise, kernel, group):
    g = Graph()
    x = g.Conv(g.input(noise(1, 3, 8, 8)), noise(16, 3, 1, 1))
    conv = g.Conv(x, noise(16, 16 // group, 3, 3), noise(16), group=group, pads=[1, 1, 1, 1])
    added = g.Add(conv, x)
    y = g.Relu(added)
    step = step_of(plan(g, y), conv)
    assert step["kernel"] == kernel
    assert set(step["nodes"]) == {conv, added, y}


def test_a_deep_chain_needs_no_more_arena_than_a_short_one(noise):
    g = Graph()
    values = [g.input(noise(256, 64))]
    for _ in range(24):
        values.append(g.Softmax(g.MatMul(values[-1], noise(64, 64))))
    short, deep = plan(g, values[4]), plan(g, values[-1])
    assert 256 * 64 * 4 <= deep["live_bytes"] <= deep["arena_bytes"] <= 1.05 * short["arena_bytes"]


def test_the_arena_follows_the_shapes_of_the_inputs(rng):
    model = load(encoder())
    small, large = (model.plan(feeds_for(encoder, rng, batch, 32)) for batch in (1, 8))
    assert 0 < small["arena_bytes"] < large["arena_bytes"]


def test_planning_runs_nothing():
    g = Graph()
    assert kernels(plan(g, g.Div(g.input([1, 2]), g.input([0, 0])))) == ["elementwise"]


def test_an_image_crosses_a_cut_and_a_reflection_with_its_channels_innermost(noise):
    g = Graph()
    x, (first, second) = noise(1, 16, 40), noise(2, 16, 16, 3) / 7
    image = g.Conv(g.input(x), first)
    pads = g.Abs(g.input([0, 0, -2, 0, 0, 1]))
    y = g.Transpose(g.Conv(g.Pad(image, pads, mode="reflect"), second), perm=[0, 2, 1])
    padded = np.pad(conv(x, first), [(0, 0), (0, 0), (2, 1)], "reflect")
    check(g, {y: conv(padded, second).swapaxes(1, 2)})
    steps = load(g.model(y)).plan(g.feeds)["steps"]
    assert "copy" not in [step["kernel"] for step in steps[1:]]
