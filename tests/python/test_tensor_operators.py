"""Eager operators against NumPy, and each difference from NumPy and PyTorch that the docs list."""

import itertools
import math
import operator

import numpy as np
import pytest
import tilecast as tc
from helpers import raises, sample
from tensor_cases import assert_equal, counting

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
NUMBERS = [*INTEGERS, "float16", "float32", "float64"]
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
SPECIAL = np.array([0, -0.5, 1.5, 2.5, -3, 7, 100, np.inf, -np.inf, np.nan])
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def assert_near(tensor, array, rtol=1e-5):
    np.testing.assert_allclose(tensor.numpy(), array, rtol, 1e-7, strict=True)


@pytest.mark.parametrize("dtype", NUMBERS)
def test_arithmetic_and_its_in_place_and_out_forms(rng, dtype):
    a, b = sample(rng, dtype, 5, 37), sample(rng, dtype, 37)
    b[b == 0] = 1
    names = ["add", "sub", "mul", "floordiv", "mod"]
    names += ["and", "or", "xor"] if dtype in INTEGERS else ["truediv"]
    for name in names:
        function, t = getattr(operator, f"__{name}__"), tc.tensor(a)
        assert_equal(function(t, b), function(a, b), name)
        assert_equal(function(a, tc.tensor(b)), function(a, b), name)
        assert getattr(operator, f"__i{name}__")(t, b) is t
        assert_equal(t, function(a, b), name)
    for function in COMPARISONS:
        assert_equal(function(tc.asarray(a), a[2]), function(a, a[2]))
    out = np.zeros((37, 10), dtype)[:, ::-2].T
    assert tc.maximum(a, b, out=out) is out
    np.testing.assert_array_equal(out, np.maximum(a, b))


