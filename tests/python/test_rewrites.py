"""Each rewrite fires on its formula, holds back on a near miss, and keeps the answer either way."""

import numpy as np
import pytest
from helpers import (
    EXACT,
    FLOAT_MIN,
    LONG_SUM,
    Graph,
    assert_outputs,
    check,
    load,
    raises,
    rounded,
)
from networks import decoder, encoder, feeds_for
from reference import evaluate, normalize, softmax


def plan_of(g, *outputs, **options):
    """The plan, once the answer has been checked against float64."""
    model = g.model(*outputs)
    loaded = load(model, **options)
    with np.errstate(all="ignore"):
        assert_outputs(model, loaded.run(g.feeds), evaluate(model, g.feeds), LONG_SUM)
    return loaded.plan(g.feeds)


def kernels(g, *outputs, **options):
    return [step["kernel"] for step in plan_of(g, *outputs, **options)["steps"]]


def flops(g, *outputs, **options):
    return sum(step["flops"] for step in plan_of(g, *outputs, **options)["steps"])


def test_duplicate_and_dead_nodes_run_once_or_never(noise):
    g = Graph()
    x, w = g.input(noise(5, 8)), noise(8, 8)
    g.Softmax(x)
    y = g.Mul(g.Softmax(g.MatMul(x, w)), g.Softmax(g.MatMul(x, w.copy())))
    assert kernels(g, y) == ["matmul", "softmax", "elementwise"]


def test_nodes_that_differ_in_an_attribute_or_a_late_weight_are_no_duplicates(noise):
    g = Graph()
    x, w = g.input(noise(40, 40)), noise(40, 40)
    other = w.copy()
    other[-1, -1] += 1
    y = g.Sum(g.Softmax(x, axis=0), g.Softmax(x, axis=1), g.Mul(x, w), g.Mul(x, other))
    assert {"softmax", "reduce"} <= set(kernels(g, y))  # One along rows, and one across them.


def batch_norm(g, x, noise, channels):
    return g.BatchNormalization(x, *noise(3, channels), np.abs(noise(channels)) + 0.1)


def test_batch_norm_folds_into_the_weights(noise):
    g = Graph()
    conv = g.Conv(g.input(noise(1, 8, 6, 6)), noise(8, 8, 1, 1), noise(8))
    y = g.GlobalMaxPool(g.Relu(batch_norm(g, conv, noise, 8)))
    assert "elementwise" not in kernels(g, y)
    assert "elementwise" in kernels(g, y, disable=["epilogue"])


@pytest.mark.parametrize("shape", [(8, 1, 1), (8,), (8, 1), (1,), (2, 1, 1, 1), (1, 1, 8, 1, 1)])
def test_a_scale_of_any_shape_after_shared_weights(noise, shape):
    g = Graph()
    x, w = g.input(noise(1, 8, 8, 8)), g.constant(noise(8, 8, 1, 1))
    y = g.Mul(g.Add(g.Conv(x, w), noise(8, 1, 1)), noise(*shape))
    assert kernels(g, y, g.Conv(g.Relu(x), w)).count("conv") == 2


def test_an_infinite_scale_stays_out_of_the_weights(noise):
    g = Graph()
    y = g.Mul(g.MatMul(g.input(noise(3, 4)), noise(4, 2)), [np.inf, 1.0])
    assert "huge or not finite" in plan_of(g, y)["notes"][0]


def written_norm(g, x, noise, centers=True, axis=-1, power=2.0, reciprocal=False):
    deviation = g.Sub(x, g.ReduceMean(x, [axis])) if centers else x
    spread = g.Sqrt(g.Add(g.ReduceMean(g.Pow(deviation, power), [axis]), 1e-5))
    y = g.Mul(deviation, g.Reciprocal(spread)) if reciprocal else g.Div(deviation, spread)
    return g.Add(g.Mul(y, noise(6)), noise(6)), spread


@pytest.mark.parametrize("reciprocal", [False, True])
@pytest.mark.parametrize(("centers", "kernel"), [(True, "layer_norm"), (False, "rms_norm")])
def test_a_written_out_norm_with_its_residual_is_one_kernel(noise, centers, kernel, reciprocal):
    g = Graph()
    x = g.Add(g.input(noise(2, 6, 6)), g.input(noise(6, 6)))
    assert kernels(g, written_norm(g, x, noise, centers, reciprocal=reciprocal)[0]) == [kernel]


