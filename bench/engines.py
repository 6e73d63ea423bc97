"""Loads a model in tilecast or in a peer, behind one calling convention.

Each loader imports its own engine, so that a process holds only the engine that it measures.
Given a `cache` folder, it loads the engine's compiled form from there, after putting it there once.
"""

import importlib
import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any, Protocol

import numpy as np

from bench.reference import Arrays

# Runs the model once on the inputs that it was loaded with.
Run = Callable[[], Arrays]


class Loader(Protocol):
    def __call__(
        self, path: Path, inputs: Arrays, threads: int, cache: Path | None = None
    ) -> Run: ...


SUBJECT = "tilecast"
FAST = "tilecast-fast"

# Each engine reads its variable on first use. ONNX Runtime has no such limit.
AVX2_LIMITS = {SUBJECT: {"TILECAST_ISA": "avx2"}, "openvino": {"ONEDNN_MAX_CPU_ISA": "AVX2"}}


def module_of(engine: str) -> ModuleType:
    """Imports an engine, which is its module's name and perhaps a variant, without telemetry."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    # Importing OpenVINO sends a usage event, unless its telemetry package can't be imported.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    return importlib.import_module(engine.partition("-")[0])


def load_tilecast(
    path: Path, inputs: Arrays, threads: int, cache: Path | None = None, **options: Any
) -> Run:
    tilecast = module_of(SUBJECT)
    if cache and not (cache / "model.tcm").exists():
        tilecast.load(path, **options).save(cache / "model.tcm")
    model = tilecast.load(cache / "model.tcm" if cache else path, threads=threads, **options)
    return partial(model.run, inputs)


def load_onnxruntime(path: Path, inputs: Arrays, threads: int, cache: Path | None = None) -> Run:
    onnxruntime = module_of("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    if cache and (cache / "model.onnx").exists():
        path = cache / "model.onnx"
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    elif cache:
        options.optimized_model_filepath = str(cache / "model.onnx")
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda: dict(zip(names, session.run(names, inputs), strict=True))


def load_openvino(
    path: Path, inputs: Arrays, threads: int, cache: Path | None = None, precision: str = "f32"
) -> Run:
    core = module_of("openvino").Core()
    config = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": precision,  # Its default is bf16 wherever the CPU has it.
    }
    if cache:
        # Given a path, it finds its cached blob without reading the model, and maps the blob.
        compiled = core.compile_model(path, "CPU", config | {"CACHE_DIR": str(cache)})
    else:
        model = core.read_model(path)
        model.reshape({name: list(x.shape) for name, x in inputs.items()})
        compiled = core.compile_model(model, "CPU", config)
    request = compiled.create_infer_request()
    names = [output.any_name for output in compiled.outputs]

    def run() -> Arrays:
        # Its fastest path: no copies, and the same output buffers on every call.
        outputs = request.infer(inputs, share_inputs=True, share_outputs=True)
        return dict(zip(names, outputs.to_tuple(), strict=True))

    return run


def load_torch(path: Path, inputs: Arrays, threads: int, cache: Path | None = None) -> Run:
    """Eager PyTorch on the network that was exported to `path`, with pictures channels-last."""
    from bench import export, networks, suite

    export.silence_libraries()
    torch = module_of("torch")
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    model = next(model for model in (*suite.SUITE, *suite.WIDE) if model.name == path.stem)
    network = networks.build(model, "sdpa").to(memory_format=torch.channels_last)
    tensors = [torch.from_numpy(inputs[name]) for name in network.input_names]
    return lambda: {model.output: network(*tensors).numpy()}


def load_ncnn(path: Path, inputs: Arrays, threads: int, cache: Path | None = None) -> Run:
    """Converted by its own pnnx. It has no batch axis, and so takes one picture after another."""
    (pictures,) = inputs.values()
    net = module_of("ncnn").Net()
    net.opt.num_threads = threads
    for form in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
        setattr(net.opt, f"use_{form}", False)
    with TemporaryDirectory() as folder:
        Path(folder, "model.onnx").symlink_to(path.resolve())
        shape = ",".join(map(str, (1, *pictures.shape[1:])))
        command = [module_of("pnnx").EXEC_PATH, "model.onnx", f"inputshape=[{shape}]", "fp16=0"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        net.load_param(f"{folder}/model.ncnn.param")
        net.load_model(f"{folder}/model.ncnn.bin")
    matrix = module_of("ncnn").Mat

    def classify(picture: Any) -> Any:
        with net.create_extractor() as extractor:
            extractor.input("in0", matrix(picture))
            return np.array(extractor.extract("out0")[1]).ravel()

    return lambda: {"logits": np.stack([classify(picture) for picture in pictures])}


LOADERS: dict[str, Loader] = {
    SUBJECT: load_tilecast,
    "onnxruntime": load_onnxruntime,
    "openvino": load_openvino,
}

# The same engines with less precision. They are compared with the others, and count as no peers.
REDUCED: dict[str, Loader] = {
    FAST: partial(load_tilecast, precision="fast"),
    "openvino-bf16": partial(load_openvino, precision="bf16"),
}

# Shown beside them. ncnn runs the convolutional networks.
OTHERS: dict[str, Loader] = {"torch": load_torch, "ncnn": load_ncnn}

EVERY = LOADERS | REDUCED | OTHERS
