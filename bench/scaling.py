"""On paper: how well the suite's plans share their work among many cores. Nothing is timed."""

import collections
import math

import tilecast as tc

from bench import suite
from bench.reference import Reference

CORES = 64
# A core's work in a nanosecond. A step's memory traffic counts as twice its result.
FLOPS, BYTES = 100, 20


def main() -> None:
    print(f"| Case | Most speed-up on {CORES} cores | Kernel with the most idle time |")
    print("| --- | ---: | --- |")
    for model in suite.SUITE:
        loaded = tc.load(model.onnx_path(suite.DIRECTORY), threads=CORES)
        for case in (case for case in model.cases if case.timed):
            inputs = Reference.load(model.reference_path(suite.DIRECTORY, case)).inputs
            serial = parallel = 0.0
            idle: dict[str, float] = collections.defaultdict(float)
            for step in loaded.plan(inputs)["steps"]:
                work = max(step["flops"] / FLOPS, 8 * math.prod(step["shape"]) / BYTES)
                span = work / step["tasks"] * math.ceil(step["tasks"] / CORES)
                serial, parallel = serial + work, parallel + span
                idle[step["kernel"]] += span - work / CORES
            worst = max(idle, key=idle.__getitem__)
            print(f"| {model.name} {case.name} | {serial / parallel:.0f} | {worst} |")


if __name__ == "__main__":
    main()
