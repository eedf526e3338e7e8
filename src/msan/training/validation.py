"""Judge a model on the imagery kept aside: reduce it, restore it, and compare with bicubic."""

import numpy as np
import torch
from torch import Tensor

from msan.model import Model
from msan.sensor import bicubic
from msan.training.exemplars import Pair
from msan.training.losses import Step
from msan.training.patches import cut_batch
from msan.training.setup import Setup

COARSE_SIDE = 48
AT_ONCE = 8
ERROR_FLOOR = 1e-6  # keeps the gain finite on a flat patch


class Validation:
    def __init__(self, model: Model, setup: Setup) -> None:
        self._model = model
        imagery, rng = setup.imagery, np.random.default_rng(0)
        self._pairs: list[Pair] = []
        for scale in sorted(set(setup.recipe.scales), reverse=True):
            side = min(COARSE_SIDE * scale, imagery.side)
            for start in range(0, len(imagery.kept_aside), AT_ONCE):
                chunks = imagery.kept_aside[start : start + AT_ONCE]
                batch = cut_batch(chunks, side, scale, rng, setup.processes.device)
                self._pairs.append(Step(model, setup.recipe, batch, rng).pair)

    def gain(self) -> float:
        """Mean PSNR over bicubic's, in dB."""
        gains = []
        for pair in self._pairs:
            plain, ours = (
                (result - pair.fine).where(pair.valid, 0).div(pair.unit).square().mean((2, 3))
                for result in self._results(pair)
            )
            gains.append(10 * ((plain + ERROR_FLOOR) / (ours + ERROR_FLOOR)).log10())
        return float(torch.cat(gains).mean())

    def picture(self) -> Tensor:
        """A few patches as rows of bicubic, the model's result and the reference."""
        pair = self._pairs[0]
        return torch.cat(list(torch.cat([*self._results(pair), pair.fine], 3)[:4]), 1).clamp(0, 1)

    @torch.no_grad()
    def _results(self, pair: Pair) -> tuple[Tensor, Tensor]:
        return bicubic(pair.coarse, pair.sensor.scale), self._model(pair.coarse, pair.sensor, pair.contrast).fine
