"""Runs one engine on one case in a process of its own, which is frozen between its turns."""

import multiprocessing
import os
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from bench import engines
from bench.reference import Arrays, Reference


@dataclass(frozen=True)
class Job:
    engine: str
    model_path: Path
    reference_path: Path
    threads: int
    avx2: bool
    # In place of the engine's usual loader.
    loader: Callable[[Path, Arrays, int], engines.Run] | None = None


@dataclass(frozen=True)
class Loaded:
    """What a worker knows once it has its first answer."""

    version: str
    error: float
    pretrained: bool


class WorkerError(RuntimeError):
    """The worker's process ended. It has printed its own traceback, if it could."""


class Worker:
    """A loaded engine that can't run between requests, so its idle pool can't spin on a core."""

    def __init__(self, job: Job) -> None:
        # Read when the child imports NumPy, whose own pool would spin during the engine's turn.
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        context = multiprocessing.get_context("spawn")
        self._engine = job.engine
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(job, theirs))
        with theirs:
            self._process.start()

    def wait_until_loaded(self) -> Loaded:
        loaded: Loaded = self._receive_and_freeze()
        return loaded

    def take_turn(self, seconds: float) -> list[float]:
        """The time in milliseconds of each run in a turn of about this length."""
        self._signal(signal.SIGCONT)
        self._connection.send(seconds)
        samples: list[float] = self._receive_and_freeze()
        return samples

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._connection.close()

    def _receive_and_freeze(self) -> Any:
        try:
            reply = self._connection.recv()
        except EOFError:
            self._process.join()
            raise WorkerError(f"{self._engine} exited with code {self._process.exitcode}") from None
        self._signal(signal.SIGSTOP)
        return reply

    def _signal(self, number: signal.Signals) -> None:
        assert self._process.pid is not None
        os.kill(self._process.pid, number)


def _serve(job: Job, connection: Connection) -> None:
    # The kernel hangs up on an orphaned process group that has a stopped member, so a frozen
    # worker in a group of its own does not outlive a benchmark that is killed.
    os.setpgrp()
    if job.avx2:
        os.environ.update(engines.AVX2_LIMITS[job.engine.partition("-")[0]])
    reference = Reference.load(job.reference_path)
    load = job.loader or engines.EVERY[job.engine]
    run = load(job.model_path, reference.inputs, job.threads)
    version = engines.module_of(job.engine).__version__
    connection.send(Loaded(version, reference.error(run()), reference.pretrained))
    while True:
        connection.send(_time_runs(run, connection.recv()))


def _time_runs(run: engines.Run, seconds: float) -> list[float]:
    run()  # Wakes the threads, and refills the caches that the other engines have emptied.
    samples: list[float] = []
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or not samples:
        run()
        samples.append((time.perf_counter() - start) * 1e3)
    return samples
