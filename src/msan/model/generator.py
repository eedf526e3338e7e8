"""The paper's generator: enhanced feature extraction modules (EFEMs), then a pixel shuffle."""

from typing import Annotated, NamedTuple, cast

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint


class Size(NamedTuple):
    modules: Annotated[int, Field(ge=1, le=32)]
    blocks: Annotated[int, Field(ge=1, le=32)]
    width: Annotated[int, Field(ge=16, le=512)]


SIZES = {
    "tiny": Size(1, 2, 24),
    "small": Size(2, 3, 32),
    "medium": Size(2, 4, 48),
    "large": Size(4, 6, 64),
    "paper": Size(8, 16, 64),
}
WORDS = {dtype.itemsize: dtype for dtype in (torch.int32, torch.int64, torch.complex128)}


def conv(inputs: int, outputs: int, size: int, bias: bool) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=bias)


class Merge(nn.Conv2d):
    """A 1x1 convolution over concatenated features. It starts by passing on the newest, so depth is harmless."""

    def __init__(self, count: int, width: int, bias: bool) -> None:
        super().__init__(count * width, width, 1, bias=bias)
        with torch.no_grad():
            for parameter in self.parameters():
                parameter.zero_()
            self.weight[:, -width:, 0, 0] = torch.eye(width)

    def forward(self, *parts: Tensor) -> Tensor:
        """As a sum of products, since the concatenation itself would be the largest tensor in the network."""
        count, width, rows, columns = parts[0].shape
        pixels = [part.permute(0, 2, 3, 1).flatten(0, 2) for part in parts]
        weights = self.weight.reshape(width, len(parts), width).unbind(1)
        merged = F.linear(pixels[0], weights[0], self.bias)
        for part, weight in zip(pixels[1:], weights[1:], strict=True):
            merged.addmm_(part.to(merged.dtype), weight.T.to(merged.dtype))
        return merged.view(count, rows, columns, width).permute(0, 3, 1, 2)


class ResidualBlock(nn.Module):
    def __init__(self, width: int, bias: bool) -> None:
        super().__init__()
        self.first, self.second = conv(width, width, 3, bias), conv(width, width, 3, bias)

    def forward(self, features: Tensor) -> Tensor:
        return self.second(self.first(features).relu_()).add_(features)


class EFEM(nn.Module):
    """A densely connected chain of residual blocks, then a transition that recalls every earlier module."""

    def __init__(self, earlier: int, blocks: int, width: int, bias: bool) -> None:
        super().__init__()
        self.merges = nn.ModuleList(Merge(n + 1, width, bias) if n else nn.Identity() for n in range(blocks))
        self.blocks = nn.ModuleList(ResidualBlock(width, bias) for _ in range(blocks))
        self.transition = Merge(earlier + 1, width, bias)

    def forward(self, *earlier: Tensor) -> Tensor:
        chain = [earlier[-1]]
        for merge, block in zip(self.merges, self.blocks, strict=True):
            chain.append(block(merge(*chain)))
        return self.transition(*earlier, chain[-1])


class Generator(nn.Module):
    """Shared features, and one last convolution for each scale."""

    def __init__(self, size: Size, inputs: int, bands: int, scales: tuple[int, ...], bias: bool) -> None:
        super().__init__()
        self.head = conv(inputs, size.width, 3, bias)
        self.efems = nn.ModuleList(EFEM(n + 1, size.blocks, size.width, bias) for n in range(size.modules))
        self.fuse = conv(size.width, size.width, 3, bias)
        self.tails = nn.ModuleDict({str(s): conv(size.width, bands * s * s, 3, bias) for s in scales})
        self.halo = 3 + 2 * size.modules * size.blocks
        self.save_memory = False
        # Each block adds to the features, so a deep chain starts with smaller ones, or its first step throws it far.
        blocks = [module for module in self.modules() if isinstance(module, ResidualBlock)]
        for parameter in (p for block in blocks for p in block.second.parameters()):
            parameter.data *= min(1, 8 / len(blocks))

    def features(self, first: Tensor) -> Tensor:
        """Everything between the head and the tail."""
        outputs = [first]
        for efem in self.efems:
            recompute = self.save_memory and torch.is_grad_enabled()
            outputs.append(checkpoint(efem, *outputs, use_reentrant=False) if recompute else efem(*outputs))
        return self.fuse(outputs[-1]).to(first.dtype).add_(first)

    def image(self, features: Tensor, scale: int, bands: slice) -> Tensor:
        tail = cast(nn.Conv2d, self.tails[str(scale)])
        weight, bias = (x if x is None else of_bands(x, scale, bands) for x in (tail.weight, tail.bias))
        return shuffle(F.conv2d(features, cast(Tensor, weight), bias, padding=1), scale)


def of_bands(parameter: Tensor, scale: int, bands: slice) -> Tensor:
    """The part of a parameter that makes some bands, in the convolution before a pixel shuffle."""
    return parameter.unflatten(0, (-1, scale**2))[bands].flatten(0, 1)


def shuffle(planes: Tensor, scale: int) -> Tensor:
    """Pixel shuffle into a plain float32 image. Stacking copies in long runs, so it is quicker than PyTorch's own."""
    count, _, height, width = planes.shape
    phases = planes.unflatten(1, (-1, scale, scale)).permute(0, 1, 4, 2, 5, 3)
    word = WORDS.get(scale * planes.itemsize)
    if word and planes.is_cpu and planes.is_inference() and phases.stride(-1) == 1:
        fine = phases.view(word).contiguous().view(planes.dtype)  # a pixel's whole row at once
    else:
        fine = torch.stack(phases.unbind(-1), -1)
    return fine.reshape(count, -1, height * scale, width * scale).float()
