"""What files and arrays share: from what they declare and hold, each band's role and each pixel's validity."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import PurePath

import numpy as np
from rasterio.enums import ColorInterp

from msan.errors import MsanError
from msan.options import Nodata, Role
from msan.raster.bands import Band, class_evidence, is_opacity
from msan.raster.gaps import ZeroRule, zero_rule
from msan.raster.grid import Box, Grid
from msan.raster.reader import Pixels, Reader, sample_size, sample_windows

# Beyond this, a float is a stand-in for no data, however its declaration was rounded.
HUGE = 1e38


class StoredReader(Reader):
    """A subclass gives raw values and masks. `notes` lists what was decided about them."""

    def __init__(self, name: str, grid: Grid, declared: list[Band], nodata: Nodata, roles: Mapping[int, Role]) -> None:
        """`nodata` and `roles` are the user's, and take the place of what is declared or found."""
        self.name, self.grid, self.bands = name, grid, declared
        self.notes: list[str] = []
        self._has_own_mask = [band.mask is not None for band in declared]
        self._zeros: ZeroRule | None = None
        self.bands = [_in_role(band, roles.get(n) or self._find_role(n)) for n, band in enumerate(declared)]
        nodata_values = self._find_nodata() if nodata is None else self._given_nodata(nodata)
        hides_all_bands = bool(self._with_role("alpha")) or self._zeros == "all bands"
        self.bands = [
            replace(band, nodata=value, mask=name if hides_all_bands else band.mask)
            for band, value in zip(self.bands, nodata_values, strict=True)
        ]
        vars(self).pop("_cached_sample", None)  # a job may hold thousands of files

    @abstractmethod
    def _values(self, window: Box, bands: Sequence[int]) -> np.ndarray: ...

    @abstractmethod
    def _mask(self, window: Box, band: int) -> np.ndarray:
        """True where a band that declares a mask is shown."""

    def _sample_values(self) -> np.ndarray:
        bands = range(len(self.bands))
        return np.stack([self._values(box, bands) for box in sample_windows(self.grid.box, sample_size(len(bands)))])

    def read(self, window: Box, bands: Sequence[int]) -> Pixels:
        alphas = self._with_role("alpha")
        zero_in_gaps = self._with_role("imagery") if self._zeros == "all bands" else []
        needed = sorted({*bands, *alphas, *zero_in_gaps})
        values = dict(zip(needed, self._values(window, needed), strict=True))
        shown = np.ones(window.shape, bool)
        for n in alphas:
            shown &= values[n] > 0
        if zero_in_gaps:
            shown &= np.any([values[n] != 0 for n in zero_in_gaps], axis=0)
        valid = np.stack([self._valid(window, n, values[n]) & (shown | (n in alphas)) for n in bands])
        return Pixels(np.stack([values[n] for n in bands]), valid)

    def _valid(self, window: Box, n: int, values: np.ndarray) -> np.ndarray:
        band = self.bands[n]
        valid = np.abs(values) < HUGE if values.dtype.kind == "f" else np.ones(window.shape, bool)
        if band.nodata is not None:
            valid &= values != band.dtype.type(band.nodata)
        return valid & self._mask(window, n) if self._has_own_mask[n] else valid

    def _with_role(self, role: Role) -> list[int]:
        return [n for n, band in enumerate(self.bands) if band.role == role]

    @cached_property
    def _cached_sample(self) -> np.ndarray:
        return self._sample_values()

    def _find_role(self, n: int) -> Role:
        if self.bands[n].colour == ColorInterp.alpha:
            if is_opacity(self._cached_sample[:, n]):
                self.notes.append(f"band {n + 1} is true alpha: it is repeated, and masks the others (--role)")
                return "alpha"
            self.notes.append(f"band {n + 1} is tagged as alpha but holds imagery: it loses the tag (--role)")
        elif evidence := class_evidence(self.bands[n], PurePath(self.name).stem):
            self.notes.append(f"band {n + 1} is repeated as classes or flags, because {evidence} (--role)")
            return "classes"
        return "imagery"

    def _given_nodata(self, given: Nodata) -> list[float | None]:
        if given == "none":
            return [None] * len(self.bands)
        if not _fits(given, self.dtype):
            raise MsanError(f"--nodata {given:g} is not a value of {self.name}, which holds {self.dtype}.")
        return [given if _fits(given, band.dtype) else None for band in self.bands]

    def _find_nodata(self) -> list[float | None]:
        """What is declared, or else zero if that marks gaps."""
        declared = [band.nodata if _fits(band.nodata, band.dtype) else None for band in self.bands]
        marks_gaps = any(self._has_own_mask) or self._with_role("alpha") or any(v is not None for v in declared)
        if marks_gaps or not (imagery := self._with_role("imagery")):
            return declared
        rows, columns = (0, self.grid.height - 1), (0, self.grid.width - 1)
        corners = [self._values(Box(r, c, r + 1, c + 1), imagery).ravel() for r in rows for c in columns]
        self._zeros = zero_rule(self._cached_sample[:, imagery], np.array(corners))
        if self._zeros:
            where = " where all bands are zero" if self._zeros == "all bands" else ""
            self.notes.append(f"zero marks an undeclared collar or gaps{where}: they become nodata (--nodata none)")
        return [0 if self._zeros == "each band" and n in imagery else None for n in range(len(self.bands))]


def _in_role(band: Band, role: Role) -> Band:
    if role == "alpha":
        return replace(band, role=role, colour=ColorInterp.alpha)
    loses_colour = band.colour in (ColorInterp.alpha, ColorInterp.palette)
    return replace(band, role=role, colour=ColorInterp.undefined if loses_colour else band.colour)


def _fits(value: float | None, dtype: np.dtype) -> bool:
    if value is None:
        return False
    if dtype.kind == "f":
        return not math.isfinite(value) or abs(value) <= float(np.finfo(dtype).max)
    return float(value).is_integer() and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max
