"""ViT-Base in float64 NumPy, as an independent check on the model that vit_model.py builds."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from vit_model import EPSILON, HEADS, LAYERS, PATCH, WIDTH

Array = NDArray[Any]
Weights = Mapping[str, Array]

erf = np.vectorize(math.erf, otypes=[np.float64])


def linear(w: Weights, x: Array, name: str) -> Array:
    return np.asarray(x @ w[f"{name}.weight"] + w[f"{name}.bias"])


def layer_norm(w: Weights, x: Array, name: str) -> Array:
    x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + EPSILON)
    return np.asarray(x * w[f"{name}.weight"] + w[f"{name}.bias"])


def embed(w: Weights, image: Array) -> Array:
    channels, height, width = image.shape
    patches = image.reshape(channels, height // PATCH, PATCH, width // PATCH, PATCH)
    x = np.tensordot(patches, w["patch.weight"], axes=([0, 2, 4], [1, 2, 3])) + w["patch.bias"]
    return np.asarray(np.vstack([w["class_token"][0], x.reshape(-1, WIDTH)]) + w["positions"][0])


def attention(w: Weights, x: Array, name: str) -> Array:
    query, key, value = (
        linear(w, x, f"{name}.{role}").reshape(len(x), HEADS, -1).swapaxes(0, 1)
        for role in ("query", "key", "value")
    )
    scores = query @ key.swapaxes(1, 2) / math.sqrt(WIDTH // HEADS)
    scores = np.exp(scores - scores.max(-1, keepdims=True))
    y = scores / scores.sum(-1, keepdims=True) @ value
    return linear(w, y.swapaxes(0, 1).reshape(x.shape), f"{name}.output")


def layer(w: Weights, x: Array, name: str) -> Array:
    x = x + attention(w, layer_norm(w, x, f"{name}.norm1"), name)
    y = linear(w, layer_norm(w, x, f"{name}.norm2"), f"{name}.up")
    return x + linear(w, y * (1 + erf(y / math.sqrt(2))) / 2, f"{name}.down")


def logits(w: Weights, image: Array) -> Array:
    """The logits of one [3, 224, 224] image. NumPy promotes the weights to float64 as it goes."""
    x = embed(w, image.astype(np.float64))
    for index in range(LAYERS):
        x = layer(w, x, f"layer{index}")
    return linear(w, layer_norm(w, x[0], "norm"), "head")
