"""Runs ViT-Base in tilecast, checks the answer against NumPy and prints the latency."""

import argparse
import statistics
import sys
import timeit
from pathlib import Path

import numpy as np
import onnx
import tilecast as tc
import vit_model
import vit_reference

MODEL_PATH = Path(__file__).resolve().parents[1] / "models" / "vit-seeded.onnx"
TOLERANCE = 1e-4
RUNS = 20


def write_model(path: Path) -> None:
    print(f"Building ViT-Base with seeded weights: {path}", flush=True)
    path.parent.mkdir(exist_ok=True)
    # An interrupted write must not pass for a cached model.
    partial = path.with_suffix(".partial")
    partial.write_bytes(vit_model.build().SerializeToString())
    partial.replace(path)


def read_weights(path: Path) -> vit_reference.Weights:
    return {w.name: onnx.numpy_helper.to_array(w) for w in onnx.load(path).graph.initializer}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    if not MODEL_PATH.exists():
        write_model(MODEL_PATH)

    shape = (arguments.batch, *vit_model.IMAGE_SHAPE)
    images = np.random.default_rng(1).standard_normal(shape, np.float32)
    model = tc.load(MODEL_PATH, threads=arguments.threads)
    logits = model.run({"pixel_values": images})["logits"]

    # Timing comes first, because NumPy's threads keep spinning after the reference is done.
    times = timeit.repeat(lambda: model.run({"pixel_values": images}), number=1, repeat=RUNS)
    print(f"ViT-Base on {shape}: {statistics.median(times) * 1e3:.1f} ms (median of {RUNS} runs)")

    weights = read_weights(MODEL_PATH)
    expected = np.stack([vit_reference.logits(weights, image) for image in images])
    error = np.linalg.norm(logits - expected) / np.linalg.norm(expected)
    print(f"Relative L2 error against NumPy in float64: {error:.1e} (limit {TOLERANCE:.0e})")
    if not error <= TOLERANCE:  # Written this way so that NaN fails.
        sys.exit("The answer is wrong.")


if __name__ == "__main__":
    main()
