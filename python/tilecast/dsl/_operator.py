"""Building an operator from its formulas, and calling, explaining and tuning it."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tilecast import _core
from tilecast._timing import best_ms
from tilecast.dsl._schedule import Schedule, candidates
from tilecast.dsl._terms import Tensor

Tensors = Tensor | Sequence[Tensor]
Schedules = Schedule | Sequence[Schedule]

# A candidate must gain this much to be told from noise.
_MARGIN = 0.97


def listed(items: Any, kind: type, what: str) -> list[Any]:
    found = list(items) if isinstance(items, Sequence) else [items]
    for item in found:
        if not isinstance(item, kind):
            raise TypeError(f"{what} must be of type dsl.{kind.__name__}, but one is {item!r}")
    return found


def define(
    inputs: Sequence[Tensor], outputs: Sequence[Tensor], schedules: Sequence[Schedule]
) -> _core._Definition:
    if not outputs:
        raise ValueError("an operator needs an output")
    return _core._Definition(
        [x._term for x in inputs],
        [y._term for y in outputs],
        [(schedule.stage._term, schedule._directives) for schedule in schedules],
    )


class Trial(NamedTuple):
    """One candidate of `Operator.tune`, and the time of a call under it."""

    schedule: Schedule
    ms: float


class Operator:
    """What `build` returns. Any number of threads may call it at once.

    Methods that need shapes take the inputs themselves, or the named sizes as keywords.
    """

    def __init__(
        self, inputs: Tensors, outputs: Tensors, schedule: Schedules, jit: bool, threads: int | None
    ) -> None:
        self.inputs: list[Tensor] = listed(inputs, Tensor, "the inputs")
        self.outputs: list[Tensor] = listed(outputs, Tensor, "the outputs")
        self.jit = jit
        sizes = [size for x in self.inputs for size in x._term.shape]
        self.dims = list(dict.fromkeys(size.name for size in sizes if size.is_dim))
        self._single = isinstance(outputs, Tensor)
        self._threads = threads
        self._adopt(listed(schedule, Schedule, "the schedules"))
        if not self.dims:
            self._current().prepare({})

    def _adopt(self, schedules: list[Schedule]) -> None:
        definition = define(self.inputs, self.outputs, schedules)
        self._compiled = self._compile(definition)
        self._definition, self.schedules = definition, schedules

    def _thread_count(self) -> int:
        return _core.get_num_threads() if self._threads is None else self._threads

    def _compile(self, definition: _core._Definition) -> tuple[int, _core._Operator]:
        threads = self._thread_count()
        return threads, _core._Operator(definition, self.jit, threads)

    def _current(self) -> _core._Operator:
        if self._compiled[0] != self._thread_count():
            self._compiled = self._compile(self._definition)
        return self._compiled[1]

    def _given(self, arrays: Sequence[Any], sizes: dict[str, Any]) -> Any:
        if set(sizes) != (set() if arrays else set(self.dims)):
            raise ValueError(
                f"give either the inputs or the named sizes {self.dims}, but got {list(sizes)}"
            )
        return arrays or sizes

    def __call__(self, *arrays: Any) -> Any:
        """A new contiguous Tensor, or a tuple of them if `build` was given a list of outputs."""
        results = self._current().run(arrays)
        return results[0] if self._single else tuple(results)

    def input_shapes(self, /, **sizes: int) -> list[tuple[int, ...]]:
        return self._current().shapes(self._given((), sizes))

    def explain(self, /, *arrays: Any, **sizes: int) -> str:
        """Prints and returns each kernel's loops, tiles, work and floor."""
        text = self._current().explain(self._given(arrays, sizes))
        print(text)
        return text

    def floor_ms(self, /, *arrays: Any, **sizes: int) -> float:
        """The least time for the kernels' arithmetic and memory traffic on this machine."""
        return self._current().floor_ms(self._given(arrays, sizes))

    def precompile(self, /, **sizes: int | Iterable[int]) -> None:
        """Plans, and under `jit` compiles, for each combination of the named sizes."""
        choices = [n if isinstance(n, Iterable) else [n] for n in self._given((), sizes).values()]
        for chosen in itertools.product(*choices):
            self._current().prepare(dict(zip(sizes, chosen, strict=True)))

    def tune(self, /, *arrays: Any, **sizes: int) -> list[Trial]:
        """Times schedules for each output and each scheduled stage, and keeps the best.

        Without inputs, it makes up floats of about 1 and integers of 0. Returns all trials.
        """
        shapes = self._current().shapes(self._given(arrays, sizes))
        arrays = arrays or tuple(
            _core.full(shape, 0 if x.dtype.kind in "biu" else 1.25, dtype=x.dtype)
            for x, shape in zip(self.inputs, shapes, strict=True)
        )
        trials = []
        for stage in dict.fromkeys([*(s.stage for s in self.schedules), *self.outputs]):
            others = [s for s in self.schedules if s.stage is not stage]
            best, least = self.schedules, self._time(self.schedules, arrays)
            for candidate in candidates(stage):
                try:
                    ms = self._time([*others, candidate], arrays)
                except ValueError:
                    continue  # This stage's kernel cannot follow it.
                trials.append(Trial(candidate, ms))
                if ms < _MARGIN * least:
                    best, least = [*others, candidate], ms
            self._adopt(best)
        return trials

    def _time(self, schedules: list[Schedule], arrays: Sequence[Any]) -> float:
        _, compiled = self._compile(define(self.inputs, self.outputs, schedules))
        return best_ms(functools.partial(compiled.run, arrays))

    def __repr__(self) -> str:
        return f"<dsl.Operator from {self.inputs} to {self.outputs}>"


def build(
    inputs: Tensors,
    outputs: Tensors,
    schedule: Schedules = (),
    *,
    jit: bool = False,
    threads: int | None = None,
) -> Operator:
    """Checks and compiles the stages from `inputs` to `outputs`.

    schedule: one or several `Schedule`s. Stages without one are scheduled automatically.
    jit: compile element work and reductions to machine code, with the system's C++ compiler.
    threads: by default, whatever `tc.get_num_threads()` is at each call.
    """
    return Operator(inputs, outputs, schedule, jit, threads)
