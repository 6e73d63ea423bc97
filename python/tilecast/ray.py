"""A model as a stage of Ray Data's `map_batches`. It needs the extra `tilecast[ray]`."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

import ray
from numpy.typing import NDArray

from tilecast._core import Model, load

Batch = Mapping[str, NDArray[Any]]


def assigned_threads() -> int | None:
    """The whole CPUs that Ray gave this actor or task, and at least 1. None outside of one."""
    if not ray.is_initialized():
        return None
    context = ray.get_runtime_context()
    if context.worker.mode != ray.WORKER_MODE:
        return None
    return max(1, int(context.get_assigned_resources().get("CPU", 1)))


class Predictor:
    """Loads a model once in each actor, and runs it on each batch.

    model: a Model or a file's bytes, which Ray sends to the actors, or a path that all can read.
    columns: the column for each input whose name is not its column's.
    keep: the columns that pass on beside the outputs; by default all but the inputs.
    options: those of `tilecast.load`. `threads` is by default the actor's CPUs.
    """

    def __init__(
        self,
        model: Model | bytes | str | PathLike[str],
        *,
        columns: Mapping[str, str] | None = None,
        keep: Sequence[str] | None = None,
        **options: Any,
    ) -> None:
        if options.get("threads") is None:
            options["threads"] = assigned_threads()
        if isinstance(model, Model):
            self.model = load(model._contents().data, **model._options | options)
        else:
            self.model = load(model, **options)
        self._columns = {x.name: x.name for x in self.model.inputs} | dict(columns or {})
        self._keep = keep

    def __call__(self, batch: Batch) -> dict[str, Any]:
        """The kept columns, and one for each output."""
        for column in (*self._columns.values(), *(self._keep or ())):
            if column not in batch:
                raise ValueError(f"the batch has no column {column!r}, only {list(batch)}")
        feeds = {name: batch[column] for name, column in self._columns.items()}
        rows = len(next(iter(batch.values())))
        ragged = any(column.dtype == object for column in feeds.values())
        outputs = self._run_ragged(feeds, rows) if ragged else _of_rows(self.model.run(feeds), rows)
        others = [column for column in batch if column not in self._columns.values()]
        kept = others if self._keep is None else self._keep
        for column in set(kept) & set(outputs):
            raise ValueError(f"output {column!r} would replace a column; leave that out of keep")
        return {**{column: batch[column] for column in kept}, **outputs}

    def _run_ragged(self, feeds: Batch, rows: int) -> dict[str, list[NDArray[Any]]]:
        """Rows of unequal shapes run together as batches of one, with no padding."""
        requests = [{name: [column[i]] for name, column in feeds.items()} for i in range(rows)]
        results = [_of_rows(outputs, 1) for outputs in self.model.run_many(requests)]
        return {y.name: [outputs[y.name][0] for outputs in results] for y in self.model.outputs}


def _of_rows(outputs: Batch, rows: int) -> Batch:
    for name, value in outputs.items():
        if value.shape[:1] != (rows,):
            raise ValueError(
                f"output {name!r} has shape {value.shape} for a batch of {rows} rows; "
                "name those that have one row for each with outputs="
            )
    return outputs
