"""Builds ViT-Base with seeded weights as an ONNX model, in the form that PyTorch exports."""

import math
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

IMAGE_SHAPE = (3, 224, 224)
PATCH = 16
TOKENS = 197  # 14 x 14 patches and the class token.
WIDTH = 768
HEADS = 12
LAYERS = 12
CLASSES = 1000
EPSILON = 1e-12
OPSET = 17


class Graph:
    """Collects nodes and initializers. A value is known by its name."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self._random = np.random.default_rng(0)

    def node(self, op: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        name = f"{op}_{len(self.nodes)}"
        output = output or f"{name}_output"
        self.nodes.append(helper.make_node(op, inputs, [output], name, **attributes))
        return output

    def scalar(self, value: float) -> str:
        return self._constant(np.array(value, np.float32))

    def ints(self, values: int | list[int]) -> str:
        return self._constant(np.array(values, np.int64))

    def weight(self, name: str, *shape: int, mean: float = 0, deviation: float = 0.1) -> str:
        values = self._random.standard_normal(shape, np.float32) * deviation + mean
        self.initializers.append(numpy_helper.from_array(values, name))
        return name

    def _constant(self, value: NDArray[Any]) -> str:
        return self.node("Constant", value=numpy_helper.from_array(value))


def linear(g: Graph, x: str, name: str, inputs: int, outputs: int, output: str = "") -> str:
    # This deviation keeps activations near unit size, so attention is far from uniform.
    weight = g.weight(f"{name}.weight", inputs, outputs, deviation=inputs**-0.5)
    bias = g.weight(f"{name}.bias", outputs)
    return g.node("Add", bias, g.node("MatMul", x, weight), output=output)


def layer_norm(g: Graph, x: str, name: str) -> str:
    gain, bias = g.weight(f"{name}.weight", WIDTH, mean=1), g.weight(f"{name}.bias", WIDTH)
    return g.node("LayerNormalization", x, gain, bias, axis=-1, epsilon=EPSILON)


def gelu(g: Graph, x: str) -> str:
    erf = g.node("Erf", g.node("Div", x, g.scalar(math.sqrt(2))))
    return g.node("Mul", g.node("Mul", x, g.node("Add", erf, g.scalar(1))), g.scalar(0.5))


def batch_shape(g: Graph, x: str, *rest: int) -> str:
    """The shape [x's batch, *rest], computed when the model runs."""
    batch = g.node("Gather", g.node("Shape", x), g.ints(0), axis=0)
    return g.node("Concat", g.node("Unsqueeze", batch, g.ints([0])), g.ints(list(rest)), axis=0)


def embed(g: Graph, pixels: str) -> str:
    patch_shape = (IMAGE_SHAPE[0], PATCH, PATCH)
    weight = g.weight("patch.weight", WIDTH, *patch_shape, deviation=math.prod(patch_shape) ** -0.5)
    x = g.node("Conv", pixels, weight, g.weight("patch.bias", WIDTH), strides=[PATCH, PATCH])
    x = g.node("Transpose", g.node("Reshape", x, batch_shape(g, x, WIDTH, -1)), perm=[0, 2, 1])
    token = g.node("Expand", g.weight("class_token", 1, 1, WIDTH), batch_shape(g, x, 1, 1))
    x = g.node("Concat", token, x, axis=1)
    return g.node("Add", x, g.weight("positions", 1, TOKENS, WIDTH))


def attention(g: Graph, x: str, name: str) -> str:
    def heads(role: str, perm: list[int]) -> str:
        y = linear(g, x, f"{name}.{role}", WIDTH, WIDTH)
        y = g.node("Reshape", y, batch_shape(g, x, TOKENS, HEADS, -1))
        return g.node("Transpose", y, perm=perm)

    scores = g.node("MatMul", heads("query", [0, 2, 1, 3]), heads("key", [0, 2, 3, 1]))
    scores = g.node("Mul", scores, g.scalar((WIDTH // HEADS) ** -0.5))
    y = g.node("MatMul", g.node("Softmax", scores, axis=-1), heads("value", [0, 2, 1, 3]))
    y = g.node("Transpose", y, perm=[0, 2, 1, 3])
    y = g.node("Reshape", y, batch_shape(g, x, TOKENS, WIDTH))
    return linear(g, y, f"{name}.output", WIDTH, WIDTH)


def layer(g: Graph, x: str, name: str) -> str:
    x = g.node("Add", attention(g, layer_norm(g, x, f"{name}.norm1"), name), x)
    y = linear(g, layer_norm(g, x, f"{name}.norm2"), f"{name}.up", WIDTH, 4 * WIDTH)
    return g.node("Add", linear(g, gelu(g, y), f"{name}.down", 4 * WIDTH, WIDTH), x)


def build() -> onnx.ModelProto:
    """The model from `pixel_values` [batch, 3, 224, 224] to `logits` [batch, 1000]."""
    g = Graph()
    x = embed(g, "pixel_values")
    for index in range(LAYERS):
        x = layer(g, x, f"layer{index}")
    x = g.node("Gather", layer_norm(g, x, "norm"), g.ints(0), axis=1)
    linear(g, x, "head", WIDTH, CLASSES, output="logits")

    float32 = onnx.TensorProto.FLOAT
    pixels = helper.make_tensor_value_info("pixel_values", float32, ["batch", *IMAGE_SHAPE])
    logits = helper.make_tensor_value_info("logits", float32, ["batch", CLASSES])
    graph = helper.make_graph(g.nodes, "vit-base", [pixels], [logits], g.initializers)
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", OPSET)])
