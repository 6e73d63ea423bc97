"""The DSL's formulas against NumPy, and the kernels that they become."""

import itertools

import numpy as np
import pytest
import tilecast as tc
from dsl_cases import CASES, assert_matches, inputs_for, kernels, matrix
from helpers import DTYPES, assert_close, raises, sample
from tilecast import dsl


def run(inputs, output, *arrays):
    return np.asarray(dsl.build(inputs, output)(*arrays))


@pytest.mark.parametrize("case", CASES)
def test_formulas_equal_numpy(case, rng):
    inputs, output, reference = case("n", "d")
    dynamic = dsl.build(inputs, output)
    for n, d in [(2, 2), (3, 17), (70, 64), (37, 301), (300, 19), (5, 9000)]:
        arrays = inputs_for(dynamic, rng, n=n, d=d)
        assert_matches(dynamic, reference, arrays)
        assert_matches(dsl.build(*case(n, d)[:2]), reference, arrays)


@pytest.mark.parametrize("size", [128, "n"])
def test_each_formula_is_one_kernel(size, rng):
    found = {}
    for case in CASES:
        op = dsl.build(*case(size, 96)[:2])
        found[case.__name__] = kernels(op, *inputs_for(op, rng, **dict.fromkeys(op.dims, 128)))
    for name in ("bias_gelu", "stencil", "transposed_sum"):
        assert found[name] == ["elementwise"]
    for name in ("rms_norm", "layer_norm", "softmax"):
        assert found[name] == [name]
    assert found["product"] == ["matmul"]
    assert found["distances"] == ["copy", "fold"]  # The small operand is transposed once.


def test_reductions_fuse_without_a_built_in_pattern(rng):
    x, k = matrix(50, 200), dsl.reduce_axis(200)
    top = dsl.compute(50, lambda i: dsl.max(x[i, k], k))
    y = dsl.compute(50, lambda i: top[i] + dsl.log(dsl.sum(dsl.exp(x[i, k] - top[i]), k)))
    op = dsl.build(x, y)
    arrays = inputs_for(op, rng)
    assert_matches(op, lambda x: np.log(np.exp(x).sum(1)), arrays)
    assert kernels(op, *arrays) == ["fold"]


def test_several_outputs_and_threads(rng):
    x, k = matrix("n", 333), dsl.reduce_axis(333)
    low = dsl.compute("n", lambda i: dsl.min(abs(x[i, k]), k))
    y = dsl.compute(("n", 333), lambda i, j: x[i, j] / dsl.sum(abs(x[i, k]), k) - low[i])
    a = rng.standard_normal((400, 333)).astype(np.float32)
    results = [dsl.build(x, [y, low, x], threads=threads)(a) for threads in (1, 3)]
    least = np.abs(a).min(1)
    expected = (a / np.abs(a).sum(1, keepdims=True) - least[:, None], least, a)
    for one, other, wanted in zip(*results, expected, strict=True):
        assert isinstance(one, tc.Tensor) and not np.shares_memory(one, a)
        assert_close(one.numpy(), wanted)
        np.testing.assert_array_equal(one, other)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["sum", "max", "min"])
def test_reductions_of_each_dtype(name, dtype, rng):
    a = sample(rng, dtype, 3, 40, 70)
    x = dsl.placeholder(a.shape, dtype)
    for axes in [(2,), (1,), (0,), (1, 2), (0, 2), (0, 1, 2)]:
        kept = [size for axis, size in enumerate(a.shape) if axis not in axes]
        over = {axis: dsl.reduce_axis(a.shape[axis]) for axis in axes}

        def formula(*at, over=over):
            rest = iter(at)
            value = x[tuple(over[axis] if axis in over else next(rest) for axis in range(3))]
            return getattr(dsl, name)(dsl.maximum(value, value), list(over.values()))

        wide = {"f": np.float64, "u": np.uint64 if dtype == "uint64" else np.int64}
        expected = getattr(a.astype(wide.get(a.dtype.kind, np.int64)), name)(axes)
        assert_close(run(x, dsl.compute(kept, formula), a), expected, (2e-3, 2e-3))


def test_long_sums_stay_accurate():
    for shape, index in [((6, 10**6), lambda i, k: (i, k)), ((10**5, 32), lambda i, k: (k, i))]:
        x, k = dsl.placeholder(shape), dsl.reduce_axis(max(shape))
        y = dsl.compute(min(shape), lambda i: dsl.sum(x[index(i, k)] * 2, k))  # noqa: B023
        got = run(x, y, np.full(shape, 0.1, np.float32))
        np.testing.assert_allclose(got, 0.2 * max(shape), 1e-5)


