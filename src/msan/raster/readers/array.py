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
    """Its sample is drawn from all dates, so they share every decision. `holding` gives the reader of one date.

    In an array that is not masked, a band that declares a mask has NaN where it is hidden.
    """

    def __init__(self, array: Array, declared: Sequence[Band], reading: Reading) -> None:
        for band in declared:
            if band.dtype.kind not in "uif" or band.dtype.name not in dtype_rev:
                raise MsanError(f"Cannot enlarge an array of {band.dtype}. Convert it to integers or float32.")
        if (highest := max(reading.roles, default=0)) > len(declared):
            raise MsanError(f"The array has no band {highest}: it has {len(declared)}.")
        is_masked = np.ma.isMaskedArray(getattr(array, "_meta", array))  # Dask says there what its chunks are
        bands = [replace(band, mask=NAME if is_masked else band.mask) for band in declared]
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

    def _sample_values(self, count: int) -> np.ndarray:
        return self._stored(np.asarray(self._sample_blocks(count)))

    def _marks_gaps(self) -> bool:
        """Reading with `masked=True` gives a mask even where the file declares nothing."""
        if any(band.nodata is not None for band in self.bands):
            return True
        return any(self._has_own_mask) and any(
            _hidden(block).any() for block in self._sample_blocks(sample_size(len(self.bands)))
        )

    def _sample_blocks(self, most: int) -> list[np.ndarray]:
        if most not in self._samples:
            self._samples[most] = sample_blocks(self._array, most)
        return self._samples[most]

    def _values(self, window: Box, bands: Sequence[int]) -> np.ndarray:
        return self._stored(np.asarray(self._array[0][window.within(self._array_window)][list(bands)]))

    def _stored(self, values: np.ndarray) -> np.ndarray:
        is_unpacked = values.dtype.kind == "f" and self.dtype.kind != "f"
        return np.asarray(np.nan_to_num(values, nan=self.bands[0].nodata or 0) if is_unpacked else values, self.dtype)

    def _mask(self, window: Box, band: int) -> np.ndarray:
        return ~_hidden(self._array[0, band][window.within(self._array_window)])


def sample_blocks(array: Array, most: int) -> list[np.ndarray]:
    """The (band, row, column) windows of a file's sample, shared out among some dates."""
    whole = Box(0, 0, *array.shape[2:])
    windows = sample_windows(whole, most)
    dates = np.linspace(0, len(array) - 1, min(len(array), SAMPLE_DATES)).astype(int).tolist()
    count = min(len(windows) * len(dates), most)
    places = ((dates[n % len(dates)], windows[n * len(windows) // count]) for n in range(count))
    return _computed([array[date][box.within(whole)] for date, box in places])


def _hidden(block: np.ndarray) -> np.ndarray:
    return np.ma.getmaskarray(block) if np.ma.isMaskedArray(block) else np.isnan(block)


def _computed(blocks: list[Array]) -> list[np.ndarray]:
    if isinstance(blocks[0], np.ndarray):
        return blocks
    from dask.base import compute

    return list(compute(*blocks))  # together, so that each chunk is read once
