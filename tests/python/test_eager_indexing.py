"""gather, scatter, sort and their kin against NumPy, on every way that their kernels take."""

import numpy as np
import pytest
import tilecast as tc
from helpers import DTYPES, raises, sample
from numpy.testing import assert_array_equal


def scrambled(x):
    """The same values with the axes in reverse order in memory, one of them backwards."""
    return np.flip(np.flip(x, 0).copy("F"), 0)


def at_along(index, axis):
    places = list(np.indices(index.shape))
    places[axis] = index
    return tuple(places)


@pytest.mark.parametrize("dtype", ["bool", "float16", "float32", "int64"])
@pytest.mark.parametrize("arrange", [np.asarray, scrambled])
def test_reading(rng, dtype, arrange):
    x = arrange(sample(rng, dtype, 7, 9, 37))
    for axis, size in enumerate(x.shape):
        index = arrange(rng.integers(0, size, (5, 8, 21)))
        assert_array_equal(tc.gather(x, axis, index), x[at_along(index, axis)])
        picks = rng.integers(0, size, 11, np.int32)
        assert_array_equal(tc.asarray(x).index_select(axis=axis, index=picks), x.take(picks, axis))
    index = rng.integers(-x.size, x.size, (4, 50))
    assert_array_equal(tc.take(x, index), x.take(index))
    assert_array_equal(tc.embedding(x[0], index % 9), x[0][index % 9])
    assert_array_equal(tc.nn.embedding(index % 9, x[0]), x[0][index % 9])


def test_tables_beyond_the_cache(rng):
    x = rng.random((1100, 1030), np.float32)
    for axis in (0, 1):
        index = rng.integers(0, 1030, (300, 1030))
        assert_array_equal(tc.gather(x, axis, index), x[at_along(index, axis)])
        for picks in (index[0, :5], index[:4].ravel(), np.sort(index[0]), np.arange(3, 1000)):
            assert_array_equal(tc.index_select(x, axis, picks), x.take(picks, axis))
    short_rows = x.reshape(-1, 10)
    index = np.cumsum(rng.integers(0, 2, 5000) + 90 * (rng.random(5000) < 0.1))
    for table in (short_rows, short_rows[: index[-1] + 1, :5].astype(np.int8)):
        assert_array_equal(tc.embedding(table, index), table[index])
    with raises(IndexError, "out of range"):
        tc.embedding(short_rows[:6], np.arange(8))


def test_a_memory_mapped_table(rng, tmp_path):
    np.save(tmp_path / "table.npy", sample(rng, "float16", 20_000, 64))
    table = np.load(tmp_path / "table.npy", mmap_mode="r")
    index = rng.integers(0, len(table), (3, 999))
    assert_array_equal(tc.embedding(table, index), table[index])


def test_gather_with_a_broadcast_index(rng):
    x, index = sample(rng, "float32", 50, 300), rng.integers(0, 50, 40)
    spread = np.broadcast_to(index[:, None], (40, 300))
    assert_array_equal(tc.gather(x, 0, spread), x[index])


def test_one_index_gives_a_copy():
    x = tc.tensor([[1, 2], [3, 4]])
    assert not tc.shares_memory(tc.index_select(x, 0, [1]), x)
    assert tc.index_select(x, 0, np.array(1)).shape == (1, 2)


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float16", "float32", "float64"])
@pytest.mark.parametrize("shape", [(5, 7), (150, 400)])
def test_writing(rng, dtype, shape):
    x, source = sample(rng, dtype, *shape), scrambled(sample(rng, dtype, *shape))
    for axis, size in enumerate(shape):
        index = rng.integers(0, size, (shape[0] - 1, shape[1] - 2))
        places, part = at_along(index, axis), source[:-1, :-2]
        replaced, filled, added, by_slices = x.copy(), x.copy(), x.copy(), x.copy()
        replaced[places], filled[places] = part, 3
        np.add.at(added, places, part)
        picks = rng.integers(0, size, size)
        np.add.at(by_slices, (slice(None),) * axis + (picks,), 2 * source)
        for name, arguments, options, expected in [
            ("scatter", (index, source), {}, replaced),
            ("scatter", (index, 3), {}, filled),
            ("scatter_add", (index, source), {}, added),
            ("index_add", (picks, source), {"alpha": 2}, by_slices),
        ]:
            assert_array_equal(getattr(tc, name)(x, axis, *arguments, **options), expected)
            target = tc.asarray(scrambled(x))
            assert getattr(target, name + "_")(axis, *arguments, **options) is target
            assert_array_equal(target, expected)


def test_scattering_a_tensor_into_itself():
    x = tc.tensor([2, 0, 1])
    assert_array_equal(x.scatter_(0, x, x), [0, 1, 2])


@pytest.mark.parametrize("bad", [4, -1, -(2**63), np.uint64(2**64 - 1)])
def test_an_index_out_of_range_changes_nothing(bad):
    x, index = tc.tensor([1.0, 2, 3, 4]), np.array([0, 1, bad], np.asarray(bad).dtype)
    source = np.full(3, 9, np.float32)
    for write in (x.scatter_, x.scatter_add_, x.index_add_):
        with raises(IndexError, "out of range", "size 4"):
            write(0, index, source)
    for read in (x.gather, x.index_select):
        with raises(IndexError, "out of range", "size 4"):
            read(0, index)
    assert_array_equal(x, [1, 2, 3, 4])


def test_refusals():
    x = tc.tensor(np.ones((2, 3), np.float32))
    with raises(IndexError, 6):
        x.T.take([6])
    with raises(IndexError, "size 0"):
        x[:0].index_select(0, [0])
    with raises(ValueError, "integers"):
        x.index_select(0, [0.5])
    with raises(ValueError, "float64", "float32"):
        x.scatter(0, [[0]], np.ones((1, 1)))
    with raises(ValueError, "[2, 3]", "[1, 3]"):
        x.index_add(0, [0], x)
    with raises(ValueError, "broadcast"):
        x[0].expand(2, 3).scatter_(0, [[0]], 1)
    with raises(ValueError, "k is 4"):
        x.topk(4)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("size", [0, 1, 30, 700, 5000])
def test_sorting(rng, dtype, size):
    values = sample(rng, dtype, 200)
    if values.dtype.kind == "f":
        values[:6] = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0]
    x = rng.choice(values, (size, 3))
    ranks = np.searchsorted(np.unique(values), x)
    for descending in (False, True):
        order = np.argsort(-ranks if descending else ranks, 0, kind="stable")
        result = tc.sort(x, 0, descending)
        assert_array_equal(result.indices, order)
        assert_array_equal(result.values, np.take_along_axis(x, order, 0))
        for k in {0, size // 40, size // 2}:
            top, places = tc.topk(x.T, k, largest=descending)
            assert_array_equal(places, order[:k].T)
            assert_array_equal(top, np.take_along_axis(x, order[:k], 0).T)
