"""The guided network: it weighs the closed form's estimates of a band's detail, pixel by pixel, and corrects them."""

import math

import torch
from torch import Tensor, nn

from msan.model.card import Card
from msan.model.generator import Generator, shuffle
from msan.model.networks import ALL_BANDS, Estimate, Model
from msan.model.uncertainty import UncertaintyHead
from msan.sensor import Sensor, bicubic, bicubic_reduction, filters
from msan.sensor.filters import BICUBIC_RADIUS, block_means, by_rows, high_pass, spread
from msan.sensor.injection import NEAR, PROJECTION_RADIUS, QUIET, WELL_EXPLAINED, Injections, Projection

# The generator sees and gives detail at this scale whatever the ratio, so that one set of weights serves them all.
INNER_SCALE = 2
INPUTS, CONDITIONS, HIDDEN = 16, 9, 32
# A weight for the guides' detail and a residual at the inner scale, then weights for the local regression's detail and
# for the unguided result's, and three planes that correct the band.
OUTPUTS = [INNER_SCALE**2, INNER_SCALE**2, 1, 1, 1, 1, 1]
SMALL = 0.3  # the size of a correction, as a share of what it corrects
TRANSFER_AT = torch.tensor([0.25, 0.5, 0.75])  # cycles per coarse pixel
FOCUS_RADIUS = 3  # fine pixels
# Nearly all products with this ratio are commercial, and their processors sharpen them, so the network does too.
SHARPENED_RATIO = 4


class Guided(Model):
    """One band at a time. It sees guides only through their fit to the band, so any number of any sensor will do."""

    has_uncertainty = uses_sensor = takes_guides = True

    def __init__(self, card: Card) -> None:
        super().__init__(card)
        width = card.size.width
        self.generator = Generator(card.size, INPUTS, sum(OUTPUTS), (1,), bias=True)
        self.conditions = nn.Sequential(nn.Linear(CONDITIONS, HIDDEN), nn.SiLU())
        self.offsets, self.focus = nn.Linear(HIDDEN, width), nn.Linear(HIDDEN, FOCUS_RADIUS)
        self.uncertainty = UncertaintyHead(width, 1, (INNER_SCALE,))
        for parameter in (*self.generator.tails.parameters(), *self.focus.parameters()):
            nn.init.zeros_(parameter)
        before, after = BICUBIC_RADIUS + NEAR.radius, 1 + PROJECTION_RADIUS + math.ceil(FOCUS_RADIUS / 2)
        self.halo = before + self.generator.halo + after

    def guided(self, injections: Injections, projection: Projection, with_error: bool = False) -> Estimate:
        band, detail, local, evidence, _, agreement, fit, unguided = injections
        (explained, certainty), sensor, scale = fit.split(1, 1), projection.sensor, projection.sensor.scale
        conditions, counts = self._conditions(sensor, fit), explained < WELL_EXPLAINED
        alone = None if unguided is None else (unguided - bicubic(band, scale)) * counts

        inputs, amplitude = self._inputs(injections, alone, scale)
        with self._autocast():
            features = self.generator.features(
                self.generator.head(inputs).add_(self.offsets(conditions)[..., None, None])
            )
            outputs = self.generator.tails["1"](features)
        outputs = outputs.to(torch.float32, memory_format=torch.contiguous_format)
        weight, residual, of_local, of_alone, doubt, belief, other = outputs.split(OUTPUTS, 1)

        weight, residual = (
            _rescaled(shuffle(planes, INNER_SCALE), INNER_SCALE, scale)
            for planes in (1 + SMALL * weight, residual * (SMALL * amplitude))
        )
        weighed = by_rows(residual.addcmul(weight, detail), scale).addcmul(
            by_rows(local, scale), spread(of_local, scale)
        )
        # The sensor was only measured, so the network has a say in what is seen too. Brightness it cannot change.
        seen, correction = band, (belief * evidence[:, 1:2]).addcmul(other, amplitude)
        if unguided is not None and alone is not None:
            weighed = weighed.addcmul(by_rows(alone, scale), spread(1 - explained + SMALL * of_alone, scale))
            mismatch = (sensor.reduce(unguided) - band) * counts
            seen, correction = (
                band + (1 - certainty) * (1 - explained) * mismatch,
                correction + doubt * mismatch / SMALL,
            )
        seen = seen.add(high_pass(correction), alpha=SMALL)
        fine = self._focused(projection.onto(seen, weighed.flatten(2, 3)), conditions)
        if not with_error:
            return Estimate(fine)
        inner, unit = SMALL * _rescaled(fine, scale, INNER_SCALE), bicubic(amplitude, INNER_SCALE).clamp(min=QUIET)
        error = self.uncertainty(features, inner, 1 - agreement, SMALL**2 * unit, INNER_SCALE, ALL_BANDS)
        return Estimate(fine, _rescaled(error, INNER_SCALE, scale).abs() * (scale / INNER_SCALE) ** 0.5)

    def _inputs(self, injections: Injections, alone: Tensor | None, scale: int) -> tuple[Tensor, Tensor]:
        """Detail counts relative to its local amplitude, which is returned too."""
        evidence, detail = injections.evidence, injections.detail
        amplitude = NEAR.mean(evidence[:, :1].abs() + block_means(detail.abs(), scale)) + QUIET
        guides = _phases(_rescaled(detail, scale, INNER_SCALE))
        own = (
            [torch.zeros_like(amplitude)] * len(guides)
            if alone is None
            else _phases(_rescaled(alone, scale, INNER_SCALE))
        )
        local = block_means(injections.local.abs(), scale)
        levels = [amplitude.log().clamp(max=3) / 2, injections.brightness, 1 - injections.agreement]
        inputs = torch.cat([evidence[:, 1:] / SMALL, local / SMALL, evidence[:, :1], *guides, *own, *levels], 1)
        inputs[:, :-4].div_(amplitude).clamp_(-8, 8)
        return inputs.to(self.precision).contiguous(memory_format=torch.channels_last), amplitude

    def _conditions(self, sensor: Sensor, fit: Tensor) -> Tensor:
        share, certainty = fit.flatten(1).split(1, 1)
        optics = torch.cat([sensor.transfer(TRANSFER_AT)[:, 0], sensor.blur, sensor.aliasing], 1).expand(len(share), -1)
        optics = 6 * (optics - optics.new_tensor([0.8, 0.35, 0.05, 0.33, 0.45]))
        trained = sensor.scale if sensor.scale <= SHARPENED_RATIO else SHARPENED_RATIO - 1
        ratio = torch.full_like(share, math.log2(trained / INNER_SCALE))
        unexplained = 1 + (1.01 - share).log() / 2
        return self.conditions(torch.cat([optics, ratio, unexplained, share < WELL_EXPLAINED, 1 - certainty], 1))

    def _focused(self, fine: Tensor, conditions: Tensor) -> Tensor:
        """A learnt filter: a wide kernel hints that the guides are softer than the goal, and a narrow one sharper."""
        side = self.focus(conditions)[:, None] / 20
        return filters.reduce(fine, torch.cat([side.flip(-1), 1 - 2 * side.sum(-1, keepdim=True), side], -1), 1)


def _phases(inner: Tensor) -> list[Tensor]:
    return [
        inner[..., row::INNER_SCALE, column::INNER_SCALE] for row in range(INNER_SCALE) for column in range(INNER_SCALE)
    ]


def _rescaled(image: Tensor, scale: int, wanted: int) -> Tensor:
    common = math.gcd(scale, wanted)
    image = image if wanted == common else bicubic(image, wanted // common)
    return image if scale == common else bicubic_reduction(image, scale // common)
