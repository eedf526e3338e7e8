"""The reader seam: bands on one grid, wherever their pixels come from. `readers/` holds those behind it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from msan.raster.bands import Band
from msan.raster.grid import Box, Grid

SAMPLE_SIDE = 128
SAMPLE_WINDOWS = 144
SAMPLE_VALUES = 2**24  # so that many bands get fewer windows
MIN_SAMPLE_WINDOWS = 4
HIDDEN = 1  # what a mask leaves in a pixel, so that it cannot pass for one of a band's special values


class Pixels(NamedTuple):
    """Two (band, row, column) arrays."""

    values: np.ndarray
    valid: np.ndarray

    @classmethod
    def blank(cls, bands: int, window: Box, dtype: np.dtype) -> "Pixels":
        return cls(np.zeros((bands, *window.shape), dtype), np.zeros((bands, *window.shape), bool))

    @classmethod
    def stacked(cls, windows: Iterable["Pixels"]) -> "Pixels":
        return cls(*(np.stack(arrays) for arrays in zip(*windows, strict=True)))

    def cut(self, index: Any) -> "Pixels":
        """Both arrays under one NumPy index."""
        return Pixels(*(array[index] for array in self))

    def hiding(self, hidden: np.ndarray) -> "Pixels":
        return Pixels(np.where(hidden, HIDDEN, self.values), self.valid & ~hidden)

    def shown(self, bands: Sequence[Band]) -> np.ndarray:
        """Where an output is valid: also where a gap holds one of its band's special values."""
        if not any(band.special_values for band in bands):
            return self.valid
        special = [np.isin(plane, band.special_values) for plane, band in zip(self.values, bands, strict=True)]
        return self.valid | np.stack(special)

    def paste(self, index: Any, other: "Pixels") -> None:
        for array, new in zip(self, other, strict=True):
            array[index] = new


class Reader(ABC):
    """Bands count from 0, and windows from the corner of `grid`, which places the reader on the ground."""

    grid: Grid
    bands: list[Band]

    @abstractmethod
    def read(self, window: Box, bands: Sequence[int]) -> Pixels:
        """The values and validity of a window that lies within `extent`."""

    @property
    def extent(self) -> Box:
        """All that can be read. It goes beyond the grid where neighbours lend their pixels."""
        return self.grid.box

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(*{band.dtype for band in self.bands})

    def sample(self, bands: Sequence[int], count: int | None = None) -> Pixels:
        """The fixed, bounded sample behind every decision about a raster, as (window, band, row, column) arrays."""
        windows = sample_windows(self.grid.box, count or sample_size(len(bands)))
        return Pixels.stacked(self.read(window, bands) for window in windows)

    def narrowed(self, window: Box) -> "Reader":
        """A reader of the same pixels that need serve only `window`, and so is light enough to send to a worker."""
        return self


def sample_size(bands: int) -> int:
    return max(MIN_SAMPLE_WINDOWS, min(SAMPLE_WINDOWS, SAMPLE_VALUES // (bands * SAMPLE_SIDE**2)))


def sample_windows(box: Box, count: int) -> list[Box]:
    return box.sample(SAMPLE_SIDE, count)
