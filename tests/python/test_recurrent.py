"""RNN, GRU and LSTM against the specification's equations in float64."""

import numpy as np
import pytest
from helpers import ROUNDING, Graph, assert_same_bits, check, load, noise_source, raises
from reference import sigmoid

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def step(op, x, h, c, w, r, b, p, clip=np.inf, linear_before_reset=0, input_forget=0):
    def f(function, v):
        return function(np.clip(v, -clip, clip))

    wb, rb = np.split(b, 2)
    a, s = np.split(x @ w.T + wb, GATES[op], -1), np.split(h @ r.T + rb, GATES[op], -1)
    if op == "RNN":
        return f(np.tanh, a[0] + s[0]), c
    if op == "GRU":
        z, reset = f(sigmoid, a[0] + s[0]), f(sigmoid, a[1] + s[1])
        after = (reset * h) @ np.split(r, 3)[2].T + np.split(rb, 3)[2]
        return (1 - z) * f(
            np.tanh, a[2] + (reset * s[2] if linear_before_reset else after)
        ) + z * h, c
    p = np.split(p, 3)
    i = f(sigmoid, a[0] + s[0] + p[0] * c)
    forget = 1 - i if input_forget else f(sigmoid, a[2] + s[2] + p[2] * c)
    c = forget * c + i * f(np.tanh, a[3] + s[3])
    return f(sigmoid, a[1] + s[1] + p[1] * c) * np.tanh(c), c


def layer(op, x, w, r, b, lengths, h, c, p, direction, **options):
    y, h, c = np.zeros((len(x), *h.shape)), h.copy(), c.copy()
    for d, i in np.ndindex(h.shape[:2]):
        for t in range(lengths[i])[:: -1 if d or direction == "reverse" else 1]:
            h[d, i], c[d, i] = step(
                op, x[t, i], h[d, i], c[d, i], w[d], r[d], b[d], p[d], **options
            )
            y[t, d, i] = h[d, i]
    return y, h, c


def build(op, seed, dtype, units, batch):
    rng, noise = np.random.default_rng(seed), noise_source(seed)
    direction = ["forward", "reverse", "bidirectional"][seed % 3]
    sides, steps, rows = 1 + (seed % 3 == 2), int(rng.integers(1, 7)), GATES[op] * units
    has_bias, has_lengths, has_state, has_peepholes, layout, flag, clips = rng.integers(0, 2, 7)
    options = {"GRU": {"linear_before_reset": int(flag)}, "LSTM": {"input_forget": int(flag)}}
    options = options.get(op, {}) | ({"clip": 0.75} if clips else {})
    x, w, r = noise(steps, batch, 5), noise(sides, rows, 5) / 2, noise(sides, rows, units) / 16
    b, p = noise(sides, 2 * rows) * has_bias, noise(sides, 3 * units) * has_peepholes
    h, c = noise(2, sides, batch, units) * has_state
    lengths = rng.integers(1, steps + 1, batch) if has_lengths else np.full(batch, steps)
    y, *last = layer(op, x, w, r, b, lengths, h, c, p, direction, **options)
    if layout:
        x, h, c, *last = (v.swapaxes(0, 1) for v in (x, h, c, *last))
        y = y.transpose(2, 0, 1, 3)

    g = Graph()
    weight = g.input if seed % 4 == 3 else g.constant
    operands = [g.input(x, dtype, ["a", "b", 5]), weight(w, dtype), weight(r, dtype)]
    operands += [weight(b, dtype) if has_bias else None]
    operands += [g.input(lengths, "int32") if has_lengths else None]
    operands += [g.input(h, dtype) if has_state else None]
    if op == "LSTM":
        operands += [g.input(c, dtype) if has_state else None]
        operands += [weight(p, dtype) if has_peepholes else None]
    options |= {"hidden_size": units, "direction": direction, "layout": int(layout)}
    names = g.node(op, *operands, outputs=2 + (op == "LSTM"), **options)
    return g, dict(zip(names, (y, *last), strict=False))


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("op", GATES)
def test_layer(op, dtype, seed):
    units, batch = [1, 7, 16, 70][seed // 3], [1, 2, 7, 13][seed % 4]
    check(*build(op, seed, dtype, units, batch), ROUNDING[dtype])


@pytest.mark.parametrize("op", GATES)
def test_a_wide_layer_is_the_same_on_any_number_of_threads(op):
    for seed in range(3):
        g, expected = build(op, seed, "float32", 200, 9)
        check(g, expected, (1e-4, 1e-4))
        one, three = (load(g.model(*expected), threads=n).run(g.feeds) for n in (1, 3))
        assert_same_bits(one, three)


@pytest.mark.parametrize("length", [-1, 4])
def test_a_length_must_fit_the_steps(length):
    g, ones = Graph(), np.ones((1, 1, 1))
    y = g.RNN(
        g.input(np.ones((3, 1, 1))), ones, ones, None, g.input([length], "int32"), hidden_size=1
    )
    with raises(ValueError, "RNN", "from 0 to the number of steps"):
        load(g.model(y)).run(g.feeds)


def test_activations_take_their_parameters_in_turn():
    x, g = noise_source(0)(1, 3, 1), Graph()
    activations = {"activations": ["LeakyRelu", "ScaledTanh"], "activation_beta": [0.5]}
    ones = np.ones((2, 1, 1))
    options = {"direction": "bidirectional", "hidden_size": 1, "activation_alpha": [0.25, 3.0]}
    y = g.RNN(g.input(x), ones, ones, **options, **activations)
    check(g, {y: np.stack([np.maximum(x, x / 4), 3 * np.tanh(x / 2)], 1)})
