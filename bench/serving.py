"""Runs per second from one caller and from sixteen, on one model that has all the cores."""

import argparse
import statistics
import threading
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx.parser
import tilecast as tc
from onnx import numpy_helper

from bench import suite
from bench.reference import Arrays

CALLERS = 16
ROUNDS = 5


def perceptron(rows: int, width: int) -> tuple[str, tc.Model, Arrays]:
    rng = np.random.default_rng(0)
    layers = " ".join(f"p{i} = MatMul(x{i}, w{i})  x{i + 1} = Relu(p{i})" for i in range(3))
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 17]> g (float[{rows},{width}] x0) => (float[] x3)'
        f"{{ {layers} }}"
    )
    for i in range(3):
        weights = rng.standard_normal((width, width), np.float32) / np.float32(width**0.5)
        model.graph.initializer.append(numpy_helper.from_array(weights, f"w{i}"))
    feeds = {"x0": rng.standard_normal((rows, width), np.float32)}
    return f"3 layers, {rows} x {width}", tc.load(model.SerializeToString()), feeds


def cases(minilm: Path) -> Iterator[tuple[str, tc.Model, Arrays]]:
    for rows, width in [(1, 16), (16, 128), (32, 256), (128, 256)]:
        yield perceptron(rows, width)
    model = tc.load(minilm)
    for length in (16, 128):
        ones = np.ones((1, length), np.int64)
        yield f"MiniLM, {length} tokens", model, {x.name: ones for x in model.inputs}


def from_threads(model: tc.Model, feeds: Arrays, callers: int, seconds: float) -> float:
    counts, start = [], time.perf_counter()

    def call() -> None:
        runs = 0
        while time.perf_counter() < start + seconds:
            model.run(feeds)
            runs += 1
        counts.append(runs)

    threads = [threading.Thread(target=call) for _ in range(callers)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return sum(counts) / (time.perf_counter() - start)


def from_futures(model: tc.Model, feeds: Arrays, seconds: float) -> float:
    runs, start = 0, time.perf_counter()
    pending = deque(model.run_async(feeds) for _ in range(CALLERS))
    while pending:
        pending.popleft().result()
        runs += 1
        if time.perf_counter() < start + seconds:
            pending.append(model.run_async(feeds))
    return runs / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minilm", type=Path, default=suite.MINILM.onnx_path(suite.DIRECTORY))
    parser.add_argument("--seconds", type=float, default=0.5, help="for each timing")
    arguments = parser.parse_args()
    seconds = arguments.seconds

    print(f"| Model | 1 caller | {CALLERS} callers | Ratio | {CALLERS} futures |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for name, model, feeds in cases(arguments.minilm):
        model.run(feeds)
        rounds = [
            (
                from_threads(model, feeds, 1, seconds),
                from_threads(model, feeds, CALLERS, seconds),
                from_futures(model, feeds, seconds),
            )
            for _ in range(ROUNDS)
        ]
        one, many, futures = map(statistics.median, zip(*rounds, strict=True))
        print(f"| {name} | {one:,.0f} | {many:,.0f} | {many / one:.2f} | {futures:,.0f} |")


if __name__ == "__main__":
    main()
