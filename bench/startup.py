"""Times the first result at batch 1, from the .onnx file and from each engine's compiled form.

Each measurement is a new process with the engine imported and the files in the page cache.
"""

import argparse
import multiprocessing
import os
import re
import statistics
import tempfile
import time
from pathlib import Path

from bench import engines, suite
from bench.reference import Reference

PEERS = [engine for engine in engines.LOADERS if engine != engines.SUBJECT]


def memory_bytes(field: str) -> int:
    """A line of /proc/self/status, such as VmRSS."""
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) * 1024


def first_result(engine: str, model: suite.Model, cache: Path | None) -> tuple[float, int]:
    """Milliseconds to the first result, and how far loading raised the peak of resident memory."""
    inputs = Reference.load(model.reference_path(suite.DIRECTORY, model.cases[0])).inputs
    engines.module_of(engine)
    before = memory_bytes("VmRSS")
    start = time.perf_counter()
    threads = len(os.sched_getaffinity(0))
    run = engines.LOADERS[engine](model.onnx_path(suite.DIRECTORY), inputs, threads, cache)
    peak = memory_bytes("VmHWM") - before
    run()
    return (time.perf_counter() - start) * 1e3, peak


def measure(engine: str, model: suite.Model, cache: Path | None, rounds: int) -> tuple[float, int]:
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        if cache:
            pool.apply(first_result, (engine, model, cache))
        results = [pool.apply(first_result, (engine, model, cache)) for _ in range(rounds)]
    return statistics.median_low(results)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.startup", description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="a regex, such as 'resnet'")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"

    names = [engines.SUBJECT, *PEERS]
    print(
        f"{'ms: from .onnx, compiled':<25}",
        *(f"{name:>17}" for name in names),
        "  load peak / file",
    )
    against_onnx, against_caches = [], []
    for model in suite.SUITE:
        if not re.search(arguments.filter, model.name):
            continue
        plain, cached = {}, {}
        for name in names:
            plain[name] = measure(name, model, None, arguments.rounds)
            with tempfile.TemporaryDirectory() as folder:
                cached[name] = measure(name, model, Path(folder), arguments.rounds)
        ours = cached[engines.SUBJECT][0]
        against_onnx.append(min(plain[peer][0] for peer in PEERS) / ours)
        against_caches.append(min(cached[peer][0] for peer in PEERS) / ours)
        peak = plain[engines.SUBJECT][1] / model.onnx_path(suite.DIRECTORY).stat().st_size
        cells = (f"{plain[name][0]:8.1f} {cached[name][0]:8.1f}" for name in names)
        print(f"{model.name:<25}", *cells, f"{peak:18.2f}", flush=True)
    print(
        f"From .tcm, {statistics.geometric_mean(against_onnx):.1f}x sooner than the quicker peer "
        f"from .onnx, and {statistics.geometric_mean(against_caches):.1f}x than from its cache"
    )


if __name__ == "__main__":
    main()
