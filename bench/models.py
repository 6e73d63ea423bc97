"""Times the suite in tilecast, ONNX Runtime and OpenVINO, which take turns on the same inputs."""

import argparse
import json
import os
import re
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from bench import engines, report, suite
from bench.engines import FAST
from bench.worker import Job, Worker, WorkerError


def measure(jobs: Sequence[Job], rounds: int, seconds: float) -> report.Result:
    """Gives each engine a turn in every round, so that a noisy spell falls on all of them."""
    workers, loaded = {}, {}
    with ExitStack() as stack:
        for job in jobs:
            workers[job.engine] = stack.enter_context(closing(Worker(job)))
            loaded[job.engine] = workers[job.engine].wait_until_loaded()
        turns: dict[str, list[list[float]]] = {engine: [] for engine in workers}
        order = list(workers)
        for _ in range(rounds):
            for engine in order:
                turns[engine].append(workers[engine].take_turn(seconds))
            order.append(order.pop(0))
    return {
        engine: report.Measurement.from_rounds(turns[engine], loaded[engine]) for engine in turns
    }


def select_jobs(arguments: argparse.Namespace) -> dict[str, list[Job]]:
    """One job for each engine, by the name of the case."""
    jobs = {}
    for model in suite.WIDE if arguments.wide else suite.SUITE:
        for case in model.cases:
            name = f"{model.name}.{case.name}"
            if not case.timed or not re.search(arguments.filter, name):
                continue
            if not model.is_exported(arguments.directory):
                sys.exit(
                    f"{model.name} is not in {arguments.directory}: run python -m bench.export"
                )
            paths = (
                model.onnx_path(arguments.directory),
                model.reference_path(arguments.directory, case),
            )
            jobs[name] = [
                Job(e, *paths, arguments.threads, arguments.avx2)
                for e in arguments.engines
                if e != "ncnn" or model.family is suite.Family.TIMM
            ]
    if not jobs:
        sys.exit(f"no case matches {arguments.filter!r}: names are like resnet18.batch1")
    return jobs


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.models", description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="a regex, such as 'resnet.*batch1'")
    parser.add_argument("--wide", action="store_true", help="other families, not the suite")
    parser.add_argument("--engines", nargs="+", choices=engines.EVERY)
    parser.add_argument("--threads", type=positive, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=positive, default=7)
    parser.add_argument("--seconds", type=float, default=0.2, help="the length of one turn")
    parser.add_argument("--avx2", action="store_true", help="limit tilecast and OpenVINO to AVX2")
    parser.add_argument("--directory", type=Path, default=suite.DIRECTORY)
    parser.add_argument("--json", type=Path, help="default: results.json beside the models")
    arguments = parser.parse_args()

    available = [*(engines.AVX2_LIMITS if arguments.avx2 else engines.LOADERS), FAST]
    arguments.engines = arguments.engines or available
    if unlimited := set(arguments.engines) - set(available) if arguments.avx2 else None:
        parser.error(f"{', '.join(unlimited)} can't be limited to AVX2")
    arguments.json = arguments.json or arguments.directory / "results.json"
    return arguments


def main() -> None:
    arguments = parse_arguments()
    cases = select_jobs(arguments)
    table = report.Table(arguments.engines)
    limit = ", limited to AVX2" if arguments.avx2 else ""
    print(f"{report.cpu_name()}; threads: {arguments.threads}{limit}\n{table.header()}", flush=True)

    results = {}
    for name, jobs in cases.items():
        try:
            results[name] = measure(jobs, arguments.rounds, arguments.seconds)
            print(table.row(name, results[name]), flush=True)
        except WorkerError as error:
            print(f"{name}: {error}", flush=True)

    if means := report.geometric_means(results.values()):
        print(table.footer(means))
    document = report.to_json(results, vars(arguments))
    arguments.json.write_text(json.dumps(document, indent=2, default=str) + "\n")
    print(f"wrote {arguments.json}")
    if len(results) < len(cases):
        sys.exit(f"{len(cases) - len(results)} of {len(cases)} cases failed")


if __name__ == "__main__":
    main()
