"""Pair a finished result with its reference."""

from collections.abc import Sequence

from msan.errors import MsanError
from msan.evaluation.view import View
from msan.raster import Scene


def namesake(scene: Scene, references: Sequence[Scene]) -> Scene:
    matches = [reference for reference in references if reference.source.name == scene.source.name]
    if len(matches) != 1:
        raise MsanError(f"{scene.source.path} needs one reference named {scene.source.name}, not {len(matches)}.")
    return matches[0]


def overlapping(scene: Scene, reference: Scene, scale: int) -> tuple[View, View]:
    """A finished result, ours or any tool's, and its reference, over the area that they share."""
    name = scene.source.path
    if len(scene.layers) > 1 or len(reference.layers) > 1:
        raise MsanError(f"The bands of {name} or of its reference differ in pixel size. Choose --bands of one size.")
    ours, theirs = View.of(scene.layers[0]), View.of(reference.layers[0])
    if len(ours.numbers) != len(theirs.numbers):
        raise MsanError(f"{name} has {len(ours.numbers)} imagery bands and its reference has {len(theirs.numbers)}.")

    if scene.grid.transform and reference.grid.transform:
        placement = reference.grid.locate(scene.grid)
        place = placement.footprint(ours.box) if placement and placement.is_aligned and placement.ratio == 1 else None
    else:  # tools crop to a multiple of the scale
        same_size = all(abs(a - b) < scale for a, b in zip(ours.box.shape, theirs.box.shape, strict=True))
        place = ours.box if same_size else None
    if not place or not (common := place & theirs.box).area:
        raise MsanError(f"{name} ({scene.grid}) is not on the grid of {reference.source.path} ({reference.grid}).")
    return ours.cropped(common.relative_to(place)), theirs.cropped(common)
