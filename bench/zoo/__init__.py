"""Models that people deploy, of every kind. `make test-models` checks them."""

import argparse
import math
import re
from dataclasses import dataclass
from pathlib import Path

from bench import suite

DIRECTORY = suite.DIRECTORY / "zoo"


@dataclass(frozen=True)
class Model:
    """An ONNX file, and the answer that it must give."""

    name: str
    # For a decoder: how many tokens its first run takes. Every later run takes one.
    prompt: int = 0
    # The largest relative L2 error that counts as the reference's answer.
    tolerance: float = 1e-4

    def onnx_path(self, directory: Path = DIRECTORY) -> Path:
        return directory / f"{self.name}.onnx"

    def reference_path(self, directory: Path = DIRECTORY) -> Path:
        return directory / f"{self.name}.npz"


# Piper comes first: what it says is the input of the speech recognisers.
MODELS = {
    model.name: model
    for model in (
        # The reference is itself float32, and a waveform magnifies rounding.
        Model("piper", tolerance=5e-4),
        # Its sound hangs on rounding noise, so tests/models/test_kokoro.py checks it in parts.
        Model("kokoro", tolerance=math.inf),
        Model("minilm"),
        Model("minilm-fused"),
        Model("minilm-fp16", tolerance=3e-3),
        Model("minilm-quantized", tolerance=0.2),
        Model("minilm-int8", tolerance=0.2),
        Model("minilm-uint8", tolerance=0.2),
        Model("minilm-q4"),
        Model("minilm-q4f16", tolerance=3e-3),
        Model("minilm-bnb4"),
        Model("gpt2", prompt=16),
        Model("smollm2", prompt=16),
        Model("smollm2_gqa", prompt=16),
        Model("smollm2_gqa-q4", prompt=16),
        Model("whisper-encoder"),
        Model("whisper-decoder", prompt=4),
        Model("t5-encoder"),
        Model("t5-decoder", prompt=1),
        Model("detr"),
        Model("dinov2"),
        Model("wav2vec2"),
        Model("yolo"),
        Model("unet"),
    )
}


def matching(pattern: str) -> list[Model]:
    return [model for name, model in MODELS.items() if re.search(pattern, name)]


def argument_parser(module: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"python -m bench.zoo.{module}", description=description)
    parser.add_argument("filter", nargs="?", default="", help="a regex for the models' names")
    parser.add_argument("--directory", type=Path, default=DIRECTORY)
    return parser
