"""Chosen bands of aligned readers as one reader."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from msan.raster.bands import Band
from msan.raster.grid import Box, Grid
from msan.raster.reader import Pixels, Reader


class StackedBand(NamedTuple):
    reader: Reader
    number: int  # among that reader's bands
    band: Band


class StackReader(Reader):
    def __init__(self, grid: Grid, members: Sequence[StackedBand], boxes: dict[Reader, Box]) -> None:
        """`boxes` says where each reader lies on `grid`. Each covers all of it."""
        self.grid, self._members, self._boxes = grid, members, boxes
        self.bands = [member.band for member in members]

    @classmethod
    def aligned(cls, grid: Grid, members: Sequence[StackedBand]) -> "StackReader":
        """Of readers that are all on `grid`."""
        return cls(grid, members, {member.reader: grid.box for member in members})

    def read(self, window: Box, bands: Sequence[int]) -> Pixels:
        planes_of: dict[Reader, list[int]] = defaultdict(list)
        for plane, band in enumerate(bands):
            planes_of[self._members[band].reader].append(plane)
        pixels = Pixels.blank(len(bands), window, self.dtype)
        for reader, planes in planes_of.items():
            numbers = [self._members[bands[plane]].number for plane in planes]
            pixels.paste(planes, reader.read(window.relative_to(self._boxes[reader]), numbers))
        return pixels
