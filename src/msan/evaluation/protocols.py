"""The two ways to come by a result and its reference."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from msan.calibration import BandCalibration, Calibrator
from msan.errors import MsanError
from msan.evaluation.scores import Scores, score
from msan.evaluation.view import View
from msan.inference import Job, Plan, Request
from msan.metrics import LPIPS
from msan.model import Model
from msan.options import Reading
from msan.raster import Box, Grid, Output, Pixels, Scene, close_files, open_scene

MIN_COARSE = 4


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
        place, ratio = reference.grid.locate(scene.grid) or (ours.box, 0)
    else:  # tools crop to a multiple of the scale
        place, ratio = (
            ours.box,
            all(abs(a - b) < scale for a, b in zip(ours.box.shape, theirs.box.shape, strict=True)),
        )
    common = place & theirs.box
    if ratio != 1 or not common.area:
        raise MsanError(f"{name} ({scene.grid}) is not on the grid of {reference.source.path} ({reference.grid}).")
    return ours.cropped(common.relative_to(place)), theirs.cropped(common)


@dataclass(frozen=True)
class Restoration:
    """Reduce imagery and restore it. Bicubic and the model both go through files, exactly as in `upscale`."""

    model: Model
    scale: int
    added_blur: float
    reading: Reading
    lpips: LPIPS | None
    folder: Path

    def scores(
        self,
        name: str,
        view: View,
        given: dict[int, BandCalibration] | None,
        advance: Callable[[float], None],
    ) -> dict[str, Scores]:
        box = view.box.filled(self.scale)
        if min(box.shape) < MIN_COARSE:
            raise MsanError(f"{name} is too small to reduce: it takes {MIN_COARSE * self.scale} pixels a side.")
        view = view.cropped(box.enlarged(self.scale))
        reduced = self._reduce(view, box)
        # What was decided about the source holds, and is not guessed again.
        as_written: Reading = {
            "nodata": "none" if reduced.nodata is None else reduced.nodata,
            "roles": {n + 1: "imagery" for n in range(len(view.numbers))},
        }
        coarse = open_scene(reduced.path, as_written)
        if given:
            calibration = {n: given[number - 1] for n, number in enumerate(view.numbers)}
        else:
            calibration = Calibrator({}, estimate=self.model.uses_sensor)(coarse)
        plan = Plan(Request(self.model, self.scale, self.reading), coarse, calibration)

        scores = {}
        for method, own in {"bicubic": plan.bicubic(), "model": plan}.items():
            restored = replace(reduced, path=self.folder / f"{method}.tif", grid=reduced.grid.cropped(box, self.scale))
            Job(own, restored).run(advance if method == "model" else lambda _: None)
            result = View.of(open_scene(restored.path, as_written).layers[0])
            scores[method] = score(result, view, self.scale, self.lpips, View.of(coarse.layers[0]), self.added_blur)
        close_files()
        return scores

    def _reduce(self, view: View, box: Box) -> Output:
        reduced = Output(view.bands, self.folder / "reduced.tif", Grid(*box.shape, None, None), {})
        with reduced.writing() as writer:
            for tile in box.tiles(view.tile // self.scale):
                values, valid = (part.numpy() for part in view.read_reduced(tile, self.scale, self.added_blur))
                writer.write(tile, range(len(values)), reduced.encode(Pixels(values, valid)))
                if reduced.has_mask:
                    writer.write_mask(tile, valid.max(0))
        return reduced
