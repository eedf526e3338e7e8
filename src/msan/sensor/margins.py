"""The halo around a tile, which each step drops as soon as no later one needs it."""

from collections.abc import Iterable
from typing import NamedTuple

from torch import Tensor

from msan.sensor.filters import BICUBIC_RADIUS, bicubic


class Margins(NamedTuple):
    """How many input pixels on each side of a tile are only its halo."""

    top: int = 0
    left: int = 0
    bottom: int = 0
    right: int = 0

    @classmethod
    def between(cls, tile: Iterable[int], with_halo: Iterable[int]) -> "Margins":
        """From the top, left, bottom and right of each."""
        return cls(*(abs(inner - outer) for inner, outer in zip(tile, with_halo, strict=True)))

    def at_most(self, width: int) -> "Margins":
        return Margins(*(min(margin, width) for margin in self))

    def beyond(self, width: int) -> "Margins":
        """What is left of them when the tile is counted as that much larger."""
        return Margins(*(max(0, margin - width) for margin in self))

    def trim(self, image: Tensor, width: int = 0, scale: int = 1) -> Tensor:
        """Leave at most `width` of these margins on an image that is `scale` times finer than the input."""
        top, left, bottom, right = (margin * scale for margin in self.beyond(width))
        return image[..., top : -bottom or None, left : -right or None]

    def bicubic(self, image: Tensor, scale: int) -> Tensor:
        """The tile alone, enlarged from an image with these margins."""
        return self.at_most(BICUBIC_RADIUS).trim(bicubic(self.trim(image, BICUBIC_RADIUS), scale), 0, scale)


NO_MARGINS = Margins()
