"""Embeds each line of some text files on a Ray cluster, with all-MiniLM-L6-v2, into Parquet."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import ray
import tilecast as tc
from huggingface_hub import hf_hub_download
from tilecast.ray import Batch, Predictor
from tokenizers import Padding, Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"


class Embedder(Predictor):
    """From a column of text to one of unit vectors."""

    def __init__(self, model: tc.Model, tokenizer: str) -> None:
        super().__init__(model)
        self.tokenizer = Tokenizer.from_str(tokenizer).compile()

    def __call__(self, batch: Batch) -> dict[str, Any]:
        encodings = self.tokenizer.encode_batch(batch["text"].tolist(), padding=Padding())
        ids = np.array([encoding.ids for encoding in encodings], np.int64)
        mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
        tokens = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        hidden = super().__call__(tokens)["last_hidden_state"]
        pooled = hidden.sum(axis=1, where=mask[:, :, None] == 1)
        return {**batch, "embedding": pooled / np.linalg.norm(pooled, axis=1, keepdims=True)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address", help="of the cluster, as `ray start --head` prints it")
    parser.add_argument("text", help="a file or a folder that all nodes can read")
    parser.add_argument("output", help="a folder that all nodes can write")
    parser.add_argument("--actors", type=int, default=1)
    parser.add_argument("--cpus", type=int, default=1, help="for each actor")
    arguments = parser.parse_args()

    # Compiled once, here. Ray takes it to the actors, so no other node needs the files.
    model = tc.load(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    tokenizer = Path(hf_hub_download(REPOSITORY, "tokenizer.json")).read_text("utf-8")

    ray.init(address=arguments.address)
    embeddings = ray.data.read_text(arguments.text).map_batches(
        Embedder,
        fn_constructor_args=(model, tokenizer),
        batch_size=32,
        num_cpus=arguments.cpus,
        compute=ray.data.ActorPoolStrategy(size=arguments.actors),
    )
    embeddings.write_parquet(arguments.output)


if __name__ == "__main__":
    main()
