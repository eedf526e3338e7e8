"""What files and arrays share: from what they declare and hold, each band's role and each pixel's validity."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath

import numpy as np
from rasterio.enums import ColorInterp

from msan.errors import MsanError
from msan.options import Nodata, Role
from msan.raster.bands import Band
from msan.raster.gaps import ZeroRule, zero_rule
from msan.raster.grid import Box, Grid
from msan.raster.reader import MIN_SAMPLE_WINDOWS, Pixels, Reader, sample_size, sample_windows
from msan.raster.roles import class_evidence, class_name, declared_classes, is_opacity, is_plainly_measured

# Beyond this, a float is a stand-in for no data, however its declaration was rounded.
HUGE = 1e38


class StoredReader(Reader):
    """A subclass gives raw values and masks. `notes` lists what was decided about them."""

    def __init__(
        self,
        name: str,
        grid: Grid,
        declared: list[Band],
        nodata: Nodata,
        roles: Mapping[int, Role],
        sampled: Box | None = None,
    ) -> None:
        """`nodata` and `roles` take the place of what is declared or found. Decisions rest on `sampled`, or on all."""
        self.name, self.grid, self.bands = name, grid, declared
        self.notes: list[str] = []
        self._sampled = sampled or grid.box
        self._has_own_mask = [band.mask is not None for band in declared]
        self._zeros: ZeroRule | None = None
        self._samples_taken: dict[int, np.ndarray] = {}
        self.bands = [replace(band, nodata=value) for band, value in zip(declared, self._nodata(nodata), strict=True)]
        self.bands = [_in_role(band, role) for band, role in zip(self.bands, self._find_roles(roles), strict=True)]
        if self._with_role("alpha"):
            self.bands = [replace(band, mask=name) for band in self.bands]
        elif nodata is None and not self._marks_gaps():
            self._find_fill()
        self._samples_taken.clear()  # a job may hold thousands of files

    @abstractmethod
    def _values(self, window: Box, bands: Sequence[int]) -> np.ndarray: ...

    @abstractmethod
    def _mask(self, window: Box, band: int) -> np.ndarray:
        """True where a band that declares a mask is shown."""

    def _sample_values(self, count: int) -> np.ndarray:
        bands = range(len(self.bands))
        return np.stack([self._values(box, bands) for box in sample_windows(self._sampled, count)])

    def _marks_gaps(self) -> bool:
        return any(self._has_own_mask) or any(band.nodata is not None for band in self.bands)

    def read(self, window: Box, bands: Sequence[int]) -> Pixels:
        alphas = self._with_role("alpha")
        zero_in_gaps = self._with_role("imagery") if self._zeros == "all bands" else []
        needed = sorted({*bands, *alphas, *zero_in_gaps})
        values = dict(zip(needed, self._values(window, needed), strict=True))
        opaque = np.all([values[n] > 0 for n in alphas], axis=0)
        lit = np.any([values[n] != 0 for n in zero_in_gaps], axis=0)

        def pixels_of(n: int) -> Pixels:
            band, valid = self.bands[n], self._holds_data(n, values[n])
            if band.fill is not None:
                valid &= lit if zero_in_gaps else values[n] != band.fill
            if band.saturation is not None:
                valid &= values[n] != band.saturation
            pixels = Pixels(values[n], valid if n in alphas else valid & opaque)
            return pixels.hiding(~self._mask(window, n)) if self._has_own_mask[n] else pixels

        return Pixels.stacked(map(pixels_of, bands))

    def _holds_data(self, n: int, values: np.ndarray) -> np.ndarray:
        band = self.bands[n]
        valid = np.abs(values) < HUGE if values.dtype.kind == "f" else np.ones(values.shape, bool)
        return valid if band.nodata is None else valid & (values != band.dtype.type(band.nodata))

    def _with_role(self, role: Role) -> list[int]:
        return [n for n, band in enumerate(self.bands) if band.role == role]

    def _sample(self, count: int | None = None) -> np.ndarray:
        count = count or sample_size(len(self.bands))
        if count not in self._samples_taken:
            self._samples_taken[count] = self._sample_values(count)
        return self._samples_taken[count]

    def _band_sample(self, n: int, count: int | None = None) -> Pixels:
        values = self._sample(count)[:, n]
        return Pixels(values, self._holds_data(n, values))

    def _find_roles(self, given: Mapping[int, Role]) -> list[Role]:
        roles = [given.get(n) or self._find_role(n) for n in range(len(self.bands))]
        if "classes" not in roles:
            return roles
        # In a file of masks, one that is empty where it was sampled is a mask too.
        guessed = [n for n, role in enumerate(roles) if role == "imagery" and n not in given]
        is_masks = roles.count("classes") > 1 and all(self._is_flat(n) for n in guessed)
        return ["classes" if is_masks and n in guessed else role for n, role in enumerate(roles)]

    def _is_flat(self, n: int) -> bool:
        values, valid = self._band_sample(n)
        return not valid.any() or values[valid].min() == values[valid].max()

    def _find_role(self, n: int) -> Role:
        if self.bands[n].colour == ColorInterp.alpha:
            if is_opacity(self._sample()[:, n], np.delete(self._sample(), n, 1)):
                self.notes.append(f"band {n + 1} is transparency, which masks the others (override with --role)")
                return "alpha"
            self.notes.append(
                f"band {n + 1} is tagged as alpha but holds imagery, so it is sharpened (override with --role)"
            )
        elif evidence := declared_classes(self.bands[n]) or self._class_evidence(n):
            self.notes.append(
                f"band {n + 1} is enlarged by nearest neighbour, as classes, because {evidence} (override with --role)"
            )
            return "classes"
        return "imagery"

    def _class_evidence(self, n: int) -> str | None:
        band = self.bands[n]
        file_name = PurePath(self.name).stem if len(self.bands) == 1 else None
        name = class_name(band.description, band.tags.get("", {}).get("NETCDF_VARNAME"), file_name)
        is_scaled = (band.scale, band.offset) != (1, 0)
        if (is_scaled and not name) or is_plainly_measured(self._band_sample(n, MIN_SAMPLE_WINDOWS), name):
            return None
        return class_evidence(self._band_sample(n), name)

    def _nodata(self, given: Nodata) -> list[float | None]:
        if given is None:
            return [band.nodata if _fits(band.nodata, band.dtype) else None for band in self.bands]
        if given == "none":
            return [None] * len(self.bands)
        if not _fits(given, self.dtype):
            raise MsanError(f"--nodata {given:g} is not a value of {self.name}, which holds {self.dtype}.")
        return [given if _fits(given, band.dtype) else None for band in self.bands]

    def _find_fill(self) -> None:
        if not (imagery := self._with_role("imagery")):
            return
        box = self._sampled
        rows, columns = (box.top, box.bottom - 1), (box.left, box.right - 1)
        corners = [self._values(Box(r, c, r + 1, c + 1), imagery).ravel() for r in rows for c in columns]
        self._zeros = zero_rule(self._sample()[:, imagery], np.array(corners))
        if self._zeros:
            where = " where all bands are zero" if self._zeros == "all bands" else ""
            self.notes.append(
                f"zero looks like a collar or gaps{where}, so it stays zero and does not bleed "
                "(declare it with --nodata 0, or sharpen it with --nodata none)"
            )
            self.bands = [replace(band, fill=0) if n in imagery else band for n, band in enumerate(self.bands)]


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
