"""The guided network: it weighs the closed form's estimates of a band's detail, pixel by pixel, and corrects them."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from msan.model.card import Card
from msan.model.generator import Generator
from msan.model.networks import Estimate, Model
from msan.model.uncertainty import UncertaintyHead
from msan.sensor import bicubic, bicubic_reduction
from msan.sensor.filters import BICUBIC_RADIUS, high_pass
from msan.sensor.injection import NEAR, PROJECTION_RADIUS, QUIET, Injections, Projection

# The generator sees and gives detail at this scale whatever the ratio, so that one set of weights serves them all.
INNER_SCALE = 2
CANDIDATES, COARSE_INPUTS, CONDITIONS = 4, 9, 7
SMALL = 0.3  # the size of a correction, as a share of what it corrects
TRANSFER_AT = torch.tensor([0.25, 0.5, 0.75])  # cycles per coarse pixel


class Guided(Model):
    """One band at a time. It sees guides only through their fit to the band, so any number of any sensor will do."""

    has_uncertainty = uses_sensor = takes_guides = True

    def __init__(self, card: Card) -> None:
        super().__init__(card)
        width, inputs = card.size.width, CANDIDATES * INNER_SCALE**2 + COARSE_INPUTS
        # A weight for each candidate and a residual, then three planes that correct the seen part.
        self.generator = Generator(card.size, inputs, CANDIDATES + 4, (INNER_SCALE,), bias=True)
        self.conditions = nn.Sequential(nn.Linear(CONDITIONS, width), nn.SiLU(), nn.Linear(width, width))
        self.uncertainty = UncertaintyHead(width, 1, (INNER_SCALE,))
        for parameter in self.generator.tails.parameters():
            nn.init.zeros_(parameter)
        self.halo = NEAR.radius + self.generator.halo + 2 * BICUBIC_RADIUS + PROJECTION_RADIUS

    def guided(self, injections: Injections, projection: Projection, with_error: bool = False) -> Estimate:
        unguided, details, evidence, brightness, mismatch, agreement, explained = injections
        scale, own = projection.sensor.scale, evidence[:, :1]
        alone, overall, wide, tight = details.split(1, 1)
        candidates = torch.cat([alone - wide, wide, (wide - overall) / SMALL, (tight - wide) / SMALL], 1)

        inner = F.pixel_unshuffle(_rescaled(candidates, scale, INNER_SCALE), INNER_SCALE)
        amplitude = NEAR.mean(own.abs() + inner.abs().mean(1, keepdim=True)) + QUIET
        relative = torch.cat([inner, own, evidence[:, 1:] / SMALL, mismatch / SMALL], 1) / amplitude
        inputs = torch.cat([relative.clamp(-8, 8), amplitude.log().clamp(max=3) / 2, brightness, 1 - agreement], 1)
        with self._autocast():
            first = self.generator.head(inputs.contiguous(memory_format=torch.channels_last))
            features = self.generator.features(first.add_(self._conditions(projection, explained)))
            outputs = SMALL * self.generator.image(features, INNER_SCALE, slice(None))

        weights, residual, coarse = outputs.split([CANDIDATES, 1, 3], 1)
        unit = bicubic(amplitude, INNER_SCALE).clamp(min=QUIET)
        weighed = (_rescaled(weights, INNER_SCALE, scale) * candidates).sum(1, keepdim=True)
        detail = explained * (wide - alone) + weighed + _rescaled(residual * unit, INNER_SCALE, scale)
        # The sensor was only measured, so the network has a say in what is seen too. Brightness it cannot change.
        belief, sharpening, other = F.avg_pool2d(coarse, INNER_SCALE).split(1, 1)
        seen = explained * mismatch + high_pass(belief * mismatch / SMALL + sharpening * own + other * amplitude)
        fine = unguided + detail + projection.lift(seen - projection.sensor.reduce(detail))
        if not with_error:
            return Estimate(fine)
        inner_fine = _rescaled(fine, scale, INNER_SCALE)
        error = self.uncertainty(features, SMALL * inner_fine, 1 - agreement, SMALL**2 * unit, INNER_SCALE, slice(None))
        return Estimate(fine, _rescaled(error, INNER_SCALE, scale).abs() * (scale / INNER_SCALE) ** 0.5)

    def _conditions(self, projection: Projection, explained: Tensor) -> Tensor:
        sensor, share = projection.sensor, explained.flatten(1)
        optics = torch.cat([sensor.transfer(TRANSFER_AT)[:, 0], sensor.blur, sensor.aliasing], 1).expand(len(share), -1)
        ratio = torch.full_like(share, math.log2(min(sensor.scale, 4) / INNER_SCALE))
        conditions = torch.cat(
            [4 * (optics - optics.new_tensor([0.8, 0.4, 0.1, 0.3, 0.4])), ratio, 1 + (1.01 - share).log() / 2], 1
        )
        return self.conditions(conditions)[..., None, None]


def _rescaled(image: Tensor, scale: int, wanted: int) -> Tensor:
    common = math.gcd(scale, wanted)
    image = image if wanted == common else bicubic(image, wanted // common)
    return image if scale == common else bicubic_reduction(image, scale // common)
