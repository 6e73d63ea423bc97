"""The forms in which the hub offers an encoder, made from float32 by ONNX Runtime's tools."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import onnx
from onnxruntime.quantization import QuantType, quantize_dynamic
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.onnx_model import OnnxModel
from onnxruntime.transformers.optimizer import optimize_model


def fused(source: Path, target: Path) -> None:
    optimize_model(str(source), "bert", opt_level=0).save_model_to_file(str(target))


def fp16(source: Path, target: Path) -> None:
    model = OnnxModel(onnx.load(source))
    model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    model.save_model_to_file(str(target))


def q4(source: Path, target: Path) -> None:
    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=True)
    quantizer.process()
    quantizer.model.save_model_to_file(str(target))


def q4f16(source: Path, target: Path) -> None:
    q4(source, target)
    fp16(target, target)


def bnb4(source: Path, target: Path) -> None:
    quantizer = MatMulBnb4Quantizer(onnx.load(source), MatMulBnb4Quantizer.NF4, block_size=64)
    quantizer.process()
    quantizer.model.save_model_to_file(str(target))


WRITERS: dict[str, Callable[[Path, Path], None]] = {
    "fused": fused,
    "fp16": fp16,
    "int8": partial(quantize_dynamic, weight_type=QuantType.QInt8, per_channel=True),
    "uint8": partial(quantize_dynamic, weight_type=QuantType.QUInt8, per_channel=True),
    "q4": q4,
    "q4f16": q4f16,
    "bnb4": bnb4,
}
