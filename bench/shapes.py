"""What a new input shape costs: the time to plan, the first call against a warm one, and memory."""

import statistics
import time

import numpy as np
import tilecast as tc

from bench import suite
from bench.reference import Arrays
from bench.startup import memory_bytes


def tokens(model: tc.Model, length: int, batch: int = 1) -> Arrays:
    return {value.name: np.ones((batch, length), value.dtype) for value in model.inputs}


def run_ms(model: tc.Model, inputs: Arrays) -> float:
    start = time.perf_counter()
    model.run(inputs)
    return (time.perf_counter() - start) * 1e3


def time_planning(model: tc.Model) -> None:
    """The second call finds the plan made, and leaves only the cost of describing it."""
    times = []
    for length in range(8, 108):
        inputs = tokens(model, length)
        start = time.perf_counter()
        model.plan(inputs)
        middle = time.perf_counter()
        model.plan(inputs)
        times.append((2 * middle - start - time.perf_counter()) * 1e3)
    print(f"{suite.BERT.name}: {statistics.median(times):.2f} ms to plan a new length")


def time_new_lengths(model: tc.Model) -> None:
    run_ms(model, tokens(model, 129))
    lengths = np.random.default_rng(0).permutation(np.arange(8, 129))
    pairs = [(run_ms(model, x), run_ms(model, x)) for x in (tokens(model, n) for n in lengths)]
    new, warm = np.mean(pairs, 0)
    print(f"{suite.MINILM.name}: {new:.2f} ms a call at a new length, {warm:.2f} ms warm")


def watch_memory(model: tc.Model) -> None:
    shapes = [(length, batch) for batch in range(1, 11) for length in range(1, 501)]
    resident = []
    for index, (length, batch) in enumerate(shapes):
        model.plan(tokens(model, length, batch))
        if index % 1000 == 999:
            resident.append(f"{memory_bytes('VmRSS') / 2**20:.0f}")
    print(f"{suite.MINILM.name}: {', '.join(resident)} MiB resident after each 1,000 new shapes")


def main() -> None:
    time_planning(tc.load(suite.BERT.onnx_path(suite.DIRECTORY)))
    minilm = tc.load(suite.MINILM.onnx_path(suite.DIRECTORY))
    time_new_lengths(minilm)
    watch_memory(minilm)


if __name__ == "__main__":
    main()
