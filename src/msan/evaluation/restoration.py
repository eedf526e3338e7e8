"""Judge a model without a reference: reduce the imagery, restore it as `upscale` would, and score it on itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from msan.calibration import BandCalibration, Optics
from msan.evaluation.native import agreement, overshoots
from msan.evaluation.scores import BandScores, Scores, score
from msan.evaluation.verdict import Trial
from msan.evaluation.view import View
from msan.inference import Plan
from msan.metrics import LPIPS
from msan.options import Overrides
from msan.raster import Box, Grid, Layer, Pixels, Reader, Scene, Storage
from msan.sensor import POINT_SAMPLING

Advance = Callable[[float], None]

MIN_COARSE = 4  # pixels a side


class ReducedReader(Reader):
    """What a sensor `scale` times coarser would have stored of a view, in the view's own data type."""

    def __init__(self, view: View, scale: int, blur: float) -> None:
        self._view, self._scale, self._blur = view, scale, blur
        self._storage = Storage(view.bands)
        self.grid = Grid(*view.box.filled(scale).shape)
        self.bands = [replace(band, dtype=self._storage.dtype) for band in view.bands]

    def read(self, window: Box, bands: Sequence[int]) -> Pixels:
        pixels = Pixels.blank(len(bands), window, self.dtype)
        view = replace(self._view, positions=[self._view.positions[band] for band in bands])
        for tile in window.tiles(view.tile // self._scale):
            values, valid = (planes.numpy() for planes in view.read_reduced(tile, self._scale, self._blur))
            pixels.paste(tile.within(window), Pixels(self._storage.encode(Pixels(values, valid)), valid))
        return pixels


class EnlargedReader(Reader):
    """What `upscale` would store for a plan, worked out as it is read."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self.bands = plan, plan.scene.bands
        self.grid = plan.scene.grid.cropped(plan.scene.grid.box, plan.scale)

    def read(self, window: Box, bands: Sequence[int]) -> Pixels:
        pixels = self._plan.read(window, bands).pixels
        return Pixels(Storage(self.bands).encode(pixels), pixels.valid)


@dataclass(frozen=True)
class Restoration:
    added_blur: float
    lpips: LPIPS | None

    def trial(self, plans: dict[str, Plan], layer: Layer, names: Sequence[str], advance: Advance) -> Trial:
        """Of bicubic and of each real plan, of which "model" is one, on a layer. Its guides are reduced with it."""
        real, view = plans["model"], View.of(layer)
        if can_be_reduced(layer, real.scale):
            view = view.cropped(view.box.filled(real.scale).enlarged(real.scale))
            reduced = self._reduced(real, view)
            copies = {method: _on_copy(plan, reduced, view.positions) for method, plan in plans.items()}
            scores = {
                method: self._scores(plan, view, names, advance if method == "model" else lambda fraction: None)
                for method, plan in ({"bicubic": copies["model"].bicubic()} | copies).items()
            }
            pairs = zip(view.positions, copies["model"].calibration.values(), strict=True)
            untested = {p + 1: why for p, copy in pairs if (why := _why_untested(real.calibration[p], copy))}
        else:
            blank = [BandScores(band=position + 1, name=names[position]) for position in view.positions]
            scores = {method: Scores(bands=blank).model_copy(deep=True) for method in ("bicubic", *plans)}
            untested = dict.fromkeys(view.numbers, "there are too few pixels to reduce")

        overshoot = overshoots(real, layer)
        for band in scores["model"].bands:
            band.overshoot = overshoot.get(band.band - 1)
        return Trial(scores, untested, agreement(real, layer))

    def _reduced(self, real: Plan, view: View) -> Scene:
        finer = real.scene.finer_than(view.layer) if real.scene.is_guided else []
        guides = [View.of(Layer.of(each.reader)).cropped(view.area.enlarged(each.ratio)) for each in finer]
        own, *readers = (ReducedReader(each, real.scale, self.added_blur) for each in (view, *guides))
        return replace(Scene.of(own, real.scene.source.path), guides=readers)

    def _scores(self, plan: Plan, truth: View, names: Sequence[str], advance: Advance) -> Scores:
        restored, coarse = View.of(Layer.of(EnlargedReader(plan))), View.of(plan.scene.layers[0])
        return score(restored, truth, names, plan.scale, self.lpips, coarse, self.added_blur, advance)


def can_be_reduced(layer: Layer, scale: int) -> bool:
    return min(layer.area.shape) >= MIN_COARSE * scale


def _on_copy(real: Plan, reduced: Scene, positions: Sequence[int]) -> Plan:
    """With the real run's decisions. The copy's blur and noise come from the reduction, so they are measured on it."""
    measured, calibration = real.settings.calibrator(Overrides())(reduced), {}
    for n, position in enumerate(positions):
        band, copy = real.calibration[position], measured[n]
        if copy.aliasing == POINT_SAMPLING:  # which a reduction never is
            copy = copy.with_optics(Optics(), "none")
        decisions = band.model_dump(include={"strength", "caution", "floor"})
        calibration[n] = copy.model_copy(update=decisions | {"guidance": copy.guidance if band.is_guided else None})
    return Plan(real.settings, reduced, calibration)


def _why_untested(real: BandCalibration, copy: BandCalibration) -> str | None:
    if real.is_guided:
        return None if copy.is_guided else "the real run is guided, but the reduced copy could not be matched to guides"
    return None if real.strength else f"the real run uses bicubic, because {real.caution or 'its calibration says so'}"
