"""Ranks sentences by how close their meaning is to a query's, with all-MiniLM-L6-v2."""

import argparse

import numpy as np
import tilecast as tc
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Padding, Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"

QUERY = "How can I make my program run faster?"
SENTENCES = [
    "The soup needs another pinch of salt.",
    "She ran the marathon in under four hours.",
    "Profile the code first, then optimise its slowest loop.",
    "Rain is expected along the coast tomorrow.",
    "Keeping data in the cache speeds up most software.",
]


def embed(sentences: list[str]) -> NDArray[np.float32]:
    """One unit vector for each sentence."""
    model = tc.load(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))

    # Padded to the longest sentence, where the file asks for a fixed length.
    encodings = tokenizer.compile().encode_batch(sentences, padding=Padding())
    mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
    ids = np.array([encoding.ids for encoding in encodings], np.int64)
    outputs = model.run(
        {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    )

    # The sum over real tokens points the same way as the mean that the model was trained with.
    pooled = outputs["last_hidden_state"].sum(axis=1, where=mask[:, :, None] == 1)
    return np.asarray(pooled / np.linalg.norm(pooled, axis=1, keepdims=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query", nargs="?", default=QUERY)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    arguments = parser.parse_args()

    vectors = embed([arguments.query, *arguments.sentences])
    similarities = vectors[1:] @ vectors[0]
    print(arguments.query)
    for index in np.argsort(-similarities):
        print(f"{similarities[index]:7.3f}  {arguments.sentences[index]}")


if __name__ == "__main__":
    main()
