"""tc.fuse: a function of eager tensor calls as one compiled graph."""

import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any, overload

import numpy as np

from tilecast import _core
from tilecast._core import Tensor

_TRACES_KEPT = 64


def _flatten(value: Any, tensors: list[Tensor]) -> tuple[Any, ...]:
    """The structure of `value`, with its plain values. Its arrays are appended to `tensors`."""
    kind = type(value)
    if kind is Tensor or kind is np.ndarray or hasattr(value, "__dlpack__"):
        tensor = value if kind is Tensor else _core.asarray(value)
        tensors.append(tensor)
        return Tensor, tensor.dtype, tensor.shape
    if isinstance(value, tuple | list):
        return tuple, kind, tuple([_flatten(item, tensors) for item in value])
    if kind is dict:
        return dict, tuple(value), tuple([_flatten(item, tensors) for item in value.values()])
    if not isinstance(value, Hashable):
        raise TypeError(f"a fused function cannot take or return {kind.__name__}, which may change")
    # 1, 1.0 and True are equal, and so are 0.0 and -0.0, but they do not compute alike.
    return None, repr(value) if isinstance(value, float) else kind, value


def _restore(structure: tuple[Any, ...], tensors: Iterator[Tensor]) -> Any:
    tag, kind, content = structure
    if tag is None or tag is Tensor:
        return content if tag is None else next(tensors)
    items = [_restore(item, tensors) for item in content]
    if tag is dict:
        return dict(zip(kind, items, strict=True))
    return kind(*items) if hasattr(kind, "_fields") else kind(items)


class Fused:
    """What `fuse` returns. It traces once for each set of dtypes, shapes and plain arguments."""

    def __init__(self, function: Callable[..., Any], jit: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._jit = jit
        self._traced = functools.lru_cache(_TRACES_KEPT)(self._trace)

    def _trace(self, structure: tuple[Any, ...], _threads: int) -> tuple[_core._Fused, Any]:
        returned = []

        def run(stand_ins: list[Tensor]) -> list[Tensor]:
            args, kwargs = _restore(structure, iter(stand_ins))
            outputs: list[Tensor] = []
            returned.append(_flatten(self._function(*args, **kwargs), outputs))
            return outputs

        return _core._trace(run, list(_arrays_in(structure)), self._jit), returned[0]

    def _find(self, args: Any, kwargs: Any) -> tuple[_core._Fused, Any, list[Tensor]]:
        tensors: list[Tensor] = []
        structure = _flatten((args, kwargs), tensors)
        return *self._traced(structure, _core.get_num_threads()), tensors

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if _core._is_tracing():
            return self._function(*args, **kwargs)
        program, returned, tensors = self._find(args, kwargs)
        return _restore(returned, iter(program.run(tensors)))

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def explain(self, *args: Any, **kwargs: Any) -> str:
        """Prints and returns the loops, tiles, work and floor of each kernel of such a call."""
        program, _, tensors = self._find(args, kwargs)
        text = program.explain(tensors)
        print(text)
        return text

    def floor_ms(self, *args: Any, **kwargs: Any) -> float:
        """The least time for the kernels' arithmetic and memory traffic on this machine."""
        program, _, tensors = self._find(args, kwargs)
        return program.floor_ms(tensors)


def _arrays_in(structure: tuple[Any, ...]) -> Iterator[Tensor]:
    tag, kind, content = structure
    if tag is Tensor:
        yield _core.empty(content, dtype=kind)
    elif tag is not None:
        for item in content:
            yield from _arrays_in(item)


@overload
def fuse(function: Callable[..., Any], *, jit: bool = False) -> Fused: ...
@overload
def fuse(*, jit: bool = False) -> Callable[[Callable[..., Any]], Fused]: ...
def fuse(function: Callable[..., Any] | None = None, *, jit: bool = False) -> Any:
    """Traces a function of eager tensor calls into one compiled graph.

    The function runs only while it is traced, on tensors that have shapes but no values. Tensors
    that it closes over are read afresh at each call. Its results are new and contiguous.
    """
    return functools.partial(fuse, jit=jit) if function is None else Fused(function, jit)