@pytest.mark.parametrize("centers", [False, True])
@pytest.mark.parametrize("miss", [{"axis": 1}, {"power": 4.0}, {}], ids=["axis", "power", "output"])
def test_near_misses_of_a_norm(noise, centers, miss):
    g = Graph()
    y, spread = written_norm(g, g.input(noise(2, 6, 6)), noise, centers, **miss)
    assert "reduce" in kernels(g, y, *([] if miss else [spread]))


@pytest.mark.parametrize("shape", [(1,), (2, 6, 1), (3, 1, 6), (3, 2, 6, 6)])
def test_a_residual_that_broadcasts_before_a_norm(noise, shape):
    g = Graph()
    x = g.input(noise(1, 6, 6), shape=["n", 6, 6])
    y = g.LayerNormalization(g.Add(x, g.input(noise(*shape))), noise(6))
    assert "layer_norm" in kernels(g, y)


def erf_gelu(g, x, divisor=2**0.5):
    gate = g.Erf(g.Div(x, divisor))
    return g.Mul(g.Mul(x, g.Add(gate, 1.0)), 0.5), gate


def tanh_gelu(g, x, cubic=0.044715):
    gate = g.Tanh(g.Mul(g.Add(x, g.Mul(g.Pow(x, 3.0), cubic)), (2 / np.pi) ** 0.5))
    return g.Mul(g.Mul(x, 0.5), g.Add(gate, 1.0)), gate


def silu(g, x, factor=None):
    gate = g.Sigmoid(x if factor is None else g.Mul(x, factor))
    return g.Mul(gate, x), gate


@pytest.mark.parametrize(("formula", "miss"), [(erf_gelu, 1.42), (tanh_gelu, 0.05), (silu, 1.702)])
def test_written_out_activations_and_their_near_misses(noise, formula, miss):
    g = Graph()
    x = g.input(3 * noise(50))
    y, gate = formula(g, x)
    assert kernels(g, y, disable=["chains"]) == ["elementwise"]
    assert len(kernels(g, formula(g, x, miss)[0], disable=["chains"])) > 1
    assert "needed elsewhere" in plan_of(g, y, gate)["notes"][0]


def rotary(g, noise, cut=4, axis=-1):
    x = g.input(noise(2, 3, 8, 8), shape=["batch", 3, "length", 8])
    cos, sin = (g.input(table, shape=["length", 8]) for table in noise(2, 8, 8))
    low, high = g.Slice(x, [0], [cut], [axis]), g.Slice(x, [cut], [2**63 - 1], [axis])
    return g.Add(g.Mul(x, cos), g.Mul(g.Concat(g.Neg(high), low, axis=axis), sin))


def test_a_rotary_embedding_is_one_pass(noise):
    g = Graph()
    assert kernels(g, rotary(g, noise)) == ["elementwise"]


@pytest.mark.parametrize("miss", [{"cut": 3}, {"axis": 2}])
def test_near_misses_of_a_rotary_embedding(noise, miss):
    g = Graph()
    assert len(kernels(g, rotary(g, noise, **miss))) > 1


def test_products_of_one_operand_become_one(noise):
    g = Graph()
    x = g.input(noise(2, 5, 16))
    q, k = (g.Add(g.MatMul(x, noise(16, n)), noise(n)) for n in (16, 7))
    outputs = [g.Softmax(value) for value in (q, k, g.MatMul(x, noise(16, 20)))]
    assert kernels(g, *outputs).count("matmul") == 1
    assert kernels(g, *outputs, disable=["qkv"]).count("matmul") == 3
    assert kernels(g, *outputs, q).count("matmul") == 2
    assert kernels(g, *outputs, g.Softmax(g.Relu(g.MatMul(x, noise(16, 4))))).count("matmul") == 2


def test_a_chain_is_one_pass_but_computes_nothing_twice(noise):
    g = Graph()
    x, row = g.input(noise(9, 20)), g.input(noise(20))
    t = g.Tanh(x)
    assert kernels(g, g.Where(g.Less(t, row), g.Neg(t), g.Abs(t))) == ["elementwise"]
    assert kernels(g, g.Mul(g.Exp(row), x)) == ["elementwise"] * 2


