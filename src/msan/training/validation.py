"""Judge a model on the imagery kept aside: reduce it, restore it, and compare with bicubic."""

import numpy as np
import torch
from torch import Tensor

from msan.model import Model
from msan.sensor import bicubic
from msan.training.guided_exemplars import cut_patches
from msan.training.losses import GuidedStep, Step
from msan.training.patches import cut_batch
from msan.training.setup import Setup

COARSE_SIDE = 48
AT_ONCE = 8
GUIDED_PATCHES = 4  # of each cell, since a patch shows one band
ERROR_FLOOR = 1e-6  # keeps the gain finite on a flat patch


class Validation:
    def __init__(self, model: Model, setup: Setup) -> None:
        imagery, rng = setup.imagery, np.random.default_rng(0)
        self._steps: list[Step] = []
        for scale in sorted(set(setup.recipe.scales), reverse=True):
            side = min(COARSE_SIDE * scale, imagery.side)
            for start in range(0, len(imagery.kept_aside), AT_ONCE):
                chunks = imagery.kept_aside[start : start + AT_ONCE]
                if setup.guided:
                    exemplars = [setup.guided.of(chunk, scale, rng) for chunk in chunks]
                    patches = cut_patches(exemplars * GUIDED_PATCHES, side, rng)
                    self._steps.append(GuidedStep(model, setup.recipe, *patches, rng))
                else:
                    batch = cut_batch(chunks, side, scale, rng, setup.processes.device)
                    self._steps.append(Step(model, setup.recipe, batch, rng))
        self._pairs = [step.pair for step in self._steps]  # drawn now, so that they depend on nothing later

    def gain(self) -> float:
        """Mean PSNR over bicubic's, in dB."""
        gains = []
        for step, pair in zip(self._steps, self._pairs, strict=True):
            plain, ours = (
                (result - pair.fine).where(pair.valid, 0).div(pair.unit).square().mean((2, 3))
                for result in _results(step)
            )
            gains.append(10 * ((plain + ERROR_FLOOR) / (ours + ERROR_FLOOR)).log10())
        return float(torch.cat(gains).mean())

    def picture(self) -> Tensor:
        """A few patches as rows of bicubic, the model's result and the reference."""
        step = self._steps[0]
        return torch.cat(list(torch.cat([*_results(step), step.pair.fine], 3)[:4]), 1).clamp(0, 1)


@torch.no_grad()
def _results(step: Step) -> tuple[Tensor, Tensor]:
    return bicubic(step.pair.coarse, step.pair.sensor.scale), step.restore(step.pair).fine
