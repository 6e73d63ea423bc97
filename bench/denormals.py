"""The time of a layer whose weights are denormal, over that with ordinary weights."""

import statistics
import timeit
from collections.abc import Callable
from functools import partial

import numpy as np
import onnx.parser
import tilecast as tc
from onnx import numpy_helper

ROUNDS = 21
PADDED = "pads = [1, 1, 1, 1]"
IMAGE = (1, 96, 28, 28)

# name: (the node, the shape of x, that of w)
CASES = {
    "product": ("MatMul(x, w)", (64, 384), (384, 384)),
    "product of one row": ("MatMul(x, w)", (1, 384), (384, 384)),
    "convolution": ("Conv<strides = [2, 2]>(x, w)", IMAGE, (96, 96, 3, 3)),
    "Winograd": (f"Conv<{PADDED}>(x, w)", IMAGE, (96, 96, 3, 3)),
    "depthwise": (f"Conv<{PADDED}, group = 96>(x, w)", IMAGE, (96, 1, 3, 3)),
    "multiplication": ("Mul(x, w)", (64, 384), (384,)),
    "addition": ("Add(x, w)", (64, 384), (384,)),
    "layer norm": ("LayerNormalization(x, w)", (64, 384), (384,)),
}


def layer(name: str, scale: float) -> Callable[[], object]:
    node, x, w = CASES[name]
    rng = np.random.default_rng(0)
    graph = f"g (float{list(x)} x) => (float[] y) {{ y = {node} }}"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 17]> {graph}')
    weights = (rng.standard_normal(w) * scale).astype(np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    loaded = tc.load(model.SerializeToString(), threads=1)
    return partial(loaded.run, {"x": rng.standard_normal(x, np.float32)})


def main() -> None:
    for name in CASES:
        tiny, usual = layer(name, 1e-40), layer(name, 1)
        ratios = [
            timeit.timeit(tiny, number=20) / timeit.timeit(usual, number=20) for _ in range(ROUNDS)
        ]
        print(f"{name:20} {statistics.median(ratios):.2f}")


if __name__ == "__main__":
    main()
