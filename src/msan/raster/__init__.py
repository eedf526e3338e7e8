"""Everything that touches GDAL. Pixels leave here as NumPy arrays, with their validity."""

from msan.raster.bands import Band, with_tags
from msan.raster.cube import Array, Cube, Label
from msan.raster.discover import Source, discover
from msan.raster.file import Pixels
from msan.raster.gdal import close_files, session
from msan.raster.grid import Box, Grid
from msan.raster.parts import Parts
from msan.raster.raster import Raster
from msan.raster.scene import Layer, Scene, open_scene, open_scenes
from msan.raster.storage import Storage
from msan.raster.write import Output, tags_of

__all__ = [
    "Array",
    "Band",
    "Box",
    "Cube",
    "Grid",
    "Label",
    "Layer",
    "Output",
    "Parts",
    "Pixels",
    "Raster",
    "Scene",
    "Source",
    "Storage",
    "close_files",
    "discover",
    "open_scene",
    "open_scenes",
    "session",
    "tags_of",
    "with_tags",
]