SAME_NAMES = "abs sign square floor ceil trunc round reciprocal sqrt exp log log1p sin cos tanh"
SAME_NAMES += " isnan isinf isfinite logical_not"
UNARY = {name: getattr(np, name) for name in SAME_NAMES.split()}
UNARY |= {
    "neg": np.negative,
    "relu": lambda x: np.maximum(x, 0),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": lambda x: np.vectorize(math.erf)(x).astype(x.dtype),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions_of_special_values(dtype):
    a = SPECIAL.astype(dtype)
    for name, function in UNARY.items():
        assert_near(getattr(tc, name)(a), function(a))
        assert_near(getattr(tc.tensor(a), name + "_")(), function(a).astype(dtype))
    for name in ("floor_divide", "remainder", "fmod", "minimum", "logical_and", "logical_xor"):
        assert_near(getattr(tc, name)(a[:, None], a), getattr(np, name)(a[:, None], a))
    for exponent in (2, 3, 0.5, -1, 1.5):
        assert_near(tc.tensor(a) ** exponent, a**exponent)


def test_options_of_arithmetic():
    t, a = counting(7, dtype="int32")
    assert_equal(t.add(t, alpha=2), 3 * a)
    assert_equal(t.clone().sub_(1, alpha=3), a - 3)
    assert_equal(tc.div(t, -2, rounding_mode="floor"), a // -2)
    assert_equal(tc.div(t, -2, rounding_mode="trunc"), -(a // 2))
    assert_equal(t.clamp(2, 4), a.clip(2, 4))
    assert_equal(t.clamp(max=t.flip(0)), np.minimum(a, a[::-1]))
    assert_equal(2**t, 2**a)
    assert_equal(~t, ~a)
    assert_equal(tc.where(t > 2, t, -1), np.where(a > 2, a, -1))
    assert_equal(t.masked_fill(a % 2 == 0, 9), np.where(a % 2 == 0, 9, a))
    assert_equal((t > 2) + (t < 1), (a > 2) | (a < 1))
    assert (t == None) is False  # noqa: E711
    with raises(ValueError, "condition", "int32"):
        tc.where(t, t, t)


def test_overlapping_operands():
    t, a = counting(70, 70)
    t += t.T
    a += a.T
    t[1:] -= t[:-1]
    a[1:] -= a[:-1]
    t[::-1] = t
    a[::-1] = a.copy()
    assert_equal(t, a)
    t, a = t % 3, a % 3
    assert_equal(tc.matmul(t, t, out=t), a @ a)
    assert_equal(tc.sum(t, 0, out=t[3]), (a @ a).sum(0))


@pytest.mark.parametrize(
    ("source", "target"),
    [*itertools.permutations(["bool", "int8", "uint64", "float16", "float64"], 2)],
)
def test_casts(source, target):
    a = np.array([[0, 1.5, 100], [7, 0.25, 3]]).astype(source).T
    assert_equal(tc.asarray(a).to(target), a.astype(target))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "float32", "float64"])
@pytest.mark.parametrize("axes", [None, 0, -1, (0, 2), (2, 1, 0)])
def test_reductions(rng, dtype, axes):
    a = rng.integers(0, 3, (5, 3, 8)).astype(dtype).transpose(1, 2, 0)[:, ::-2]
    total = a.dtype if a.dtype.kind == "f" else "int64"
    for keep in (False, True):
        options = {"axis": axes, "keepdims": keep}
        for name in ("amax", "amin", "any", "all"):
            assert_equal(getattr(tc, name)(a, **options), getattr(np, name)(a, **options))
        assert_equal(tc.sum(a, **options), a.sum(dtype=total, **options))
        assert_equal(tc.prod(a, **options), a.prod(dtype=total, **options))
        assert_near(tc.mean(a, dtype="float64", **options), a.mean(dtype="float64", **options))
        if a.dtype.kind == "f":
            assert_near(tc.var(a + 1000, **options), a.var(ddof=1, **options), 1e-4)
            assert_near(tc.std(a, correction=0, **options), a.std(**options))
        if not isinstance(axes, tuple):
            assert_equal(tc.argmax(a, **options), a.argmax(**options))
            assert_equal(tc.argmin(a, **options), a.argmin(**options))
    if isinstance(axes, int):
        assert_equal(tc.cumsum(a, axes), a.cumsum(axes, total))


@pytest.mark.parametrize("shape", [(3_000_001,), (3, 700, 1001), (1100, 2, 1000)])
def test_large_reductions_of_narrow_dtypes(rng, shape):
    a = rng.integers(0, 256, shape, "uint8").T
    for axis in (None, 0, -1):
        assert_equal(tc.sum(a, axis), a.sum(axis, "int64"))
        assert_equal(tc.amin(a, axis, True), a.min(axis, keepdims=True))
        assert_near(tc.mean(a, axis, dtype="float32"), a.mean(axis).astype("float32"))


def test_reductions_of_nothing():
    t = tc.zeros(0, 3)
    assert (t.sum().item(), t.prod().item(), t.any().item(), t.all().item()) == (0, 1, False, True)
    assert math.isnan(t.mean()) and t.amax(1).shape == (0,)
    with raises(ValueError, "axis 0", "empty"):
        t.amax(0)


def test_results_are_never_views():
    t = tc.ones(1, 3)
    for result in (t.sum(0), tc.cat([t]), tc.pad(t, (0, 0)), t.floor(), t[[0]], t.flip(0)):
        assert not tc.shares_memory(result, t)


def test_creation():
    assert_equal(tc.zeros(2, 3), np.zeros((2, 3), "float32"))
    assert_equal(tc.ones((2, 0), dtype=tc.int8), np.ones((2, 0), "int8"))
    assert_equal(tc.full((2,), 2**63 + 1), np.full(2, 2**63 + 1, "uint64"))
    assert_equal(tc.full_like(np.zeros(2, "int16"), 7), np.full(2, 7, "int16"))
    assert_equal(tc.arange(10, 0, -3), np.arange(10, 0, -3))
    assert_equal(tc.arange(0, 1, 0.1), np.arange(0, 1, 0.1).astype("float32"))
    assert_equal(tc.linspace(-1, 2, 7), np.linspace(-1, 2, 7, dtype="float32"))
    assert_equal(tc.eye(2, 3), np.eye(2, 3, dtype="float32"))
    assert tc.zeros_like(tc.empty(2, 3).T).stride() == (1, 3)
    assert tc.empty(2, 3, 4, 5, memory_format=tc.channels_last).stride() == (60, 1, 15, 3)


def test_joining_and_padding():
    t, a = counting(3, 4)
    assert_equal(tc.cat([t, a[:, ::-2].astype("int64")], axis=-1), np.hstack([a, a[:, ::-2]]))
    assert_equal(tc.stack([t] * 40, 1), np.stack([a] * 40, 1))
    out = tc.empty(4, 6, dtype="float64").T
    assert_equal(tc.cat([t, t], out=out), np.vstack([a, a], dtype="float64"))
    modes = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
    for mode, theirs in modes.items():
        assert_equal(tc.pad(t, (1, 2, 2, 0), mode), np.pad(a, ((2, 0), (1, 2)), theirs))
    assert_equal(tc.pad(t, (-1, 1), value=5), np.pad(a[:, 1:], ((0, 0), (0, 1)), constant_values=5))
    with raises(ValueError, "3,4", "4,3"):
        tc.stack([t, t.T])


def test_python_protocols():
    t, a = counting(2, 2, dtype="int64")
    assert [row.tolist() for row in t] == a.tolist() and len(t) == 2 and 3 in t
    assert (int(t[1, 1]), float(t[1, 0]), bool(t[0, 0]), "ab"[t[0, 1]]) == (3, 2.0, False, "b")
    assert repr(t[0]) == "tensor([0, 1], dtype=int64)" and f"{t.sum():.1f}" == "6.0"
    assert_equal(tc.nonzero(t), np.argwhere(a))
    assert_equal(t[True], a[True])
    assert_equal(t[[]], a[[]])
    assert "axes" in tc.sum.__doc__ and "axes" in t.sum.__doc__
    with raises(ValueError, "not one number"):
        bool(t)


def test_axes_by_numpy_keywords_and_of_a_scalar():
    a = counting(2, 3)[1]
    assert_equal(tc.flip(a, axis=1), np.flip(a, 1))
    assert_equal(tc.flip(a), np.flip(a))
    assert_equal(tc.permute(a, axes=(1, 0)), a.T)
    assert_equal(tc.diagonal(a, axis1=1, axis2=0), a.diagonal(0, 1, 0))
    assert tc.tensor(3).transpose(0, -1).squeeze(0).flip(0).cumsum(0).sum(-1).tolist() == 3


def test_unlike_numpy_dtypes_follow_pytorch():
    ints, halves = tc.ones(2, dtype="int32"), tc.ones(2, dtype="float16")
    assert (ints + halves).dtype == (halves * np.float64(2)).dtype == tc.float16
    assert (ints / ints).dtype == (ints * 0.5).dtype == ints.exp().dtype == tc.float32
    assert tc.tensor([0.5]).dtype == tc.promote_types("float16", "bfloat16") == tc.float32
    assert tc.ones(2, dtype="uint8").sum().dtype == tc.int64
    with raises(ValueError, "floating-point"):
        ints.mean()


def test_unlike_numpy_meanings_follow_pytorch():
    t, a = counting(2, 3)
    assert t.stride() == (3, 1) and t.size() == (2, 3) and t.sum(axis=()).shape == ()
    assert t.var().item() == pytest.approx(a.var(ddof=1))
    assert [part.tolist() for part in t.max(axis=1)] == [[2, 5], [2, 2]]
    assert tc.shares_memory(t[0, 1], t) and tc.shares_memory(t.flatten(), t)
    assert not tc.shares_memory(t.flip(0), t) and t.transpose(0, 1).shape == (3, 2)
    assert t.nonzero().shape == (5, 2) and len(t.split(1, 1)) == 3
    with raises(ValueError, "division by zero"):
        t.long() // 0
    with raises(NotImplementedError, "12 axes"):
        tc.zeros([1] * 13)


def test_unlike_pytorch():
    t, a = counting(2, 3, 4)
    pixels = tc.tensor([1, 1], "uint8")
    assert_equal(t[pixels], a[[1, 1]])
    assert_equal(t[0, :, [1, 2]], a[0, :, [1, 2]])
    assert t[::-1].stride(0) == -12 and t.T.shape == (4, 3, 2) and t.dtype == np.float32
    assert (pixels < 256).all() and (pixels > -1).all() and pixels.any().dtype == tc.bool
    assert (tc.ones(1, dtype="uint32") + tc.ones(1, dtype="int8")).dtype == tc.int64
    assert (t.long() @ t.mT).dtype == tc.float32
    assert (tc.tensor([2**63 - 1]) < 2**63).item()
    assert tc.pad(tc.arange(2), (0, 3), "reflect").tolist() == [0, 1, 0, 1, 0]
    assert math.isnan(tc.sign(math.nan))
    with raises(ValueError, "256", "uint8"):
        pixels + 256
    with raises(ValueError, "uint64", "int8"):
        tc.promote_types("uint64", "int8")
    with raises(ValueError, "shape"):
        tc.sum(t, 0, out=tc.empty(0))


def test_promotion_equals_pytorch():
    torch = pytest.importorskip("torch")
    names = ["bool", "uint8", *INTEGERS[:4], "float16", "bfloat16", "float32", "float64"]
    tensors = [torch.ones(s, dtype=getattr(torch, name)) for name in names for s in ((), (2,))]
    for a, b in itertools.product(tensors, [*tensors, True, 3, 0.5]):
        for name in ("add", "div"):
            ours, theirs = getattr(tc, name)(a, b), getattr(torch, name)(a, b)
            torch.testing.assert_close(torch.from_dlpack(ours), theirs)
