"""The part of a raster that is scored."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from msan.raster import Band, Box, Layer, Pixels
from msan.sensor import Sensor, fill_gaps
from msan.sensor.filters import FILL_RADIUS
from msan.sensor.operator import KERNEL_RADIUS

TILE_VALUES = 2**20
TILE_STEP = 12  # which every scale divides
MIN_TILE = 4 * TILE_STEP


@dataclass(frozen=True)
class View:
    """A layer's imagery bands over an area. Boxes count from that area's corner."""

    layer: Layer
    area: Box
    positions: list[int]
    in_memory: tuple[Box, Pixels] | None = None  # a window of the layer

    @classmethod
    def of(cls, layer: Layer) -> "View":
        return cls(layer, layer.area, layer.imagery)

    @property
    def numbers(self) -> list[int]:
        """That the user knows the bands by."""
        return [position + 1 for position in self.positions]

    @property
    def bands(self) -> list[Band]:
        bands = self.layer.bands
        return [bands[position] for position in self.positions]

    @property
    def box(self) -> Box:
        return self.area.relative_to(self.area)

    @property
    def tile(self) -> int:
        """A side that bounds memory whatever the number of bands, and that every scale divides."""
        return max(MIN_TILE, math.isqrt(TILE_VALUES // len(self.positions)) // TILE_STEP * TILE_STEP)

    def cropped(self, box: Box) -> "View":
        return replace(self, area=box.shifted(self.area.top, self.area.left))

    def loaded(self, box: Box) -> "View":
        """The same view, with `box` read once for all the scores. Reading a restoration runs the network."""
        return replace(self, in_memory=(self.cropped(box).area, self.pixels(box)))

    def pixels(self, box: Box) -> Pixels:
        window = self.cropped(box).area
        if self.in_memory and window & self.in_memory[0] == window:
            return self.in_memory[1].cut(window.within(self.in_memory[0]))
        return self.layer.read(window, self.positions)

    def read(self, box: Box) -> tuple[Tensor, Tensor]:
        """Values, zero in gaps, and validity."""
        values, valid = self.pixels(box)
        return torch.from_numpy(np.where(valid, values, 0).astype(float)), torch.from_numpy(valid)

    def read_reduced(self, box: Box, scale: int, blur: float = 0) -> tuple[Tensor, Tensor]:
        """What a coarser sensor records in its own pixels `box`. They are valid where all beneath them are."""
        sensor = _sensor(scale, blur)
        src_window = box.grown(reduction_halo(scale)) & self.box.filled(scale)
        values, valid = self.read(src_window.enlarged(scale))
        background = values.sum((1, 2), keepdim=True) / valid.sum((1, 2), keepdim=True).clamp(min=1)
        coarse = sensor.reduce(fill_gaps(values - background, valid, 0)[None])[0] + background
        whole = valid.unfold(1, scale, scale).unfold(2, scale, scale).flatten(3).all(3)
        return coarse[box.within(src_window)], whole[box.within(src_window)]

    @cached_property
    def range(self) -> tuple[Tensor, Tensor]:
        """Each band's lowest value and its peak above that: 0 and 255 for 8-bit data, else from the valid values."""
        if all(band.dtype == np.uint8 for band in self.bands):
            return torch.zeros(len(self.numbers), 1, 1).double(), torch.full((len(self.numbers), 1, 1), 255).double()
        lows, highs = [], []
        for box in self.box.tiles(self.tile):
            values, valid = self.read(box)
            lows.append(values.where(valid, torch.inf).amin((1, 2), keepdim=True))
            highs.append(values.where(valid, -torch.inf).amax((1, 2), keepdim=True))
        low, high = torch.stack(lows).amin(0), torch.stack(highs).amax(0)
        return low.nan_to_num(posinf=0), (high - low).clamp(min=0)


def reduction_halo(scale: int) -> int:
    """In reduced pixels."""
    return KERNEL_RADIUS + FILL_RADIUS // scale


def _sensor(scale: int, blur: float) -> Sensor:
    return Sensor(scale, *torch.tensor([blur, 0, 0, 0], dtype=torch.float64).view(4, 1, 1))
