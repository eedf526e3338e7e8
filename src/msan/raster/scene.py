"""A scene is what becomes one output: a file, a stack of band files, or one tile of a mosaic."""

import logging
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import PurePath
from typing import NamedTuple

from msan.errors import MsanError
from msan.files import StrPath
from msan.options import Reading
from msan.raster.bands import Band, Tags
from msan.raster.discover import Source
from msan.raster.file import File
from msan.raster.gdal import opened
from msan.raster.grid import Box, Grid
from msan.raster.raster import Piece, Raster

log = logging.getLogger(__name__)


class Layer(NamedTuple):
    """The bands of a scene that share a pixel size."""

    raster: Raster
    ratio: int  # scene pixels to one of the raster's
    area: Box  # where the scene lies on the raster enlarged by that ratio
    positions: list[int]  # of the raster's bands among the scene's


@dataclass(frozen=True)
class Scene:
    source: Source
    grid: Grid
    layers: list[Layer]
    files: list[File]

    @property
    def bands(self) -> list[Band]:
        by_position = {
            p: band for layer in self.layers for p, band in zip(layer.positions, layer.raster.bands, strict=True)
        }
        return [by_position[position] for position in sorted(by_position)]

    @property
    def tags(self) -> Tags:
        """Those that all its files agree on."""
        return {
            namespace: {k: v for k, v in tags.items() if all(f.tags[namespace].get(k, v) == v for f in self.files)}
            for namespace, tags in self.files[0].tags.items()
        }

    @property
    def paths(self) -> list[str]:
        """Every file that it is read from, sidecars and a VRT's members too."""
        return [path for file in self.files for path in file.paths]

    @property
    def notes(self) -> list[str]:
        named = len(self.files) > 1
        return [f"{PurePath(f.path).name}: {note}" if named else note for f in self.files for note in f.notes]

    def cropped(self, box: Box) -> "Scene":
        layers = [layer._replace(area=box.shifted(layer.area.top, layer.area.left)) for layer in self.layers]
        return replace(self, grid=self.grid.cropped(box), layers=layers)


def open_scenes(
    sources: Sequence[Source], reading: Reading, on_error: Callable[[MsanError], None] | None = None
) -> Iterator[Scene]:
    """Each scene, cut to `bounds`. Given `on_error`, a source that cannot be used goes there and the rest go on."""

    def each_whole() -> Iterator[Scene]:
        for group in [sources] if reading.get("stack") else [[source] for source in sources]:
            try:
                yield _whole(group, reading)
            except MsanError as error:
                if not on_error or len(group) == len(sources):
                    raise
                on_error(error)

    outside, inside = [], 0
    for scene in _mosaic(list(each_whole())) if reading.get("mosaic") else each_whole():
        box = scene.grid.covering(bounds) if (bounds := reading.get("bounds")) else scene.grid.box
        if box.area:
            inside += 1
            yield scene.cropped(box) if bounds else scene
        else:
            outside.append(scene)
    if outside and not inside:
        first = outside[0]
        raise MsanError(f"--bounds lie outside {first.source.path}: {first.grid}. Give them in the raster's CRS.")
    if outside:
        log.info("Skipped, outside --bounds: %s", ", ".join(scene.source.path for scene in outside))


def open_scene(path: StrPath, reading: Reading) -> Scene:
    return next(open_scenes([Source(str(path), PurePath(PurePath(path).stem))], reading))


def _whole(sources: Sequence[Source], reading: Reading) -> Scene:
    members = [member for source in sources for member in _members(source)]
    roles = reading.get("roles") or {}
    files: list[File] = []
    bands: list[tuple[File, int]] = []
    for member in members:
        own_roles = {number - 1 - len(bands): role for number, role in roles.items()}
        files.append(file := File(member.path, reading.get("nodata"), own_roles))
        for n, band in enumerate(file.bands):
            if len(members) > 1 and not band.description:
                suffix = f"_{n + 1}" if len(file.bands) > 1 else ""
                file.bands[n] = replace(band, description=member.name.name + suffix)
            bands.append((file, n))

    numbers = reading.get("bands") or range(1, len(bands) + 1)
    if (highest := max(*numbers, *roles, 0)) > len(bands):
        raise MsanError(f"{sources[0].path} has no band {highest}: it has {len(bands)}.")
    chosen = [bands[number - 1] for number in numbers]
    if all(file.bands[n].role != "imagery" for file, n in chosen):
        raise MsanError(
            f"{sources[0].path} holds only classes, flags or alpha, which cannot be sharpened. "
            f"Resample it by nearest neighbour, or pass --role {numbers[0]}=imagery if it is imagery."
        )
    return _stack(sources[0], chosen)


