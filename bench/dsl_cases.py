"""The cases of the DSL benchmark: one formula, as each library's user would write it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tilecast as tc
from tilecast import dsl

from bench.tensor_cases import Noise


@dataclass(frozen=True)
class Case:
    name: str
    inputs: dict[str, Noise]
    formula: Callable[..., Any]
    """It makes a stage from placeholders or, if `traced`, is a function for `tc.fuse`."""
    numpy: str
    torch: str
    built_in: str | None = None
    traced: bool = False

    def build(self, jit: bool) -> Any:
        if self.traced:
            return tc.fuse(self.formula, jit=jit)
        inputs = [dsl.placeholder(x.shape, x.dtype, name) for name, x in self.inputs.items()]
        return dsl.build(inputs, self.formula(*inputs), jit=jit)


def bias_gelu(x: dsl.Tensor, b: dsl.Tensor) -> dsl.Tensor:
    return dsl.compute(x.shape, lambda i, j: dsl.gelu(x[i, j] + b[j]))


def rms_norm(x: dsl.Tensor, w: dsl.Tensor) -> dsl.Tensor:
    k = dsl.reduce_axis(x.shape[1])
    square = dsl.compute(x.shape[0], lambda i: dsl.mean(x[i, k] * x[i, k], k))
    return dsl.compute(x.shape, lambda i, j: x[i, j] * dsl.rsqrt(square[i] + 1e-6) * w[j])


def softmax(x: dsl.Tensor) -> dsl.Tensor:
    k = dsl.reduce_axis(x.shape[1])
    top = dsl.compute(x.shape[0], lambda i: dsl.max(x[i, k], k))
    power = dsl.compute(x.shape, lambda i, j: dsl.exp(x[i, j] - top[i]))
    total = dsl.compute(x.shape[0], lambda i: dsl.sum(power[i, k], k))
    return dsl.compute(x.shape, lambda i, j: power[i, j] / total[i])


def stencil(x: dsl.Tensor) -> dsl.Tensor:
    def point(i: dsl.Expr, j: dsl.Expr) -> Any:
        return x[i, j + 1] + x[i + 2, j + 1] + x[i + 1, j] + x[i + 1, j + 2] - 4 * x[i + 1, j + 1]

    return dsl.compute([size - 2 for size in x.shape], point)


def distances(a: dsl.Tensor, b: dsl.Tensor) -> dsl.Tensor:
    k = dsl.reduce_axis(a.shape[1])
    shape = a.shape[0], b.shape[0]
    return dsl.compute(shape, lambda i, j: dsl.sqrt(dsl.sum((a[i, k] - b[j, k]) ** 2, k)))


def product(a: dsl.Tensor, b: dsl.Tensor) -> dsl.Tensor:
    k = dsl.reduce_axis(a.shape[1])
    return dsl.compute((a.shape[0], b.shape[1]), lambda i, j: dsl.sum(a[i, k] * b[k, j], k))


def normalise(x: tc.Tensor, mean: tc.Tensor, std: tc.Tensor) -> tc.Tensor:
    return ((x / 255 - mean) / std).permute(0, 3, 1, 2).contiguous()


STENCIL = "x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:] - 4 * x[1:-1, 1:-1]"

CASES = [
    Case(
        "bias and GELU, 1576x3072",
        {"x": Noise((1576, 3072)), "b": Noise((3072,))},
        bias_gelu,
        # NumPy has no erf, so it gets the tanh form.
        "0.5 * (t := x + b) * (1 + lib.tanh(t * (0.7978846 + 0.03567741 * t * t)))",
        "nn.gelu(x + b)",
        "nn.gelu(x + b)",
    ),
    Case(
        "RMSNorm, 1576x768",
        {"x": Noise((1576, 768)), "w": Noise((768,))},
        rms_norm,
        "x * (1 / lib.sqrt((x * x).mean(1, keepdims=True) + 1e-6)) * w",
        "x * lib.rsqrt((x * x).mean(1, keepdim=True) + 1e-6) * w",
        "nn.rms_norm(x, (768,), w, 1e-6)",
    ),
    Case(
        "softmax, 18912x197",
        {"x": Noise((18912, 197))},
        softmax,
        "(t := lib.exp(x - x.max(1, keepdims=True))) / t.sum(1, keepdims=True)",
        "nn.softmax(x, 1)",
        "nn.softmax(x, 1)",
    ),
    Case("5-point stencil, 2048x2048", {"x": Noise((2048, 2048))}, stencil, STENCIL, STENCIL),
    Case(
        "distances, 512x512x64",
        {"a": Noise((512, 64)), "b": Noise((512, 64))},
        distances,
        "lib.sqrt(((a[:, None] - b) ** 2).sum(2))",
        "lib.sqrt(((a[:, None] - b) ** 2).sum(2))",
    ),
    Case(
        "product, 1024x1024x1024",
        {"a": Noise((1024, 1024)), "b": Noise((1024, 1024))},
        product,
        "a @ b",
        "a @ b",
        "a @ b",
    ),
    Case(
        "pictures, 8x224x224x3",
        {"x": Noise((8, 224, 224, 3), "uint8", 256), "mean": Noise((3,)), "std": Noise((3,))},
        normalise,
        # Both peers are faster with the transposition first, while the elements are bytes.
        "(x.transpose(0, 3, 1, 2).astype('f', 'C') / 255 - mean[:, None, None])"
        " / std[:, None, None]",
        "(x.permute(0, 3, 1, 2).contiguous() / 255 - mean[:, None, None]) / std[:, None, None]",
        traced=True,
    ),
]
