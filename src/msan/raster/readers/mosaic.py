"""Adjacent readers as one, and one of them with its neighbours around it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from msan.raster.bands import Band
from msan.raster.grid import Box, Grid
from msan.raster.reader import Pixels, Reader


class Tile(NamedTuple):
    reader: Reader
    box: Box  # where it lies in the mosaic


class MosaicReader(Reader):
    """The valid pixels of later tiles lie on top of earlier ones. Ground that no tile covers is invalid."""

    def __init__(self, grid: Grid, bands: list[Band], tiles: Sequence[Tile]) -> None:
        self.grid, self.bands, self._tiles = grid, bands, tiles
        # An index of square cells, so that a read does not grow with the number of tiles.
        self._cell_side = max(side for tile in tiles for side in tile.box.shape)
        self._tiles_in_cell: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for number, tile in enumerate(tiles):
            for cell in self._cells(tile.box):
                self._tiles_in_cell[cell].append(number)

    def read(self, window: Box, bands: Sequence[int]) -> Pixels:
        pixels = Pixels.blank(len(bands), window, self.dtype)
        for reader, box in self._touching(window):
            shared = window & box
            own, beneath = reader.read(shared.relative_to(box), bands), pixels.cut(shared.within(window))
            np.copyto(beneath.values, own.values, where=own.valid)
            beneath.valid[own.valid] = True
        return pixels

    def narrowed(self, window: Box) -> "MosaicReader":
        return MosaicReader(self.grid, self.bands, self._touching(window))

    def _touching(self, window: Box) -> list[Tile]:
        nearby = {number for cell in self._cells(window) for number in self._tiles_in_cell.get(cell, ())}
        return [self._tiles[number] for number in sorted(nearby) if (self._tiles[number].box & window).area]

    def _cells(self, box: Box) -> Iterator[tuple[int, ...]]:
        return product(*(range(*ends) for ends in box.reduced(self._cell_side).ranges))


class MosaicTileReader(Reader):
    """One tile on its own grid, gaps and all. Beyond its edges it reads the mosaic."""

    def __init__(self, tile: Tile, mosaic: MosaicReader) -> None:
        self.grid, self.bands = tile.reader.grid, tile.reader.bands
        self._tile, self._mosaic = tile, mosaic

    @property
    def extent(self) -> Box:
        return self._mosaic.grid.box.relative_to(self._tile.box)

    def read(self, window: Box, bands: Sequence[int]) -> Pixels:
        own = window & self.grid.box
        if own == window:
            return self._tile.reader.read(window, bands)
        pixels = self._mosaic.read(self._in_mosaic(window), bands)
        if own.area:
            pixels.paste(own.within(window), self._tile.reader.read(own, bands))
        return pixels

    def narrowed(self, window: Box) -> "MosaicTileReader":
        return MosaicTileReader(self._tile, self._mosaic.narrowed(self._in_mosaic(window)))

    def _in_mosaic(self, window: Box) -> Box:
        return window.shifted(self._tile.box.top, self._tile.box.left)
