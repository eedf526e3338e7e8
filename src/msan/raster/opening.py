"""From sources to scenes: open the files, stack the chosen bands, join a mosaic's tiles, add guides, mask, and cut."""

import logging
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, reduce
from pathlib import Path, PurePath

from msan.errors import MsanError, OnlyClassesError
from msan.files import StrPath
from msan.options import Reading
from msan.raster.area import Area
from msan.raster.discover import Source, discover
from msan.raster.grid import Box, Grid, Placement
from msan.raster.guides import guides_for
from msan.raster.reader import Reader
from msan.raster.readers.file import FileReader
from msan.raster.readers.mosaic import MosaicReader, MosaicTileReader, Tile
from msan.raster.readers.stack import StackedBand, StackReader
from msan.raster.restricting import masked, with_mask_file, within
from msan.raster.scene import Layer, Scene
from msan.raster.selection import select

log = logging.getLogger(__name__)


def open_scenes(
    sources: Sequence[Source],
    reading: Reading,
    on_error: Callable[[MsanError], None] | None = None,
    with_surroundings: bool = False,
) -> list[Scene]:
    """A scene for each source. Given `on_error`, one of several that cannot be used goes there and the rest go on.

    `with_surroundings` keeps the ground near an --aoi readable, for a caller that cuts its results to the outline.
    """
    scenes, sources, area = [], as_tiles(sources, reading), Area.of(reading)
    only_classes: list[OnlyClassesError] = []
    for source in sources:
        try:
            scenes.append(_open(source, reading, area))
        except MsanError as error:
            if isinstance(error, OnlyClassesError) and source.from_folder:
                only_classes.append(error)
            elif on_error and len(sources) > 1:
                on_error(error)
            else:
                raise
    if only_classes and len(only_classes) == len(sources):
        raise only_classes[0]
    if only_classes:
        log.info("Skipped, as only classes or flags: %s", ", ".join(error.path for error in only_classes))
    if not scenes:
        return []
    scenes = _as_mosaic(scenes) if reading.mosaic else scenes
    scenes = _guided(scenes, reading, area if reading.aoi else None) if reading.guide else scenes
    scenes = with_mask_file(scenes, reading.mask) if reading.mask else scenes
    return within(scenes, area, with_surroundings) if area else scenes


def as_tiles(sources: Sequence[Source], reading: Reading) -> list[Source]:
    """With both --stack and --mosaic, the files of each folder are one tile, which takes the folder's name."""
    if not (reading.stack and reading.mosaic):
        return list(sources)
    folders: dict[Path, list[Source]] = defaultdict(list)
    for member in (member for source in sources for member in source.members or [source]):
        folders[Path(member.path).absolute().parent].append(member)
    return [Source(files[0].address, PurePath(folder.name), members=files) for folder, files in folders.items()]


def open_scene(path: StrPath) -> Scene:
    return _open(discover(path)[0], Reading(), None)


def _open(source: Source, reading: Reading, area: Area | None) -> Scene:
    selection = select(source, reading, area)
    if all(member.band.role != "imagery" for member in selection.chosen):
        raise OnlyClassesError(source.path, next((n for n in reading.bands or [] if isinstance(n, int)), 1))

    order = [member.reader for member in selection.chosen]
    grid, layers = _stacked(sorted((f for f in selection.files if f in order), key=order.index), selection.chosen)
    left_out = [[member for member in selection.left_out if member.reader is file] for file in selection.files]
    unwritten = [StackReader.aligned(members[0].reader.grid, members) for members in left_out if members]
    guides = [reader for reader in unwritten if any(guides_for(layer.reader.grid, [reader]) for layer in layers)]
    files, tags, notes = selection.files, selection.tags, selection.notes
    scene = Scene(source, grid, layers, files, tags, notes, instrument=selection.instrument, guides=guides)
    if not selection.clouds:
        return scene
    return replace(masked(scene, selection.clouds), notes=[*notes, "what the cloud mask marks is left out"])


def _guided(scenes: Sequence[Scene], reading: Reading, area: Area | None) -> list[Scene]:
    """With the user's guides, or with none at all."""
    sources = [] if reading.guide in (None, "none") else discover(reading.guide or [])
    files = [FileReader(source, "none" if reading.nodata == "none" else None, {}, area) for source in sources]
    for file in files:
        if not any(guides_for(layer.reader.grid, [file]) for scene in scenes for layer in scene.layers):
            raise MsanError(
                f"{file.name} ({file.grid}) cannot guide {scenes[0].source.path} ({scenes[0].grid}). A guide is "
                "imagery of the same ground, in the same CRS, with pixels of half the size or less. Warp it if need be."
            )

    @cache  # the tiles of a mosaic go on sharing it
    def guided(scene: Scene) -> Scene:
        scene = replace(scene, mosaic=scene.mosaic and guided(scene.mosaic))
        if not files:
            return replace(scene, guides=(), is_guided=False)
        return replace(scene, files=[*scene.files, *files], guides=[*scene.guides, *files])

    return [guided(scene) for scene in scenes]


