"""The part of a raster that is scored."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from msan.raster import Band, Box, Layer, Raster
from msan.sensor import Sensor, fill_gaps
from msan.sensor.filters import FILL_REACH

TILE_VALUES = 2**20


@dataclass(frozen=True)
class View:
    """A raster's imagery bands over an area. Boxes count from that area's corner."""

    raster: Raster
    area: Box
    numbers: list[int]  # that the user knows the bands by

    @classmethod
    def of(cls, layer: Layer) -> "View":
        numbers = [layer.positions[band] + 1 for band in layer.raster.imagery]
        return cls(layer.raster, layer.area.reduced(layer.ratio), numbers)

    @property
    def bands(self) -> list[Band]:
        return [self.raster.bands[band] for band in self.raster.imagery]

    @property
    def box(self) -> Box:
        return self.area.relative_to(self.area)

    @property
    def tile(self) -> int:
        """A side that bounds memory whatever the number of bands, and that every scale divides."""
        return max(4, int((TILE_VALUES / len(self.numbers)) ** 0.5) // 12) * 12

    def cropped(self, box: Box) -> "View":
        return replace(self, area=box.shifted(self.area.top, self.area.left))

    def read(self, box: Box) -> tuple[Tensor, Tensor]:
        """Values, zero in gaps, and validity."""
        values, valid = self.raster.read(self.cropped(box).area, self.raster.imagery)
        return torch.from_numpy(np.where(valid, values, 0).astype(float)), torch.from_numpy(valid)

    def read_reduced(self, box: Box, scale: int, blur: float = 0) -> tuple[Tensor, Tensor]:
        """What a coarser sensor records in its own pixels `box`. They are valid where all beneath them are."""
        sensor = Sensor(scale, *torch.tensor([[[blur]], [[0]]], dtype=torch.float64))
        held = box.grown(sensor.reach + FILL_REACH // scale) & self.box.filled(scale)
        values, valid = self.read(held.enlarged(scale))
        background = values.sum((1, 2), keepdim=True) / valid.sum((1, 2), keepdim=True).clamp(min=1)
        coarse = sensor.reduce(fill_gaps(values - background, valid, 0)[None])[0] + background
        whole = valid.unfold(1, scale, scale).unfold(2, scale, scale).flatten(3).all(3)
        return coarse[box.within(held)], whole[box.within(held)]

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