def test_producers_write_their_part_of_a_concatenation(noise):
    g = Graph()
    x = g.Conv(g.input(noise(2, 3, 7, 7), shape=["n", 3, "h", "w"]), noise(8, 3, 1, 1))
    a = g.Relu(g.Conv(x, noise(5, 8, 3, 3), pads=[1] * 4))
    whole = g.Concat(g.Concat(a, x, axis=1), g.Sigmoid(a), axis=1)
    y = g.GlobalMaxPool(g.Conv(whole, noise(4, 18, 1, 1)))
    assert "copy" not in kernels(g, y)
    assert kernels(g, y, disable=["concat_in_place"]).count("copy") == 4


@pytest.mark.parametrize("axis", range(4))
def test_pieces_that_are_repeated_shared_or_outputs(noise, axis):
    g = Graph()
    x = g.input(noise(2, 8, 5, 5))
    a, b = g.Conv(x, noise(8, 8, 1, 1)), g.MatMul(x, noise(5, 5))
    c = g.Exp(x)
    first, second = g.Concat(a, c, a, b, axis=axis), g.Concat(b, c, x, axis=axis)
    assert "copy" in kernels(g, g.Softmax(first), g.Neg(second), second, c)


def test_an_operator_on_a_concatenation_goes_to_its_pieces(noise):
    g = Graph()
    whole = g.Concat(g.input(noise(2, 1, 8)), g.input(noise(2, 4, 8)), axis=1)
    y = g.Add(whole, noise(1, 5, 8))
    assert kernels(g, y) == ["elementwise"] * 2
    assert "copy" in kernels(g, y, whole)


def feed_forward(g, noise):
    x = g.input(noise(2, 50, 16), shape=["batch", "length", 16])
    h = g.Add(g.MatMul(x, noise(16, 16) / 4), x)
    inner = g.Gelu(g.MatMul(g.LayerNormalization(h, noise(16)), noise(16, 32) / 4))
    return g.LayerNormalization(g.Add(g.MatMul(inner, noise(32, 16) / 4), h), noise(16)), h


@pytest.mark.parametrize("index", [0, -1])
def test_only_the_row_that_is_read_is_computed(noise, index):
    g = Graph()
    y = g.Gather(feed_forward(g, noise)[0], index, axis=1)
    assert 50 * flops(g, y) == flops(g, y, disable=["slices"])


def test_a_slice_stops_at_mixed_axes_and_at_other_users(noise):
    g = Graph()
    out, h = feed_forward(g, noise)
    column, row = g.Slice(out, [0], [1], [2]), g.Slice(out, [0], [1], [1])
    assert flops(g, column) == flops(g, column, disable=["slices"])
    assert flops(g, row) < flops(g, row, h) < flops(g, row, out)


@pytest.mark.parametrize("rows", [1, 6])
@pytest.mark.parametrize(("start", "end"), [(0, 1), (2, 4), (-1, 2**63 - 1), (3, 99)])
def test_a_slice_of_an_operand_that_may_be_broadcast(noise, rows, start, end):
    g = Graph()
    a, b = g.input(noise(6, 4), shape=["n", 4]), g.input(noise(rows, 4), shape=["m", 4])
    assert "elementwise" in kernels(g, g.Slice(g.Add(a, b), [start], [end], [0]))


def attention(g, q, k, v, mask=None, axis=-1, guard=False):
    scores = g.Mul(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), 0.25)
    weights = g.Softmax(scores if mask is None else g.Add(scores, mask), axis=axis)
    kept = g.Where(g.IsNaN(weights), 0.0, weights) if guard else weights
    return g.MatMul(kept, v), scores, weights


def test_attention_is_one_kernel_unless_its_inside_is_needed(noise):
    g = Graph()
    q, k, v = (g.input(x) for x in noise(3, 1, 2, 9, 16))
    y, scores, weights = attention(g, q, k, v)
    assert kernels(g, y)[0] == "attention"
    for outputs in ([y, scores], [y, weights], [attention(g, q, k, v, axis=2)[0]]):
        assert "attention" not in kernels(g, *outputs)


