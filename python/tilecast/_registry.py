"""The DSL operators that ONNX models may use."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, overload

from tilecast import _core

_Definer = TypeVar("_Definer", bound=Callable[..., Any])

_definers: dict[str, Callable[..., Any]] = {}


def _qualified(domain: str, name: str) -> str:
    return name if domain in ("", "ai.onnx") else f"{domain}.{name}"


@overload
def register_op(domain: str, name: str, definition: _Definer) -> _Definer: ...
@overload
def register_op(domain: str, name: str) -> Callable[[_Definer], _Definer]: ...
def register_op(domain: str, name: str, definition: Any = None) -> Any:
    """Lets the models that are loaded from now on use an operator that is written in the DSL.

    `definition` is an operator from `dsl.build`, or a function. That gets a placeholder for each
    input of a node and the node's attributes as keywords, and returns the output stages, followed
    by any `Schedule`s. Without `definition`, this is a decorator.
    """
    if definition is None:
        return functools.partial(register_op, domain, name)
    if not callable(definition):
        raise TypeError(f"expected a function or an operator from dsl.build, not {definition!r}")
    _definers[_qualified(domain, name)] = definition
    _core._register(_qualified(domain, name), True)
    return definition


def unregister_op(domain: str, name: str) -> None:
    """Takes a registration back. Models that are loaded already keep their operator."""
    del _definers[_qualified(domain, name)]
    _core._register(_qualified(domain, name), False)


def define_node(
    kind: str, node: str, terms: list[_core._Term | None], attributes: dict[str, Any]
) -> _core._Definition:
    """The importer calls this for each node of a registered operator."""
    from tilecast.dsl import Operator, Schedule, Tensor
    from tilecast.dsl._operator import define, listed

    definer = _definers[kind]
    if isinstance(definer, Operator):
        if attributes:
            raise NotImplementedError(
                f'{kind} "{node}" has the attributes {list(attributes)}, but a built operator '
                "takes none; register a function"
            )
        return definer._definition
    inputs = [None if term is None else Tensor(term) for term in terms]
    try:
        result = definer(*inputs, **attributes)
        parts = list(result) if isinstance(result, tuple | list) else [result]
        outputs = listed([x for x in parts if not isinstance(x, Schedule)], Tensor, "the outputs")
        schedules = [x for x in parts if isinstance(x, Schedule)]
        return define([x for x in inputs if x is not None], outputs, schedules)
    except Exception as error:
        error.add_note(f'while defining {kind} "{node}"')
        raise
