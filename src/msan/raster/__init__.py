"""Everything that touches GDAL. Pixels leave here as NumPy arrays, with their validity."""

from msan.raster.bands import Band, with_tags
from msan.raster.discover import Source, discover
from msan.raster.file import Pixels
from msan.raster.gdal import close_files, session
from msan.raster.grid import Box, Grid
from msan.raster.raster import Raster
from msan.raster.scene import Layer, Scene, open_scene, open_scenes
from msan.raster.write import Output, tags_of

__all__ = [
    "Band",
    "Box",
    "Grid",
    "Layer",
    "Output",
    "Pixels",
    "Raster",
    "Scene",
    "Source",
    "close_files",
    "discover",
    "open_scene",
    "open_scenes",
    "session",
    "tags_of",
    "with_tags",
]
