"""The error of fast precision on a photograph and on prose, which wake outlier channels."""

from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import tilecast as tc
import transformers
from matplotlib import image

from bench import suite
from bench.reference import Arrays, Reference


def photograph() -> Arrays:
    """Matplotlib's sample portrait, scaled to the range from -1 to 1."""
    path = Path(matplotlib.get_data_path(), "sample_data", "grace_hopper.jpg")
    pixels = image.imread(path)[:448:2, 32:480:2]
    return {"pixel_values": (pixels.transpose(2, 0, 1)[None] / 127.5 - 1).astype(np.float32)}


def prose(model: suite.Model) -> Arrays:
    """The start of this project's licence."""
    text = " ".join(Path("LICENSE").read_text("utf-8").split())
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(str(model.repository))
    tokens = dict(tokenizer(text, truncation=True, max_length=256, return_tensors="np"))
    return {"token_type_ids": 0 * tokens["input_ids"]} | tokens


def main() -> None:
    print("| Model | Error against exact | Rows with the same largest element |")
    print("| --- | ---: | ---: |")
    for model in suite.SUITE:
        path = model.onnx_path(suite.DIRECTORY)
        exact, fast = tc.load(path), tc.load(path, precision="fast")
        given = photograph() if model.takes_images else prose(model)
        inputs = {value.name: given[value.name] for value in exact.inputs}
        expected, actual = exact.run(inputs), fast.run(inputs)
        error = Reference(inputs, expected, pretrained=True).error(actual)
        same = np.mean(actual[model.output].argmax(-1) == expected[model.output].argmax(-1))
        print(f"| {model.name} | {error:.1e} | {same:.1%} |", flush=True)


if __name__ == "__main__":
    main()
