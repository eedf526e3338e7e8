"""A (date, band, row, column) array as a reader."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from rasterio.dtypes import dtype_rev
from rasterio.enums import ColorInterp

from msan.errors import MsanError
from msan.options import Reading
from msan.raster.bands import Band
from msan.raster.grid import Box, Grid
from msan.raster.reader import Pixels, sample_size, sample_windows
from msan.raster.readers.stored import StoredReader

NAME = "the array"
SAMPLE_DATES = 8

Array = Any  # NumPy's, masked or not, or Dask's


class ArrayReader(StoredReader):
    """Its sample is drawn from all dates, so they share every decision. `holding` gives the reader of one date."""

    def __init__(self, array: Array, declared: Sequence[Band], reading: Reading) -> None:
        for band in declared:
            if band.dtype.kind not in "uif" or band.dtype.name not in dtype_rev:
                raise MsanError(f"Cannot enlarge an array of {band.dtype}. Convert it to integers or float32.")
        if (highest := max(reading.roles, default=0)) > len(declared):
            raise MsanError(f"The array has no band {highest}: it has {len(declared)}.")
        is_masked = np.ma.isMaskedArray(getattr(array, "_meta", array))  # Dask says there what its chunks are
        bands = [replace(band, mask=NAME if is_masked else None) for band in declared]
        if [band.dtype for band in bands] == [np.uint8] * 4:  # as GDAL assumes of a file; the sample decides
            bands[-1] = replace(bands[-1], colour=ColorInterp.alpha)

        grid = Grid(array.shape[2], array.shape[3])
        self._array, self._array_window = array, grid.box
        self._samples: dict[int, list[np.ndarray]] = {}
        super().__init__(NAME, grid, bands, reading.nodata, {n - 1: role for n, role in reading.roles.items()})

    def holding(self, block: np.ndarray, window: Box) -> "ArrayReader":
        """With one date's pixels over `window`, and no tie to the rest, so that it can travel to a worker."""
        reader = copy.copy(self)
        reader._array, reader._array_window, reader._samples = block[None], window, {}
        return reader

    def sample(self, bands: Sequence[int], count: int | None = None) -> Pixels:
        blocks = self._sample_blocks(count or sample_size(len(bands)))
        window = Box(0, 0, *blocks[0].shape[1:])
        return Pixels.stacked(self.holding(block, window).read(window, bands) for block in blocks)

    def _sample_values(self) -> np.ndarray:
        return np.asarray(self._sample_blocks(sample_size(len(self.bands))), self.dtype)

    def _sample_blocks(self, most: int) -> list[np.ndarray]:
        """The windows of a file's sample, shared out among some dates."""
        windows = sample_windows(self.grid.box, most)
        dates = np.linspace(0, len(self._array) - 1, min(len(self._array), SAMPLE_DATES)).astype(int).tolist()
        count = min(len(windows) * len(dates), most)
        if count not in self._samples:
            places = ((dates[n % len(dates)], windows[n * len(windows) // count]) for n in range(count))
            self._samples[count] = _computed([self._array[date][box.within(self.grid.box)] for date, box in places])
        return self._samples[count]

    def _values(self, window: Box, bands: Sequence[int]) -> np.ndarray:
        return np.asarray(self._array[0][window.within(self._array_window)][list(bands)], self.dtype)

    def _mask(self, window: Box, band: int) -> np.ndarray:
        return ~np.ma.getmaskarray(self._array[0, band][window.within(self._array_window)])


def _computed(blocks: list[Array]) -> list[np.ndarray]:
    if isinstance(blocks[0], np.ndarray):
        return blocks
    from dask.base import compute

    return list(compute(*blocks))  # together, so that each chunk is read once
