"""Schedules change the loops and never the answer."""

import numpy as np
import pytest
from dsl_cases import (
    CASES,
    assert_matches,
    distances,
    inputs_for,
    kernels,
    layer_norm,
    product,
    random_schedule,
    transposed_sum,
)
from helpers import raises
from tilecast import dsl


@pytest.mark.parametrize("case", CASES)
def test_random_schedules_keep_the_answer(case, rng):
    inputs, output, reference = case("n", "d")
    followed = 0
    for _ in range(25):
        schedule = random_schedule(output, rng)
        try:
            op = dsl.build(inputs, output, schedule, threads=2)
        except ValueError as error:
            assert "the matrix engine's vectors" in str(error), schedule
            continue
        followed += 1
        n, d = rng.choice([2, 5, 67, 150], 2)
        assert_matches(op, reference, inputs_for(op, rng, n=int(n), d=int(d)))
    assert followed > 10


def tiled(stage, height, width):
    s = dsl.Schedule(stage)
    band, row = s.split(stage.axes[0], height)
    strip, column = s.split(stage.axes[1], width)
    s.reorder(band, strip, row, column)
    s.parallel(band)
    s.vectorize(column)
    s.double_buffer()
    return s


def test_explain_shows_what_was_set(capsys):
    inputs, y, _ = transposed_sum(256, 512)
    text = dsl.build(inputs, y, tiled(y, 32, 128)).explain()
    assert "loops of [8, 4] over tiles of 32 x 128, prefetching the next" in text
    assert "8 tasks" in text and "floor" in text and '"y"' in text
    assert capsys.readouterr().out == text + "\n"

    inputs, y, _ = product(240, 512)
    text = dsl.build(inputs, y, tiled(y, 24, 128)).explain()
    assert "matmul" in text and "[10, 4] over tiles of 24 x 128" in text and "10 tasks" in text


def test_vectorize_chooses_the_direction_of_a_reduction():
    inputs, y, _ = distances(64, 64)
    for axis, words in [(y.axes[1], "across the lines"), (y.reduce_axes[0], "along each line")]:
        s = dsl.Schedule(y)
        s.vectorize(axis)
        assert words in dsl.build(inputs, y, s).explain()


def test_a_scheduled_layer_norm_is_one_kernel(rng):
    inputs, y, reference = layer_norm("n", 768)
    op = dsl.build(inputs, y, tiled(y, 16, 256))
    arrays = inputs_for(op, rng, n=100)
    assert_matches(op, reference, arrays)
    assert kernels(op, *arrays) == ["fold"]
    assert "7 tasks" in op.explain(n=100)


def test_impossible_schedules_are_refused():
    inputs, y, _ = distances(8, 8)
    (i, j), (k,) = y.axes, y.reduce_axes
    other = product(8, 8)
    for directives, facts in [
        (lambda s: s.parallel(k), ["k cannot be parallel"]),
        (lambda s: s.split(i, 0), ["i cannot be split by 0"]),
        (lambda s: (s.split(i, 2), s.parallel(i)), ["i is not one of its loops", "i.outer"]),
        (lambda s: s.reorder(*reversed(s.split(j, 4))), ["j.inner cannot be outside j.outer"]),
        (lambda s: s.vectorize(s.split(j, 4)[0]), ["j.outer cannot be vectorised"]),
        (lambda s: (s.vectorize(i), s.vectorize(j)), ["only one loop"]),
        (lambda s: s.reorder(i, i), ["i twice"]),
        (lambda s: s.parallel(other[1].axes[0]), ["not one of its loops"]),
    ]:
        schedule = dsl.Schedule(y)
        directives(schedule)
        with raises(ValueError, "y = sqrt(sum(", *facts):
            dsl.build(inputs, y, schedule)
    with raises(ValueError, "no stage of this operator"):
        dsl.build(inputs, y, dsl.Schedule(other[1]))


@pytest.mark.parametrize("case", [transposed_sum, product])
def test_tune_keeps_a_candidate_that_is_right(case, rng):
    inputs, y, reference = case("n", 40)
    op = dsl.build(inputs, y, threads=1)
    trials = op.tune(n=30)
    assert len(trials) > 10 and all(trial.ms > 0 for trial in trials)
    assert all(kept in [trial.schedule for trial in trials] for kept in op.schedules)
    assert_matches(op, reference, inputs_for(op, rng, n=77))
    assert np.isfinite(op.floor_ms(n=30))