@pytest.mark.parametrize("guard", [False, True])
@pytest.mark.parametrize("masked", [-np.inf, FLOAT_MIN, -1e4, -20.0])
@pytest.mark.parametrize("poison", [None, "k", "v"])
def test_skipped_blocks_leave_the_answer_as_it_was(noise, masked, guard, poison):
    g = Graph()
    q, k, v = noise(1, 1, 14, 8), *noise(2, 1, 1, 800, 8)
    if poison:
        {"k": k, "v": v}[poison][0, 0, 700, 3] = np.nan
    keep = np.zeros((14, 800), bool)
    keep[:6, :100] = keep[6:12, 520:530] = keep[12, ::7] = True
    if masked == -1e4:
        keep[13] = True  # Wholly shifted by 1e4, the row's scores would lose their low bits.
    mask = g.Where(g.input(keep), 0.0, masked)
    y = attention(g, g.input(q), g.input(k), g.input(v), mask, guard=guard)[0]
    assert kernels(g, y) == ["attention"]


@pytest.mark.parametrize("network", [encoder, decoder])
def test_no_kernel_of_a_transformer_stores_the_scores_or_a_large_mask(rng, network):
    model = load(network())
    for batch, most in (2, 2 * 77 * 77), (50, 77 * 77):
        for step in model.plan(feeds_for(network, rng, batch, 77))["steps"]:
            assert step["shape"].count(77) <= 1 or np.prod(step["shape"]) <= most


def test_the_memory_of_attention_is_linear_in_the_length(noise):
    g = Graph()
    x = g.input(noise(1, 2, 4, 16), shape=[1, 2, "length", 16])
    length = g.Gather(g.Shape(x), 2)
    positions = g.Range(0, length, 1)
    causal = g.LessOrEqual(positions, g.Unsqueeze(positions, [1]))
    shape = g.Concat([1, 2], g.Unsqueeze(length, [0]), g.Unsqueeze(length, [0]), axis=0)
    y = g.Softmax(attention(g, x, x, x, g.Where(g.Expand(causal, shape), 0.0, -np.inf))[0])
    assert "attention" in kernels(g, y)
    plan = load(g.model(y)).plan({x: np.zeros((1, 2, 8192, 16), np.float32)})
    assert plan["arena_bytes"] < 4 * 2 * 8192 * 16 * 4


def test_a_slow_path_is_noted(noise):
    g = Graph()
    y = g.Conv(g.input(noise(1, 8, 4, 4)), g.input(noise(8, 1, 3, 3)), group=8)
    assert "packed in every run" in plan_of(g, y)["notes"][0]


def test_an_unknown_name_to_disable_lists_the_known_ones():
    with raises(ValueError, "turbo", "attention", "prefetch"):
        load(encoder(), disable=["turbo"])


@pytest.mark.parametrize("axis", range(3))
def test_softmax_beside_broadcast_axes(noise, axis):
    g = Graph()
    x = noise(*(5 if a == axis else 1 for a in range(3)))
    y = g.Neg(g.Softmax(g.Expand(g.input(x), [5, 5, 5]), axis=axis))
    check(g, {y: -softmax(np.broadcast_to(x, (5, 5, 5)), axis)})


def test_expressions_that_differ_in_the_dtype_of_a_constant_are_no_duplicates():
    g = Graph()
    condition = g.input([True, False])

    def halved(dtype):
        one, two, three = (g.constant(n, dtype) for n in (1, 2, 3))
        return g.Cast(g.Div(g.Where(condition, one, three), two), to=1)

    check(g, {halved("int64"): [0, 1], halved("float64"): [0.5, 1.5]}, EXACT)


def test_rounding_by_a_huge_bias_survives():
    g = Graph()
    product = g.MatMul(g.input([[1.25], [2.75]]), [[1.0]])
    check(g, {g.Sub(g.Add(product, 1.5 * 2**23), 1.5 * 2**23): [[1], [3]]}, EXACT)


def test_no_rewrite_hides_a_shape_mismatch(noise):
    g = Graph()
    x, u = g.input(noise(2, 2), shape=["n", 2]), g.input(noise(3, 2), shape=["m", 2])
    row = g.input(noise(1, 2), shape=["k", 2])
    first_row = g.Gather(g.Add(x, u), 0)
    shifted = g.Add(g.Concat(row, noise(3, 2), axis=1), noise(3, 4))
    for y in (first_row, shifted):
        with raises(ValueError, "[3, 2]"):
            load(g.model(y)).run(g.feeds)


