"""Writes a Llama-style decoder in the com.microsoft operators that the hub's files of it use."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from bench.zoo.networks import PAST, PRESENT

MICROSOFT = "com.microsoft"


class Writer:
    """Adds nodes whose inputs are names, or the values of constants."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def add(self, op: str, *inputs: Any, outputs: list[str] | None = None, **more: Any) -> str:
        outputs = outputs or [self.next_name()]
        domain, _, op = op.rpartition(".")
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.nodes.append(helper.make_node(op, names, outputs, outputs[0], domain=domain, **more))
        return outputs[0]

    def next_name(self) -> str:
        return f"value{len(self.nodes)}"

    def constant(self, value: Any) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def project(self, x: str, linear: Any, name: str = "") -> str:
        return self.add("MatMul", x, linear.weight.detach().T, outputs=[name] if name else None)

    def skip_norm(self, x: str, residual: str, norm: Any) -> tuple[str, str]:
        """The norm of the sum, and the sum."""
        outputs = [self.next_name(), "", "", f"{self.next_name()}.sum"]
        op, weight = f"{MICROSOFT}.SkipSimplifiedLayerNormalization", norm.weight.detach()
        self.add(op, x, residual, weight, outputs=outputs, epsilon=norm.variance_epsilon)
        return outputs[0], outputs[-1]


def cache_of(prefix: str, layer: int) -> list[str]:
    return [f"{prefix}.{layer}.{kind}" for kind in ("key", "value")]


def add_layers(w: Writer, body: Any) -> None:
    config, layers = body.config, body.model.layers
    lengths = w.add("ReduceSum", "attention_mask", [1], keepdims=0)
    last = w.add("Cast", w.add("Sub", lengths, 1), to=TensorProto.INT32)
    total = w.add(
        "Cast", w.add("Gather", w.add("Shape", "attention_mask"), 1), to=TensorProto.INT32
    )
    angles = torch.arange(config.max_position_embeddings)[:, None] * body.model.rotary_emb.inv_freq
    turn = "position_ids", w.constant(angles.cos()), w.constant(angles.sin())

    x = w.add("Gather", body.model.embed_tokens.weight.detach(), "input_ids")
    scale = layers[0].input_layernorm.weight.detach()
    normed = w.add("SimplifiedLayerNormalization", x, scale, epsilon=config.rms_norm_eps)
    next_norms = [*(layer.input_layernorm for layer in layers[1:]), body.model.norm]
    for index, (layer, next_norm) in enumerate(zip(layers, next_norms, strict=True)):
        attention, mlp = layer.self_attn, layer.mlp
        q, k, v = (w.project(normed, getattr(attention, f"{part}_proj")) for part in "qkv")
        q, k = (w.add(f"{MICROSOFT}.RotaryEmbedding", part, *turn) for part in (q, k))
        attended = w.add(
            f"{MICROSOFT}.GroupQueryAttention",
            *(q, k, v, *cache_of(PAST, index), last, total),
            outputs=[w.next_name(), *cache_of(PRESENT, index)],
            num_heads=config.num_attention_heads,
            kv_num_heads=config.num_key_value_heads,
        )
        attended = w.project(attended, attention.o_proj)
        normed, x = w.skip_norm(attended, x, layer.post_attention_layernorm)
        gate = w.project(normed, mlp.gate_proj)
        gate = w.add("Mul", gate, w.add("Sigmoid", gate))
        inner = w.add("Mul", gate, w.project(normed, mlp.up_proj))
        normed, x = w.skip_norm(w.project(inner, mlp.down_proj), x, next_norm)
    w.project(normed, body.lm_head, "logits")


def write(body: Any, path: Path) -> None:
    config, writer, value = body.config, Writer(), helper.make_tensor_value_info
    add_layers(writer, body)

    def caches(prefix: str, length: str) -> list[onnx.ValueInfoProto]:
        shape = ["batch", config.num_key_value_heads, length, config.head_dim]
        names = (name for i in range(config.num_hidden_layers) for name in cache_of(prefix, i))
        return [value(name, TensorProto.FLOAT, shape) for name in names]

    lengths = {"input_ids": "length", "position_ids": "length", "attention_mask": "total_length"}
    inputs = [value(name, TensorProto.INT64, ["batch", axis]) for name, axis in lengths.items()]
    outputs = [value("logits", TensorProto.FLOAT, ["batch", "length", config.vocab_size])]
    inputs, outputs = (
        inputs + caches(PAST, "past_length"),
        outputs + caches(PRESENT, "total_length"),
    )
    graph = helper.make_graph(writer.nodes, "decoder", inputs, outputs, writer.constants)
    opsets = [helper.make_opsetid("", 14), helper.make_opsetid(MICROSOFT, 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
