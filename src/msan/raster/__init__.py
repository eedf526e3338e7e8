"""Everything that touches GDAL. Pixels leave here as NumPy arrays, with their validity."""

from msan.raster.bands import Band, with_tags
from msan.raster.discover import Source, Sources, discover
from msan.raster.gdal import session
from msan.raster.grid import Box, Grid
from msan.raster.opening import open_scene, open_scenes
from msan.raster.parts import Parts
from msan.raster.reader import Pixels, Reader
from msan.raster.readers.array import Array, ArrayReader
from msan.raster.scene import Layer, Scene
from msan.raster.storage import Storage
from msan.raster.write import Output, tags_of

__all__ = [
    "Array",
    "ArrayReader",
    "Band",
    "Box",
    "Grid",
    "Layer",
    "Output",
    "Parts",
    "Pixels",
    "Reader",
    "Scene",
    "Source",
    "Sources",
    "Storage",
    "discover",
    "open_scene",
    "open_scenes",
    "session",
    "tags_of",
    "with_tags",
]
