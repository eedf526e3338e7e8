"""One GDAL dataset: its bands, and which of its pixels are valid."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.io import DatasetReader

from msan.errors import MsanError
from msan.options import Role
from msan.raster.bands import Band, class_evidence, is_opacity, lasting_tags
from msan.raster.gaps import ZeroRule, zero_rule
from msan.raster.gdal import explaining, opened
from msan.raster.grid import Box, Grid

MAX_SIDE = 1_000_000
MAX_BANDS = 2_000
MAX_VALUES = 10**12
MAX_BLOCK_BYTES = 2**30

SAMPLE_SIDE = 128
SAMPLE_WINDOWS = 144
SAMPLE_VALUES = 2**24

# Beyond this, a float is a stand-in for no data, however its declaration was rounded.
HUGE = 1e38


class Pixels(NamedTuple):
    """Two (band, row, column) arrays."""

    values: np.ndarray
    valid: np.ndarray

    @classmethod
    def stacked(cls, windows: Iterable["Pixels"]) -> "Pixels":
        return cls(*(np.stack(arrays) for arrays in zip(*windows, strict=True)))


def sample_size(bands: int) -> int:
    return max(4, min(SAMPLE_WINDOWS, SAMPLE_VALUES // (bands * SAMPLE_SIDE**2)))


def sample_boxes(box: Box, bands: int) -> list[Box]:
    """The fixed, bounded sample behind every decision about a raster as a whole."""
    return box.sample(SAMPLE_SIDE, sample_size(bands))


class File:
    """Bands count from 0 here. `notes` lists what was decided about them."""

    def __init__(self, path: str, nodata: Literal["none"] | float | None, roles: Mapping[int, Role]) -> None:
        self.path = path
        self.notes: list[str] = []
        dataset = self._open()
        _refuse_unusable(dataset, path)
        self.grid = Grid.of(dataset)
        self.tags = lasting_tags(dataset)
        self.paths: list[str] = dataset.files
        self._dtypes = [np.dtype(dtype) for dtype in dataset.dtypes]
        self.dtype = np.result_type(*self._dtypes)
        self._roles = [roles.get(n) or self._role(dataset, n) for n in range(dataset.count)]
        self._masked = self._masks(dataset)
        self._zeros: ZeroRule | None = None
        self._nodata = self._nodata_values(dataset, nodata)
        self.bands = [self._band(dataset, n) for n in range(dataset.count)]
        vars(self).pop("_sample", None)  # a job may hold thousands of files

    def read(self, box: Box, bands: Sequence[int]) -> Pixels:
        alphas = self._with_role("alpha")
        witnesses = self._with_role("imagery") if self._zeros == "all bands" else []
        needed = sorted({*bands, *alphas, *witnesses})
        values = dict(zip(needed, self._values(box, needed), strict=True))
        shown = np.ones(box.shape, bool)
        for n in alphas:
            shown &= values[n] > 0
        if witnesses:
            shown &= np.any([values[n] != 0 for n in witnesses], axis=0)
        valid = np.stack([self._valid(box, n, values[n]) & (shown | (n in alphas)) for n in bands])
        return Pixels(np.stack([values[n] for n in bands]), valid)

    def _open(self) -> DatasetReader:
        return opened(self.path)

    def _values(self, box: Box, bands: Sequence[int]) -> np.ndarray:
        dataset = self._open()
        with explaining(f"Cannot read {self.path}", "The file is truncated or damaged: fetch it again."):
            runs = groupby(bands, key=self._dtypes.__getitem__)  # rasterio reads one type at a time
            return np.concatenate([dataset.read([n + 1 for n in run], window=box.window) for _, run in runs])

    def _valid(self, box: Box, band: int, values: np.ndarray) -> np.ndarray:
        valid = np.abs(values) < HUGE if values.dtype.kind == "f" else np.ones(box.shape, bool)
        if (nodata := self._nodata[band]) is not None:
            valid &= values != self._dtypes[band].type(nodata)
        return valid & self._mask(box, band) if self._masked[band] else valid

    def _mask(self, box: Box, band: int) -> np.ndarray:
        with explaining(f"Cannot read the mask of {self.path}", "It is truncated or damaged: fetch it again."):
            return self._open().read_masks(band + 1, window=box.window) > 0

    def _masks(self, dataset: DatasetReader) -> list[bool]:
        """Whether each band has a real mask, not one that GDAL derives from nodata or from a band tagged as alpha."""
        derived = [MaskFlags.all_valid], [MaskFlags.nodata]
        return [flags not in derived and MaskFlags.alpha not in flags for flags in dataset.mask_flag_enums]

    def _with_role(self, role: Role) -> list[int]:
        return [n for n, own in enumerate(self._roles) if own == role]

    @cached_property
    def _sample(self) -> np.ndarray:
        bands = range(len(self._dtypes))
        return np.stack([self._values(box, bands) for box in sample_boxes(self.grid.box, len(bands))])

    def _role(self, dataset: DatasetReader, band: int) -> Role:
        if dataset.colorinterp[band] == ColorInterp.alpha:
            if is_opacity(self._sample[:, band]):
                self.notes.append(f"band {band + 1} is true alpha: it is repeated, and masks the others (--role)")
                return "alpha"
            self.notes.append(f"band {band + 1} is tagged as alpha but holds imagery: it loses the tag (--role)")
        elif evidence := class_evidence(dataset, band + 1):
            self.notes.append(f"band {band + 1} is repeated as classes or flags, because {evidence} (--role)")
            return "classes"
        return "imagery"

    def _nodata_values(self, dataset: DatasetReader, given: Literal["none"] | float | None) -> list[float | None]:
        if given == "none":
            return [None] * dataset.count
        if given is not None:
            if not _fits(given, self.dtype):
                raise MsanError(f"--nodata {given:g} is not a value of {self.path}, which holds {self.dtype}.")
            return [given if _fits(given, dtype) else None for dtype in self._dtypes]
        pairs = zip(dataset.nodatavals, self._dtypes, strict=True)
        declared = [value if value is not None and _fits(value, dtype) else None for value, dtype in pairs]
        imagery = self._with_role("imagery")
        if not imagery or any(self._masked) or "alpha" in self._roles or any(v is not None for v in declared):
            return declared
        rows, columns = (0, self.grid.height - 1), (0, self.grid.width - 1)
        corners = [self._values(Box(r, c, r + 1, c + 1), imagery).ravel() for r in rows for c in columns]
        self._zeros = zero_rule(self._sample[:, imagery], np.array(corners))
        if self._zeros:
            where = " where all bands are zero" if self._zeros == "all bands" else ""
            self.notes.append(f"zero marks an undeclared collar or gaps{where}: they become nodata (--nodata none)")
        return [0 if self._zeros == "each band" and n in imagery else None for n in range(dataset.count)]

    def _band(self, dataset: DatasetReader, n: int) -> Band:
        role, colour = self._roles[n], dataset.colorinterp[n]
        if role == "alpha":
            colour = ColorInterp.alpha
        elif colour in (ColorInterp.alpha, ColorInterp.palette):
            colour = ColorInterp.undefined
        masked = self._masked[n] or "alpha" in self._roles or self._zeros == "all bands"
        return Band(
            role=role,
            dtype=self._dtypes[n],
            nodata=self._nodata[n],
            mask=self.path if masked else None,
            description=dataset.descriptions[n],
            colour=colour,
            scale=dataset.scales[n],
            offset=dataset.offsets[n],
            unit=dataset.units[n],
            tags=lasting_tags(dataset, n + 1),
        )


def _fits(value: float, dtype: np.dtype) -> bool:
    if dtype.kind == "f":
        return not math.isfinite(value) or abs(value) <= float(np.finfo(dtype).max)
    return float(value).is_integer() and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max


def _refuse_unusable(dataset: DatasetReader, name: str) -> None:
    count, (height, width) = dataset.count, dataset.shape
    if not count:
        raise MsanError(f"{name} has no raster bands.")
    if max(height, width) > MAX_SIDE or count > MAX_BANDS or height * width * count > MAX_VALUES:
        raise MsanError(
            f"{name} claims {width} x {height} pixels in {count} bands. The limits are {MAX_SIDE:,} pixels a side, "
            f"{MAX_BANDS:,} bands and {MAX_VALUES:.0e} values in all. Split it, if it is not damaged."
        )
    if any(dtype.startswith("complex") for dtype in dataset.dtypes):
        raise MsanError(f"{name} holds complex numbers. Convert it to amplitude or decibels first.")
    together = count if dataset.profile.get("interleave") == "pixel" else 1
    if math.prod(dataset.block_shapes[0]) * together * np.dtype(dataset.dtypes[0]).itemsize > MAX_BLOCK_BYTES:
        raise MsanError(f"{name} is stored in blocks of over 1 GB. Rewrite it with gdal_translate -co TILED=YES.")
    if dataset.transform.is_degenerate:
        raise MsanError(f"{name} has pixels of size zero. Mend its geotransform.")
