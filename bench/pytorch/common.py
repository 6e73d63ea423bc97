"""The models that the PyTorch benchmarks run, and how they are timed."""

import multiprocessing
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from typing import Any, TypeVar

import torch
import torchvision

from bench import networks, suite
from bench.export import silence_libraries
from bench.networks import Network

Result = TypeVar("Result")

GPT2 = replace(suite.DISTILGPT2, name="gpt2", repository="openai-community/gpt2", config={})
MODELS = (suite.VIT, suite.BERT, suite.RESNET50, GPT2)
# Both pools spin for a while after their work, and are asleep by the end of this.
_SETTLE_SECONDS = 0.03


def build(model: suite.Model) -> Network:
    """From transformers, or from torchvision with the weights that the suite has from timm."""
    silence_libraries()
    network = networks.build(model, "sdpa")
    if model is suite.RESNET50:
        weights = network.body.state_dict()
        network.body = torchvision.models.resnet50().eval()
        network.body.load_state_dict(weights)
    return network


def usual_inputs(network: Network) -> tuple[Any, ...]:
    """One picture, or one sequence of 128 tokens."""
    case = network.model.cases[0 if network.model.takes_images else 1]
    return tuple(networks.make_inputs(network, case).values())


def take_turns(
    runs: Mapping[str, Callable[[], object]], rounds: int, seconds: float
) -> dict[str, list[float]]:
    """The milliseconds of each call, in turns of about that many seconds."""
    samples: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            time.sleep(_SETTLE_SECONDS)
            deadline = (start := time.perf_counter()) + seconds
            while start < deadline:
                run()
                samples[name].append(((end := time.perf_counter()) - start) * 1e3)
                start = end
    return samples


def in_new_process(function: Callable[..., Result], *args: object) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def relative_error(found: Any, wanted: Any) -> float:
    return float((torch.as_tensor(found) - wanted).double().norm() / wanted.double().norm())
