"""From sources to scenes: open the files, stack the chosen bands, join a mosaic's tiles, and cut to the bounds."""

import logging
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import PurePath

from msan.errors import MsanError
from msan.files import StrPath
from msan.options import Bounds, Reading
from msan.raster.bands import Tags
from msan.raster.discover import Source, discover
from msan.raster.gdal import opened
from msan.raster.grid import Box, Grid, Placement
from msan.raster.reader import Reader
from msan.raster.readers.file import FileReader
from msan.raster.readers.mosaic import MosaicReader, MosaicTileReader, Tile
from msan.raster.readers.stack import StackedBand, StackReader
from msan.raster.scene import Layer, Scene

log = logging.getLogger(__name__)


def open_scenes(
    sources: Sequence[Source], reading: Reading, on_error: Callable[[MsanError], None] | None = None
) -> list[Scene]:
    """A scene for each source. Given `on_error`, one of several that cannot be used goes there and the rest go on."""
    scenes = []
    for source in sources:
        try:
            scenes.append(_open(source, reading))
        except MsanError as error:
            if not on_error or len(sources) == 1:
                raise
            on_error(error)
    if scenes and reading.mosaic:
        scenes = _as_mosaic(scenes)
    return _within(scenes, reading.bounds) if scenes and reading.bounds else scenes


def open_scene(path: StrPath) -> Scene:
    return _open(discover(path)[0], Reading())


def _open(source: Source, reading: Reading) -> Scene:
    members = [member for file in source.members or [source] for member in _subdatasets(file) or [file]]
    files: list[FileReader] = []
    bands: list[StackedBand] = []
    for member in members:
        roles = {number - 1 - len(bands): role for number, role in reading.roles.items()}
        files.append(file := FileReader(member, reading.nodata, roles))
        for n, band in enumerate(file.bands):
            if len(members) > 1 and not band.description:
                band = replace(band, description=member.name.name + (f"_{n + 1}" if len(file.bands) > 1 else ""))
            bands.append(StackedBand(file, n, band))

    numbers = reading.bands or range(1, len(bands) + 1)
    if (highest := max(*numbers, *reading.roles, 0)) > len(bands):
        raise MsanError(f"{source.path} has no band {highest}: it has {len(bands)}.")
    chosen = [bands[number - 1] for number in numbers]
    if all(member.band.role != "imagery" for member in chosen):
        raise MsanError(
            f"{source.path} holds only classes, flags or alpha, which cannot be sharpened. "
            f"Resample it by nearest neighbour, or pass --role {numbers[0]}=imagery if it is imagery."
        )

    order = [member.reader for member in chosen]
    used = sorted((file for file in files if file in order), key=order.index)
    grid, layers = _stacked(used, chosen)
    notes = [f"{PurePath(file.name).name}: {note}" if len(used) > 1 else note for file in used for note in file.notes]
    return Scene(source, grid, layers, files, _common_tags(used), notes)


def _subdatasets(source: Source) -> list[Source]:
    """Those that are a container's bands."""
    dataset = source.dataset or opened(source.path)
    if dataset.count or not dataset.subdatasets:
        return []
    paths = [path for key, path in dataset.tags(ns="SUBDATASETS").items() if key.endswith("_NAME")]
    grids = [Grid.of(opened(path)) for path in paths]
    if any(grids[0].locate(grid) != Placement() or grid.box != grids[0].box for grid in grids):
        listing = "".join(f"\n  {path}  ({grid})" for path, grid in zip(paths, grids, strict=True))
        raise MsanError(f"The subdatasets of {source.path} do not share a grid. Name one as the source:{listing}")
    return [Source(path, PurePath(path.rsplit(":", 1)[-1])) for path in paths]


def _common_tags(files: Sequence[FileReader]) -> Tags:
    """Those of the first file that no other contradicts."""
    return {
        namespace: {k: v for k, v in tags.items() if all(file.tags[namespace].get(k, v) == v for file in files)}
        for namespace, tags in files[0].tags.items()
    }


