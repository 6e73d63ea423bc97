"""Times the CUDA back end beside PyTorch, in one process and in turns, and checks its answers."""

import argparse
import copy
import re
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import tilecast as tc
import torch

from bench import export, networks, suite

Call = Callable[[], Any]
Precision = Literal["exact", "fast"]
PRECISIONS: tuple[Precision, ...] = ("exact", "fast")
BOUNDS = {"exact": 1e-4, "fast": 2e-2}
COMPILED_CASE = (suite.VIT.name, "batch8")


def latencies(calls: Mapping[str, Call], turns: int = 5, runs: int = 10) -> dict[str, float]:
    """Median milliseconds from a call on an idle GPU until its result is there."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(turns):
        for name, call in calls.items():
            for run in range(-3, runs):
                begin = time.perf_counter()
                call()
                torch.cuda.synchronize()
                if run >= 0:
                    times[name].append(1e3 * (time.perf_counter() - begin))
    return {name: statistics.median(values) for name, values in times.items()}


def set_precision(precision: Precision) -> None:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision == "fast"


def error_of(actual: Any, expected: torch.Tensor) -> float:
    return float((torch.from_dlpack(actual) - expected).norm() / expected.norm())


def write_model(model: suite.Model, directory: Path) -> None:
    with export.staging(directory) as folder:
        export.write_onnx(networks.seeded(model, "sdpa"), export.Recipe(), folder)


def case_inputs(network: networks.Network, case: suite.Case) -> dict[str, torch.Tensor]:
    return {name: x.cuda() for name, x in networks.make_inputs(network, case).items()}


def time_case(
    network: networks.Network,
    loaded: tc.Model,
    case: suite.Case,
    precision: Precision,
    compiles: bool,
) -> str:
    """One row of the table. Inputs and outputs lie on the GPU."""
    model = network.model
    inputs = case_inputs(network, case)
    wide = (x.double() if x.is_floating_point() else x for x in inputs.values())
    expected = copy.deepcopy(network).double()(*wide)
    feeds = {name: tc.asarray(x) for name, x in inputs.items()}
    calls: dict[str, Call] = {
        "tilecast": lambda: loaded.run(feeds)[model.output],
        "eager": lambda: network(*inputs.values()),
    }
    if compiles and (model.name, case.name) == COMPILED_CASE:
        torch.compiler.reset()
        compiled = torch.compile(network)
        calls["compile"] = lambda: compiled(*inputs.values())
    errors = [error_of(calls["tilecast"](), expected) for _ in range(3)]
    if len(set(errors)) > 1 or not errors[0] < BOUNDS[precision]:
        raise SystemExit(f"{model.name} {case.name} {precision}: the errors are {errors}")
    theirs = error_of(calls["eager"](), expected)
    row = f"| {model.name} {case.name} | {precision} | {errors[0]:.1e} | {theirs:.1e} |"
    if not case.timed:
        return row + " | | |"
    ms = latencies(calls)
    peers = (
        f"{ms[p]:.3f} ({ms[p] / ms['tilecast']:.2f}x)" if p in ms else ""
        for p in ("eager", "compile")
    )
    return row + f" {ms['tilecast']:.3f} | {' | '.join(peers)} |"


def time_models(models: list[suite.Model], directory: Path, compiles: bool) -> None:
    print("| Case | Precision | Error | PyTorch's | tilecast, ms | Eager | `torch.compile` |")
    print("| --- " * 7 + "|")
    for model in models:
        network = networks.seeded(model, "sdpa").cuda()
        for precision in PRECISIONS:
            set_precision(precision)
            loaded = tc.load(model.onnx_path(directory), device="cuda", precision=precision)
            for case in model.cases:
                print(time_case(network, loaded, case, precision, compiles), flush=True)


def movements() -> Iterator[tuple[str, torch.Tensor, Callable[[Any], Any]]]:
    """Each moves about a gigabyte, with calls that both libraries have."""
    for shape, order, dtype in (
        ((16384, 16384), (1, 0), torch.float32),
        ((15001, 17003), (1, 0), torch.float32),
        ((20480, 24576), (1, 0), torch.float16),
        ((320, 256, 56, 56), (0, 2, 3, 1), torch.float32),
        ((1600, 224, 224, 3), (0, 3, 1, 2), torch.float32),
        ((1700, 197, 12, 64), (0, 2, 1, 3), torch.float32),
    ):

        def permute(x: Any, order: tuple[int, ...] = order) -> Any:
            return x.permute(order).contiguous()

        yield (
            f"{list(shape)} to {list(order)}",
            torch.randn(shape, dtype=dtype, device="cuda"),
            permute,
        )
    for rows, width, dtype in (
        (330_000, 768, torch.float32),
        (4_000_000, 64, torch.float32),
        (120_000, 4096, torch.float16),
    ):
        index = torch.randperm(rows, device="cuda")
        indices = {torch.Tensor: index, tc.Tensor: tc.asarray(index)}

        def gather(x: Any, indices: Mapping[Any, Any] = indices) -> Any:
            return x.index_select(0, indices[type(x)])

        yield (
            f"rows of [{rows}, {width}]",
            torch.randn(rows, width, dtype=dtype, device="cuda"),
            gather,
        )


def time_movement(name: str, x: torch.Tensor, move: Callable[[Any], Any]) -> str:
    shared, target = tc.asarray(x), torch.empty_like(x)
    if not torch.equal(torch.from_dlpack(move(shared)), move(x)):
        raise SystemExit(f"{name}: the results differ")
    ms = latencies(
        {"copy": lambda: target.copy_(x), "ours": lambda: move(shared), "theirs": lambda: move(x)},
        3,
    )
    shares = " | ".join(f"{ms['copy'] / ms[who]:.0%}" for who in ("ours", "theirs"))
    return f"| {name} | {shared.dtype} | {2e-6 * x.nbytes / ms['copy']:.0f} | {shares} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.cuda", description=__doc__)
    parser.add_argument(
        "step",
        choices=("export", "compile", "models", "copies"),
        help="export the models; fill torch.compile's cache; time models; time copies",
    )
    parser.add_argument(
        "filter",
        nargs="?",
        default="",
        help="a regex for the models' names, or the precision to compile",
    )
    parser.add_argument("--directory", type=Path, default=suite.DIRECTORY / "seeded")
    parser.add_argument("--no-compile", action="store_true", help="leave torch.compile out")
    arguments = parser.parse_args()
    export.silence_libraries()
    models = [model for model in suite.SUITE if re.search(arguments.filter, model.name)]
    if arguments.step == "export":
        for model in models:
            write_model(model, arguments.directory)
        return
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    if arguments.step == "compile":
        set_precision(arguments.filter)
        network = networks.seeded(suite.VIT, "sdpa").cuda()
        torch.compile(network)(*case_inputs(network, suite.VIT.cases[-1]).values())
    elif arguments.step == "models":
        print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
        time_models(models, arguments.directory, not arguments.no_compile)
    else:
        print("| Movement | dtype | Plain copy, GB/s | tilecast | PyTorch |\n" + "| --- " * 5 + "|")
        for movement in movements():
            print(time_movement(*movement), flush=True)


if __name__ == "__main__":
    main()