def _members(source: Source) -> list[Source]:
    """The source itself, or the subdatasets that are a container's bands."""
    dataset = opened(source.path)
    if dataset.count or not dataset.subdatasets:
        return [source]
    paths = [path for key, path in dataset.tags(ns="SUBDATASETS").items() if key.endswith("_NAME")]
    grids = [Grid.of(opened(path)) for path in paths]
    if any(grids[0].locate(grid) != (grids[0].box, 1) for grid in grids):
        listing = "".join(f"\n  {path}  ({grid})" for path, grid in zip(paths, grids, strict=True))
        raise MsanError(f"The subdatasets of {source.path} do not share a grid. Name one as the source:{listing}")
    return [Source(path, PurePath(path.rsplit(":", 1)[-1])) for path in paths]


def _stack(source: Source, bands: list[tuple[File, int]]) -> Scene:
    """The bands on the finest grid among them, over their common extent."""
    files = list(dict.fromkeys(file for file, _ in bands))
    finest = min(files, key=lambda file: file.grid.pixel_area)
    places = {file: _place(file.grid, file.path, finest.grid, finest.path, "stacked") for file in files}
    common = reduce(operator.and_, (box for box, _ in places.values()))
    if not common.area:
        raise MsanError("The stacked files have no area in common. For adjacent tiles, use --mosaic.")

    lattices = defaultdict(list)
    for position, (file, _) in enumerate(bands):
        box, ratio = places[file]
        lattices[ratio, box.top % ratio, box.left % ratio].append(position)
    layers = []
    for (ratio, _, _), positions in lattices.items():
        own = [bands[position] for position in positions]
        boxes = {file: places[file][0] for file, _ in own}
        extent = reduce(operator.and_, boxes.values())
        pieces = [
            Piece(
                file,
                box.relative_to(extent).reduced(ratio),
                {k: n for k, (f, n) in enumerate(own) if f is file},
            )
            for file, box in boxes.items()
        ]
        raster = Raster(extent.relative_to(extent).reduced(ratio), [file.bands[n] for file, n in own], pieces)
        layers.append(Layer(raster, ratio, common.relative_to(extent), positions))
    crs = next((file.grid.crs for file in files if file.grid.crs), None)  # some subdatasets leave it out
    return Scene(source, replace(finest.grid.cropped(common), crs=crs), layers, files)


def _mosaic(tiles: list[Scene]) -> Iterator[Scene]:
    """Each tile as an area of one raster that holds them all."""
    boxes = []
    for tile in tiles:
        first = tiles[0]
        box, ratio = _place(tile.grid, tile.source.path, first.grid, first.source.path, "in one mosaic")
        same_bands = [(b.role, b.dtype) for b in tile.bands] == [(b.role, b.dtype) for b in first.bands]
        if ratio != 1 or not same_bands or not tile.grid.transform:
            raise MsanError(
                f"{tile.source.path} and {first.source.path} cannot be in one mosaic: "
                "its tiles must be georeferenced, with the same pixel size, bands and data type."
            )
        boxes.append(box)
    if not tiles:
        return
    extent = reduce(operator.or_, boxes)
    boxes = [box.relative_to(extent) for box in boxes]
    pieces = [
        [p._replace(box=box) for p in tile.layers[0].raster.pieces] for tile, box in zip(tiles, boxes, strict=True)
    ]
    everything = [piece._replace(lends=True) for own in pieces for piece in own]
    for tile, box, own in zip(tiles, boxes, pieces, strict=True):
        raster = Raster(extent.relative_to(extent), tile.bands, everything + own)
        yield replace(tile, layers=[tile.layers[0]._replace(raster=raster, area=box)])


def _place(grid: Grid, path: str, base: Grid, base_path: str, how: str) -> tuple[Box, int]:
    if place := base.locate(grid):
        return place
    raise MsanError(
        f"{path} ({grid}) does not align with {base_path} ({base}), so they cannot be {how}. "
        "Warp them to one grid first."
    )