def _stacked(files: Sequence[FileReader], bands: Sequence[StackedBand]) -> tuple[Grid, list[Layer]]:
    """The finest grid among the files, over their common extent, and a layer for each lattice of pixels."""
    finest = min(files, key=lambda file: file.grid.pixel_area)
    placements: dict[Reader, Placement] = {
        file: _aligned(file.grid, file.name, finest.grid, finest.name, "stacked") for file in files
    }
    footprints = {file: placement.footprint(file.grid.box) for file, placement in placements.items()}
    common = reduce(operator.and_, footprints.values())
    if not common.area:
        raise MsanError("The stacked files have no area in common. For adjacent tiles, use --mosaic.")

    lattices: dict[Placement, list[int]] = defaultdict(list)
    for position, band in enumerate(bands):
        lattices[placements[band.reader].lattice].append(position)
    layers = []
    for lattice, positions in lattices.items():
        members = [bands[position] for position in positions]
        first = members[0].reader
        shared = reduce(operator.and_, (footprints[member.reader] for member in members))
        placement = Placement(shared.top, shared.left, lattice.ratio)
        boxes = {member.reader: placement.covering(footprints[member.reader]) for member in members}
        reader = StackReader(first.grid.cropped(placements[first].covering(shared)), members, boxes)
        layers.append(Layer(reader, positions, placement, reader.grid.box).cropped(common))
    crs = next((file.grid.crs for file in files if file.grid.crs), None)  # some subdatasets leave it out
    return replace(finest.grid.cropped(common), crs=crs), layers


def _as_mosaic(scenes: Sequence[Scene]) -> list[Scene]:
    """The same scenes, reading their halos from one another."""
    first = scenes[0]
    boxes = [_box_in_mosaic(scene, first) for scene in scenes]
    extent = reduce(operator.or_, boxes)
    tiles = [Tile(scene.layers[0].reader, box.relative_to(extent)) for scene, box in zip(scenes, boxes, strict=True)]
    reader = MosaicReader(first.grid.cropped(extent), first.bands, tiles)
    mosaic = replace(Scene.of(reader, "the mosaic"), files=[file for scene in scenes for file in scene.files])
    return [
        replace(scene, layers=[Layer.of(MosaicTileReader(tile, reader))], mosaic=mosaic)
        for scene, tile in zip(scenes, tiles, strict=True)
    ]


def _box_in_mosaic(scene: Scene, first: Scene) -> Box:
    placement = _aligned(scene.grid, scene.source.path, first.grid, first.source.path, "in one mosaic")
    same_bands = [(b.role, b.dtype) for b in scene.bands] == [(b.role, b.dtype) for b in first.bands]
    if placement.ratio != 1 or not same_bands or not scene.grid.transform:
        raise MsanError(
            f"{scene.source.path} and {first.source.path} cannot be in one mosaic: "
            "its tiles must be georeferenced, with the same pixel size, bands and data type."
        )
    return placement.footprint(scene.grid.box)


def _aligned(grid: Grid, path: str, base: Grid, base_path: str, how: str) -> Placement:
    placement = base.locate(grid)
    if placement is None or not placement.is_aligned:
        raise MsanError(
            f"{path} ({grid}) does not align with {base_path} ({base}), so they cannot be {how}. "
            "Warp them to one grid first."
        )
    return placement


def _within(scenes: Sequence[Scene], bounds: Bounds) -> list[Scene]:
    boxes = {scene: scene.grid.covering(bounds) for scene in scenes}
    outside = [scene.source.path for scene, box in boxes.items() if not box.area]
    if len(outside) == len(scenes):
        raise MsanError(f"--bounds lie outside {outside[0]}: {scenes[0].grid}. Give them in the raster's CRS.")
    if outside:
        log.info("Skipped, outside --bounds: %s", ", ".join(outside))
    return [scene.cropped(box) for scene, box in boxes.items() if box.area]
