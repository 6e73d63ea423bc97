"""Runs a model with two operators that tilecast lacks: one in the DSL, and one from a plugin."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import onnx.parser
import tilecast as tc
from numpy.typing import ArrayLike
from tilecast import dsl

MODEL = """
<ir_version: 10, opset_import: ["": 20, "com.example": 1]>
denoise (float[batch, length] signal, float[length, 64] weights) => (float[batch, 64] features) {
    smooth = com.example.Median <window = 5> (signal)
    mixed = MatMul(smooth, weights)
    features = com.example.Snake <alpha = 0.5> (mixed)
}
"""


@tc.register_op("com.example", "Snake")
def snake(x: dsl.Tensor, alpha: float = 1.0) -> dsl.Tensor:
    """It gets a placeholder for each input of a node, and the node's attributes."""
    return dsl.compute(x.shape, lambda *at: x[at] + dsl.sin(alpha * x[at]) ** 2 / alpha)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plugin", type=Path, help="median_plugin.so")
    plugins = [parser.parse_args().plugin]

    rng = np.random.default_rng(0)
    signal = rng.standard_normal((8, 500), np.float32)
    weights = rng.standard_normal((500, 64), np.float32) / 10
    feeds: dict[str, ArrayLike] = {"signal": signal, "weights": weights}
    model = tc.load(onnx.parser.parse_model(MODEL).SerializeToString(), plugins=plugins)
    # Snake has no kernel of its own: it is the product's epilogue.
    print("Kernels:", [step["kernel"] for step in model.plan(feeds)["steps"]])

    # The file holds Snake's formula. Of Median it holds the name, so it still needs the plugin.
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "denoise.tcm"))
        tc.unregister_op("com.example", "Snake")
        features = tc.load(Path(folder, "denoise.tcm"), plugins=plugins).run(feeds)["features"]

    padded = np.pad(signal.astype(np.float64), [(0, 0), (2, 2)], "edge")
    mixed = np.median(np.lib.stride_tricks.sliding_window_view(padded, 5, 1), 2) @ weights
    np.testing.assert_allclose(features, mixed + 2 * np.sin(mixed / 2) ** 2, atol=1e-4)
    print("The answer equals NumPy's.")


if __name__ == "__main__":
    main()
