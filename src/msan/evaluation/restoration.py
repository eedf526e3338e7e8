"""Judge a model without a reference: reduce the imagery, restore it as `upscale` would, and score it on itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from msan.calibration import Calibrator
from msan.errors import MsanError
from msan.evaluation.scores import Scores, score
from msan.evaluation.view import View
from msan.inference import Plan, Settings
from msan.metrics import LPIPS
from msan.raster import Box, Grid, Layer, Pixels, Reader, Scene, Storage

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
    settings: Settings
    calibrator: Calibrator
    added_blur: float
    lpips: LPIPS | None

    def scores(self, scene: Scene, view: View, advance: Callable[[float], None]) -> dict[str, Scores]:
        """Of bicubic and of the model, on one of the scene's views. Its guides are reduced with it."""
        scale, name = self.settings.scale, scene.source.path
        if min(view.box.filled(scale).shape) < MIN_COARSE:
            raise MsanError(f"{name} is too small to reduce: it takes {MIN_COARSE * scale} pixels a side.")
        view = view.cropped(view.box.filled(scale).enlarged(scale))
        reduced = Scene.of(ReducedReader(view, scale, self.added_blur), name)
        finer = scene.finer_than(view.layer) if scene.is_guided else []
        guides = [View.of(Layer.of(each.reader)).cropped(view.area.enlarged(each.ratio)) for each in finer]
        reduced = replace(reduced, guides=[ReducedReader(guide, scale, self.added_blur) for guide in guides])
        if self.calibrator.saved:  # its bands are numbered as the scene's
            calibration = {n: self.calibrator(scene)[position] for n, position in enumerate(view.positions)}
        else:
            calibration = self.calibrator(reduced)
        plan, coarse = Plan(self.settings, reduced, calibration), View.of(reduced.layers[0])

        def scored(plan: Plan, advance: Callable[[float], None]) -> Scores:
            restored = View.of(Layer.of(EnlargedReader(plan)))
            return score(restored, view, scale, self.lpips, coarse, self.added_blur, advance)

        return {"bicubic": scored(plan.bicubic(), lambda fraction: None), "model": scored(plan, advance)}
