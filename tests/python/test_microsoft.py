"""ONNX Runtime's own float operators, against their formulas in float64."""

import numpy as np
import pytest
import reference as ref
from helpers import Graph, assert_close, check, load, raises, tensor
from onnx import TensorProto, helper

DOMAIN = "com.microsoft"
BATCH, HEADS, DEPTH = 2, 4, 16
WIDTH = HEADS * DEPTH


class Microsoft(Graph):
    """Outputs are float32, but for those in `integers`."""

    integers = ()

    def ms(self, op, *operands, **attributes):
        return self.node(op, *operands, domain=DOMAIN, **attributes)

    def model(self, *outputs):
        types = [TensorProto.INT32 if x in self.integers else TensorProto.FLOAT for x in outputs]
        infos = map(helper.make_tensor_value_info, outputs, types, [None] * len(outputs))
        graph = helper.make_graph(self.nodes, "test", self.inputs, list(infos), self.initializers)
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid(DOMAIN, 1)]
        return helper.make_model(graph, ir_version=10, opset_imports=opsets)


@pytest.fixture
def g():
    return Microsoft()


def rms(x, epsilon):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon)


def split(x):
    return x.reshape(*x.shape[:2], -1, DEPTH).swapaxes(1, 2)


def merge(x):
    return x.swapaxes(1, 2).reshape(len(x), x.shape[2], -1)