def test_division_by_a_sum_keeps_its_range():
    x, k = matrix(4, 32), dsl.reduce_axis(32)
    y = dsl.compute((4, 32), lambda i, j: x[i, j] / dsl.sum(x[i, k], k))
    a = np.ones((4, 32), np.float32) * np.float32([[1e-43], [1e37], [0], [3]])
    assert_close(run(x, y, a), np.ones((4, 32)) * [[1 / 32], [1 / 32], [np.nan], [1 / 32]])


def test_empty_axes():
    x, k = matrix("n", "d"), dsl.reduce_axis("d")
    op = dsl.build(x, dsl.compute("n", lambda i: dsl.sum(dsl.exp(x[i, k]), k) + 1))
    assert op(np.ones((3, 0), np.float32)).tolist() == [1, 1, 1]
    assert op(np.ones((0, 3), np.float32)).shape == (0,)


EINSUMS = ["ik,kj->ji", "ki,jk->ij", "bik,bkj->bij", "bik,kj->bij", "ikb,kjb->ijb", "ikl,klj->ij"]
EINSUMS += ["ik,k->i", "k,k->", "ik,jk,k->ij", "bhik,bhjk->bihj", "ii->", "i,j->ij", "ik,kj,b->ijb"]


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
@pytest.mark.parametrize("spec", EINSUMS)
def test_sums_of_products(spec, dtype, rng):
    sizes = {"i": 7, "j": 20, "k": 9, "l": 3, "b": 2, "h": 3}
    given, result = spec.split("->")
    arrays = [
        (4 * rng.standard_normal([sizes[c] for c in s])).astype(dtype) for s in given.split(",")
    ]
    inputs = [dsl.placeholder(tuple(letters), dtype) for letters in given.split(",")]
    summed = {c: dsl.reduce_axis(c) for c in sorted(set(given) - set(result) - {","})}

    def formula(*at):
        axes = summed | dict(zip(result, at, strict=True))
        reads = [
            x[tuple(axes[c] for c in s)] for x, s in zip(inputs, given.split(","), strict=True)
        ]
        value = list(itertools.accumulate(reads, lambda a, b: a * b))[-1]
        return dsl.sum(value, list(summed.values())) if summed else value

    op = dsl.build(inputs, dsl.compute(tuple(result), formula))
    assert_close(op(*arrays).numpy(), np.einsum(spec, *arrays), (1e-4, 1e-3))
    if dtype == "float32":
        assert ("matmul" in kernels(op, *arrays)) == ("j" in result and bool(summed))


