"""Draws the results of bench.models: each engine's speed against the faster float32 peer."""

import argparse
import json
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from bench import report, suite
from bench.engines import FAST, SUBJECT

BARS = {
    FAST: ("tilecast, fast", "#7fb8e0"),
    SUBJECT: ("tilecast", "#1a5f9e"),
    "openvino": ("OpenVINO", "#8c8c8c"),
    "onnxruntime": ("ONNX Runtime", "#c4c4c4"),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.chart", description=__doc__)
    parser.add_argument("results", nargs="?", type=Path, default=suite.DIRECTORY / "results.json")
    parser.add_argument("-o", type=Path, default=suite.DIRECTORY / "speed.png")
    arguments = parser.parse_args()
    results = json.loads(arguments.results.read_text())
    cases = {
        name: {engine: measured["p50_ms"] for engine, measured in case["engines"].items()}
        for name, case in results["cases"].items()
    }
    figure = Figure((10, 4), layout="constrained")
    axes = figure.subplots()
    for place, (engine, (label, colour)) in enumerate(BARS.items()):
        speeds = [
            min(ms for peer, ms in times.items() if report.is_peer(peer)) / times[engine]
            for times in cases.values()
        ]
        axes.bar(np.arange(len(cases)) + (place - 1.5) / 5, speeds, 0.2, label=label, color=colour)
    axes.axhline(1, color="black", linewidth=0.7)
    axes.set_xticks(range(len(cases)), [name.replace(".", "\n") for name in cases], size=7)
    axes.set(ylabel="speed against the faster peer", title=results["cpu"])
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, ncols=len(BARS))
    figure.savefig(arguments.o, dpi=110)


if __name__ == "__main__":
    main()
