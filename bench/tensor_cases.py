"""The cases of the tensor benchmark: seeded inputs, and an expression for each library."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Noise:
    shape: tuple[int, ...]
    dtype: str = "float32"
    below: int = 0
    """Integers are uniform from 0 up to this. Floats are uniform from -2 to 2."""

    def make(self, rng: np.random.Generator) -> NDArray[Any]:
        if self.below:
            return rng.integers(0, self.below, self.shape, np.dtype(self.dtype))
        values = rng.random(self.shape, np.float32)
        values -= 0.5
        values *= 4
        return values.astype(self.dtype, copy=False)


@dataclass(frozen=True)
class Case:
    name: str
    inputs: dict[str, Noise]
    torch: str
    """For PyTorch and for tilecast: `lib` is the library, and `nn` its network functions."""
    numpy: str | None = None
    permutes: bool = False
    """Whether it only moves the elements of `a`, out of cache, and so is compared with memcpy."""


def floats(*shape: int, dtype: str = "float32") -> dict[str, Noise]:
    return {"a": Noise(shape, dtype)}


def pixels(*shape: int) -> dict[str, Noise]:
    return {"a": Noise(shape, "uint8", 256)}


def indices(below: int, *shape: int) -> dict[str, Noise]:
    return {"i": Noise(shape, "int64", below)}


def permuted(name: str, a: dict[str, Noise], axes: tuple[int, ...], large: bool = True) -> Case:
    return Case(name, a, f"a.permute{axes}.contiguous()", f"a.transpose{axes}.copy()", large)


def same(name: str, inputs: dict[str, Noise], expression: str) -> Case:
    return Case(name, inputs, expression, expression)


SQUARE = floats(4096, 4096)
ROW = floats(1 << 24)
IMAGES = floats(8, 64, 112, 112)
TOKENS = floats(8, 197, 768)
MIDDLE = floats(2048, 2048)

CASES = [
    same("reshape as a view", floats(4, 4), "a.reshape(2, 8)"),
    same("add, 16", floats(16), "a + a"),
    same("add, 64K", floats(1 << 16), "a + a"),
    same("add, 1M", floats(1 << 20), "a + a"),
    same("add, 16M", ROW | {"b": ROW["a"]}, "a + b"),
    same("add a row, 4096²", SQUARE | {"b": Noise((4096,))}, "a + b"),
    same("a + a.T, 4096²", SQUARE, "a + a.T"),
    permuted("transpose, 256²", floats(256, 256), (1, 0), large=False),
    permuted("transpose, 1000²", floats(1000, 1000), (1, 0), large=False),
    permuted("transpose, 4096²", SQUARE, (1, 0)),
    permuted("transpose, 4999×5003", floats(4999, 5003), (1, 0)),
    permuted("transpose, 10000²", floats(10000, 10000), (1, 0)),
    permuted("transpose uint8, 8192²", pixels(8192, 8192), (1, 0)),
    permuted("to channels-last, 8×64×112×112", IMAGES, (0, 2, 3, 1)),
    permuted("to channels-first, 32×112×112×64", floats(32, 112, 112, 64), (0, 3, 1, 2)),
    permuted("head split, 197×12×64", floats(1, 197, 12, 64), (0, 2, 1, 3), large=False),
    permuted("head split, 64×512×12×64", floats(64, 512, 12, 64), (0, 2, 1, 3)),
    permuted("uint8 picture to planes, 1080p", pixels(1080, 1920, 3), (2, 0, 1), large=False),
    permuted("uint8 planes to picture, 1080p", pixels(3, 1080, 1920), (1, 2, 0), large=False),
    Case("uint8 picture to float, 1080p", pixels(1080, 1920, 3), "a / 255", "a / lib.float32(255)"),
    Case("cat, 2 of 8×197×768", TOKENS, "lib.cat([a, a], -1)", "lib.concatenate([a, a], -1)"),
    Case(
        "index_select, 16384 rows of 768",
        floats(30522, 768) | indices(30522, 16384),
        "lib.index_select(a, 0, i)",
        "a.take(i, 0)",
    ),
    Case(
        "index_select, 1024 columns of 4096²",
        SQUARE | indices(4096, 1024),
        "lib.index_select(a, 1, i)",
        "a.take(i, 1)",
    ),
    Case(
        "embedding, 256K float16 rows of 64",
        floats(1 << 19, 64, dtype="float16") | indices(1 << 19, 1 << 18),
        "nn.embedding(i, a)",
        "a.take(i, 0)",
    ),
    *(
        Case(
            f"gather along axis {axis}, 4M",
            MIDDLE | indices(2048, 2048, 2048),
            f"lib.gather(a, {axis}, i)",
            f"lib.take_along_axis(a, i, {axis})",
        )
        for axis in (1, 0)
    ),
    same("take, 4M of 64M", floats(1 << 26) | indices(1 << 26, 1 << 22), "lib.take(a, i)"),
    Case(
        "scatter_add along axis 1, 4M", MIDDLE | indices(2048, 2048, 2048), "a.scatter_add(1, i, a)"
    ),
    Case(
        "index_add, 8192 rows of 768",
        floats(8192, 768) | indices(8192, 8192),
        "a.index_add(0, i, a)",
    ),
    same("argsort, 1M", floats(1 << 20), "a.argsort(stable=True)"),
    same("argsort, 512 rows of 1000", floats(512, 1000), "a.argsort(stable=True)"),
    Case("topk, 50 of 32×50257", floats(32, 50257), "a.topk(50).values"),
    same("sum, 16M", ROW, "a.sum()"),
    same("sum along axis 0, 4096²", SQUARE, "a.sum(0)"),
    same("sum along axis 0, 500000×3", floats(500_000, 3), "a.sum(0)"),
    same("mean along axis 2, 8×197×768", TOKENS, "a.mean(2)"),
    same("argmax, 16M", ROW, "a.argmax()"),
    same("argmax along axis 1, 2048²", MIDDLE, "a.argmax(1)"),
    same("cumsum along axis 0, 2048²", MIDDLE, "a.cumsum(0)"),
    Case("softmax, 16M", ROW, "nn.softmax(a, 0)"),
    Case("softmax, 8×12×197×197", floats(8, 12, 197, 197), "nn.softmax(a, -1)"),
    Case("softmax of channels, 8×21×128×128", floats(8, 21, 128, 128), "nn.softmax(a, 1)"),
    Case(
        "batch_norm, 8×64×56×56",
        floats(8, 64, 56, 56) | {"b": Noise((64,)), "c": Noise((64,))},
        "nn.batch_norm(a, b, abs(c), b, c)",
    ),
    Case("silu, 1000²", floats(1000, 1000), "nn.silu(a)"),
    Case("global average, 8×2048×7×7", floats(8, 2048, 7, 7), "nn.adaptive_avg_pool2d(a, 1)"),
    Case("layer_norm, 8×197×768", TOKENS, "nn.layer_norm(a, (768,))"),
    Case("gelu, 8×197×3072", floats(8, 197, 3072), "nn.gelu(a)"),
    Case("group_norm, 8×64×112×112", IMAGES, "nn.group_norm(a, 32)"),
    Case("max_pool2d 3×3, 8×64×112×112", IMAGES, "nn.max_pool2d(a, 3, 2, 1)"),
    Case(
        "bilinear ×2, 8×64×56×56",
        floats(8, 64, 56, 56),
        "nn.interpolate(a, scale_factor=2, mode='bilinear')",
    ),
    Case(
        "conv_transpose2d 4×4, 128×32×32",
        floats(1, 128, 32, 32) | {"b": Noise((128, 64, 4, 4))},
        "nn.conv_transpose2d(a, b, None, 2, 1)",
    ),
    same("matmul float64, 768²", floats(768, 768, dtype="float64"), "a @ a"),
]
