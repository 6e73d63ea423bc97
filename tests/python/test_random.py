"""The random operators: how their numbers spread, and when they repeat."""

import math

import numpy as np
import pytest
from helpers import Graph, assert_close, assert_same_bits, load, parse, reopened

SIZE = 100_000


def draw(g, *names):
    return list(load(g.model(*names)).run(g.feeds).values())


def assert_follows(x, cdf):
    """Kolmogorov and Smirnov's test, at a level of one in a million."""
    ranks = (np.arange(x.size) + 0.5) / x.size
    assert np.abs(cdf(np.sort(x, None).astype(np.float64)) - ranks).max() < 2.7 / math.sqrt(x.size)
    assert abs(np.corrcoef(x.flat[1:], x.flat[:-1])[0, 1]) < 5 / math.sqrt(x.size)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_uniform_and_normal(dtype):
    g = Graph()
    like = g.input(np.zeros((4, SIZE // 4)), dtype, ["n", "m"])
    uniform = g.RandomUniformLike(like, low=-1.0, high=3.0, seed=1.0)
    u, n = draw(g, uniform, g.RandomNormalLike(like, mean=5.0, scale=2.0, seed=2.0))
    assert (u.dtype, u.shape) == (n.dtype, n.shape) == (dtype, (4, SIZE // 4))
    assert_follows(u, lambda x: (x + 1) / 4)
    assert_follows(n, np.vectorize(lambda x: math.erfc((5 - x) / math.sqrt(8)) / 2))


def test_bernoulli_and_multinomial():
    chances, g = np.array([0, 0.125, 0.875]), Graph()
    coins = g.Bernoulli(g.input(np.tile([*chances, 1], (SIZE, 1))), seed=3.0)
    scores = np.array([[-np.inf, 0, math.log(7)], [100 + math.log(7), 100, -np.inf]])
    coins, classes = draw(g, coins, g.Multinomial(g.input(scores), sample_size=SIZE, seed=4.0))
    assert_close(coins.mean(0), [*chances, 1], (0.03, 0))
    shares = np.stack([np.bincount(row, minlength=3) / SIZE for row in classes])
    assert_close(shares, [chances, chances[::-1]], (0.03, 0))


@pytest.mark.parametrize("classes", [1, 2, 5, 64, 99])
def test_multinomial_reaches_every_class_and_no_other(classes):
    g = Graph()
    scores = g.input(np.where(np.eye(classes), 0, -np.inf), shape=["rows", "classes"])
    (drawn,) = draw(g, g.Multinomial(scores, sample_size=3))
    assert_close(drawn, np.arange(classes)[:, None].repeat(3, 1))


@pytest.mark.parametrize("training", [False, True])
def test_dropout(training):
    g = Graph()
    x = g.input(np.full(SIZE, 3.0))
    y, kept = draw(g, *g.Dropout(x, g.input(0.25), g.input(training), seed=5, outputs=2))
    assert kept.mean() == pytest.approx(0.75 if training else 1, abs=0.01)
    assert_close(y, kept * (4.0 if training else 3.0))


def test_a_seed_fixes_the_numbers_for_every_run_and_thread_count():
    g = Graph()
    proto = g.model(*(g.RandomNormal(shape=[SIZE], seed=seed) for seed in (1.0, 2.0)))
    model = load(proto, threads=1)
    first = model.run({})
    assert not np.array_equal(*first.values())
    for other in (model, load(proto, threads=3), reopened(model)):
        assert_same_bits(other.run({}), first)


def test_without_a_seed_each_node_and_run_draws_anew():
    g = Graph()
    model = reopened(load(g.model(g.RandomUniform(shape=[8]), g.RandomUniform(shape=[8]))))
    assert len({x.tobytes() for _ in range(3) for x in model.run({}).values()}) == 6


@pytest.mark.parametrize("seed", ["", ", seed=1.0"])
def test_each_iteration_draws_anew(seed):
    graph = f"""(int64 n) => (float[?,8] y) {{
        y = Loop(n, "") <body = b (i, go) => (go, r) {{
            r = RandomUniform<shape=[8]{seed}>() }}> }}"""
    assert len(np.unique(load(parse(graph)).run({"n": np.array(5)})["y"], axis=0)) == 5