def test_an_empty_batch_through_a_reshaped_product(noise):
    g = Graph()
    x = g.input(noise(0, 1, 4), shape=["n", "length", 4])
    shape = g.Concat(g.Shape(x, end=1), [-1, 4], axis=0)
    y = g.Reshape(g.MatMul(g.Reshape(x, [-1, 4]), noise(4, 4)), shape)
    check(g, {y: np.zeros((0, 1, 4))})


@pytest.mark.parametrize("shape", [(2, 19, 700), (1, 64, 23, 31), (3, 5, 2)], ids=str)
@pytest.mark.parametrize("offset", [0, 300])
def test_an_instance_norm_after_a_convolution_transposes_nothing(noise, shape, offset):
    g = Graph()
    channels, ones = shape[1], [1] * (len(shape) - 2)
    x, (gain, shift) = rounded(noise(*shape) + offset), noise(2, channels)
    same = np.eye(channels).reshape(channels, channels, *ones)
    norm = g.InstanceNormalization(g.Conv(g.input(x), same), gain, shift)
    y = g.Conv(g.Relu(norm), same)
    gain, shift = (values.reshape(-1, *ones) for values in (gain, shift))
    expected = normalize(x, tuple(range(2, x.ndim))) * gain + shift
    check(g, {y: np.maximum(expected, 0)}, LONG_SUM if offset == 0 else (3e-4, 3e-4))
    steps = [step["kernel"] for step in load(g.model(y)).plan(g.feeds)["steps"]]
    assert " conv moments join_moments elementwise elementwise conv" in " ".join(["", *steps])


@pytest.mark.parametrize("groups", [1, 3, 18])
@pytest.mark.parametrize("form", ["operator", "exported"])
@pytest.mark.parametrize("offset", [0, 300])
def test_a_group_norm_after_a_convolution_transposes_nothing(noise, groups, form, offset):
    g = Graph(21)
    x = rounded(noise(2, 18, 23, 31) + 3 * noise(18, 1, 1) + offset)
    same, (gain, shift) = np.eye(18).reshape(18, 18, 1, 1), noise(2, 18, 1, 1)
    image = g.Conv(g.input(x, shape=["batch", 18, "height", "width"]), same)
    expected = normalize(x.reshape(2, groups, -1))
    if form == "operator":
        norm = g.GroupNormalization(image, gain.ravel(), shift.ravel(), num_groups=groups)
    else:
        own_gain, own_shift = noise(2, groups)
        norm = g.InstanceNormalization(g.Reshape(image, [0, groups, -1]), own_gain, own_shift)
        norm = g.Add(g.Mul(g.Reshape(norm, g.Shape(image)), gain), shift)
        expected = expected * own_gain[:, None] + own_shift[:, None]
    y = g.Conv(g.Relu(norm), same)
    expected = np.maximum(expected.reshape(x.shape) * gain + shift, 0)
    check(g, {y: expected}, LONG_SUM if offset == 0 else (3e-4, 3e-4))
    steps = [step["kernel"] for step in load(g.model(y)).plan(g.feeds)["steps"]]
    assert "conv moments" in " ".join(steps) and steps[-3:-1] == ["elementwise", "conv"]


@pytest.mark.parametrize("repeats_each", [True, False])
@pytest.mark.parametrize("queries", [1, 9])
def test_repeated_heads_are_read_in_place(noise, queries, repeats_each):
    g = Graph()
    q = g.input(noise(2, 6, queries, 8))

    def repeated():
        x = g.input(noise(2, 2, 7, 8), shape=[2, 2, "keys", 8])
        length, heads = g.Shape(x, start=2, end=3), [2, 3] if repeats_each else [3, 2]
        lifted = g.Unsqueeze(x, [2 if repeats_each else 1])
        expanded = g.Expand(lifted, g.Concat([2, *heads], length, [8], axis=0))
        return g.Reshape(expanded, g.Concat([2, 6], length, [8], axis=0))

    scores = g.MatMul(q, g.Transpose(repeated(), perm=[0, 1, 3, 2]))
    y = g.Transpose(g.MatMul(g.Softmax(scores), repeated()), perm=[0, 2, 1, 3])
    assert (kernels(g, y) == ["attention"]) == repeats_each
