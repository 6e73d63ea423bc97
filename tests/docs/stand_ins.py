"""Small seeded models, files and variables, under the names that the manual takes as given."""

import numpy as np
import onnx
import tilecast as tc
from helpers import noise_source, parse, tensor
from pages import ROOT

noise = noise_source(0)
IDS = np.arange(16)[None]
PICTURE = tensor(noise(1, 3, 224, 224))


def with_constants(graph, **weights):
    return parse(graph, {name: noise(*shape) for name, shape in weights.items()}, opset=20)


def classifier(name):
    graph = f"""(float[batch, 3, 224, 224] {name}) => (float[batch, 10] logits) {{
        patches = Conv <strides = [16, 16]> ({name}, w)
        pooled = GlobalAveragePool(patches)  flat = Flatten(pooled)
        logits = MatMul(flat, head) }}"""
    return with_constants(graph, w=(16, 3, 16, 16), head=(16, 10))


def encoder(*more_inputs):
    inputs = ", ".join(f"int64[batch, length] {name}" for name in ("input_ids", *more_inputs))
    graph = f"""({inputs}) => (float[batch, length, 384] last_hidden_state) {{
        words = Gather(table, input_ids)  last_hidden_state = MatMul(words, w) }}"""
    return with_constants(graph, table=(32, 128), w=(128, 384))


def decoder():
    graph = """(int64[batch, length] input_ids, float[batch, past, 8] "past_key_values.0.key")
        => (float[batch, total, 32] logits, float[batch, total, 8] "present.0.key") {
        key = Gather(table, input_ids)
        "present.0.key" = Concat <axis = 1> ("past_key_values.0.key", key)
        logits = MatMul("present.0.key", w) }"""
    return with_constants(graph, table=(32, 8), w=(8, 32))


def write_files(folder):
    (folder / "models").mkdir()
    bert = encoder("attention_mask", "token_type_ids")
    models = {
        "model": classifier("x"),
        "vit": classifier("pixel_values"),
        "minilm": bert,
        "models/bert-base": bert,
        "embedding": encoder(),
        "gpt2": decoder(),
    }
    for name, model in models.items():
        onnx.save(model, folder / f"{name}.onnx")
    tc.load(folder / "minilm.onnx").save(folder / "minilm.tcm")
    np.save(folder / "x.npy", PICTURE)
    for name in ("input_ids", "attention_mask", "token_type_ids"):
        np.save(folder / f"{name}.npy", IDS)
    for name in ("include", "examples"):
        (folder / name).symlink_to(ROOT / name)


def variables():
    """For Python; given.h has those for C++."""
    shapes = {"w": (8, 3, 3, 3), "b": (8,), "w2": (16, 768), "b2": (16,), "tokens": (4, 768)}
    return {name: tensor(noise(*shape)) for name, shape in shapes.items()} | {
        "np": np,
        "tc": tc,
        "x": PICTURE,
        "t": tc.ones(2, 3, 4),
        "ids": IDS,
        "mask": np.ones_like(IDS),
        "types": np.zeros_like(IDS),
        "model": tc.load("embedding.onnx"),
        "prompt_inputs": {"input_ids": IDS},
        "token_inputs": {"input_ids": IDS[:, :1]},
    }
