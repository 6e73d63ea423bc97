"""Turns the benchmark's timings into statistics, rows of a table, and JSON."""

import platform
import re
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

import numpy as np

from bench.engines import FAST, LOADERS, SUBJECT
from bench.worker import Loaded

BEST_PEER = "best peer"
BEST_PEER_FAST = "best, fast"


@dataclass(frozen=True)
class Measurement:
    """One engine on one case. `p99_ms` is close to the maximum unless `runs` is in the hundreds."""

    p50_ms: float
    p99_ms: float
    round_medians_ms: list[float]
    runs: int
    error: float
    pretrained: bool
    version: str

    @classmethod
    def from_rounds(cls, rounds: Sequence[Sequence[float]], loaded: Loaded) -> Self:
        medians = [statistics.median(samples) for samples in rounds]
        pooled = np.concatenate(rounds)
        p99 = float(np.percentile(pooled, 99))
        return cls(statistics.median(medians), p99, medians, len(pooled), **asdict(loaded))


# One case's measurements, by engine.
Result = dict[str, Measurement]


def speedups(result: Result) -> dict[str, float]:
    """Each peer's time over tilecast's, so that more than 1 means that tilecast is faster."""
    peers = {engine: m.p50_ms for engine, m in result.items() if is_peer(engine)}
    if SUBJECT not in result or not peers:
        return {}
    peers[BEST_PEER] = min(peers.values())
    ratios = {peer: ms / result[SUBJECT].p50_ms for peer, ms in peers.items()}
    if FAST in result:
        ratios[BEST_PEER_FAST] = peers[BEST_PEER] / result[FAST].p50_ms
    return ratios


def is_peer(engine: str) -> bool:
    return engine in LOADERS and engine != SUBJECT


def geometric_means(results: Iterable[Result]) -> dict[str, float]:
    rows = [speedups(result) for result in results]
    peers = rows[0] if rows else {}
    return {peer: statistics.geometric_mean(row[peer] for row in rows) for peer in peers}


def cpu_name() -> str:
    """The CPU's name, with its family and model numbers, as virtual machines often blur names."""
    info = Path("/proc/cpuinfo").read_text()
    fields = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)$", info, re.MULTILINE))
    name = fields.pop("model name", platform.machine())
    return ", ".join([name, *(f"{key} {value}" for key, value in fields.items())])


def to_json(results: dict[str, Result], settings: dict[str, Any]) -> dict[str, Any]:
    return {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "cpu": cpu_name(),
        "settings": settings,
        "cases": {
            name: {
                "engines": {engine: asdict(m) for engine, m in result.items()},
                "speedups": speedups(result),
            }
            for name, result in results.items()
        },
        "geometric_means": geometric_means(results.values()),
    }


class Table:
    """Formats a row at a time, so that each can be shown as soon as its case is done."""

    def __init__(self, engines: Sequence[str]) -> None:
        self._engines = engines
        peers = [engine for engine in engines if is_peer(engine) and SUBJECT in engines]
        self._peers = [*peers, BEST_PEER] if len(peers) > 1 else peers
        if peers and FAST in engines:
            self._peers.append(BEST_PEER_FAST)

    def header(self) -> str:
        titles = self._line("", self._engines, ["speed against"] * len(self._peers))
        columns = [f"{'P50 ms':>8}{'P99 ms':>9}{'error':>9}"] * len(self._engines)
        return f"{titles}\n{self._line('case', columns, self._peers)}"

    def row(self, name: str, result: Result) -> str:
        measurements = (result.get(engine) for engine in self._engines)
        cells = [f"{m.p50_ms:8.2f}{m.p99_ms:9.2f}{m.error:9.1e}" if m else "" for m in measurements]
        return self._line(name, cells, self._ratios(speedups(result)))

    def footer(self, means: dict[str, float]) -> str:
        return self._line("geometric mean", [""] * len(self._engines), self._ratios(means))

    def _ratios(self, ratios: dict[str, float]) -> list[str]:
        return [f"{ratios[peer]:.2f}x" for peer in self._peers]

    @staticmethod
    def _line(name: str, engine_cells: Iterable[str], peer_cells: Iterable[str]) -> str:
        cells = [f"{cell:>26}" for cell in engine_cells] + [f"{cell:>13}" for cell in peer_cells]
        return " |".join([f"{name:28}", *cells])
