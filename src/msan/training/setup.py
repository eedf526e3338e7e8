"""What a run learns from and with. It is gathered before the first step, and never changes."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from msan.calibration import Calibrator
from msan.errors import MsanError
from msan.metrics.vgg import VGG
from msan.raster import Scene
from msan.training.guided_exemplars import GuidedExemplars
from msan.training.imagery import Imagery
from msan.training.losses import NEED_VGG
from msan.training.process_group import ProcessGroup
from msan.training.recipe import Recipe, Stage


@dataclass(frozen=True)
class Setup:
    recipe: Recipe
    imagery: Imagery
    references: Imagery | None
    vgg: VGG | None
    seed: int
    processes: ProcessGroup
    adapting: bool  # a trained model, rather than starting from nothing
    guided: GuidedExemplars | None = None  # for a network that takes guides

    def patch(self, stage: Stage) -> int:
        return min(stage.patch or self.recipe.patch, self.imagery.side)


def reference_imagery(recipe: Recipe, scenes: Sequence[Scene], imagery: Imagery) -> Imagery:
    """The unpaired sharp images that are as large as an enlarged patch of `imagery`."""
    patch = max(stage.patch or recipe.patch for stage in recipe.active.values() if stage.losses.pdc)
    side = min(patch, imagery.side) * max(recipe.scales)
    if not (large := [scene for scene in scenes if min(scene.grid.box.shape) >= side]):
        raise MsanError(f"References must be at least {side} x {side} pixels. Give larger ones.")
    return Imagery(large, Calibrator(estimate=False), imagery.group_size, side, keep_aside=False)


def needed_vgg(recipe: Recipe, device: torch.device, precision: torch.dtype) -> VGG | None:
    if not (losses := sorted(NEED_VGG & recipe.losses)):
        return None
    vgg = VGG(recipe.vgg.weights).to(device, precision)
    layers = {"pcc1": [recipe.vgg.deep], "pcc2": [recipe.vgg.shallow], "exemplar_features": recipe.vgg.layers}
    vgg.require([layer for loss in losses for layer in layers[loss]])
    return vgg
