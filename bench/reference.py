"""The stored inputs and float64 outputs of a case, and the error measured against them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Reference:
    """What a model must answer. Stored as .npz: input/NAME, output/NAME and pretrained."""

    inputs: Arrays
    outputs: Arrays
    pretrained: bool

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {f"input/{name}": x for name, x in self.inputs.items()}
        arrays |= {f"output/{name}": y for name, y in self.outputs.items()}
        np.savez(path, pretrained=self.pretrained, **arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as file:
            return cls(_group(file, "input/"), _group(file, "output/"), bool(file["pretrained"]))

    def error(self, outputs: Arrays) -> float:
        """The relative L2 error of the worst output, or NaN if any holds a NaN."""
        return float(np.max([_relative_l2(outputs[name], y) for name, y in self.outputs.items()]))


def _group(file: Mapping[str, NDArray[Any]], prefix: str) -> Arrays:
    return {key.removeprefix(prefix): file[key] for key in file if key.startswith(prefix)}


def _relative_l2(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    if actual.shape != expected.shape:
        raise ValueError(f"expected an output of shape {expected.shape}, got {actual.shape}")
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
