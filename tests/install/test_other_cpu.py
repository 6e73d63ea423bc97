"""`.tcm` files that are made here run on another CPU, whose command line OTHER_TILECAST names."""

import os
import subprocess

import numpy as np
import onnx
import pytest
import reference
import tilecast as tc
from helpers import assert_same_bits, noise_source
from networks import encoder, feeds_for
from quantized import Quantized, dequantize, pack

PADDED = {"pads": [1, 1, 1, 1]}


def winograd(g, noise):
    x, w = noise(1, 64, 28, 28), noise(64, 64, 3, 3) / 24
    return g.Conv(g.input(x), w, **PADDED), reference.conv(x, w, **PADDED)


def product(g, noise):
    x, w = noise(20, 600), noise(600, 160)
    return g.MatMul(g.input(x), w), x @ w


def half_weights(g, noise):
    x, w = noise(20, 600), noise(600, 160).astype(np.float16).astype(np.float64)
    return g.MatMul(g.input(x), w), x @ w


def int8_convolution(g, noise):
    x, real_x = g.real_input("uint8", -5, 1, 32, 12, 12)
    w, real_w = g.real_weights("int8", -9, (48, 32, 3, 3), axis=0)
    y = g.Conv(g.DequantizeLinear(*x), g.DequantizeLinear(*w, axis=0), **PADDED)
    return y, reference.conv(real_x, real_w, **PADDED)


def four_bit_weights(g, noise):
    x, codes, scales = noise(3, 128), g.rng.integers(0, 16, (70, 4, 32)), noise(70, 4)
    y = g.ms("MatMulNBits", g.input(x), pack(codes, 4), scales, K=128, N=70, bits=4, block_size=32)
    return y, x @ dequantize(codes, scales[..., None], 8).reshape(70, -1).T


def run_there(model, feeds, folder):
    command = [os.environ["OTHER_TILECAST"], "run", model, "-o", folder / model.suffix[1:]]
    for name, value in feeds.items():
        np.save(folder / f"{name}.npy", value)
        command += ["--input", f"{name}={folder / name}.npy"]
    subprocess.run(command, check=True)
    return {path.stem: np.load(path) for path in sorted(command[4].iterdir())}


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("build", "precision", "algorithm", "bound"),
    [
        (winograd, "exact", "winograd", 1e-5),
        (product, "fast", "int16", 5e-4),
        (half_weights, "exact", "16-bit weights", 1e-6),
        (int8_convolution, "exact", "int8", 1e-7),
        (four_bit_weights, "exact", "4-bit weights", 1e-6),
    ],
)
def test_each_form_of_weights(tmp_path, build, precision, algorithm, bound):
    g = Quantized(np.random.default_rng(0))
    y, expected = build(g, noise_source(0))
    onnx.save(g.model(y), tmp_path / "model.onnx")
    model = tc.load(tmp_path / "model.onnx", precision=precision)
    assert any(algorithm in step["algorithm"] for step in model.plan(g.feeds)["steps"])
    model.save(tmp_path / "model.tcm")

    outputs = run_there(tmp_path / "model.tcm", g.feeds, tmp_path)
    assert relative_error(outputs[y], expected) < bound
    if precision == "exact":
        assert_same_bits(outputs, run_there(tmp_path / "model.onnx", g.feeds, tmp_path))


def test_a_whole_network_with_buckets(tmp_path):
    proto, feeds = encoder(), feeds_for(encoder, np.random.default_rng(0), 2, 11)
    model = tc.load(proto.SerializeToString(), buckets={"batch": [2], "length": [11]})
    model.save(tmp_path / "model.tcm")
    outputs = run_there(tmp_path / "model.tcm", feeds, tmp_path)
    for info, expected in zip(proto.graph.output, reference.evaluate(proto, feeds), strict=True):
        assert relative_error(outputs[info.name], expected) < 1e-5
