"""A reader on another grid."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from msan.raster.grid import Box, Grid
from msan.raster.reader import Pixels, Reader
from msan.raster.resampling import Resampling

SLIVER = 0.1  # of a pixel: with no more than this inside the source, it is outside
NEGLIGIBLE = 1e-4  # as the weight of gaps in a value


class ResampledReader(Reader):
    """It reads any window. Pixels are invalid outside the source, and where one of its gaps would weigh in."""

    def __init__(self, source: Reader, grid: Grid, resampling: Resampling) -> None:
        self.source, self.grid, self.resampling = source, grid, resampling
        self.bands = [replace(band, dtype=np.result_type(band.dtype, np.float32)) for band in source.bands]

    @property
    def extent(self) -> Box:
        """The pixels of its grid that the source reaches."""
        (top, left, *steps), extent = self.resampling, self.source.extent
        edges = (np.array(extent) - [top, left, top, left]) / [*steps, *steps]
        return Box(
            *np.floor(edges[:2] + SLIVER).astype(int).tolist(), *np.ceil(edges[2:] - SLIVER).astype(int).tolist()
        )

    def read(self, window: Box, bands: Sequence[int]) -> Pixels:
        pixels = Pixels.blank(len(bands), window, self.dtype)
        if not (shared := window & self.extent).area:
            return pixels
        src_window = self.resampling.src_window(shared) & self.source.extent
        values, valid = self.source.read(src_window, bands)
        values = self.resampling.lanczos(np.where(valid, values, 0).astype(self.dtype), src_window, shared)
        if valid.all() or self.resampling.is_whole:
            valid = self.resampling.nearest(valid, src_window, shared)
        else:
            valid = np.abs(self.resampling.lanczos((~valid).astype(np.float32), src_window, shared)) < NEGLIGIBLE
        pixels.paste(shared.within(window), Pixels(values, valid))
        return pixels

    def narrowed(self, window: Box) -> "ResampledReader":
        return ResampledReader(self.source.narrowed(self.resampling.src_window(window)), self.grid, self.resampling)
