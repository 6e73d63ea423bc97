"""Quantises the suite's models with ONNX Runtime's tools, and times them there and in tilecast.

The errors are against the float64 answer of the original model, so they are mostly the
quantisation's own.
"""

import argparse
import importlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from bench import engines, report, suite
from bench.models import measure, positive
from bench.reference import Arrays, Reference
from bench.worker import Job

PEER = "onnxruntime"
# Writes a form of the first file to the second, given sample inputs.
Scheme = Callable[[Path, Path, Arrays], None]


def tools(name: str = "quantization") -> ModuleType:
    engines.module_of(PEER)
    return importlib.import_module(f"{PEER}.{name}")


def static(form: str, activations: str, **options: Any) -> Scheme:
    def write(source: Path, target: Path, samples: Arrays) -> None:
        batches = iter([samples])
        tools().quantize_static(
            source,
            target,
            SimpleNamespace(get_next=lambda: next(batches, None)),
            quant_format=tools().QuantFormat[form],
            activation_type=tools().QuantType[activations],
            per_channel=True,
            **options,
        )

    return write


def dynamic(source: Path, target: Path, _: Arrays) -> None:
    tools().quantize_dynamic(source, target)


def four_bits(source: Path, target: Path, _: Arrays) -> None:
    quantizer = tools("quantization.matmul_nbits_quantizer").MatMulNBitsQuantizer(
        str(source), block_size=32, is_symmetric=True
    )
    quantizer.process()
    quantizer.model.save_model_to_file(str(target))


def halves(source: Path, target: Path, _: Arrays) -> None:
    model = tools("transformers.onnx_model").OnnxModel(importlib.import_module("onnx").load(source))
    model.convert_float_to_float16(use_symbolic_shape_infer=False)
    model.save_model_to_file(str(target))


PRODUCTS = {"op_types_to_quantize": ["MatMul"], "extra_options": {"MatMulConstBOnly": True}}
FORMS: tuple[tuple[suite.Model, str, Scheme], ...] = (
    (suite.RESNET50, "qdq", static("QDQ", "QInt8")),
    (suite.RESNET50, "qlinear", static("QOperator", "QUInt8")),
    (suite.MOBILENET, "qlinear", static("QOperator", "QUInt8")),
    (suite.BERT, "dynamic", dynamic),
    (suite.BERT, "qdq", static("QDQ", "QUInt8", **PRODUCTS)),
    (suite.BERT, "4bit", four_bits),
    (suite.BERT, "float16", halves),
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.quantized", description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="a regex, such as 'bert.*dynamic'")
    parser.add_argument("--threads", type=positive, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=positive, default=7)
    parser.add_argument("--seconds", type=float, default=0.2, help="the length of one turn")
    parser.add_argument("--directory", type=Path, default=suite.DIRECTORY)
    arguments = parser.parse_args()
    directory, names = arguments.directory, [engines.SUBJECT, PEER]

    table = report.Table(names)
    print(f"{report.cpu_name()}; threads: {arguments.threads}\n{table.header()}", flush=True)
    for model, form, write in FORMS:
        path = directory / f"{model.name}.{form}.onnx"
        for case in model.cases:
            name = f"{path.stem}.{case.name}"
            if not case.timed or not re.search(arguments.filter, name):
                continue
            if not model.is_exported(directory):
                parser.error(f"{model.name} is not in {directory}: run python -m bench.export")
            if not path.exists():
                samples = Reference.load(model.reference_path(directory, model.cases[1])).inputs
                write(model.onnx_path(directory), path, samples)
            reference = model.reference_path(directory, case)
            jobs = [Job(engine, path, reference, arguments.threads, False) for engine in names]
            print(table.row(name, measure(jobs, arguments.rounds, arguments.seconds)), flush=True)


if __name__ == "__main__":
    main()
