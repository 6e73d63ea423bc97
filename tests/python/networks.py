"""Small networks with dynamic axes, written node for node in the manner of exporters."""

import math

import numpy as np
from helpers import FLOAT_MIN, INT64_MAX, Graph, noise_source, onnx_type, tensor
from onnx import numpy_helper

VOCABULARY, POSITIONS, WIDTH, HEADS, LAYERS = 50, 80, 48, 3, 2
HEAD_WIDTH = WIDTH // HEADS


class Network(Graph):
    """Layers with seeded weights. Each takes the form that exporters use at the graph's opset."""

    def __init__(self, opset):
        super().__init__(opset)
        self.noise = noise_source(0)

    def literal(self, value):
        return self.Constant(value=numpy_helper.from_array(tensor(value)))

    def size(self, x, axis):
        return self.Gather(self.Shape(x), self.literal(axis), axis=0)

    def unsqueeze(self, x, *axes):
        if self.opset < 13:
            return self.Unsqueeze(x, axes=axes)
        return self.Unsqueeze(x, self.literal(axes))

    def shape_of(self, *sizes):
        parts = [self.unsqueeze(n, 0) if isinstance(n, str) else self.literal([n]) for n in sizes]
        return self.Concat(*parts, axis=0)

    def view(self, x, *tail):
        """Reshapes what follows the batch and length axes."""
        return self.Reshape(x, self.shape_of(self.size(x, 0), self.size(x, 1), *tail))

    def weights(self, *shape, fan_in):
        return self.noise(*shape) / math.sqrt(fan_in)

    def linear(self, x, inputs, outputs):
        product = self.MatMul(x, self.weights(inputs, outputs, fan_in=inputs))
        return self.Add(self.noise(outputs) / 4, product)

    def layer_norm(self, x):
        scale, bias = 1 + self.noise(WIDTH) / 4, self.noise(WIDTH) / 4
        if self.opset >= 17:
            return self.LayerNormalization(x, scale, bias, axis=-1)
        centred = self.Sub(x, self.ReduceMean(x, axes=[-1]))
        variance = self.ReduceMean(self.Pow(centred, self.literal(2.0)), axes=[-1])
        normal = self.Div(centred, self.Sqrt(self.Add(variance, self.literal(1e-5))))
        return self.Add(self.Mul(normal, scale), bias)

    def gelu(self, x):
        if self.opset >= 20:
            return self.Gelu(x)
        erf = self.Erf(self.Div(x, self.literal(math.sqrt(2))))
        return self.Mul(self.Mul(x, self.Add(erf, self.literal(1.0))), self.literal(0.5))

    def tanh_gelu(self, x):
        cubic = self.Add(x, self.Mul(self.Pow(x, self.literal(3.0)), self.literal(0.044715)))
        tanh = self.Tanh(self.Mul(cubic, self.literal(math.sqrt(2 / math.pi))))
        return self.Mul(self.Mul(x, self.literal(0.5)), self.Add(tanh, self.literal(1.0)))

    def feed_forward(self, x, activation):
        return self.linear(activation(self.linear(x, WIDTH, 4 * WIDTH)), 4 * WIDTH, WIDTH)

    def attention(self, projections, mask):
        heads = [self.view(x, HEADS, HEAD_WIDTH) for x in projections]
        q, k, v = (self.Transpose(x, perm=[0, 2, 1, 3]) for x in heads)
        if self.opset >= 23:
            mixed = self.Attention(q, k, v, mask)
        else:
            scores = self.MatMul(q, self.Transpose(k, perm=[0, 1, 3, 2]))
            scores = self.Add(self.Div(scores, self.literal(math.sqrt(HEAD_WIDTH))), mask)
            mixed = self.MatMul(self.Softmax(scores, axis=3), v)
        merged = self.view(self.Transpose(mixed, perm=[0, 2, 1, 3]), WIDTH)
        return self.linear(merged, WIDTH, WIDTH)

    def tokens(self, name):
        return self.input([[0]], shape=["batch", "length"], name=name)

    def conv(self, x, inputs, outputs, kernel, stride=1, group=1):
        """A convolution with its batch norm from opset 15 on, and with a bias before that."""
        taps = (inputs // group, kernel, kernel)
        w, bias = self.weights(outputs, *taps, fan_in=math.prod(taps)), self.noise(outputs) / 4
        window = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [kernel // 2] * 4}
        if self.opset < 15:
            return self.Conv(x, w, bias, group=group, **window)
        scale, mean, variance = np.exp(self.noise(3, outputs) / 4)
        y = self.Conv(x, w, group=group, **window)
        return self.BatchNormalization(y, scale, bias, mean - 1, variance)


def encoder(opset=17):
    """In the shape of BERT: (ids, mask) to the hidden states and the pooled first token."""
    g = Network(opset)
    ids, keep = g.tokens("ids"), g.tokens("mask")
    batch, length = g.size(ids, 0), g.size(ids, 1)
    positions = g.Slice(np.arange(POSITIONS)[None], [0], g.unsqueeze(length, 0), [1])
    words = g.Gather(g.noise(VOCABULARY, WIDTH), ids)
    x = g.layer_norm(g.Add(words, g.Gather(g.noise(POSITIONS, WIDTH), positions)))

    # PyTorch's expand() allows -1 for "unchanged", which its exporter turns into 1 at run time.
    target = g.shape_of(batch, -1, length, length)
    ones = g.ConstantOfShape(g.Shape(target), value=numpy_helper.from_array(tensor([1])))
    target = g.Where(g.Equal(target, g.Mul(ones, g.literal(-1))), ones, target)
    keep = g.Cast(g.Expand(g.unsqueeze(keep, 1, 2), target), to=onnx_type("float32"))
    mask = g.Mul(g.Sub(g.literal(1.0), keep), g.literal(FLOAT_MIN))

    for _ in range(LAYERS):
        projections = [g.linear(x, WIDTH, WIDTH) for _ in "qkv"]
        x = g.layer_norm(g.Add(g.attention(projections, mask), x))
        x = g.layer_norm(g.Add(g.feed_forward(x, g.gelu), x))
    first = g.Gather(x, g.literal(0), axis=1)
    pooled = g.Gemm(first, g.weights(WIDTH, WIDTH, fan_in=WIDTH), g.noise(WIDTH), transB=1)
    return g.model(x, g.Tanh(pooled))


def decoder(opset=17):
    """In the shape of GPT-2, with tied embeddings: ids to all logits and the last token's."""
    g = Network(opset)
    ids, table = g.tokens("ids"), g.constant(g.weights(VOCABULARY, WIDTH, fan_in=WIDTH))
    length = g.size(ids, 1)
    positions = g.unsqueeze(g.Range(g.literal(0), length, g.literal(1)), 0)
    x = g.Add(g.Gather(table, ids), g.Gather(g.noise(POSITIONS, WIDTH), positions))
    lowest = numpy_helper.from_array(tensor([FLOAT_MIN]))
    mask = g.Trilu(g.ConstantOfShape(g.shape_of(length, length), value=lowest), g.literal(1))

    for _ in range(LAYERS):
        rows = g.Reshape(g.layer_norm(x), g.shape_of(-1, WIDTH))
        qkv = g.Gemm(rows, g.weights(WIDTH, 3 * WIDTH, fan_in=WIDTH), g.noise(3 * WIDTH) / 4)
        qkv = g.Reshape(qkv, g.shape_of(g.size(x, 0), g.size(x, 1), 3 * WIDTH))
        x = g.Add(g.attention(g.Split(qkv, [WIDTH] * 3, axis=2, outputs=3), mask), x)
        x = g.Add(x, g.feed_forward(g.layer_norm(x), g.tanh_gelu))
    logits = g.MatMul(g.layer_norm(x), g.Transpose(table, perm=[1, 0]))
    return g.model(logits, g.Slice(logits, [-1], [INT64_MAX], [1]))


def cnn(opset=17):
    """A ResNet stem and two of its blocks, then a MobileNetV2 block: an image to ten logits."""
    g = Network(opset)
    x = g.input(np.zeros((1, 3, 1, 1)), shape=["batch", 3, "height", "width"], name="image")
    x = g.Relu(g.conv(x, 3, 24, 7, stride=2))
    x = g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1])
    x = g.Relu(g.Add(g.conv(g.Relu(g.conv(x, 24, 24, 3)), 24, 24, 3), x))
    y = g.conv(g.Relu(g.conv(x, 24, 40, 3, stride=2)), 40, 40, 3)
    x = g.Relu(g.Add(y, g.conv(x, 24, 40, 1, stride=2)))

    y = g.Clip(g.conv(x, 40, 120, 1), g.literal(0.0), g.literal(6.0))
    y = g.Clip(g.conv(y, 120, 120, 3, group=120), g.literal(0.0), g.literal(6.0))
    x = g.GlobalAveragePool(g.Add(x, g.conv(y, 120, 40, 1)))
    x = g.Reshape(x, g.shape_of(g.size(x, 0), -1))
    return g.model(g.Gemm(x, g.weights(10, 40, fan_in=40), g.noise(10), transB=1))


def feeds_for(network, rng, batch, size):
    """Random inputs; `size` is the length of the text or the height of the image."""
    if network is cnn:
        return {"image": tensor(rng.standard_normal((batch, 3, size, size + 3)))}
    feeds = {"ids": rng.integers(VOCABULARY, size=(batch, size))}
    if network is encoder:
        feeds["mask"] = tensor(np.arange(size) <= rng.integers(size, size=(batch, 1)), np.int64)
    return feeds