def _stacked(files: Sequence[FileReader], bands: Sequence[StackedBand]) -> tuple[Grid, list[Layer]]:
    """The finest grid among the files, over their common extent, and a layer for each lattice of pixels."""
    finest = min(files, key=lambda file: file.grid.pixel_area)
    placements = {file: _placed(file.grid, file.name, finest.grid, finest.name, "stacked") for file in files}
    common = reduce(operator.and_, (placement.footprint(file.grid.box) for file, placement in placements.items()))
    if not common.area:
        raise MsanError("The stacked files have no area in common. For adjacent tiles, use --mosaic.")

    lattices: dict[Reader, dict[Reader, Box]] = {}  # by the first file of each: where all its files lie on that one
    for file in files:
        first = next((first for first in lattices if _box_on(first.grid, file.grid)), file)
        lattices.setdefault(first, {})[file] = _box_on(first.grid, file.grid) or file.grid.box
    layers = []
    for base, boxes in lattices.items():
        positions = [position for position, band in enumerate(bands) if band.reader in boxes]
        shared = reduce(operator.and_, boxes.values())
        members, grid = [bands[position] for position in positions], base.grid.cropped(shared)
        reader = StackReader(grid, members, {file: box.relative_to(shared) for file, box in boxes.items()})
        layers.append(Layer(reader, positions, finest.grid.locate(grid) or Placement(), grid.box).cropped(common))
    crs = next((file.grid.crs for file in files if file.grid.crs), None)  # some subdatasets leave it out
    return replace(finest.grid.cropped(common), crs=crs), layers


def _box_on(base: Grid, grid: Grid) -> Box | None:
    """Where a grid lies on another, if their pixels coincide."""
    placement = base.locate(grid)
    return placement.footprint(grid.box) if placement and placement.is_aligned and placement.ratio == 1 else None


def _placed(grid: Grid, path: str, base: Grid, base_path: str, how: str) -> Placement:
    if (placement := base.locate(grid)) is None:
        raise MsanError(
            f"{path} ({grid}) does not align with {base_path} ({base}), so they cannot be {how}. "
            "Warp them to one grid first."
        )
    return placement


def _as_mosaic(scenes: Sequence[Scene]) -> list[Scene]:
    """The same scenes, with each layer and each guide reading its halo from its like in the others."""
    first = scenes[0]
    readers = [[*(layer.reader for layer in scene.layers), *scene.guides] for scene in scenes]
    boxes = [_boxes_in_mosaic(scene, own, first, readers[0]) for scene, own in zip(scenes, readers, strict=True)]
    wholes, tiles = [], []
    for alike, places in zip(zip(*readers, strict=True), zip(*boxes, strict=True), strict=True):
        extent = reduce(operator.or_, places)
        members = [Tile(reader, box.relative_to(extent)) for reader, box in zip(alike, places, strict=True)]
        wholes.append(whole := MosaicReader(alike[0].grid.cropped(extent), alike[0].bands, members))
        tiles.append([MosaicTileReader(tile, whole) for tile in members])

    count = len(first.layers)
    grid = min((whole.grid for whole in wholes[:count]), key=lambda grid: grid.pixel_area)
    layers = [
        Layer(whole, layer.positions, grid.locate(whole.grid) or Placement(), whole.grid.box)
        for layer, whole in zip(first.layers, wholes, strict=False)
    ]
    files = [file for scene in scenes for file in scene.files]
    source = Source("the mosaic", PurePath("the mosaic"))
    mosaic = Scene(source, grid, layers, files, instrument=first.instrument, guides=wholes[count:])
    return [
        replace(
            scene,
            layers=[replace(layer, reader=reader) for layer, reader in zip(scene.layers, own, strict=False)],
            guides=own[count:],
            mosaic=mosaic,
        )
        for scene, own in zip(scenes, zip(*tiles, strict=True), strict=True)
    ]


def _boxes_in_mosaic(scene: Scene, readers: Sequence[Reader], first: Scene, bases: Sequence[Reader]) -> list[Box]:
    """Where each of a scene's readers lies on its like in the first scene."""
    _placed(scene.grid, scene.source.path, first.grid, first.source.path, "in one mosaic")
    ours, theirs = ([[(b.role, b.dtype) for b in reader.bands] for reader in each] for each in (readers, bases))
    boxes = [box for base, reader in zip(bases, readers, strict=False) if (box := _box_on(base.grid, reader.grid))]
    if ours != theirs or len(boxes) < len(readers) or not scene.grid.transform:
        raise MsanError(
            f"{scene.source.path} and {first.source.path} cannot be in one mosaic: its tiles must be georeferenced "
            "on one grid, with the same pixel size, bands and data type."
        )
    return boxes
