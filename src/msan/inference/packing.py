"""xarray's encoding: floats with NaN in memory, which are saved as integers with a scale and a fill value."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from xarray import DataArray

from msan.raster import Array, Band
from msan.raster.reader import sample_size
from msan.raster.readers.array import NAME, sample_blocks

ROUNDING = 0.05  # of a stored step: what unpacking to float32 may have added


@dataclass(frozen=True)
class Packing:
    dtype: np.dtype
    fill: float | None
    scale: float
    offset: float
    is_exact: bool = True  # false if values were changed since they were read, and so lie between the stored ones

    @classmethod
    def of(cls, array: DataArray, cube: Array) -> Self | None:
        """None unless it has an encoding, and that still fits its values. `cube` is (date, band, row, column)."""
        encoding = array.encoding
        dtype = np.dtype(encoding.get("rasterio_dtype") or encoding.get("dtype") or array.dtype)
        fill = encoding.get("_FillValue", encoding.get("missing_value"))
        fill = None if fill is None or np.isnan(fill) else float(fill)
        if array.dtype.kind != "f" or not array.size or (dtype.kind not in "ui" and fill is None):
            return None
        if dtype.kind == "f":
            return cls(array.dtype, fill, 1, 0)
        packing = cls(dtype, fill, float(encoding.get("scale_factor", 1)), float(encoding.get("add_offset", 0)))
        sample = np.asarray(sample_blocks(cube, sample_size(cube.shape[1])), float)
        counts, (least, most) = (sample[np.isfinite(sample)] - packing.offset) / packing.scale, packing._range
        if ((counts < least - ROUNDING) | (counts > most + ROUNDING)).any():
            return None
        return replace(packing, is_exact=bool((np.abs(counts - counts.round()) <= ROUNDING).all()))

    def describing(self, band: Band) -> Band:
        """The band as its file had it, so that it is enlarged as the file would be."""
        if not self.is_exact:
            return band
        return replace(band, dtype=self.dtype, nodata=self.fill, scale=self.scale, offset=self.offset, mask=NAME)

    def packed(self, values: Array) -> Array:
        """Gaps stay NaN."""
        return ((values - self.offset) / self.scale).round() if self.is_exact and self.dtype.kind != "f" else values

    def unpacked(self, values: Array) -> Array:
        if self.is_exact:
            return values * self.scale + self.offset
        return values.clip(*sorted(count * self.scale + self.offset for count in self._range))

    @property
    def _range(self) -> tuple[int, int]:
        limits = np.iinfo(self.dtype)
        return limits.min + (self.fill == limits.min), limits.max - (self.fill == limits.max)
