"""What each technique is worth: how much longer a case takes with it turned off."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tilecast as tc

from bench import suite
from bench.reference import Reference

CASES = (
    (suite.RESNET50, "batch1"),
    (suite.MOBILENET, "batch1"),
    (suite.VIT, "batch1"),
    (suite.MINILM, "tokens16"),
    (suite.MINILM, "tokens128"),
)
TECHNIQUES: dict[str, dict[str, Any]] = {
    "fusion": {"optimize": False},
    **{
        name: {"disable": [name]}
        for name in ("layout", "winograd", "pairs", "prefetch", "depth_first")
    },
}


def slowdown(usual: Callable[[], object], without: Callable[[], object]) -> str:
    """The median over pairs of neighbouring turns, so that a noisy spell falls on both."""

    def turn(call: Callable[[], object]) -> float:
        call()
        calls, begin = 0, time.perf_counter()
        while (spent := time.perf_counter() - begin) < 0.05:
            call()
            calls += 1
        return spent / calls

    return f"{statistics.median(turn(without) / turn(usual) for _ in range(7)):.2f}x"


def main() -> None:
    print(f"| Case | {' | '.join(TECHNIQUES)} |\n| --- |" + " ---: |" * len(TECHNIQUES))
    for model, name in CASES:
        case = next(case for case in model.cases if case.name == name)
        inputs = Reference.load(model.reference_path(suite.DIRECTORY, case)).inputs
        load = partial(tc.load, model.onnx_path(suite.DIRECTORY))
        usual = partial(load().run, inputs)
        cells = (slowdown(usual, partial(load(**off).run, inputs)) for off in TECHNIQUES.values())
        print(f"| {model.name} {name} | {' | '.join(cells)} |", flush=True)

    heads = tc.tensor(np.random.default_rng(0).random((8, 12, 197, 64), "float32")).transpose(1, 2)
    residual = tc.ones(8, 197, 768)
    ratio = slowdown(
        lambda: heads.reshape(8, 197, 768) + residual,
        lambda: heads.contiguous().view(8, 197, 768) + residual,
    )
    print(f"\nMerging ViT-Base's heads at batch 8 and adding, with no deferred copy: {ratio}")


if __name__ == "__main__":
    main()
