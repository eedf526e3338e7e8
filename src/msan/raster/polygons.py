"""Polygons from a vector file, and the pixels that they cover."""

import hashlib
import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import shapely
from rasterio.crs import CRS
from rasterio.features import rasterize
from rasterio.warp import transform, transform_bounds

from msan.errors import MsanError, without_secrets
from msan.raster.gdal import explaining
from msan.raster.grid import Grid

VECTOR_FILE = re.compile(r"\.((geo)?json|gpkg|shp|zip|kml|fgb)(\?.*)?$", re.IGNORECASE)
MIN_AROUND = 1024  # pixels beyond a grid in which polygons are kept, for its halos
EDGE_PIECES = 256  # around a shape, so that a long straight edge can bend in another CRS
SLIVER = 1e-4  # of a pixel: sharing an edge with a polygon is not touching it
POLYGON = shapely.GeometryType.POLYGON


@dataclass(frozen=True, eq=False)
class Polygons:
    shapes: np.ndarray  # of Shapely's
    crs: CRS | None
    name: str

    @classmethod
    def read(cls, path: str, may_be_empty: bool = False) -> "Polygons":
        import pyogrio.errors
        import pyogrio.raw

        try:
            layers = [name for name, geometry in pyogrio.list_layers(path) if geometry]
            facts, _, shapes, _ = pyogrio.raw.read(path, layers[0] if layers else None, columns=[], force_2d=True)
        except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError, IndexError) as error:
            cause = str(error).split(";")[0].rstrip(". ")
            raise MsanError(f"Cannot read {path}: {cause}. Give a GeoJSON, GeoPackage or shapefile.") from None
        if len(layers) > 1:
            raise MsanError(f"{path} has the layers {', '.join(layers)}. Save the one you mean as a file of its own.")
        shapes = shapely.from_wkb([] if shapes is None else shapes, on_invalid="fix")
        if not np.isfinite(shapely.get_coordinates(shapes)).all():
            raise MsanError(f"{path} has a coordinate that is not a number. Mend it, or save it again.")
        if not (polygons := _polygons_in(shapes)).size and (shapes.size or not may_be_empty):
            raise MsanError(f"{path} has no polygon that can be read. If it has points or lines, buffer them.")
        return cls(polygons, CRS.from_user_input(facts["crs"]) if facts["crs"] else None, without_secrets(path))

    @cached_property
    def signature(self) -> str:
        return hashlib.sha256(b"".join(shapely.to_wkb(self.shapes)) + str(self.crs).encode()).hexdigest()

    @property
    def paths(self) -> list[str]:
        return [self.name]

    @property
    def bounds(self) -> Any:
        return tuple(shapely.total_bounds(self.shapes).tolist())

    def on(self, grid: Grid) -> "Polygons":
        """In that grid's CRS."""
        if not grid.transform or bool(grid.crs) != bool(self.crs):
            lacking = "the raster" if self.crs or not grid.transform else "it"
            raise MsanError(
                f"Cannot place {self.name} on the raster, since {lacking} has no CRS or no regular grid. "
                "A shapefile needs its .prj, and a raster with GCPs or RPCs must be warped first."
            )
        if self.crs == grid.crs or not self.shapes.size:
            return self
        if self.crs and self.crs.is_geographic and (latitude := max(map(abs, self.bounds[1::2]))) > 90:
            raise MsanError(
                f"{self.name} should hold longitudes and latitudes, but has a latitude of {latitude:g}. "
                "Save it with its CRS, or with longitude first."
            )
        with explaining(f"Cannot bring {self.name} to the raster's CRS", "Check that they show the same ground."):
            # Ground that is far away may have no place in the grid's projection.
            around = grid.cropped(grid.box.grown(max(*grid.box.shape, MIN_AROUND)))
            west, south, east, north = transform_bounds(grid.crs, self.crs, *around.bounds)
            sides = [(west, east)] if west < east else [(west, 360), (-360, east)]  # across the antimeridian
            boxes = shapely.union_all([shapely.box(left, south, right, north) for left, right in sides])
            near = self._clipped(boxes) if np.isfinite([west, south, east, north]).all() else self
            dense = shapely.segmentize(near.shapes, shapely.length(near.shapes) / EDGE_PIECES)
            shapes = shapely.transform(dense, lambda points: np.transpose(transform(self.crs, grid.crs, *points.T)))
        return Polygons(shapes, grid.crs, self.name)

    def within(self, grid: Grid) -> "Polygons":
        """Their parts on a grid in their CRS."""
        return self._clipped(shapely.box(*grid.bounds))

    def _clipped(self, region: Any) -> "Polygons":
        return replace(self, shapes=_polygons_in(shapely.intersection(shapely.make_valid(self.shapes), region)))

    def grown(self, distance: float) -> "Polygons":
        return replace(
            self, shapes=shapely.buffer(shapely.make_valid(self.shapes), distance, join_style="mitre", mitre_limit=2)
        )

    def covering(self, grid: Grid, touched: bool = False) -> np.ndarray:
        """The pixels, of a grid in their CRS, whose centres are inside. With `touched`, those with any part inside."""
        nearby = replace(self, shapes=self.shapes[self._index.query(shapely.box(*grid.bounds))])
        shapes = (nearby.grown(-SLIVER * grid.pixel_area**0.5) if touched else nearby).shapes
        if not (shapes := shapes[~shapely.is_empty(shapes)]).size:
            return np.zeros(grid.box.shape, bool)
        return rasterize(shapes, grid.box.shape, transform=grid.transform, all_touched=touched, dtype="uint8") > 0

    @cached_property
    def _index(self) -> shapely.STRtree:
        return shapely.STRtree(self.shapes)


def _polygons_in(shapes: np.ndarray) -> np.ndarray:
    parts = shapely.get_parts(shapely.get_parts(shapes))  # a collection may hold multipolygons
    return parts[(shapely.get_type_id(parts) == POLYGON) & ~shapely.is_empty(parts)]
