"""Ground to be treated as a gap, given by polygons or by a raster on any grid."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from rasterio.crs import CRS
from rasterio.enums import Resampling
from rasterio.warp import reproject

from msan.errors import MsanError
from msan.raster.discover import discover
from msan.raster.grid import Box, Grid
from msan.raster.polygons import VECTOR_FILE, Polygons
from msan.raster.readers.file import FileReader

ANY_CRS = CRS.from_epsg(3857)  # for GDAL, where the grids have none


class Mask(Protocol):
    def hides(self, grid: Grid, window: Box) -> np.ndarray:
        """True for each pixel that has any hidden ground in it."""


@dataclass(frozen=True)
class Inside:
    polygons: Polygons

    def hides(self, grid: Grid, window: Box) -> np.ndarray:
        return self.polygons.covering(grid.cropped(window), touched=True)


@dataclass(frozen=True)
class Outside:
    polygons: Polygons

    def hides(self, grid: Grid, window: Box) -> np.ndarray:
        """By pixels' centres, as GDAL cuts."""
        return ~self.polygons.covering(grid.cropped(window))


@dataclass(frozen=True)
class Marked:
    """Where a band has certain values."""

    file: FileReader
    band: int
    is_marked: Callable[[np.ndarray], np.ndarray]

    def hides(self, grid: Grid, window: Box) -> np.ndarray:
        own, target, hidden = self.file.grid, grid.cropped(window), np.zeros(window.shape, np.uint8)
        if not own.transform:
            return self._marked(window)
        box = own.covering(target.bounds, target.crs)
        if box.area and (marked := self._marked(box)).any():
            source = {"src_transform": own.cropped(box).transform, "src_crs": own.crs or target.crs or ANY_CRS}
            destination = {"dst_transform": target.transform, "dst_crs": target.crs or source["src_crs"]}
            reproject(marked.view(np.uint8), hidden, resampling=Resampling.max, **source, **destination)
        return hidden > 0

    def _marked(self, window: Box) -> np.ndarray:
        values, valid = self.file.read(window, [self.band]).cut(0)
        return self.is_marked(np.where(valid, values, 0)) & valid


def read_mask(name: str) -> Polygons | FileReader:
    if VECTOR_FILE.search(name):
        return Polygons.read(name, may_be_empty=True)  # as the clouds of a clear day are
    file = FileReader(discover(name)[0], None, {0: "classes"})
    if len(file.bands) > 1:
        raise MsanError(f"--mask takes one band, and {name} has {len(file.bands)}. Name one: vrt://{name}?bands=1")
    return file


def placed_mask(source: Polygons | FileReader, grid: Grid) -> Mask:
    """The inside of polygons, or wherever a raster is not zero."""
    return Inside(source.on(grid)) if isinstance(source, Polygons) else Marked(source, 0, _is_set)


def check_reaches(mask: FileReader, grids: Sequence[Grid]) -> None:
    own = mask.grid
    if not any(own.covering(x.bounds, x.crs).area if own.transform and x.transform else own.locate(x) for x in grids):
        raise MsanError(f"The mask {mask.name} ({own}) does not lie on the raster ({grids[0]}). Check its place.")


def _is_set(values: np.ndarray) -> np.ndarray:
    return values != 0
