"""Checks a custom operator against a reference, on the inputs that tend to break one."""

import math
import mmap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilecast._timing import best_ms
from tilecast.dsl import Operator

__all__ = ["Case", "Report", "check_op"]

Array = NDArray[Any]
Shapes = Sequence[tuple[int, ...]]

_USUAL_SIZE = 64
_ODD_SIZES = (1, 7, 33, 131)
# The work of the largest case: its elements, or the product of the named sizes.
_HUGE = 1 << 22
_TOLERANCES = {2: 1e-2, 4: 1e-4, 8: 1e-10}  # By the size of a float.


@dataclass(frozen=True)
class Case:
    name: str
    shapes: list[tuple[int, ...]]
    error: float  #: The worst element's, as a share of what is allowed.


@dataclass(frozen=True)
class Report:
    """The cases that passed, and the time of a call on the usual shapes."""

    cases: list[Case]
    time_ms: float
    floor_ms: float

    def __str__(self) -> str:
        lines = [f"{c.name:<14} {c.error:6.1%} of the tolerance  {c.shapes}" for c in self.cases]
        ratio = f", {self.time_ms / self.floor_ms:.1f}x" if self.floor_ms > 0 else ", with"
        return "\n".join(
            [
                *lines,
                f"a call takes {self.time_ms:.3g} ms{ratio} its floor of {self.floor_ms:.3g} ms",
            ]
        )


class _Maker:
    """Makes the values of one input."""

    def __init__(self, dtype: np.dtype[Any], bounds: tuple[float, float] | None, seed: int) -> None:
        self.dtype, self.bounds = dtype, bounds
        self.is_float = dtype.kind not in "biu"
        self.rng = np.random.default_rng(seed)

    def finish(self, values: Array) -> Array:
        clipped = values if self.bounds is None else np.clip(np.nan_to_num(values), *self.bounds)
        return np.asarray(clipped).astype(self.dtype)

    def random(self, shape: tuple[int, ...], scale: float = 1) -> Array:
        if self.is_float and self.bounds is not None:
            return self.finish(self.rng.uniform(*self.bounds, shape))
        if self.is_float:
            return self.finish(self.rng.standard_normal(shape, np.float32) * np.float64(scale))
        low, high = self.bounds or (0, 1 if self.dtype.kind == "b" else 9)
        return self.finish(self.rng.integers(int(low), int(high), shape, endpoint=True))

    def ramp(self, shape: tuple[int, ...]) -> Array:
        steps = np.arange(math.prod(shape)).reshape(shape) % 127
        return self.finish((steps - 63) / 16 if self.is_float else steps % 10)

    def scaled(self, shape: tuple[int, ...], sign: int) -> Array:
        return self.random(shape, (30 if self.dtype.itemsize == 2 else 1e4) ** sign)

    def sprinkled(self, shape: tuple[int, ...], finite: bool) -> Array:
        """Random values, with the dtype's limits or with NaN and the infinities among them."""
        values = self.random(shape)
        special: list[Any] = []
        if self.dtype.kind in "iu" and finite:
            special = [np.iinfo(self.dtype).min, np.iinfo(self.dtype).max]
        elif self.dtype.kind == "f":
            limits = np.finfo(self.dtype)
            special = [limits.max, limits.smallest_subnormal, -0.0]
            special = special if finite else [np.nan, np.inf, -np.inf]
        for value in special if values.size and self.bounds is None else []:
            values.flat[self.rng.integers(values.size)] = value
        return values


def _strided(x: Array) -> Array:
    """The same values in column-major order, backwards, with gaps and off any alignment."""
    if x.ndim == 0:
        return x
    room = np.zeros([2 * size + 1 for size in x.shape[:1]] + list(x.shape[1:]), x.dtype, order="F")
    view = room[1::2][::-1]
    view[...] = x
    return view


