"""A scene is what becomes one output: a file, an array, a stack of band files, a product, or one tile of a mosaic."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePath

from msan.fingerprint import digest
from msan.raster.bands import Band
from msan.raster.discover import Source
from msan.raster.grid import Box, Grid, Placement
from msan.raster.guides import Guides, guides_for
from msan.raster.polygons import Polygons
from msan.raster.reader import Pixels, Reader
from msan.raster.readers.file import FileReader
from msan.raster.readers.window import WindowReader
from msan.raster.resampling import Resampling
from msan.raster.tags import Tags


@dataclass(frozen=True)
class Layer:
    """The bands of a scene that share a grid. Bands go by their position in the scene, and windows are the reader's."""

    reader: Reader
    positions: Sequence[int]  # of the reader's bands among the scene's
    placement: Placement  # of the reader on the scene's grid
    area: Box  # the reader's pixels that cover the scene

    @classmethod
    def of(cls, reader: Reader) -> "Layer":
        return cls(reader, range(len(reader.bands)), Placement(), reader.grid.box)

    @property
    def bands(self) -> dict[int, Band]:
        return dict(zip(self.positions, self.reader.bands, strict=True))

    @property
    def imagery(self) -> list[int]:
        return [position for position, band in self.bands.items() if band.role == "imagery"]

    def read(self, window: Box, bands: Sequence[int]) -> Pixels:
        return self.reader.read(window, [self.positions.index(band) for band in bands])

    def sample(self, bands: Sequence[int], count: int | None = None) -> Pixels:
        """Of the whole reader, whatever the scene's area."""
        return self.reader.sample([self.positions.index(band) for band in bands], count)

    def sampled_in(self, box: Box) -> "Layer":
        """The same pixels, from a reader whose samples stay within a box of the scene."""
        own, (height, width) = self.placement.covering(box) & self.reader.grid.box, self.placement.pixel_size
        top, left = self.placement.top + own.top * height, self.placement.left + own.left * width
        placement = self.placement._replace(top=top, left=left)
        return Layer(WindowReader(self.reader, own), self.positions, placement, self.area.relative_to(own))

    def cropped(self, box: Box) -> "Layer":
        """For the scene cut to `box`."""
        placement = self.placement.relative_to(box)
        return replace(self, placement=placement, area=self.placement.covering(box))


@dataclass(frozen=True, eq=False)
class Scene:
    source: Source
    grid: Grid  # that of its finest band, over its area
    layers: list[Layer]
    files: Sequence[FileReader | Polygons] = ()  # all that it was read from, with guides, masks and its area
    tags: Tags = field(default_factory=dict)
    notes: Sequence[str] = ()  # what was decided while opening it
    mosaic: "Scene | None" = None  # that it is a tile of
    instrument: str | None = None  # that recorded it, if its product says
    guides: Sequence[Reader] = ()  # finer bands that are not written. Their own grids place them
    is_guided: bool = True  # false if the user wants no band to guide another
    outline: Polygons | None = None  # of what is written, if that is not all of its grid

    @classmethod
    def of(cls, reader: Reader, name: str, notes: Sequence[str] = ()) -> "Scene":
        """All of one reader."""
        return cls(Source(name, PurePath(name)), reader.grid, [Layer.of(reader)], notes=notes)

    @property
    def whole(self) -> "Scene":
        """What it shares its calibration with."""
        return self.mosaic or self

    @property
    def bands(self) -> list[Band]:
        by_position = {position: band for layer in self.layers for position, band in layer.bands.items()}
        return [by_position[position] for position in sorted(by_position)]

    @property
    def paths(self) -> list[str]:
        """Every file of its source, sidecars and a VRT's members too."""
        return [path for file in self.files for path in file.paths]

    @cached_property
    def signature(self) -> str:
        """Changes with any file that its result depends on."""
        return digest([file.signature for file in self.files], self.mosaic and self.mosaic.signature)

    def finer_than(self, layer: Layer) -> list[Guides]:
        """The bands that could guide a layer, written or not: a set for each ratio, finest first."""
        others = [other.reader for other in self.layers if other is not layer]
        return guides_for(layer.reader.grid, [*others, *self.guides])

    def cropped(self, box: Box) -> "Scene":
        return replace(self, grid=self.grid.cropped(box), layers=[layer.cropped(box) for layer in self.layers])

    def narrowed(self, halo: int) -> "Scene":
        """With only what it takes to read its area and a halo, to send to a worker."""
        reach = self.grid.box.grown(halo * max(layer.placement.ratio for layer in self.layers))

        def narrowed(guide: Reader) -> Reader:
            onto_scene = Resampling.between(guide.grid, self.grid)
            return guide.narrowed(onto_scene.src_window(reach)) if onto_scene else guide

        layers = [replace(x, reader=x.reader.narrowed(x.placement.covering(reach))) for x in self.layers]
        return replace(self, layers=layers, guides=[narrowed(guide) for guide in self.guides], mosaic=None)
