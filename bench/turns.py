"""Libraries that take turns at timing Python expressions, each in a process of its own."""

import multiprocessing
import os
import signal
import statistics
import time
import timeit
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

# It gets a library's name and a thread count, and replies to each (case, column, seconds).
Server = Callable[[str, int, Connection], None]


def set_up_numpy(threads: int) -> None:
    """For the processes that start from now on."""
    # These would hold NumPy to the kernels of another CPU.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    os.environ["OPENBLAS_NUM_THREADS"] = str(threads)


def answer(expression: str, names: dict[str, Any], seconds: float) -> Any:
    """The median microseconds in a turn of this length; with no seconds, part of the result."""
    if not seconds:
        result = np.asarray(eval(expression, names)).reshape(-1)
        return result[:: result.size // 997 + 1].astype(np.float64)
    timer = timeit.Timer(expression, globals=names)
    deadline = time.perf_counter() + seconds
    first = timer.timeit(1)
    number = 1 + int(2e-4 / first)
    # A call that outlasts the turn has no use for warm caches.
    times = [first] if first > seconds else [timer.timeit(number) / number]
    while time.perf_counter() < deadline:
        times.append(timer.timeit(number) / number)
    return statistics.median(times) * 1e6


def _start(serve: Server, name: str, threads: int, connection: Connection) -> None:
    os.setpgrp()  # So that a frozen process does not outlive a benchmark that is killed.
    serve(name, threads, connection)


class Library:
    """A process that is frozen between its turns, so that its idle pool can't spin on a core."""

    def __init__(self, serve: Server, name: str, threads: int) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_start, args=(serve, name, threads, theirs))
        with theirs:
            self._process.start()

    def ask(self, case: Any, column: str, seconds: float) -> Any:
        assert self._process.pid is not None
        os.kill(self._process.pid, signal.SIGCONT)
        self._connection.send((case, column, seconds))
        reply = self._connection.recv()
        os.kill(self._process.pid, signal.SIGSTOP)
        return reply

    def close(self) -> None:
        self._process.kill()
        self._process.join()


def check_agreement(case: Any, by_column: dict[str, Library], one: str, other: str) -> None:
    ours, theirs = (by_column[column].ask(case, column, 0) for column in (one, other))
    if not np.linalg.norm(ours - theirs) <= 1e-2 * np.linalg.norm(theirs):
        raise SystemExit(f"{case.name}: {one} and {other} give different results")


def take_turns(
    case: Any, by_column: dict[str, Library], rounds: int, seconds: float
) -> dict[str, float]:
    """The median microseconds of each column. Another one goes first in each round."""
    columns = list(by_column)
    turns: dict[str, list[float]] = {column: [] for column in columns}
    for _ in range(rounds):
        for column in columns:
            turns[column].append(by_column[column].ask(case, column, seconds))
        columns.append(columns.pop(0))
    return {column: statistics.median(samples) for column, samples in turns.items()}
