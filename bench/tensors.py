"""Times tensor operators in tilecast, NumPy and PyTorch, which take turns on the same inputs."""

import argparse
import importlib
import json
import os
import re
import statistics
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from bench import report, suite
from bench.models import positive
from bench.tensor_cases import CASES, Case
from bench.turns import Library, answer, check_agreement, set_up_numpy, take_turns

SUBJECT, ALONE, MEMCPY = "tilecast", "1 thread", "memcpy"
PEERS = ("numpy", "torch")
COLUMNS = (SUBJECT, ALONE, *PEERS, MEMCPY)
LONG_US, SHORT_US = 100, 10


def expression_of(case: Case, column: str) -> str | None:
    if column == MEMCPY:
        return "memcpy()" if case.permutes else None
    return case.numpy if column == "numpy" else case.torch


def threaded_memcpy(source: Any, threads: int) -> Any:
    """A function that copies equal parts on each thread, into memory that has its pages."""
    sources = np.array_split(source.reshape(-1), threads)
    targets = [part.copy() for part in sources]
    pool = ThreadPoolExecutor(threads)

    def memcpy() -> None:
        others = pool.map(np.copyto, targets[1:], sources[1:])
        np.copyto(targets[0], sources[0])
        list(others)

    return memcpy


def names_for(case: Case, library: str, threads: int) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    names: dict[str, Any] = {name: noise.make(rng) for name, noise in case.inputs.items()}
    lib = importlib.import_module(library)
    if library == "numpy":
        memcpy = threaded_memcpy(names["a"], threads) if case.permutes else None
        return names | {"lib": lib, "memcpy": memcpy}
    nn = lib.nn.functional if library == "torch" else lib.nn
    return {name: lib.asarray(x) for name, x in names.items()} | {"lib": lib, "nn": nn}


def serve(library: str, threads: int, connection: Connection) -> None:
    loaded = None
    names: dict[str, Any] = {}
    while True:
        case, column, seconds = connection.recv()
        if case != loaded:
            names.clear()
            loaded, names = case, names_for(case, library, threads)
        if library != "numpy":
            names["lib"].set_num_threads(1 if column == ALONE else threads)
        connection.send(answer(str(expression_of(case, column)), names, seconds))


@dataclass(frozen=True)
class Row:
    microseconds: dict[str, float]
    best_peer_us: float
    speedup: float
    share_of_memcpy: float | None


def measure(case: Case, by_column: dict[str, Library], rounds: int, seconds: float) -> Row:
    columns = [column for column in COLUMNS if expression_of(case, column)]
    for peer in set(PEERS) & set(columns):
        check_agreement(case, by_column, SUBJECT, peer)
    times = take_turns(case, {column: by_column[column] for column in columns}, rounds, seconds)
    best = min(times[peer] for peer in PEERS if peer in times)
    share = times[MEMCPY] / times[SUBJECT] if MEMCPY in times else None
    return Row(times, best, best / times[SUBJECT], share)


def table_line(name: str, cells: list[str]) -> str:
    return f"| {name:36} | " + " | ".join(f"{cell:>9}" for cell in cells) + " |"


def cells_of(row: Row) -> list[str]:
    times = [row.microseconds.get(column) for column in COLUMNS[:-1]]
    cells = ["" if us is None else f"{us:,.{2 if us < SHORT_US else 0}f}" for us in times]
    share = f"{row.share_of_memcpy:.0%}" if row.share_of_memcpy else ""
    return [*cells, f"{row.speedup:.2f}x", share]


def summary(rows: dict[str, Row]) -> dict[str, Any]:
    long = [row.speedup for row in rows.values() if row.best_peer_us > LONG_US]
    return {
        f"geometric mean over {LONG_US} us": round(statistics.geometric_mean(long or [1]), 2),
        f"over {SHORT_US} us and under 0.9x": [
            name for name, row in rows.items() if row.best_peer_us > SHORT_US and row.speedup < 0.9
        ],
        "over 5% slower than on 1 thread": [
            name
            for name, row in rows.items()
            if row.microseconds[SUBJECT] > 1.05 * row.microseconds[ALONE]
        ],
    }


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.tensors", description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="a regex, such as 'gather|take'")
    parser.add_argument("--threads", type=positive, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=positive, default=5)
    parser.add_argument("--seconds", type=float, default=0.05, help="the length of one turn")
    parser.add_argument("--json", type=Path, default=suite.DIRECTORY / "tensors.json")
    arguments = parser.parse_args()
    arguments.cases = [case for case in CASES if re.search(arguments.filter, case.name)]
    if not arguments.cases or arguments.seconds <= 0:
        parser.error("the filter must match a case, and a turn must have a length")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    set_up_numpy(arguments.threads)
    print(f"{report.cpu_name()}; threads: {arguments.threads}; microseconds")
    print(table_line("case", [*COLUMNS[:-1], "speed", "of memcpy"]))
    rows = {}
    with ExitStack() as stack:
        by_column = {
            name: stack.enter_context(closing(Library(serve, name, arguments.threads)))
            for name in (SUBJECT, *PEERS)
        }
        by_column |= {ALONE: by_column[SUBJECT], MEMCPY: by_column["numpy"]}
        for case in vars(arguments).pop("cases"):
            rows[case.name] = measure(case, by_column, arguments.rounds, arguments.seconds)
            print(table_line(case.name, cells_of(rows[case.name])), flush=True)
    for title, value in summary(rows).items():
        print(f"{title}: {value}")
    cases = {name: asdict(row) for name, row in rows.items()}
    document = {"cpu": report.cpu_name(), "settings": vars(arguments), "cases": cases}
    arguments.json.parent.mkdir(parents=True, exist_ok=True)
    arguments.json.write_text(json.dumps(document | summary(rows), indent=2, default=str) + "\n")
    print(f"wrote {arguments.json}")


if __name__ == "__main__":
    main()
