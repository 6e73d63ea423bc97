"""Times tilecast's back end beside eager mode and inductor, and its export beside ONNX's."""

import argparse
import re
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import tilecast as tc
import tilecast.torch
import torch
from torch.utils.flop_counter import FlopCounterMode

from bench import export, networks, suite
from bench.networks import Network
from bench.pytorch import common

# Each ratio is the first's time over the second's.
RATIOS = (("eager", "backend"), ("inductor", "backend"), ("eager", "export"), ("onnx", "export"))


def exported(network: Network) -> tc.Model:
    """With the dynamic axes that the ONNX file has."""
    example = tuple(networks.make_inputs(network, network.model.cases[-1]).values())
    axes = dict.fromkeys([0] if network.model.takes_images else [0, 1], torch.export.Dim.DYNAMIC)
    return tilecast.torch.export(network, example, (tuple(axes for _ in example),))


def runner(model: tc.Model, inputs: tuple[Any, ...]) -> Any:
    feeds = {value.name: x.numpy() for value, x in zip(model.inputs, inputs, strict=True)}
    return lambda: next(iter(model.run(feeds).values()))


def peak_gflops(run: Any) -> float:
    with tc.profile() as profile:
        run()
    return float(profile.report()["limits"]["float32_gflops"])


def measure(model: suite.Model, directory: Path, rounds: int) -> dict[str, float]:
    network = common.build(model)
    inputs = common.usual_inputs(network)
    torch.compiler.reset()
    runs = {
        "eager": partial(network.forward, *inputs),
        "inductor": partial(torch.compile(network), *inputs),
        "backend": partial(torch.compile(network, backend="tilecast", fullgraph=True), *inputs),
        "export": runner(exported(network), inputs),
        "onnx": runner(tc.load(model.onnx_path(directory)), inputs),
    }
    with FlopCounterMode(display=False) as counter:
        wanted = network(*inputs)
    errors = {name: common.relative_error(run(), wanted) for name, run in runs.items()}
    times = {name: median(ms) for name, ms in common.take_turns(runs, rounds, 0.4).items()}
    share = counter.get_total_flops() / times["eager"] / 1e6 / peak_gflops(runs["export"])
    print(f"{model.name}: eager is at {share:.0%} of the FMA peak")
    for name in runs:
        print(f"  {name:9}{times[name]:8.1f} ms, {errors[name]:.1e} from eager", flush=True)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.pytorch.inference", description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="a regex for the models' names")
    parser.add_argument("--directory", type=Path, default=suite.DIRECTORY)
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    results = []
    for model in common.MODELS:
        if re.search(arguments.filter, model.name):
            if not model.is_exported(arguments.directory):
                export.export_model(model, export.Recipe(), arguments.directory)
            with torch.no_grad():
                results.append(measure(model, arguments.directory, arguments.rounds))
    for slow, fast in RATIOS:
        ratios = [times[slow] / times[fast] for times in results]
        each = ", ".join(f"{ratio:.2f}" for ratio in ratios)
        print(f"{fast} against {slow}: {geometric_mean(ratios):.2f}x ({each})")


if __name__ == "__main__":
    main()
