"""Times torch.compile's first call, in a new process with an empty cache."""

import os
import time
from statistics import geometric_mean
from tempfile import TemporaryDirectory

import torch

from bench.pytorch import common


def first_call_seconds(name: str, backend: str) -> float:
    network = common.build(next(model for model in common.MODELS if model.name == name))
    inputs = common.usual_inputs(network)
    with torch.no_grad():
        network(*inputs)  # Brings in the weights, which are mapped from their file.
        start = time.perf_counter()
        torch.compile(network, backend=backend)(*inputs)
    return time.perf_counter() - start


def main() -> None:
    ratios = []
    for model in common.MODELS:
        seconds = {}
        for backend in ("inductor", "tilecast"):
            with TemporaryDirectory() as cache:
                # Precompiled headers are kept under the temporary folder, whatever the cache is.
                os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["TMPDIR"] = cache
                seconds[backend] = common.in_new_process(first_call_seconds, model.name, backend)
        ratios.append(seconds["inductor"] / seconds["tilecast"])
        times = ", ".join(f"{backend} {value:.1f} s" for backend, value in seconds.items())
        print(f"{model.name}: {times}, {ratios[-1]:.1f}x", flush=True)
    print(f"geometric mean: {geometric_mean(ratios):.1f}x")


if __name__ == "__main__":
    main()
