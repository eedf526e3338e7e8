"""The part of a raster that the user wants: --bounds, --aoi, or what they share."""

from dataclasses import dataclass
from typing import Self

from rasterio.crs import CRS

from msan.errors import MsanError
from msan.options import Bounds, Reading
from msan.raster.grid import Box, Grid
from msan.raster.polygons import Polygons

# Pixels around an area that are read with it. They hold its halo, and enough ground to calibrate a small field.
SURROUNDINGS = 160
LONGITUDE_LATITUDE = CRS.from_epsg(4326)


@dataclass(frozen=True)
class Area:
    bounds: Bounds | None
    geographic: bool
    outline: Polygons | None

    @classmethod
    def of(cls, reading: Reading) -> Self | None:
        outline = Polygons.read(reading.aoi) if reading.aoi else None
        return cls(reading.bounds, reading.geographic, outline) if reading.bounds or outline else None

    def box_on(self, grid: Grid) -> Box:
        """Empty if it lies outside."""
        box = grid.box
        if self.bounds:
            if self.geographic and not (grid.crs or grid.rpcs):
                raise MsanError(f"--geographic needs a raster with a CRS, and this one is {grid}.")
            box &= grid.covering(self.bounds, LONGITUDE_LATITUDE if self.geographic else None)
        if self.outline:
            inside = self.outline.on(grid).within(grid)
            box &= grid.covering(inside.bounds) if inside.shapes.size else Box(0, 0, 0, 0)
        return box

    def surroundings_on(self, grid: Grid) -> Box:
        return (box if (box := self.box_on(grid)).area else Box(0, 0, 1, 1)).grown(SURROUNDINGS) & grid.box

    @property
    def option(self) -> str:
        return "--aoi" if self.outline else "--bounds"

    def misses(self, name: str, grid: Grid) -> MsanError:
        if self.outline:
            return MsanError(f"{self.outline.name} lies outside {name}: {grid}. Check that they show the same ground.")
        remedy = "Give longitude first." if self.geographic else "Give them in the raster's CRS, or add --geographic."
        return MsanError(f"--bounds lie outside {name}: {grid}. {remedy}")
