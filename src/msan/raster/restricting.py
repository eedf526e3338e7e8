"""Scenes with some ground hidden, or cut to an area."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from msan.raster.area import SURROUNDINGS, Area
from msan.raster.masks import Mask, Outside, check_reaches, placed_mask, read_mask
from msan.raster.readers.file import FileReader
from msan.raster.readers.masked import MaskedReader
from msan.raster.scene import Scene
from msan.raster.storage import Storage

log = logging.getLogger(__name__)


def masked(scene: Scene, masks: Sequence[Mask]) -> Scene:
    """Layers get masks of different names, since a coarser one loses a wider rim."""
    has_nodata = Storage(scene.bands).nodata is not None
    layers = [
        replace(layer, reader=MaskedReader(layer.reader, masks, None if has_nodata else f"mask {number}"))
        for number, layer in enumerate(scene.layers)
    ]
    return replace(scene, layers=layers, guides=[MaskedReader(guide, masks) for guide in scene.guides])


def with_mask_file(scenes: Sequence[Scene], name: str) -> list[Scene]:
    source = read_mask(name)
    if isinstance(source, FileReader):
        check_reaches(source, [scene.grid for scene in scenes])
        note = f"ground where {source.name} is not zero is left out (--mask)"
    else:
        note = f"ground inside the polygons of {source.name} is left out (--mask)"

    def with_mask(scene: Scene) -> Scene:
        scene = masked(scene, [placed_mask(source, scene.grid)])
        return replace(scene, files=[*scene.files, source], notes=[*scene.notes, note])

    return _each(scenes, with_mask)


def within(scenes: Sequence[Scene], area: Area, with_surroundings: bool) -> list[Scene]:
    """Those that the area reaches, cut to it."""
    outside = [scene for scene in scenes if not area.box_on(scene.grid).area]
    if len(outside) == len(scenes):
        raise area.misses(scenes[0].source.path, scenes[0].grid)
    if outside:
        log.info("Skipped, outside %s: %s", area.option, ", ".join(scene.source.path for scene in outside))

    def sampled_nearby(scene: Scene) -> Scene:
        box = area.surroundings_on(scene.grid) if with_surroundings else area.box_on(scene.grid)
        scene = replace(scene, layers=[layer.sampled_in(box) for layer in scene.layers])
        if not area.outline:
            return scene
        outline = area.outline.on(scene.grid)
        nearby = outline.grown(SURROUNDINGS * scene.grid.pixel_area**0.5) if with_surroundings else outline
        return replace(masked(scene, [Outside(nearby)]), outline=outline, files=[*scene.files, area.outline])

    inside = [scene for scene in scenes if scene not in outside]
    # With --bounds alone, a plain raster's result is that part of a whole run.
    inside = _each(inside, lambda scene: sampled_nearby(scene) if area.outline or scene.source.product else scene)
    return [scene.cropped(area.box_on(scene.grid)) for scene in inside]


def _each(scenes: Sequence[Scene], change: Callable[[Scene], Scene]) -> list[Scene]:
    """Their mosaic is changed too, and they go on sharing it."""
    changed = cache(change)
    return [replace(change(scene), mosaic=scene.mosaic and changed(scene.mosaic)) for scene in scenes]
