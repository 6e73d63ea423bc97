"""Continues a text with GPT-2, whose key-value cache stays inside the engine."""

import argparse
import time
from collections.abc import Iterator
from itertools import islice, takewhile
from pathlib import Path

import numpy as np
import tilecast as tc
from transformers import AutoTokenizer

REPOSITORY = "openai-community/gpt2"
LONGEST_TEXT = 1024
CHOICES = 40


def generate(model: tc.Model, prompt: list[int], temperature: float, seed: int) -> Iterator[int]:
    """Draws each token from the likeliest few, or takes the likeliest at a temperature of 0."""
    presents = [output.name for output in model.outputs if output.name.startswith("present.")]
    state = model.state({name.replace("present", "past_key_values"): name for name in presents})
    random = np.random.default_rng(seed)
    tokens, length = prompt, len(prompt)
    while length <= LONGEST_TEXT:
        inputs = {
            "input_ids": np.array([tokens]),
            "position_ids": np.arange(length - len(tokens), length)[None],
            "attention_mask": np.ones((1, length), np.int64),
        }
        logits = model.run(inputs, state=state)["logits"][0, -1]
        likeliest = np.argpartition(logits, -CHOICES)[-CHOICES:]
        scores = logits[likeliest] + temperature * random.gumbel(size=CHOICES)
        tokens, length = [int(likeliest[scores.argmax()])], length + 1
        yield tokens[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The old lighthouse keeper")
    parser.add_argument("--model", type=Path, default=Path("models/zoo/gpt2.onnx"))
    parser.add_argument("--tokens", type=int, default=60)
    parser.add_argument("--temperature", type=float, default=0.8)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(REPOSITORY)
    prompt = tokenizer.encode(arguments.prompt) or [tokenizer.bos_token_id]
    if len(prompt) > LONGEST_TEXT:
        parser.error(f"the prompt has {len(prompt)} tokens, but GPT-2 takes {LONGEST_TEXT}")
    stream = generate(tc.load(arguments.model), prompt, arguments.temperature, arguments.seed)
    start = time.perf_counter()
    tokens = list(
        takewhile(lambda t: t != tokenizer.eos_token_id, islice(stream, arguments.tokens))
    )
    seconds = time.perf_counter() - start
    print(tokenizer.decode(prompt + tokens))
    print(f"\n{len(tokens)} tokens, {len(tokens) / seconds:.0f} a second")


if __name__ == "__main__":
    main()
