"""Exports the suite to ONNX, with inputs and float64 reference outputs for every case."""

import argparse
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnx
import torch
import transformers
from huggingface_hub import hf_hub_download
from timm.data.imagenet_info import ImageNetInfo

from bench import networks, suite
from bench.networks import Network
from bench.reference import Reference


@dataclass(frozen=True)
class Recipe:
    """The choices that change an exported graph but not its answers."""

    exporter: str = "torchscript"
    opset: int = 18
    attention: str = "sdpa"

    @property
    def directory(self) -> Path:
        if self == Recipe():
            return suite.DIRECTORY
        return suite.DIRECTORY / f"{self.exporter}-opset{self.opset}-{self.attention}"


def write_onnx(network: Network, recipe: Recipe, directory: Path) -> None:
    model = network.model
    path = model.onnx_path(directory)
    # The last case has no axis of size 1 and has real padding, so tracing can't take a shortcut.
    example = networks.make_inputs(network, model.cases[-1])
    axes = {0: "batch"} if model.takes_images else {0: "batch", 1: "length"}
    options: dict[str, Any]
    if recipe.exporter == "dynamo":
        options = {"dynamo": True, "dynamic_shapes": (tuple(axes for _ in example),)}
    else:
        options = {"dynamo": False, "dynamic_axes": dict.fromkeys([*example, model.output], axes)}
    torch.onnx.export(
        network,
        tuple(example.values()),
        str(path),
        input_names=list(example),
        output_names=[model.output],
        opset_version=recipe.opset,
        verbose=False,
        **options,
    )
    # The dynamo exporter keeps its own opset when it can't convert to the one that was asked for.
    opsets = onnx.load(path, load_external_data=False).opset_import
    if not any(opset.version == recipe.opset for opset in opsets):
        sys.exit(f"{recipe.exporter} can't export {model.name} at opset {recipe.opset}")


def write_references(network: Network, directory: Path) -> None:
    """Stores every case's answer. This converts the network to float64."""
    model = network.model
    network.double().requires_grad_(False)
    for case in model.cases:
        inputs = networks.make_inputs(network, case)
        output = network(*(x.double() if x.is_floating_point() else x for x in inputs.values()))
        arrays = {name: x.numpy() for name, x in inputs.items()}
        reference = Reference(arrays, {model.output: output.numpy()}, network.pretrained)
        reference.save(model.reference_path(directory, case))


def write_labels(model: suite.Model, directory: Path) -> None:
    """Stores the names of ImageNet's classes, one to a line, for examples/classify.cpp."""
    info: Any = ImageNetInfo()
    lines = (f"{info.index_to_description(index)}\n" for index in range(info.num_classes()))
    model.onnx_path(directory).with_suffix(".labels.txt").write_text("".join(lines), "utf-8")


@contextmanager
def staging(directory: Path) -> Iterator[Path]:
    """A folder whose files move to `directory` on success, so that none is left half written."""
    directory.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".staging-", dir=directory) as name:
        yield Path(name)
        for path in Path(name).iterdir():
            path.replace(directory / path.name)


def export_model(model: suite.Model, recipe: Recipe, directory: Path) -> None:
    network = networks.build(model, recipe.attention)
    with staging(directory) as folder:
        write_onnx(network, recipe, folder)
        write_references(network, folder)
        if network.pretrained and model.takes_images:
            write_labels(model, folder)


def link_hub_minilm(recipe: Recipe, directory: Path) -> None:
    """Links to the hub's file where it lies in the Hugging Face cache, itself a symlink."""
    model = suite.HUB_MINILM
    try:
        cached = hf_hub_download(*suite.HUB_MINILM_FILE)
        network = networks.pretrained(model, recipe.attention)
    except OSError as error:
        print(f"{model.name}: left out: {error}")
        return
    with staging(directory) as folder:
        model.onnx_path(folder).symlink_to(cached)
        write_references(network, folder)


def silence_libraries() -> None:
    """Hides routine warnings. The references, at several shapes, would expose a wrong trace."""
    warnings.filterwarnings("ignore", "Converting a tensor to a Python boolean")
    warnings.filterwarnings("ignore", "You are using the legacy TorchScript")
    warnings.filterwarnings("ignore", "Exporting aten::index")
    warnings.filterwarnings("ignore", "# The axis name")
    logging: Any = transformers.logging
    logging.set_verbosity_error()
    logging.disable_progress_bar()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.export", description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="a regex for the models' names")
    parser.add_argument("--wide", action="store_true", help="other families, not the suite")
    parser.add_argument("--exporter", choices=("torchscript", "dynamo"), default=Recipe.exporter)
    parser.add_argument("--opset", type=int, default=Recipe.opset)
    parser.add_argument("--attention", choices=("sdpa", "eager"), default=Recipe.attention)
    parser.add_argument(
        "--directory", type=Path, help="default: models, or a folder in it named after the options"
    )
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    silence_libraries()
    recipe = Recipe(arguments.exporter, arguments.opset, arguments.attention)
    directory = arguments.directory or recipe.directory
    for model in suite.WIDE if arguments.wide else (*suite.SUITE, suite.HUB_MINILM):
        if not re.search(arguments.filter, model.name) or model.is_exported(directory):
            continue
        print(f"writing {model.onnx_path(directory)}", flush=True)
        if model is suite.HUB_MINILM:
            link_hub_minilm(recipe, directory)
        else:
            export_model(model, recipe, directory)


if __name__ == "__main__":
    main()
