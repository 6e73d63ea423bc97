"""Values that runs pass on through a state, such as a key-value cache."""

import contextlib

import numpy as np
import pytest
import reference as ref
import tilecast as tc
from helpers import (
    LONG_SUM,
    Graph,
    assert_close,
    assert_same_bits,
    load,
    parse,
    raises,
    reopened,
    tensor,
)

HEADS, DEPTH, WORDS = 2, 16, 11
WIDTH = HEADS * DEPTH


class Decoder:
    """Two layers of causal attention with a cache, written out or as the Attention operator."""

    def __init__(self, noise, fused):
        self.table = noise(WORDS, WIDTH)
        self.layers = [noise(3, WIDTH, WIDTH) / 8 for _ in range(2)]
        self.carried = {}
        g = Graph()
        x = g.Gather(self.table, g.input([[0]], shape=["batch", "length"], name="ids"))
        for weights in self.layers:
            split = (g.Reshape(g.MatMul(x, w), [0, 0, HEADS, DEPTH]) for w in weights)
            q, k, v = (g.Transpose(part, perm=[0, 2, 1, 3]) for part in split)
            past = [g.input(0.0, shape=["batch", HEADS, "past", DEPTH]) for _ in range(2)]
            if fused:
                y, *present = g.Attention(q, k, v, None, *past, is_causal=1, outputs=3)
            else:
                present = [g.Concat(*pair, axis=2) for pair in zip(past, (k, v), strict=True)]
                y = self.written_out(g, q, *present)
            self.carried |= zip(past, present, strict=True)
            x = g.Add(x, g.Reshape(g.Transpose(y, perm=[0, 2, 1, 3]), [0, 0, WIDTH]))
        self.output, self.onnx = x, g.model(x, *self.carried.values())

    @staticmethod
    def written_out(g, q, k, v):
        queries, keys = (g.Gather(g.Shape(x), 2) for x in (q, k))
        rows = g.Unsqueeze(g.Range(g.Sub(keys, queries), keys, 1), [1])
        mask = g.Where(g.Greater(g.Range(0, keys, 1), rows), -np.inf, 0.0)
        scores = g.Mul(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), DEPTH**-0.5)
        return g.MatMul(g.Softmax(g.Add(scores, mask)), v)

    def answer(self, ids):
        x = self.table[ids]
        mask = np.where(np.tri(ids.shape[1]), 0, -np.inf)
        for weights in self.layers:
            q, k, v = ((x @ w).reshape(*ids.shape, HEADS, DEPTH).swapaxes(1, 2) for w in weights)
            y = ref.softmax(q @ k.swapaxes(2, 3) * DEPTH**-0.5 + mask) @ v
            x = x + y.swapaxes(1, 2).reshape(x.shape)
        return x

    def feed(self, model, state, ids, cuts):
        runs = [model.run({"ids": part}, state=state) for part in np.split(ids, cuts, 1)]
        assert all(list(outputs) == [self.output] for outputs in runs)
        return np.concatenate([outputs[self.output] for outputs in runs], 1)


def bytes_copied(profile):
    """Read and written."""
    return sum(k["bytes"] for k in profile.report()["kernels"] if k["kernel"] == "copy")


@pytest.fixture(params=[False, True], ids=["written-out", "fused"])
def decoder(request, noise):
    return Decoder(noise, request.param)


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("optimize", [False, True])
def test_a_token_at_a_time_gives_what_the_whole_text_does(rng, decoder, optimize, batch):
    ids = rng.integers(0, WORDS, (batch, 300))
    model = reopened(load(decoder.onnx, optimize=optimize))
    state, expected = model.state(decoder.carried), decoder.answer(ids)
    for cuts in (range(5, 300), range(1, 300), np.unique(rng.integers(1, 300, 40))):
        assert_close(decoder.feed(model, state, ids, cuts), expected, LONG_SUM)
        state.reset()


def test_a_state_gives_the_bits_of_a_cache_that_the_caller_keeps(rng, decoder):
    model = load(decoder.onnx)
    state = model.state(decoder.carried)
    assert state.values() == {}
    cache = dict.fromkeys(sorted(decoder.carried), np.zeros((2, HEADS, 0, DEPTH), np.float32))
    for length in [7, *[1] * 70, 2, 30]:
        feeds = {"ids": rng.integers(0, WORDS, (2, length))}
        outputs = model.run(feeds | cache)
        cache = {past: outputs.pop(decoder.carried[past]) for past in cache}
        assert_same_bits(model.run(feeds, state=state), outputs)
        assert_same_bits(state.values(), cache)


