"""Whole networks against float64, as their batch and length change from run to run."""

import numpy as np
import pytest
from helpers import LONG_SUM, assert_close, assert_outputs, assert_same_bits, load
from networks import cnn, decoder, encoder, feeds_for
from reference import evaluate


@pytest.mark.parametrize(
    ("network", "opset"),
    [(encoder, opset) for opset in (11, 14, 17, 20, 23)]
    + [(decoder, opset) for opset in (14, 17, 23)]
    + [(cnn, opset) for opset in (11, 17)],
)
def test_matches_float64_at_each_shape(rng, network, opset):
    proto = network(opset)
    models = {optimize: load(proto, optimize=optimize) for optimize in (False, True)}
    for batch, size in [(1, 16), (3, 7), (1, 1), (2, 37), (1, 16)]:
        feeds = feeds_for(network, rng, batch, size)
        expected = evaluate(proto, feeds)
        for optimize, model in models.items():
            label = f"{optimize=} {batch=} {size=}"
            assert_outputs(proto, model.run(feeds), expected, LONG_SUM, label)


def test_padding_does_not_change_a_sentence(rng):
    model = load(encoder())
    feeds = feeds_for(encoder, rng, 4, 24)
    padded, _ = model.run(feeds).values()
    for row, length in enumerate(feeds["mask"].sum(1)):
        sentence = {name: x[row : row + 1, :length] for name, x in feeds.items()}
        alone, _ = model.run(sentence).values()
        assert_close(padded[row, :length], alone[0], LONG_SUM)


def test_a_decoder_does_not_see_later_tokens(rng):
    model = load(decoder())
    ids = feeds_for(decoder, rng, 2, 20)["ids"]
    whole, _ = model.run({"ids": ids}).values()
    _, last = model.run({"ids": ids[:, :9]}).values()
    assert_close(last, whole[:, 8:9], LONG_SUM)


def test_a_shape_gives_the_same_bits_after_many_others(rng):
    model = load(encoder())
    feeds = feeds_for(encoder, rng, 2, 9)
    first = model.run(feeds)
    for batch, size in np.ndindex(5, 30):
        model.run(feeds_for(encoder, rng, batch + 1, size + 1))
    assert_same_bits(model.run(feeds), first)
