"""The Attention operator against float64, over lengths, grouped heads and masks."""

import numpy as np
import pytest
import reference as ref
from helpers import Graph, assert_same_bits, check, load


def attend(q, k, v, bias=0, scale=None):
    k, v = (x.repeat(q.shape[1] // x.shape[1], 1) for x in (k, v))
    return ref.softmax(q @ k.swapaxes(2, 3) * (scale or q.shape[-1] ** -0.5) + bias) @ v


def as_bias(keep):
    return np.where(keep, 0, -np.inf)


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (1, 40), (7, 7), (19, 5), (70, 300)])
@pytest.mark.parametrize("kv_heads", [4, 2, 1])
def test_lengths_and_grouped_heads(noise, kv_heads, queries, keys, causal):
    g = Graph()
    q, k, v = noise(2, 4, queries, 24), noise(2, kv_heads, keys, 24), noise(2, kv_heads, keys, 9)
    y = g.Attention(g.input(q), g.input(k), g.input(v), is_causal=causal)
    check(g, {y: attend(q, k, v, as_bias(np.tri(queries, keys)) if causal else 0)})


@pytest.mark.parametrize("shape", [(6, 21), (2, 1, 6, 21), (1, 3, 6, 21), (2, 1, 1, 21)], ids=str)
def test_boolean_and_additive_masks(noise, shape):
    g = Graph()
    q, k, v = noise(2, 3, 6, 16), noise(2, 3, 21, 16), noise(2, 3, 21, 16)
    bias = noise(*shape)
    inputs = [g.input(x) for x in (q, k, v)]
    expected = {
        g.Attention(*inputs, g.input(bias), scale=0.5): attend(q, k, v, bias, 0.5),
        g.Attention(*inputs, g.input(bias > -0.5)): attend(q, k, v, as_bias(bias > -0.5)),
    }
    check(g, expected)


@pytest.mark.parametrize("divisor", [4.0, 3.0])
@pytest.mark.parametrize("bias_heads", [1, 4])
def test_a_mask_that_heads_share_is_computed_once(noise, divisor, bias_heads):
    g = Graph()
    q, k, v = noise(2, 4, 33, 16), noise(2, 4, 16, 45), noise(2, 4, 45, 16)
    bias, keep = noise(bias_heads, 33, 45), noise(2, 1, 1, 45) > -1
    mask = g.Where(g.input(keep), g.input(bias), np.float64(-np.inf))
    scores = g.Add(g.Div(g.MatMul(g.input(q), g.input(k)), divisor), mask)
    y = g.MatMul(g.Softmax(scores), g.input(v))
    check(g, {y: ref.softmax(q @ k / divisor + np.where(keep, bias, -np.inf)) @ v})
    assert len(load(g.model(y)).plan(g.feeds)["steps"]) == (3 if bias_heads == 1 else 2)


@pytest.mark.parametrize(("heads", "queries"), [(2, 1), (4, 1), (8, 1), (14, 1), (6, 2), (6, 3)])
def test_few_queries_over_a_long_cache_on_any_number_of_threads(noise, heads, queries):
    g = Graph()
    q, k, v = noise(1, heads, queries, 43), noise(1, 2, 531, 43), noise(1, 2, 531, 91)
    bias = noise(1, heads, queries, 531)
    y = g.Attention(*(g.input(x) for x in (q, k, v, bias)))
    check(g, {y: attend(q, k, v, bias)})
    assert_same_bits(*(load(g.model(y), threads=n).run(g.feeds) for n in (1, 8)))


@pytest.mark.parametrize("length", [5, 300])
def test_a_bias_by_relative_position_and_a_mask(rng, noise, length):
    g = Graph()
    q, k, v = noise(2, 3, length, 16), noise(2, 3, 16, length), noise(2, 3, length, 16)
    table, buckets = noise(32, 3), rng.integers(0, 32, (length, length))
    mask = as_bias(np.tri(length))
    bias = g.Transpose(g.Gather(table, g.input(buckets)), perm=[2, 0, 1])
    scores = g.Add(g.Add(g.Div(g.MatMul(g.input(q), g.input(k)), 4.0), bias), g.input(mask))
    y = g.MatMul(g.Softmax(scores), g.input(v))
    check(g, {y: ref.softmax(q @ k / 4 + table[buckets].transpose(2, 0, 1) + mask) @ v})
