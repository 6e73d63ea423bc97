"""Schedules that are set by hand, and those that tuning tries."""

import itertools
from collections.abc import Iterator

from tilecast._core import _Term
from tilecast.dsl._terms import Expr, Tensor, term_of

# In the order of Directive::Kind.
_KINDS = ("split", "reorder", "parallel", "vectorize", "double_buffer")


class Schedule:
    """The loops of one stage: at first its `axes`, and inside them its `reduce_axes`.

    The stage gets a kernel of its own. `build` checks that the directives can be followed.
    """

    def __init__(self, stage: Tensor) -> None:
        self.stage = stage
        self._directives: list[tuple[int, list[_Term], int]] = []

    def _add(self, kind: str, *loops: Expr, factor: int = 0) -> None:
        self._directives.append((_KINDS.index(kind), [term_of(loop) for loop in loops], factor))

    def split(self, loop: Expr, factor: int) -> tuple[Expr, Expr]:
        """Gives an outer loop over tiles of `factor`, and an inner loop within one."""
        outer, inner = (
            Expr(_Term.axis(f"{loop}.{part}", term_of(0), False)) for part in ("outer", "inner")
        )
        self._add("split", loop, outer, inner, factor=factor)
        return outer, inner

    def reorder(self, *loops: Expr) -> None:
        """Puts these loops in this order, in the places that they hold between them."""
        self._add("reorder", *loops)

    def parallel(self, loop: Expr) -> None:
        """Deals this loop, with those outside it, among the threads."""
        self._add("parallel", loop)

    def vectorize(self, loop: Expr) -> None:
        """Makes this the innermost loop, along which SIMD vectors run."""
        self._add("vectorize", loop)

    def double_buffer(self, enabled: bool = True) -> None:
        """Prefetches the next tile while this one is computed."""
        self._add("double_buffer", factor=int(enabled))

    def __repr__(self) -> str:
        calls = []
        for kind, loops, factor in self._directives:
            shown = [loops[0], factor] if _KINDS[kind] == "split" else loops
            calls.append(f"{_KINDS[kind]}({', '.join(map(str, shown))})")
        return f"{self.stage.name}: {'; '.join(calls) or 'automatic'}"


def candidates(stage: Tensor) -> Iterator[Schedule]:
    """The automatic schedule, each choice of vector axis, and tiles of the last two axes."""
    yield Schedule(stage)
    last = stage.axes[-2:]
    for axis in (*last, *stage.reduce_axes[-1:]):
        schedule = Schedule(stage)
        schedule.vectorize(axis)
        yield schedule
    heights = (8, 32, 128) if len(last) == 2 else (None,)
    for height, width, prefetch in itertools.product(heights, (64, 256, 4096), (False, True)):
        if not last:
            return
        schedule = Schedule(stage)
        outer, inner = schedule.split(last[-1], width)
        if height is None:
            schedule.parallel(outer)
        else:
            band, row = schedule.split(last[0], height)
            schedule.reorder(band, outer, row, inner)
            schedule.parallel(band)
        if prefetch:
            schedule.double_buffer()
        yield schedule
