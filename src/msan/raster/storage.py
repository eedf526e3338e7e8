"""How bands are stored together: one data type, and one way to mark gaps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from msan.raster.bands import Band
from msan.raster.reader import Pixels


@dataclass(frozen=True)
class Storage:
    bands: list[Band]

    @cached_property
    def dtype(self) -> np.dtype:
        """One that holds every band. In a byte, classes may use every value and leave none to spare."""
        dtype = np.result_type(*{band.dtype for band in self.bands})
        codes = [band for band in self.bands if band.role == "classes" and band.nodata != _spare(dtype)]
        return np.dtype(f"{dtype.kind}2") if dtype.itemsize == 1 and codes and self._needs_spare else dtype

    @cached_property
    def nodata(self) -> float | None:
        return _spare(self.dtype) if self._needs_spare else next(iter(self._declared), None)

    @property
    def _declared(self) -> list[float]:
        return list({str(b.nodata): b.nodata for b in self.bands if b.nodata is not None}.values())  # NaN != NaN

    @property
    def _needs_spare(self) -> bool:
        """A GeoTIFF has one nodata value and one mask. Bands that differ in either need a value that none uses."""
        if len(self._declared) != 1:
            return bool(self._declared) or not self._share_a_mask
        undeclared = [band for band in self.bands if band.nodata is None]
        return any(band.role != "imagery" or band.fill == self._declared[0] for band in undeclared)

    @property
    def has_mask(self) -> bool:
        return self._share_a_mask and self.bands[0].mask is not None and not self._ends_in_alpha

    @property
    def _share_a_mask(self) -> bool:
        return len({band.mask for band in self.bands}) == 1

    @property
    def _ends_in_alpha(self) -> bool:
        """In the one way that GDAL honours."""
        return self.bands[-1].role == "alpha" and len(self.bands) in (2, 4) and self.dtype in ("uint8", "uint16")

    def store(self, pixels: Pixels, positions: Sequence[int]) -> Pixels:
        """Those bands of a result, encoded. Gaps that hold one of their band's special values are valid again."""
        bands = [self.bands[position] for position in positions]
        stored = self.encode(Pixels(pixels.values, shown := pixels.shown(bands)))
        for band, plane, values, measured in zip(bands, stored, *pixels, strict=True):
            if band.saturation is not None:
                plane[measured & (plane >= band.saturation)] = band.saturation - 1
            if band.role == "classes":  # a code is never moved, not even off nodata
                np.copyto(plane, values, "unsafe", where=measured)
        return Pixels(stored, shown)

    def encode(self, pixels: Pixels) -> np.ndarray:
        """Values as they are stored: rounded, within the type's range, and nodata exactly where invalid."""
        values, valid = pixels
        stored = values
        if values.dtype.kind == "f":
            limits = np.finfo(self.dtype) if self.dtype.kind == "f" else np.iinfo(self.dtype)
            highest = np.nextafter(float(limits.max), 0) if self.dtype.itemsize == 8 else limits.max
            stored = values.clip(limits.min, highest)
            if self.dtype.kind != "f":
                stored.round(out=stored)
        stored = stored.astype(self.dtype)
        if self.nodata is not None and (hits := stored == self.nodata).any():
            below, above = _neighbours(self.nodata, self.dtype)
            stored[hits] = np.where(values[hits] < self.nodata, below, above)
        if not valid.all():
            stored[~valid] = self.nodata if self.nodata is not None else math.nan if self.dtype.kind == "f" else 0
        return stored


def _spare(dtype: np.dtype) -> float:
    return math.nan if dtype.kind == "f" else np.iinfo(dtype).max if dtype.kind == "u" else np.iinfo(dtype).min


def _neighbours(value: float, dtype: np.dtype) -> tuple[Any, Any]:
    """The nearest values below and above. At the end of the type's range, both are on the one side."""
    if dtype.kind == "f":
        # GDAL takes floats within a few steps of nodata for nodata.
        step = max(abs(value) * 1e-6, float(np.finfo(np.float32).tiny))
        return value - step, value + step
    limits = np.iinfo(dtype)
    return int(value) + (-1 if value > limits.min else 1), int(value) + (1 if value < limits.max else -1)
