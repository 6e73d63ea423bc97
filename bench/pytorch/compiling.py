"""Times torch.compile's first call, in a new process, for a model that no cache has seen."""

import argparse
import os
import time
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

import torch

from bench.pytorch import common

BACKENDS = ("inductor", "tilecast")


def clocks() -> tuple[float, float]:
    """Wall time, and the CPU time of this process and of the compilers that it has waited for."""
    return time.perf_counter(), sum(os.times()[:4])


def first_call_seconds(name: str, backend: str) -> list[float]:
    network = common.build(next(model for model in common.MODELS if model.name == name))
    inputs = common.usual_inputs(network)
    with torch.no_grad():
        network(*inputs)  # Brings in the weights, which are mapped from their file.
        before = clocks()
        torch.compile(network, backend=backend)(*inputs)
    return [end - start for start, end in zip(before, clocks(), strict=True)]


def set_up_inductor() -> None:
    """It probes the compiler and precompiles its headers once for a machine, which is not timed."""
    torch.compile(lambda x: x.sin() + 1)(torch.ones(1000))


def measure(cache: Path) -> None:
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache)
    common.in_new_process(set_up_inductor)
    ratios = []
    for model in common.MODELS:
        seconds = [common.in_new_process(first_call_seconds, model.name, b) for b in BACKENDS]
        ratios.append([slow / fast for slow, fast in zip(*seconds, strict=True)])
        for backend, (wall, cpu) in zip(BACKENDS, seconds, strict=True):
            print(f"{model.name:10} {backend}: {wall:5.1f} s, {cpu:5.1f} s of CPU", flush=True)
    wall, cpu = map(geometric_mean, zip(*ratios, strict=True))
    print(f"geometric mean: {wall:.1f}x sooner, with {cpu:.1f}x less CPU time")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.pytorch.compiling", description=__doc__)
    parser.add_argument("--cache", type=Path, help="a new folder in which to keep Inductor's cache")
    if cache := parser.parse_args().cache:
        cache.mkdir()
    with TemporaryDirectory() as folder:
        measure(cache or Path(folder))


if __name__ == "__main__":
    main()
