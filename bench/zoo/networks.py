"""Wraps transformers' models in the inputs and outputs that the hub's ONNX files have."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from transformers import DynamicCache, EncoderDecoderCache

Tensors = dict[str, Tensor]

PAST, PRESENT = "past_key_values", "present"


class Named(nn.Module):  # type: ignore[misc, unused-ignore]
    """`function(body, **inputs)`, which gives tensors by name, in the form that exporters take."""

    def __init__(self, body: nn.Module, function: Callable[..., Tensors], names: list[str]) -> None:
        super().__init__()
        self.body, self.function, self.names = body, function, names
        self.eval()

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(
            self.function(self.body, **dict(zip(self.names, inputs, strict=True))).values()
        )


def outputs(*names: str) -> Callable[..., Tensors]:
    """Calls a model for some of its outputs."""

    def function(body: Any, **inputs: Tensor) -> Tensors:
        result = body(**inputs)
        return {name: result[name] for name in names}

    return function


def cache_from(inputs: Tensors, part: str) -> Any:
    """Takes keys and values out of `inputs`. `part` is "", "decoder." or "encoder."."""
    cache: Any = DynamicCache()
    while (prefix := f"{PAST}.{len(cache.layers)}.{part}") + "key" in inputs:
        keys, values = inputs.pop(prefix + "key"), inputs.pop(prefix + "value")
        cache.update(keys, values, len(cache.layers))
        cache.layers[-1].keys, cache.layers[-1].values = keys, values
    return cache


def contents(cache: Any, prefix: str, part: str) -> Tensors:
    return {
        f"{prefix}.{index}.{part}{kind}": x
        for index, layer in enumerate(cache.layers)
        for kind, x in (("key", layer.keys), ("value", layer.values))
    }


def causal_step(body: Any, **inputs: Tensor) -> Tensors:
    cache = cache_from(inputs, "")
    logits = body(**inputs, past_key_values=cache, use_cache=True).logits
    return {"logits": logits, **contents(cache, PRESENT, "")}


def encode(body: Any, **inputs: Tensor) -> Tensors:
    """The encoder, and the keys and values that each decoder layer makes of its output."""
    hidden = body.get_encoder()(**inputs).last_hidden_state
    start = torch.zeros_like(hidden[:, :1, 0], dtype=torch.int64)
    cache: Any = EncoderDecoderCache(DynamicCache(), DynamicCache())
    body(decoder_input_ids=start, encoder_outputs=(hidden,), past_key_values=cache, use_cache=True)
    cross = contents(cache.cross_attention_cache, PRESENT, "encoder.")
    return {"last_hidden_state": hidden, **cross}


def decoder_step(body: Any, input_ids: Tensor, **inputs: Tensor) -> Tensors:
    own, cross = cache_from(inputs, "decoder."), cache_from(inputs, "encoder.")
    # The decoder reads only the shape of the encoder's output, once it has the keys and values.
    hidden = cross.layers[0].keys.transpose(1, 2).flatten(2)
    logits = body(
        decoder_input_ids=input_ids,
        encoder_outputs=(hidden,),
        attention_mask=inputs.get("encoder_attention_mask"),
        past_key_values=EncoderDecoderCache(own, cross),
        use_cache=True,
    ).logits
    return {"logits": logits, **contents(own, PRESENT, "decoder.")}