def attend(q, k, v, bias=0, scale=DEPTH**-0.5, cap=0):
    k, v = (x.repeat(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.swapaxes(2, 3) * scale
    return merge(ref.softmax((np.tanh(scores / cap) * cap if cap else scores) + bias) @ v)


def keep(kept):
    return np.where(kept, 0, -np.inf)


def angles(positions, pairs):
    turns = np.arange(positions)[:, None] * 0.6 ** np.arange(pairs)
    return np.cos(turns), np.sin(turns)


def rotate(x, cos, sin, interleaved):
    """`cos` and `sin` are [batch, length, pairs]."""
    pairs = cos.shape[-1]
    a, b = (np.s_[0 : 2 * pairs : 2], np.s_[1 : 2 * pairs : 2])
    if not interleaved:
        a, b = np.s_[:pairs], np.s_[pairs : 2 * pairs]
    y, turned = x.copy(), (x[..., a] + 1j * x[..., b]) * (cos + 1j * sin)[:, None]
    y[..., a], y[..., b] = turned.real, turned.imag
    return y


def test_gelus(g, noise):
    x, bias = 3 * noise(2, 5, 37), noise(37)
    given = g.input(x)
    expected = {
        g.ms("Gelu", given): ref.gelu(x),
        g.ms("BiasGelu", given, bias): ref.gelu(x + bias),
        g.ms("FastGelu", given): ref.tanh_gelu(x),
        g.ms("FastGelu", given, bias): ref.tanh_gelu(x + bias),
        g.ms("QuickGelu", given): x * ref.sigmoid(1.702 * x),
        g.ms("QuickGelu", given, alpha=1.0): x * ref.sigmoid(x),
    }
    check(g, expected)


@pytest.mark.parametrize("skip_shape", [(2, 5, 37), (1, 5, 37), (5, 37)], ids=str)
def test_norms_with_a_residual(g, noise, skip_shape):
    x, skip, (gain, shift, bias) = noise(2, 5, 37), noise(*skip_shape), noise(3, 37)
    given = g.input(x), g.input(skip)
    full, _, _, total = g.ms("SkipLayerNormalization", *given, gain, shift, bias, outputs=4)
    g.nodes[-1].output[1:3] = "", ""
    simple = g.ms("SkipSimplifiedLayerNormalization", *given, gain, epsilon=0.1)
    alone = g.node("SimplifiedLayerNormalization", given[0], gain, epsilon=0.1)
    expected = {
        full: ref.normalize(x + skip + bias, epsilon=1e-12) * gain + shift,
        total: x + skip + bias,
        simple: rms(x + skip, 0.1) * gain,
        alone: rms(x, 0.1) * gain,
    }
    check(g, expected)


def test_embeddings_with_a_norm(g, rng, noise):
    words, places, segments, (gain, shift) = noise(9, 20), noise(8, 20), noise(2, 20), noise(2, 20)
    ids, types = rng.integers(0, 9, (2, 6)), rng.integers(0, 2, (2, 6))
    mask = np.arange(6) < np.array([[6], [4]])
    given = [g.input(x, "int32") for x in (ids, types, mask)]
    tables = words, places, segments, gain, shift
    y, lengths = g.ms("EmbedLayerNormalization", *given[:2], *tables, given[2], outputs=2)
    g.integers = [lengths]
    total = words[ids] + places[:6] + segments[types]
    check(g, {y: ref.normalize(total, epsilon=1e-12) * gain + shift, lengths: [6, 4]})


def test_fused_products(g, noise):
    a, b, bias = noise(3, 7, 5), noise(3, 6, 7), noise(6)
    x, w = noise(1, 3, 6, 6), noise(6, 3, 3, 3)
    transposed = a.swapaxes(1, 2) @ b.swapaxes(1, 2)
    gemm = g.ms("FusedGemm", g.input(a[0]), b[0], bias, transA=1, transB=1, activation="Relu")
    clip = {"activation": "Clip", "activation_params": [-1.0, 2.0]}
    expected = {
        g.ms("FusedMatMul", g.input(a), g.input(b), transA=1, transB=1, alpha=0.5): transposed / 2,
        gemm: ref.relu(transposed[0] + bias),
        g.ms("FusedConv", g.input(x), w, **clip): ref.conv(x, w).clip(-1, 2),
    }
    check(g, expected)


@pytest.mark.parametrize("form", ["none", "ends", "ends and starts", "keys", "pairs"])
def test_attention_with_its_projection(g, rng, noise, form):
    x, w, bias = noise(BATCH, 7, 24), noise(24, 3 * WIDTH) / 5, noise(3 * WIDTH)
    keys, pairs = np.arange(7), rng.random((BATCH, 7, 7)) < 0.5
    pairs[:, :, 0] = True
    mask, kept = {
        "none": (None, True),
        "ends": ([7, 3], keys < [[[7]], [[3]]]),
        "ends and starts": ([7, 3, 2, 0], (keys < [[[7]], [[3]]]) & (keys >= [[[2]], [[0]]])),
        "keys": (pairs[:, 0], pairs[:, :1]),
        "pairs": (pairs, pairs),
    }[form]
    given = None if mask is None else g.input(mask, "int32")
    y = g.ms("Attention", g.input(x), w, bias, given, num_heads=HEADS)
    heads = map(split, np.split(x @ w + bias, 3, -1))
    check(g, {y: attend(*heads, keep(np.broadcast_to(kept, pairs.shape))[:, None])})


def test_attention_with_a_past(g, noise):
    x, w, bias = noise(BATCH, 3, 24), noise(24, 3 * WIDTH) / 5, noise(3 * WIDTH)
    past = noise(2, BATCH, HEADS, 5, DEPTH)
    inputs = g.input(x), w, bias, None, g.input(past)
    y, present = g.ms("Attention", *inputs, num_heads=HEADS, unidirectional=1, outputs=2)
    q, *new = map(split, np.split(x @ w + bias, 3, -1))
    both = np.concatenate([past, new], 3)
    check(g, {y: attend(q, *both, keep(np.tri(3, 8, 5))), present: both})


@pytest.mark.parametrize("causal", [0, 1])
def test_multi_head_attention_with_a_past(g, noise, causal):
    new, past = noise(3, BATCH, 3, WIDTH), noise(2, BATCH, HEADS, 5, DEPTH)
    bias, added = noise(3, WIDTH), noise(1, HEADS, 3, 8)
    inputs = *map(g.input, new), bias.ravel(), None, g.input(added), *map(g.input, past)
    options = {"num_heads": HEADS, "unidirectional": causal, "scale": 0.3}
    outputs = g.ms("MultiHeadAttention", *inputs, outputs=3, **options)
    q, *rest = map(split, new + bias[:, None, None])
    k, v = np.concatenate([past, rest], 3)
    y = attend(q, k, v, added + keep(np.tri(3, 8, 5 if causal else 8)), 0.3)
    check(g, dict(zip(outputs, (y, k, v), strict=True)))


def test_multi_head_attention_over_a_source(g, noise):
    q, (k, v) = noise(BATCH, 3, WIDTH), noise(2, BATCH, HEADS, 9, DEPTH)
    mask = np.arange(9) < np.array([[9], [4]])
    inputs = *map(g.input, (q, k, v)), None, g.input(mask, "int32")
    y = g.ms("MultiHeadAttention", *inputs, num_heads=HEADS)
    check(g, {y: attend(split(q), k, v, keep(mask)[:, None, None])})


def test_multi_head_attention_with_packed_inputs(g, noise):
    packed = noise(BATCH, 6, HEADS, 3, DEPTH)
    y = g.ms("MultiHeadAttention", g.input(packed), num_heads=HEADS)
    check(g, {y: attend(*packed.transpose(3, 0, 2, 1, 4))})


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("channels", [DEPTH, 6])
def test_rotary_embedding(g, rng, noise, channels, interleaved):
    x, positions = noise(BATCH, 5, WIDTH), rng.integers(0, 20, (BATCH, 5))
    cos, sin = angles(20, channels // 2)
    options = {"interleaved": interleaved}
    if channels < DEPTH:
        options |= {"num_heads": HEADS, "rotary_embedding_dim": channels}
    each = g.ms("RotaryEmbedding", g.input(x), g.input(positions), cos, sin, **options)
    onward = g.ms("RotaryEmbedding", g.input(split(x)), g.input([3]), cos, sin, **options)
    expected = {
        each: merge(rotate(split(x), cos[positions], sin[positions], interleaved)),
        onward: rotate(split(x), cos[None, 3:8], sin[None, 3:8], interleaved),
    }
    check(g, expected)


GROUPED = [
    {},
    {"do_rotary": 1},
    {"do_rotary": 1, "rotary_interleaved": 1},
    {"local_window_size": 4, "softcap": 2.0},
]


def grouped_model(g, options, packed):
    sizes = [2 * WIDTH] if packed else [WIDTH, WIDTH // 2, WIDTH // 2]
    new = [g.input(0.0, shape=["batch", "length", size]) for size in sizes]
    past = [g.input(0.0, shape=["batch", HEADS // 2, "past", DEPTH]) for _ in range(2)]
    last = g.input(0, "int32", ["batch"], "last")
    inputs = *(new + [None, None])[:3], *past, last, g.input(0, "int32", [], "total")
    tables = angles(80, DEPTH // 2) if "do_rotary" in options else ()
    options = {"num_heads": HEADS, "kv_num_heads": HEADS // 2, **options}
    y, *present = g.ms("GroupQueryAttention", *inputs, *tables, outputs=3, **options)
    return load(g.model(y, *present)), new, y, dict(zip(past, present, strict=True))


def grouped_answer(x, options):
    """For whole sequences."""
    q, k, v = map(split, np.split(x, [WIDTH, WIDTH * 3 // 2], -1))
    length = x.shape[1]
    if "do_rotary" in options:
        cos, sin = (table[None] for table in angles(length, DEPTH // 2))
        q, k = (rotate(x, cos, sin, "rotary_interleaved" in options) for x in (q, k))
    window = np.tri(length) - np.tri(length, k=-options.get("local_window_size", length))
    return attend(q, k, v, keep(window), cap=options.get("softcap", 0))


@pytest.mark.parametrize("cache", ["grows", "is preallocated", "is a state"])
@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("options", GROUPED, ids=lambda options: "-".join(options))
def test_group_query_attention_decodes_sequences_of_unequal_length(
    g, noise, options, packed, cache
):
    model, new, y, carried = grouped_model(g, options, packed)
    x = noise(BATCH, 70, 2 * WIDTH)
    expected, rows = grouped_answer(x, options), np.arange(BATCH)[:, None]
    state = {"state": model.state(carried)} if cache == "is a state" else {}
    empty = np.zeros((BATCH, HEADS // 2, 75 if cache == "is preallocated" else 0, DEPTH), "f4")
    past = {} if state else dict.fromkeys(carried, empty)
    for ends in np.array([6, 4]) + np.arange(64)[:, None]:
        # The shorter prompt is padded on the right.
        places = np.tile(np.arange(6), (BATCH, 1)) if ends[0] == 6 else ends[:, None] - 1
        parts = np.split(tensor(x[rows, places]), [] if packed else [WIDTH, WIDTH * 3 // 2], -1)
        lengths = {"last": tensor(ends - 1, "int32"), "total": tensor(ends[0], "int32")}
        outputs = model.run(dict(zip(new, parts, strict=True)) | lengths | past, **state)
        past = {name: outputs[carried[name]] for name in past}
        real = places < ends[:, None]
        assert_close(outputs[y][real], expected[rows, places][real])


def test_a_length_beyond_the_cache_is_an_error(g):
    model, new, _, carried = grouped_model(g, {}, packed=True)
    feeds = {new[0]: np.zeros((1, 1, 2 * WIDTH), "f4"), "last": tensor([9], "int32")}
    with raises(IndexError, "GroupQueryAttention", 9):
        model.run(feeds | {"total": tensor(3, "int32")}, state=model.state(carried))


def test_what_is_not_supported_is_refused_by_name(g, noise):
    inputs = g.input(noise(1, 2, 8)), noise(8, 24), noise(24)
    with raises(NotImplementedError, "com.microsoft.Attention", "do_rotary"):
        load(g.model(g.ms("Attention", *inputs, num_heads=2, do_rotary=1)))
