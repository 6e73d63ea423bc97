"""Loads a model in tilecast or in a peer, behind one calling convention.

Each loader imports its own engine, so that a process holds only the engine that it measures.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path

from bench.reference import Arrays

# Runs the model once on the inputs that it was loaded with.
Run = Callable[[], Arrays]

SUBJECT = "tilecast"

# Each engine reads its variable on first use. ONNX Runtime has no such limit.
AVX2_LIMITS = {SUBJECT: {"TILECAST_ISA": "avx2"}, "openvino": {"ONEDNN_MAX_CPU_ISA": "AVX2"}}


def load_tilecast(path: Path, inputs: Arrays, threads: int) -> Run:
    import tilecast

    model = tilecast.load(path, threads=threads)
    return lambda: model.run(inputs)


def load_onnxruntime(path: Path, inputs: Arrays, threads: int) -> Run:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda: dict(zip(names, session.run(names, inputs), strict=True))


def load_openvino(path: Path, inputs: Arrays, threads: int) -> Run:
    # Importing OpenVINO sends a usage event, unless its telemetry package can't be imported.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: list(x.shape) for name, x in inputs.items()})
    config = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",  # Its default is bf16 wherever the CPU has it.
    }
    request = core.compile_model(model, "CPU", config).create_infer_request()
    names = [output.any_name for output in model.outputs]

    def run() -> Arrays:
        # Its fastest path: no copies, and the same output buffers on every call.
        outputs = request.infer(inputs, share_inputs=True, share_outputs=True)
        return dict(zip(names, outputs.to_tuple(), strict=True))

    return run


# By the name of the engine's Python module.
LOADERS: dict[str, Callable[[Path, Arrays, int], Run]] = {
    SUBJECT: load_tilecast,
    "onnxruntime": load_onnxruntime,
    "openvino": load_openvino,
}
