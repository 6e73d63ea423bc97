"""Feeds a decoder a given text: its prompt at once, and then a token at a time."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from bench import engines
from bench.reference import Arrays


def cache_names(inputs: Iterable[str], outputs: Iterable[str]) -> dict[str, str]:
    """The inputs that an output of the last run feeds, with those outputs."""
    presents = set(outputs)
    pairs = {name: name.replace("past_key_values.", "present.") for name in inputs}
    return {past: present for past, present in pairs.items() if present in presents}


def step_inputs(inputs: Arrays, start: int, end: int) -> Arrays:
    """What the run for some of the text's tokens is given, but for its cache."""
    step = dict(inputs)
    for name in inputs.keys() & {"input_ids", "position_ids"}:
        step[name] = np.ascontiguousarray(inputs[name][:, start:end])
    if "attention_mask" in inputs:
        step["attention_mask"] = np.ascontiguousarray(inputs["attention_mask"][:, :end])
    return step


def steps(inputs: Arrays, prompt: int) -> Iterator[Arrays]:
    """`inputs` are those of one run over the whole text, with an empty cache."""
    given = {name: x for name, x in inputs.items() if x.size > 0}
    for start, end in pairwise([0, *range(prompt, inputs["input_ids"].shape[1] + 1)]):
        yield step_inputs(given, start, end)


def state_of(model: Any) -> Any:
    """An empty cache for a tilecast model."""
    return model.state(cache_names((x.name for x in model.inputs), (y.name for y in model.outputs)))


def with_tilecast(model: Any, inputs: Arrays, prompt: int) -> engines.Run:
    feeds = list(steps(inputs, prompt))

    def run() -> Arrays:
        state = state_of(model)
        return {"logits": np.hstack([model.run(step, state=state)["logits"] for step in feeds])}

    return run


def load_tilecast(path: Path, inputs: Arrays, threads: int, *, prompt: int) -> engines.Run:
    model = engines.module_of(engines.SUBJECT).load(path, threads=threads)
    return with_tilecast(model, inputs, prompt)


def load_onnxruntime(path: Path, inputs: Arrays, threads: int, *, prompt: int) -> engines.Run:
    feeds = list(steps(inputs, prompt))
    given: Arrays = {}
    run_given = engines.load_onnxruntime(path, given, threads)

    def run() -> Arrays:
        given.update(inputs)
        logits = []
        for step in feeds:
            given.update(step)
            outputs = run_given()
            logits.append(outputs["logits"])
            given.update({past: outputs[to] for past, to in cache_names(inputs, outputs).items()})
        return {"logits": np.hstack(logits)}

    return run