def test_a_step_copies_only_its_own_token(decoder):
    model = load(decoder.onnx)
    state = model.state(decoder.carried)
    ids = np.zeros((1, 602), np.int64)
    decoder.feed(model, state, ids, [600, 601])
    with tc.profile() as profile:
        model.run({"ids": ids[:, :1]}, state=state)
    assert 0 < bytes_copied(profile) < 20 * WIDTH * 4


def test_a_given_cache_replaces_the_states_and_is_never_written(rng, decoder):
    ids = rng.integers(0, WORDS, (1, 12))
    model = load(decoder.onnx)
    first, second = model.state(decoder.carried), model.state(decoder.carried)
    decoder.feed(model, first, ids[:, :9], [])
    # Its first six tokens, as a view with room behind it.
    whole = first.values()
    shorter = {name: x[:, :, :6] for name, x in whole.items()}
    other = np.concatenate([ids[:, :6], (ids[:, 6:] + 1) % WORDS], 1)
    model.run({"ids": other[:, 6:7]} | shorter, state=second)
    assert_same_bits(whole, first.values())
    for state, text, start in [(first, ids, 9), (second, other, 7)]:
        actual = decoder.feed(model, state, text[:, start:], [1, 2])
        assert_close(actual, decoder.answer(text)[:, start:], LONG_SUM)


def test_a_run_that_fails_leaves_the_state_as_it_was(rng, decoder):
    ids = rng.integers(0, WORDS, (1, 8))
    model = load(decoder.onnx)
    state = model.state(decoder.carried)
    decoder.feed(model, state, ids[:, :5], [3, 4])
    with raises(IndexError, WORDS):
        model.run({"ids": np.array([[WORDS]])}, state=state)
    with raises(ValueError):
        model.run({"ids": np.zeros((2, 1), np.int64)}, state=state)
    actual = decoder.feed(model, state, ids[:, 5:], [1, 2])
    assert_close(actual, decoder.answer(ids)[:, 5:], LONG_SUM)


def test_a_cache_that_grows_in_one_branch_of_a_merged_decoder(noise):
    graph = """(bool[1] cached, float[B,P,4] past, float[B,N,4] x) => (float y, float present) {
        y, present = If(cached) <
            then_branch = later() => (float a, float b) {
                b = Concat<axis = 1>(past, x)  a = ReduceMax<axes = [1]>(b) },
            else_branch = first() => (float c, float d) {
                d = Neg(x)  c = ReduceMax<axes = [1]>(d) }> }"""
    model = load(parse(graph.replace("float ", "float[?,?,?] ")))
    state, x = model.state({"past": "present"}), tensor(noise(2, 150, 4))
    model.run({"cached": [False], "x": -x[:, :3]}, state=state)
    for end in range(4, 151):
        with tc.profile() if end == 150 else contextlib.nullcontext() as profile:
            y = model.run({"cached": [True], "x": x[:, end - 1 : end]}, state=state)["y"]
        assert_close(y, x[:, :end].max(1, keepdims=True))
    assert_close(state.values()["past"], x)
    assert bytes_copied(profile) <= 2 * x[:, 0].nbytes


def test_a_value_of_fixed_size_starts_as_zeros(noise):
    graph = "(float[N,3] x, float[N,3] h) => (float[N,3] y, float[N,3] next) {"
    model = load(parse(graph + "next = Add(x, h)  y = Neg(next) }"))
    state, x = model.state({"h": "next"}), noise(6, 2, 3)
    actual = [model.run({"x": tensor(step)}, state=state)["y"] for step in x]
    assert_close(np.stack(actual), -x.cumsum(0))


def test_a_cache_that_slides(noise):
    g = Graph()
    past = g.input(0.0, shape=["past", 2])
    both = g.Concat(past, g.input(0.0, shape=[1, 2], name="x"), axis=0)
    kept, total = g.Slice(both, [-3], [2**31], [0]), g.ReduceSum(both, [0])
    model = load(g.model(total, kept))
    state, x = model.state({past: kept}), noise(9, 2)
    for i in range(9):
        actual = model.run({"x": tensor(x[i : i + 1])}, state=state)[total]
        assert_close(actual, x[max(i - 3, 0) : i + 1].sum(0, keepdims=True))


def test_states_that_make_no_sense(noise):
    decoder = Decoder(noise, fused=True)
    model = load(decoder.onnx)
    (past, present), (other, _), *_ = decoder.carried.items()
    with raises(ValueError, "no input", "memory"):
        model.state({"memory": present})
    with raises(ValueError, "no output", "memory"):
        model.state({past: "memory"})
    with raises(ValueError, "int64", "float32"):
        model.state({"ids": present})
    with raises(ValueError, present, "more than one"):
        model.state({past: present, other: present})
    with raises(ValueError, "another model"):
        load(decoder.onnx).run({"ids": [[0]]}, state=model.state(decoder.carried))
