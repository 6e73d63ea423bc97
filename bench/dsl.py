"""Times DSL operators beside the built-in ones, NumPy and PyTorch, and how soon they are ready."""

import argparse
import importlib
import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from bench import report
from bench.dsl_cases import CASES, Case
from bench.models import positive
from bench.tensors import table_line
from bench.turns import Library, answer, check_agreement, set_up_numpy, take_turns

LIBRARY_OF = {
    "jit": "tilecast",
    "default": "tilecast",
    "built in": "tilecast",
    "numpy": "numpy",
    "torch": "torch",
    "compiled": "torch",
}
# In place of a turn's seconds, this asks how long it takes from the formula to a callable.
READY = -1.0


def function_for(case: Case, column: str, lib: Any, arrays: list[Any]) -> Callable[..., Any]:
    """A function of the case's inputs, with all its compiling behind it."""
    if LIBRARY_OF[column] == "tilecast" and column != "built in":
        function = case.build(jit=column == "jit")
    else:
        text = {"built in": case.built_in, "numpy": case.numpy}.get(column, case.torch)
        nn = None if column == "numpy" else getattr(lib.nn, "functional", lib.nn)
        function = eval(f"lambda {', '.join(case.inputs)}: {text}", {"lib": lib, "nn": nn})
        if column == "built in":
            # A built-in operator's own speed, with no second pass for the bias.
            function = lib.fuse(function)
        if column == "compiled":
            function = lib.compile(function, dynamic=False)
    if column == "compiled" or case.traced:
        function(*arrays)
    return function  # type: ignore[no-any-return]


def serve(library: str, threads: int, connection: Connection) -> None:
    lib = importlib.import_module(library)
    if library != "numpy":
        lib.set_num_threads(threads)
    if library == "torch":
        # What a process pays once, for imports and headers, is not held against any case.
        lib.compile(lambda x: x.cos().sum(0))(lib.ones(40, 40))
    loaded = None
    while True:
        case, column, seconds = connection.recv()
        if case != loaded:
            rng = np.random.default_rng(0)
            loaded, arrays = case, [lib.asarray(x.make(rng)) for x in case.inputs.values()]
            functions: dict[str, Any] = {}
        start = time.perf_counter()
        if column not in functions:
            functions[column] = function_for(case, column, lib, arrays)
        if seconds == READY:
            connection.send((time.perf_counter() - start) * 1e3)
        else:
            names = {"function": functions[column], "arrays": arrays}
            connection.send(answer("function(*arrays)", names, seconds))


def measure(
    case: Case, libraries: dict[str, Library], arguments: argparse.Namespace
) -> tuple[dict[str, float], list[float]]:
    """The microseconds of a call, and the milliseconds until ready: cold, cached and PyTorch's."""
    by_column = {
        column: libraries[library]
        for column, library in LIBRARY_OF.items()
        if column != "built in" or case.built_in
    }
    cold = by_column["jit"].ask(case, "jit", READY)
    with closing(Library(serve, "tilecast", arguments.threads)) as newcomer:
        cached = newcomer.ask(case, "jit", READY)
    theirs = by_column["compiled"].ask(case, "compiled", READY)
    for column in by_column:
        check_agreement(case, by_column, column, "numpy")
    return take_turns(case, by_column, arguments.rounds, arguments.seconds), [cold, cached, theirs]


def summarize(results: dict[str, tuple[dict[str, float], list[float]]]) -> None:
    print("\nMilliseconds from the formula until it can be called")
    print(table_line("case", ["jit", "cached", "compiled"]))
    for name, (_, ready) in results.items():
        print(table_line(name, [f"{ms:,.1f}" for ms in ready]))
    print()
    formulas = [results[case.name] for case in CASES if case.name in results and not case.traced]
    for title, ratios in {
        "speed over NumPy": [us["numpy"] / us["jit"] for us, _ in formulas],
        "speed over torch.compile": [us["compiled"] / us["jit"] for us, _ in formulas],
        "compiling, over torch.compile": [theirs / ours for _, (ours, _, theirs) in formulas],
    }.items():
        if ratios:
            print(f"jit, {title}: {statistics.geometric_mean(ratios):.2f}x (geometric mean)")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.dsl", description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="a regex, such as 'softmax|RMS'")
    parser.add_argument("--threads", type=positive, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=positive, default=5)
    parser.add_argument("--seconds", type=float, default=0.04, help="the length of one turn")
    arguments = parser.parse_args()
    cases = [case for case in CASES if re.search(arguments.filter, case.name)]
    if not cases or arguments.seconds <= 0:
        parser.error("the filter must match a case, and a turn must have a length")

    set_up_numpy(arguments.threads)
    print(f"{report.cpu_name()}; threads: {arguments.threads}; microseconds")
    print(table_line("case", list(LIBRARY_OF)))
    results = {}
    with ExitStack() as stack:
        # Both compilers start with empty caches.
        for variable in ("TILECAST_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"):
            os.environ[variable] = stack.enter_context(tempfile.TemporaryDirectory())
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # Each case is one file.
        libraries = {
            name: stack.enter_context(closing(Library(serve, name, arguments.threads)))
            for name in set(LIBRARY_OF.values())
        }
        libraries["torch"].ask(cases[0], "torch", 0)  # It must be idle before anything is timed.
        for case in cases:
            times, _ = results[case.name] = measure(case, libraries, arguments)
            cells = [f"{times[column]:,.0f}" if column in times else "" for column in LIBRARY_OF]
            print(table_line(case.name, cells), flush=True)
    summarize(results)


if __name__ == "__main__":
    main()