def test_strided_padded_convolution(rng):
    x, w = dsl.placeholder((3, "h", "w")), dsl.placeholder((8, 3, 3, 3))
    c, r, s = (dsl.reduce_axis(3, name) for name in "crs")
    _, height, width = x.shape

    def point(o, i, j):
        y, z = 2 * i + r - 1, 2 * j + s - 1
        inside = (y >= 0) & (y < height) & (z >= 0) & (z < width)
        return dsl.sum(w[o, c, r, s] * dsl.where(inside, x[c, y, z], 0), (c, r, s))

    op = dsl.build([x, w], dsl.compute((8, (height + 1) // 2, (width + 1) // 2), point))

    def reference(x, w):
        padded = np.pad(x, [(0, 0), (1, 1), (1, 1)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
        return np.einsum("ocrs,cijrs->oij", w, windows[:, ::2, ::2])

    for size in (1, 8, 13):
        assert_matches(op, reference, inputs_for(op, rng, h=size, w=size + 3))


def test_gathers(rng):
    table, ids = matrix("v", 40, "table"), dsl.placeholder(("b", 5), "int32", "ids")
    a = rng.standard_normal((11, 40)).astype(np.float32)
    at = rng.integers(0, 11, (3, 5)).astype(np.int32)
    rows = dsl.compute(("b", 5, 40), lambda b, t, j: table[ids[b, t], j] * 2)
    assert_close(run([table, ids], rows, a, at), a[at] * 2)
    both = dsl.compute("b", lambda b: table[ids[b, 0], ids[b, 1] + 20])
    assert_close(run([table, ids], both, a, at), a[at[:, 0], at[:, 1] + 20])
    k = dsl.reduce_axis(5)
    bag = dsl.compute(
        ("b", 40), lambda b, j: dsl.sum(dsl.where(ids[b, k] >= 0, table[ids[b, k], j], 0), k)
    )
    at[0, 1:] = -1
    assert_close(run([table, ids], bag, a, at), (a[at] * (at >= 0)[..., None]).sum(1))
    op = dsl.build([table, ids], rows)
    for bad in (-1, 11):
        with raises(IndexError, "table[ids[b, t], j]", f"index {bad} is out of range for axis 0"):
            op(a, np.full((3, 5), bad, np.int32))
    assert op(a, np.zeros((1, 5), np.int32)).shape == (1, 5, 40)


def test_resampling_gathers_an_axis_at_a_time(rng):
    x = dsl.placeholder((3, "h", "w"))
    _, height, width = x.shape
    y = dsl.compute((3, 2 * height, 3 * width), lambda c, i, j: x[c, i // 2, j // 3])
    op, a = dsl.build(x, y), rng.standard_normal((3, 5, 7), np.float32)
    np.testing.assert_array_equal(op(a), a.repeat(2, 1).repeat(3, 2))
    assert [name for name in kernels(op, a) if name in ("gather", "copy")] == ["gather"] * 2


def test_positions_constants_and_casts():
    x = dsl.placeholder("n", "uint8")
    n, table = x.shape[0], dsl.constant(np.arange(256, dtype=np.float32) ** 2)
    a = np.arange(250, 256, dtype=np.uint8)
    for formula, expected in [
        (lambda i: table[x[i]] + i / n, a.astype(np.float32) ** 2 + np.arange(6) / 6),
        (lambda i: (i - 3) // 2, (np.arange(6) - 3) // 2),
        (lambda i: (i - 3) % -4, (np.arange(6) - 3) % -4),
        (lambda i: x[i] + 10, a + 10),
        (lambda i: ~x[i] << 1, ~a << 1),
        (lambda i: x[i].astype("int8") * 0.5, a.astype(np.int8) * 0.5),
        (lambda i: dsl.where(i != 0, 12 // i, -1), [-1, 12, 6, 4, 3, 2]),
        (lambda i: np.float32(2) * dsl.cast(i > 2, "float32"), [0, 0, 0, 2, 2, 2]),
        (lambda i: 7, [7] * 6),
        (lambda i: n, [6] * 6),
    ]:
        assert_close(run(x, dsl.compute(n, formula), a), expected)


@pytest.mark.parametrize(
    "name",
    [
        "abs",
        "sqrt",
        "exp",
        "log",
        "log1p",
        "floor",
        "ceil",
        "round",
        "sin",
        "cos",
        "atan",
        "tanh",
        "isnan",
    ],
)
def test_element_functions(name, rng):
    x = dsl.placeholder(100)
    a = rng.uniform(0.1, 9, 100).astype(np.float32)
    function = np.arctan if name == "atan" else getattr(np, name)
    assert_close(run(x, dsl.compute(100, lambda i: getattr(dsl, name)(x[i])), a), function(a))


def test_calls_are_checked():
    a, b = matrix("n", 4, "a"), matrix("n", 4, "b")
    op = dsl.build([a, b], dsl.compute(("n", 4), lambda i, j: a[i, j] + b[i, j]))
    ones = np.ones((3, 4), np.float32)
    with raises(ValueError, '"b" has shape [1, 4]', "n = 3"):
        op(ones, ones[:1])
    with raises(ValueError, '"a" has shape [3, 2]', "[n, 4]"):
        op(ones[:, :2], ones)
    with raises(ValueError, '"b" is float64'):
        op(ones, ones.astype(np.float64))
    with raises(ValueError, "1 inputs were given", "a, b"):
        op(ones)


def test_malformed_formulas_are_named():
    x, other, k = matrix(4, 4), matrix(4, 4, "other"), dsl.reduce_axis(4)
    with raises(ValueError, "y = x[i]", "1 indices", "[4, 4]"):
        dsl.build(x, dsl.compute(4, lambda i: x[i], "y"))
    with raises(ValueError, "other", "not among the inputs"):
        dsl.build(x, dsl.compute(4, lambda i: other[i, i]))
    with raises(ValueError, "y = x[i, k]", "axis k"):
        dsl.compute(4, lambda i: x[i, k], "y")
    with raises(ValueError, "cannot reduce x[i, i] over i"):
        dsl.compute(4, lambda i: dsl.sum(x[i, i], i))
    with raises(ValueError, "float32(i) / 2", "integer"):
        dsl.compute(4, lambda i: x[i / 2, 0])
    with raises(ValueError, "no input has an axis of size m"):
        dsl.build(x, dsl.compute("m", lambda i: i))
    with raises(ValueError, "-1 is no size"):
        dsl.placeholder((-1, 2))
    with raises(TypeError, "dsl.where"):
        dsl.compute(4, lambda i: 1 if x[i, i] > 0 else 2)
    with raises(NotImplementedError, "nested"):
        dsl.compute(4, lambda i: sum([x[i, i]] * 5000))


def test_shared_terms_are_built_once():
    x = dsl.placeholder(20)

    def formula(i):
        y = x[i]
        for _ in range(150):
            y = dsl.where(y > 1, y - 1, y + y)
        return y

    a = np.linspace(0.01, 1, 20, dtype=np.float32)
    expected = a
    for _ in range(150):
        expected = np.where(expected > 1, expected - 1, expected + expected)
    np.testing.assert_array_equal(run(x, dsl.compute(20, formula), a), expected)
