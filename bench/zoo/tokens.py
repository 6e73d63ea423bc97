"""Sets the time of each decoder's steps against what reading their weights and cache must take."""

import math
import statistics
import time
from itertools import pairwise
from pathlib import Path

import tilecast as tc

from bench import zoo
from bench.reference import Reference
from bench.zoo import decoding

SECONDS = 2


def describe(entry: zoo.Model, directory: Path) -> str:
    model = tc.load(entry.onnx_path(directory))
    inputs = Reference.load(entry.reference_path(directory)).inputs
    prompt, *tokens, last = decoding.steps(inputs, entry.prompt)
    # As for the limit, the best trial counts, since other processes can only slow one down.
    step, deadline = math.inf, time.perf_counter() + SECONDS
    while time.perf_counter() < deadline:
        state = decoding.state_of(model)
        model.run(prompt, state=state)
        ends = [time.perf_counter()]
        for token in tokens:
            model.run(token, state=state)
            ends.append(time.perf_counter())
        step = min(step, statistics.median(b - a for a, b in pairwise(ends)))
    with tc.profile() as profile:
        model.run(last, state=state)
    report = profile.report()
    limit = report["limits"]["read_gb_per_s"]["memory"]
    rate = report["bytes"] / step / 1e9
    return (
        f"{entry.name:16}{step * 1e3:10.2f}{report['bytes'] / 1e6:10.0f}"
        f"{rate:8.1f}{limit:8.1f}{rate / limit:8.0%}"
    )


def main() -> None:
    arguments = zoo.argument_parser("tokens", __doc__).parse_args()
    print(f"{'':16}{'ms/token':>10}{'MB/token':>10}{'GB/s':>8}{'limit':>8}{'share':>8}")
    for entry in zoo.matching(arguments.filter):
        if entry.prompt:
            print(describe(entry, arguments.directory), flush=True)


if __name__ == "__main__":
    main()
