"""A (date, band, row, column) array as a raster, under the same rules as a file."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
from rasterio.dtypes import dtype_rev, typename_fwd
from rasterio.io import DatasetReader

from msan.errors import MsanError
from msan.options import Reading
from msan.raster.discover import Source
from msan.raster.file import File, Pixels, sample_boxes, sample_size
from msan.raster.gdal import opened
from msan.raster.grid import Box
from msan.raster.raster import Piece, Raster
from msan.raster.scene import Layer, Scene

NAME = "the array"
SAMPLE_DATES = 8

Array = Any  # NumPy's, masked or not, or Dask's


class Label(NamedTuple):
    """What an array's owner knows of a band."""

    dtype: np.dtype
    name: str | None = None
    nodata: float | None = None


class Cube(File):
    """Decisions come from a sample of all dates. Pixels come from the block that `holding` is given."""

    _block: np.ndarray
    _held: Box

    def __init__(self, array: Array, labels: Sequence[Label], reading: Reading) -> None:
        self._array, self._header = array, _header(array.shape[2:], labels)
        self._has_mask = np.ma.isMaskedArray(getattr(array, "_meta", array))  # Dask says there what its chunks are
        self._windows: dict[int, list[np.ndarray]] = {}
        roles = {number - 1: role for number, role in (reading.get("roles") or {}).items()}
        if max(roles, default=0) >= len(labels):
            raise MsanError(f"The array has no band {max(roles) + 1}: it has {len(labels)}.")
        super().__init__(NAME, reading.get("nodata"), roles)

    @property
    def scene(self) -> Scene:
        box, numbers = self.grid.box, range(len(self.bands))
        raster = _Dated(box, self.bands, [Piece(self, box, {n: n for n in numbers})])
        return Scene(Source(NAME, PurePath(NAME)), self.grid, [Layer(raster, 1, box, list(numbers))], [self])

    def holding(self, block: np.ndarray, held: Box) -> "Cube":
        """With one date's pixels over `held`, and no tie to the rest, so that it can travel to a worker."""
        cube = copy.copy(self)
        cube._block, cube._held, cube._array, cube._windows = block, held, None, {}
        return cube

    def windows(self, bands: int) -> list[np.ndarray]:
        """The windows of a file's sample, shared out among some dates."""
        boxes = sample_boxes(self.grid.box, bands)
        dates = np.linspace(0, len(self._array) - 1, min(len(self._array), SAMPLE_DATES)).astype(int).tolist()
        count = min(len(boxes) * len(dates), sample_size(bands))
        if count not in self._windows:
            places = ((dates[n % len(dates)], boxes[n * len(boxes) // count]) for n in range(count))
            windows = [self._array[date][box.within(self.grid.box)] for date, box in places]
            self._windows[count] = _loaded(windows)
        return self._windows[count]

    def _open(self) -> DatasetReader:
        return opened(self._header)

    def _values(self, box: Box, bands: Sequence[int]) -> np.ndarray:
        if self._array is not None:
            return np.asarray(self._array[0][box.within(self.grid.box)], self.dtype)[list(bands)]
        return np.asarray(self._block[box.within(self._held)][list(bands)], self.dtype)

    def _mask(self, box: Box, band: int) -> np.ndarray:
        return ~np.ma.getmaskarray(self._block[band][box.within(self._held)])

    def _masks(self, dataset: DatasetReader) -> list[bool]:
        return [self._has_mask] * dataset.count

    @cached_property
    def _sample(self) -> np.ndarray:
        return np.asarray(self.windows(len(self._dtypes)), self.dtype)


@dataclass(frozen=True, eq=False)
class _Dated(Raster):
    def sample(self, bands: Sequence[int]) -> Pixels:
        cube = self.pieces[0].file
        assert isinstance(cube, Cube)
        windows = cube.windows(len(bands))
        box = Box(0, 0, *windows[0].shape[1:])
        return Pixels.stacked(cube.holding(window, box).read(box, bands) for window in windows)


def _loaded(windows: list[Array]) -> list[np.ndarray]:
    if isinstance(windows[0], np.ndarray):
        return windows
    from dask.base import compute

    return list(compute(*windows))  # together, so that each chunk is read once


def _header(shape: tuple[int, int], labels: Sequence[Label]) -> str:
    """A VRT without pixels, through which the rules for files see what is declared."""
    root = Element("VRTDataset", rasterYSize=str(shape[0]), rasterXSize=str(shape[1]))
    for label in labels:
        if label.dtype.kind not in "uif" or label.dtype.name not in dtype_rev:
            raise MsanError(f"Cannot enlarge an array of {label.dtype}. Convert it to integers or float32.")
        band = SubElement(root, "VRTRasterBand", dataType=typename_fwd[dtype_rev[label.dtype.name]])
        SubElement(band, "Description").text = label.name
        if label.nodata is not None:
            SubElement(band, "NoDataValue").text = repr(float(label.nodata))
    if [label.dtype for label in labels] == [np.uint8] * 4:  # as GDAL assumes; the sample decides
        SubElement(band, "ColorInterp").text = "Alpha"
    return tostring(root, "unicode")
