"""Builds the suite's models in PyTorch, and seeded inputs for them."""

import sys
from typing import Any

import timm
import torch
import transformers
from torch import Tensor, nn

from bench.suite import Case, Family, Model

# Ordinary words in both vocabularies: BERT keeps the ids below 1000 for markers and symbols.
WORD_IDS = (1000, 30000)

_TRANSFORMERS: dict[Family, Any] = {
    Family.VIT: transformers.ViTForImageClassification,
    Family.BERT: transformers.BertModel,
    Family.GPT2: transformers.GPT2LMHeadModel,
}
_INPUT_NAMES = {
    Family.TIMM: ("pixel_values",),
    Family.VIT: ("pixel_values",),
    Family.BERT: ("input_ids", "attention_mask", "token_type_ids"),
    Family.GPT2: ("input_ids", "attention_mask"),
    Family.ENCODER: ("input_ids", "attention_mask"),
}


class Network(nn.Module):  # type: ignore[misc, unused-ignore]
    """Gives every family the form that both exporters accept: positional inputs, one output."""

    def __init__(self, model: Model, body: nn.Module, *, pretrained: bool) -> None:
        super().__init__()
        self.model = model
        self.body = body
        self.pretrained = pretrained
        self.input_names = _INPUT_NAMES[model.family]
        self.eval()

    def forward(self, *inputs: Tensor) -> Any:
        if self.model.family is Family.TIMM:
            return self.body(*inputs)
        named = dict(zip(self.input_names, inputs, strict=True))
        return self.body(**named, use_cache=False)[self.model.output]


def build(model: Model, attention: str) -> Network:
    """The pretrained network, or a seeded one if the hub can't supply the weights."""
    if model.repository is None:
        return seeded(model, attention)
    try:
        return pretrained(model, attention)
    except OSError as error:
        print(f"{model.name}: using seeded weights: {error}", file=sys.stderr)
        return seeded(model, attention)


def pretrained(model: Model, attention: str) -> Network:
    """The network with its repository's weights. Raises OSError if they can't be had."""
    if model.family is Family.TIMM:
        body = timm.create_model(f"hf-hub:{model.repository}", pretrained=True)
    else:
        body = _TRANSFORMERS[model.family].from_pretrained(
            model.repository, attn_implementation=attention, dtype=torch.float32
        )
    return Network(model, body, pretrained=True)


def seeded(model: Model, attention: str) -> Network:
    """The network with random weights, the same on every call."""
    torch.manual_seed(0)
    config: dict[str, Any] = dict(model.config)
    if model.family is Family.TIMM:
        body = timm.create_model(**config)
    elif model.family is Family.ENCODER:
        settings = transformers.AutoConfig.for_model(**config)
        factory: Any = transformers.AutoModel
        body = factory.from_config(settings)
    else:
        architecture = _TRANSFORMERS[model.family]
        body = architecture(architecture.config_class(**config, attn_implementation=attention))
    # Biases and gains start as 0 and 1, which exporters drop and which would hide an engine's bugs.
    for parameter in body.requires_grad_(False).parameters():
        if parameter.ndim == 1:
            parameter.add_(torch.randn_like(parameter), alpha=0.1)
    # With the initial batch-norm statistics, activations fade away from layer to layer.
    torch.optim.swa_utils.update_bn([torch.randn(8, 3, *model.cases[0].size)], body)
    return Network(model, body, pretrained=False)


def make_inputs(network: Network, case: Case) -> dict[str, Tensor]:
    """The case's inputs, in the order in which the network takes them."""
    torch.manual_seed(1)
    if case.images:
        return {"pixel_values": torch.randn(case.images, 3, *case.size)}
    lengths = torch.tensor(case.lengths)[:, None]
    positions = torch.arange(max(case.lengths))
    # Padding goes on the right. On the left, a causal model would have rows with nothing to attend
    # to, whose values differ from one implementation of attention to another.
    mask = (positions < lengths).long()
    inputs = {
        "input_ids": torch.randint(*WORD_IDS, mask.shape) * mask,
        "attention_mask": mask,
        "token_type_ids": (positions > lengths // 2) * mask,
    }
    return {name: inputs[name] for name in network.input_names}
