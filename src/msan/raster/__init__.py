"""Everything that touches GDAL. Pixels leave here as NumPy arrays, with their validity."""

from msan.raster.bands import Band
from msan.raster.discover import Source, Sources, discover
from msan.raster.gdal import session
from msan.raster.grid import Box, Grid
from msan.raster.guides import Guides, subdividing
from msan.raster.opening import as_tiles, open_scene, open_scenes
from msan.raster.parts import Parts
from msan.raster.reader import Pixels, Reader
from msan.raster.readers.array import Array, ArrayReader
from msan.raster.resampling import Resampling
from msan.raster.scene import Layer, Scene
from msan.raster.storage import Storage
from msan.raster.tags import with_tags
from msan.raster.write import Output, tags_of

__all__ = [
    "Array",
    "ArrayReader",
    "Band",
    "Box",
    "Grid",
    "Guides",
    "Layer",
    "Output",
    "Parts",
    "Pixels",
    "Reader",
    "Resampling",
    "Scene",
    "Source",
    "Sources",
    "Storage",
    "as_tiles",
    "discover",
    "open_scene",
    "open_scenes",
    "session",
    "subdividing",
    "tags_of",
    "with_tags",
]