def _far_apart(x: Array) -> Array:
    """The same values spread over more than 2**31 elements, of which few pages are touched."""
    if x.ndim < 2 or not 1 < len(x) <= 1 << 14 or x.size == 0:
        return x
    step = (2**31 // (len(x) - 1) + x[0].size) * x.itemsize
    try:
        memory = mmap.mmap(-1, step * (len(x) - 1) + x[0].nbytes, mmap.MAP_PRIVATE)
        memory.madvise(mmap.MADV_NOHUGEPAGE)
    except OSError:
        return x  # The system grants no such range of addresses.
    view: Array = np.ndarray(x.shape, x.dtype, memory, strides=(step, *x.strides[1:]))
    view[...] = x
    return view


def _other_shapes(op: Any, usual: dict[str, int]) -> Iterator[tuple[str, Shapes]]:
    """Odd and huge values for the named sizes."""
    for start in range(len(_ODD_SIZES) if usual else 0):
        odd = {name: _ODD_SIZES[(start + i) % len(_ODD_SIZES)] for i, name in enumerate(usual)}
        yield "odd", op.input_shapes(**odd)
    sizes = dict(usual)
    for name in list(usual) * 24:
        elements = max(map(math.prod, op.input_shapes(**sizes)))
        if max(elements, math.prod(sizes.values())) < _HUGE:
            sizes[name] = 2 * sizes[name] + 1
    if sizes != usual:
        yield "huge", op.input_shapes(**sizes)


def _cases(makers: list[_Maker], shapes: Shapes) -> Iterator[tuple[str, list[Array]]]:
    kinds: dict[str, Callable[[_Maker, tuple[int, ...]], Array]] = {
        "random": _Maker.random,
        "zeros": lambda maker, shape: maker.finish(np.zeros(shape)),
        "ramps": _Maker.ramp,
        "large values": lambda maker, shape: maker.scaled(shape, 1),
        "small values": lambda maker, shape: maker.scaled(shape, -1),
        "extremes": lambda maker, shape: maker.sprinkled(shape, True),
        "not finite": lambda maker, shape: maker.sprinkled(shape, False),
        "strided": lambda maker, shape: _strided(maker.random(shape)),
        "huge strides": lambda maker, shape: _far_apart(maker.random(shape)),
    }
    for name, make in kinds.items():
        yield name, [make(maker, shape) for maker, shape in zip(makers, shapes, strict=True)]


def _results(function: Callable[..., Any], arrays: Sequence[Array]) -> list[Array]:
    results = function(*arrays)
    return [np.asarray(y) for y in (results if isinstance(results, tuple | list) else [results])]


def _errors(got: Array, exact: Array, plain: Array, tolerance: float | None) -> Array:
    """Each element's error, as a share of what is allowed.

    `exact` is the reference in float64 and `plain` in the inputs' own dtypes. Where the two part,
    as on overflow, either will do.
    """
    if got.dtype.kind in "biu":
        return np.where((got == exact) | (got == plain), 0, np.inf)
    tolerance = _TOLERANCES[got.itemsize] if tolerance is None else tolerance
    least = float(np.finfo(got.dtype if got.dtype.kind == "f" else np.float32).tiny)
    rounded = exact.astype(got.dtype).astype(np.float64)
    got, exact, plain = (y.astype(np.float64) for y in (got, exact, plain))
    finite = np.abs(exact[np.isfinite(exact)])
    # Sums cancel, so an error counts against the typical result as well as its own.
    typical = float(np.median(finite)) if finite.size else 0
    errors = np.full(got.shape, np.inf)
    for wanted in (exact, rounded, plain):
        share = np.abs(got - wanted) / (tolerance * (np.abs(wanted) + typical) + least)
        same = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
        errors = np.fmin(errors, np.where(same, 0, share))
    return errors


def _check_case(
    op: Any, reference: Callable[..., Any], name: str, arrays: list[Array], tolerance: float | None
) -> Case | None:
    """Nothing if both refuse the inputs."""
    shapes = [x.shape for x in arrays]
    wide = [np.array(x, x.dtype if x.dtype.kind in "biu" else np.float64) for x in arrays]
    try:
        results = _results(op, arrays)
    except (IndexError, ValueError) as refusal:
        try:
            expected = _results(reference, wide)
        except (IndexError, ValueError):
            if name != "random":
                return None
            raise refusal from None
        if name == "odd" and not all(y.size for y in expected):
            return None  # These sizes leave less than nothing to compute.
        raise AssertionError(f"{name} inputs of shapes {shapes} were refused") from refusal
    exact, plain = _results(reference, wide), _results(reference, [x.copy() for x in arrays])
    if [y.shape for y in results] != [y.shape for y in exact]:
        raise AssertionError(
            f"{name} inputs of shapes {shapes} give shapes {[y.shape for y in results]}, "
            f"but the reference gives {[y.shape for y in exact]}"
        )
    worst = 0.0
    for number, (got, wanted, own) in enumerate(zip(results, exact, plain, strict=True)):
        errors = _errors(got, wanted, own, tolerance)
        worst = max(worst, float(errors.max(initial=0)))
        if worst > 1:
            at = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
            raise AssertionError(
                f"{name} inputs of shapes {shapes}: {int((errors > 1).sum())} of {got.size} "
                f"elements of output {number} are wrong; at {list(at)} it is {got[at]}, "
                f"but the reference gives {wanted[at]}"
            )
    return Case(name, shapes, worst)


def check_op(
    op: Any,
    reference: Callable[..., Any],
    *,
    sizes: Mapping[str, int] | None = None,
    like: Sequence[Any] | None = None,
    ranges: Mapping[int | str, tuple[float, float]] | None = None,
    tolerance: float | None = None,
    seed: int = 0,
) -> Report:
    """Compares `op` with `reference`, a function of NumPy arrays, or raises AssertionError.

    op: from `dsl.build`; or from `tc.fuse`, with arrays of its arguments' shapes and dtypes `like`.
    sizes: the usual values of the named sizes, 64 by default.
    ranges: the lowest and highest value of an input, by its name or position, as for indices.
    tolerance: relative; by default 1e-2, 1e-4 and 1e-10 for floats of 16, 32 and 64 bits.
    """
    usual: dict[str, int] = {}
    if isinstance(op, Operator):
        usual = dict.fromkeys(op.dims, _USUAL_SIZE) | dict(sizes or {})
        shapes = op.input_shapes(**usual)
        inputs = [(x.name, x.dtype) for x in op.inputs]
    elif like is not None:
        shapes = [np.shape(x) for x in like]
        inputs = [("", np.asarray(x).dtype) for x in like]
    else:
        raise TypeError("an operator that is not from dsl.build needs example arrays in `like`")
    bounds = dict(ranges or {})
    if unknown := set(bounds) - {*range(len(inputs)), *(name for name, _ in inputs)}:
        raise ValueError(f"there is no input {unknown.pop()!r} to give a range")
    makers = [
        _Maker(dtype, bounds.get(name, bounds.get(i)), seed + i)
        for i, (name, dtype) in enumerate(inputs)
    ]

    def random(these: Shapes) -> list[Array]:
        return [maker.random(shape) for maker, shape in zip(makers, these, strict=True)]

    with np.errstate(all="ignore"):
        cases = [_check_case(op, reference, *case, tolerance) for case in _cases(makers, shapes)]
        for name, other in _other_shapes(op, usual):
            cases.append(_check_case(op, reference, name, random(other), tolerance))
    arrays = random(shapes)
    return Report([c for c in cases if c], best_ms(lambda: op(*arrays)), op.floor_ms(*arrays))
