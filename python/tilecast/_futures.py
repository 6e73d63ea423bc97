"""The future that `Model.run_async` returns."""

import atexit
import os
from collections.abc import Generator, Mapping
from concurrent.futures import CancelledError, Future
from typing import Any

from numpy.typing import ArrayLike, NDArray

from tilecast import _core

Outputs = dict[str, NDArray[Any]]


class RunFuture(Future[Outputs]):
    """A run in the background. It can be awaited, and cancelled at any time until it is done."""

    # To its base class it is pending until the end, since that refuses to cancel what runs.

    def __init__(
        self,
        model: _core.Model,
        inputs: Mapping[str, ArrayLike],
        state: _core.RunState | None,
        out: Mapping[str, Any] | None,
        timeout: float | None,
    ) -> None:
        super().__init__()
        if _exiting:
            raise RuntimeError("a run cannot be queued while the interpreter exits")
        self._out = dict(out) if isinstance(out, Mapping) else out
        self._run_state = state  # Kept alive for the run.
        self._run = model._start(inputs, state, self._out, timeout, self._finish)
        _unfinished.add(self)
        if self.done():
            _unfinished.discard(self)

    def running(self) -> bool:
        return self._run.running()

    def cancel(self) -> bool:
        """Stops the run, and waits until it has let go of its arrays and its state."""
        return self._run.cancel() and super().cancel()

    def __await__(self) -> Generator[Any, None, Outputs]:
        import asyncio

        return asyncio.wrap_future(self).__await__()

    def _finish(self, run: _core._Run) -> None:
        try:
            outputs = run.get(self._out)
        except CancelledError:
            super().cancel()
            self.set_running_or_notify_cancel()
        except Exception as error:  # noqa: BLE001
            # The traceback would tie this future, and so its arrays, into a cycle.
            self.set_exception(error.with_traceback(None))
        else:
            self.set_result(outputs)
        finally:
            self._out = self._run_state = None
            _unfinished.discard(self)


_unfinished: set[RunFuture] = set()
_exiting = False


@atexit.register
def _cancel_unfinished() -> None:
    global _exiting
    _exiting = True
    for future in _unfinished.copy():
        future.cancel()
    _core._await_reports()


os.register_at_fork(after_in_child=_unfinished.clear)
