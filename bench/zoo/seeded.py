"""A detector in the style of YOLOv8n and a U-Net, with seeded weights."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def conv(inputs: int, outputs: int, size: int = 1, stride: int = 1, act: Any = nn.SiLU) -> Any:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), act())


class CrossStage(nn.Module):  # type: ignore[misc, unused-ignore]
    """Half of the channels go through a run of blocks, and every result is concatenated."""

    def __init__(self, inputs: int, outputs: int, blocks: int = 1, adds: bool = False) -> None:
        super().__init__()
        half = outputs // 2
        self.adds = adds
        self.enter = conv(inputs, outputs)
        self.blocks = nn.ModuleList(
            nn.Sequential(conv(half, half, 3), conv(half, half, 3)) for _ in range(blocks)
        )
        self.leave = conv((2 + blocks) * half, outputs)

    def forward(self, x: Tensor) -> Any:
        parts = list(self.enter(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(parts[-1] + block(parts[-1]) if self.adds else block(parts[-1]))
        return self.leave(torch.cat(parts, 1))


class Detector(nn.Module):  # type: ignore[misc, unused-ignore]
    """Gives a box and the classes' probabilities for each cell of three grids."""

    BINS, CLASSES = 16, 80

    def __init__(self) -> None:
        super().__init__()

        def stage(inputs: int, blocks: int) -> list[Any]:
            outputs = 2 * inputs
            return [conv(inputs, outputs, 3, 2), CrossStage(outputs, outputs, blocks, adds=True)]

        def head(inputs: int, width: int) -> Any:
            layers = conv(inputs, width, 3), conv(width, width, 3), nn.Conv2d(width, width, 1)
            return nn.Sequential(*layers)

        self.fine = nn.Sequential(conv(3, 16, 3, 2), *stage(16, 1), *stage(32, 2))
        self.middle = nn.Sequential(*stage(64, 2))
        self.coarse = nn.Sequential(*stage(128, 1), conv(256, 128))
        self.pooled = conv(512, 256)
        self.up = nn.ModuleList([CrossStage(384, 128), CrossStage(192, 64)])
        self.shrink = nn.ModuleList([conv(64, 64, 3, 2), conv(128, 128, 3, 2)])
        self.down = nn.ModuleList([CrossStage(192, 128), CrossStage(384, 256)])
        self.boxes = nn.ModuleList(head(width, 4 * self.BINS) for width in (64, 128, 256))
        self.classes = nn.ModuleList(head(width, self.CLASSES) for width in (64, 128, 256))

    def forward(self, images: Tensor) -> Tensor:
        fine = self.fine(images)
        middle = self.middle(fine)
        pyramid = [self.coarse(middle)]
        for _ in range(3):
            pyramid.append(functional.max_pool2d(pyramid[-1], 5, 1, 2))
        rising = [self.pooled(torch.cat(pyramid, 1))]
        for block, skip in zip(self.up, (middle, fine), strict=True):
            larger = functional.interpolate(rising[-1], scale_factor=2)
            rising.append(block(torch.cat([larger, skip], 1)))
        levels = [rising.pop()]
        for shrink, block in zip(self.shrink, self.down, strict=True):
            levels.append(block(torch.cat([shrink(levels[-1]), rising.pop()], 1)))
        return torch.cat([self.decode(i, x) for i, x in enumerate(levels)], 2)

    def decode(self, level: int, x: Tensor) -> Tensor:
        """Each side of a box is the mean of a distribution of distances from the cell's centre."""
        bins = self.boxes[level](x).flatten(2).unflatten(1, (4, self.BINS)).transpose(1, 2)
        distances = torch.arange(self.BINS, dtype=x.dtype).view(1, -1, 1, 1)
        before, after = functional.conv2d(bins.softmax(1), distances)[:, 0].chunk(2, 1)
        cells = [torch.arange(size, dtype=x.dtype) + 0.5 for size in x.shape[2:]]
        centres = torch.stack(torch.meshgrid(*cells, indexing="ij")[::-1]).flatten(1)
        boxes = torch.cat([centres + (after - before) / 2, before + after], 1) * (8 << level)
        return torch.cat([boxes, self.classes[level](x).flatten(2).sigmoid()], 1)


class UNet(nn.Module):  # type: ignore[misc, unused-ignore]
    """Gives the logits of two classes for each pixel."""

    def __init__(self) -> None:
        super().__init__()
        widths = (32, 64, 128, 256, 512)

        def block(inputs: int, outputs: int) -> Any:
            layers = (conv(width, outputs, 3, act=nn.ReLU) for width in (inputs, outputs))
            return nn.Sequential(*layers)

        self.down = nn.ModuleList(block(a, b) for a, b in pairwise((3, *widths)))
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, 2) for w in widths[-2::-1])
        self.up = nn.ModuleList(block(2 * w, w) for w in widths[-2::-1])
        self.classify = nn.Conv2d(widths[0], 2, 1)

    def forward(self, images: Tensor) -> Any:
        skips: list[Tensor] = []
        for block in self.down:
            skips.append(block(functional.max_pool2d(skips[-1], 2) if skips else images))
        x = skips.pop()
        for enlarge, block in zip(self.enlarge, self.up, strict=True):
            x = block(torch.cat([skips.pop(), enlarge(x)], 1))
        return self.classify(x)
