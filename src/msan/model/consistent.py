"""The generator behind the consistency step."""

from functools import cached_property

import torch
from torch import Tensor, nn

from msan.model.card import Card
from msan.model.generator import Generator
from msan.model.int8 import AMPLITUDE_RADIUS, MIN_SCALE, Int8Features, levelled, probe
from msan.model.networks import ALL_BANDS, Estimate, Model, blended
from msan.model.uncertainty import UncertaintyHead
from msan.sensor import Sensor, contrast_of
from msan.sensor.filters import BICUBIC_RADIUS, dilate, high_pass
from msan.sensor.margins import NO_MARGINS, Margins
from msan.sensor.operator import CONSISTENCY_RADIUS, EQUALISER_RADIUS

# The generator sees no band's detail as more than this many times the weakest band's, both counted in contrasts.
# So a fire or a stand-in value in one band cannot swamp the others.
MAX_IMBALANCE = 3

INPUT_HALO = EQUALISER_RADIUS + 2 + AMPLITUDE_RADIUS  # what the generator's inputs take
DETAIL_HALO = BICUBIC_RADIUS + CONSISTENCY_RADIUS + BICUBIC_RADIUS  # and what the consistency step takes of its detail
TAIL_HALO = 1 + DETAIL_HALO


class Consistent(Model):
    """Detail from the generator, on a bicubic base that the consistency step settles.

    The generator sees only local differences and has no biases. So offsetting or scaling a
    neighbourhood does just that to its result, in dark water as on bright cloud.
    """

    has_uncertainty = uses_sensor = True

    def __init__(self, card: Card) -> None:
        super().__init__(card)
        width, bands = card.size.width, card.bands
        self.generator = Generator(card.size, 3 * bands, bands, card.scales, bias=False)
        last = nn.Linear(width, 2 * width)
        self.gains = nn.Sequential(nn.Linear(3 * bands + 1, width), nn.SiLU(), last)
        self.uncertainty = UncertaintyHead(width, bands, card.scales)
        for parameter in (*last.parameters(), *self.generator.tails.parameters()):
            nn.init.zeros_(parameter)
        self.halo = INPUT_HALO + self.generator.halo + DETAIL_HALO

    def forward(
        self,
        coarse: Tensor,
        sensor: Sensor,
        contrast: Tensor,
        with_error: bool = False,
        strength: Tensor | None = None,
        outputs: slice = ALL_BANDS,
        margins: Margins = NO_MARGINS,
    ) -> Estimate:
        unit, scale = contrast[..., None, None], sensor.scale
        equalised = sensor.equalise(coarse)
        inputs = _inputs(coarse, equalised, sensor, unit, strength)
        early, late = self._gains(sensor, coarse.shape[:2])
        int8 = self._int8 if self.may_use_int8 and scale >= MIN_SCALE else None
        features = self._features(inputs, early, late, margins, int8)
        with self._autocast():
            detail = self.generator.image(features, scale, outputs)

        unit, rest = unit[:, outputs], margins.at_most(TAIL_HALO)
        target = margins.trim(equalised[:, outputs], TAIL_HALO) / unit
        base = sensor.of_bands(outputs).consistent_base(detail, target) * unit
        fine = rest.bicubic(base, scale).addcmul_(rest.trim(detail, 0, scale), unit)
        fine = blended(coarse, fine, strength, outputs, scale, margins)
        if not with_error:
            return Estimate(fine)
        noise = margins.trim(sensor.noise[..., None, None].expand_as(coarse))
        return Estimate(fine, self.uncertainty(rest.trim(features), fine, noise, unit, scale, outputs))

    def _features(
        self, inputs: Tensor, early: Tensor, late: Tensor, margins: Margins, int8: Int8Features | None
    ) -> Tensor:
        """With `TAIL_HALO` of the margins."""
        halo = self.generator.halo + DETAIL_HALO
        if int8:
            inputs, amplitude = levelled(inputs, self.generator, self.bands)
        inputs = margins.trim(inputs, halo).contiguous(memory_format=torch.channels_last)
        with self._autocast():
            first = self.generator.head(inputs).mul_(early)
            features = int8(first) if int8 else self.generator.features(first)
        features = margins.at_most(halo).trim(features, TAIL_HALO) * late
        return features.mul_(margins.trim(amplitude, TAIL_HALO).to(features)) if int8 else features

    @cached_property
    def _int8(self) -> Int8Features | None:
        """None if this generator would lose too much by it."""
        coarse, sensor = probe(self.bands)
        inputs = _inputs(coarse, sensor.equalise(coarse), sensor, contrast_of(coarse)[..., None, None])
        early, _ = self._gains(sensor, coarse.shape[:2])
        first = self.generator.head(levelled(inputs, self.generator, self.bands)[0]) * early
        return Int8Features.unless_lossy(self.generator, first)

    def _gains(self, sensor: Sensor, shape: torch.Size) -> tuple[Tensor, ...]:
        """For the first features and for the last: how the generator adapts to the sensor and the scale."""
        settings = [2 * setting.expand(shape) for setting in (sensor.blur, sensor.aliasing, sensor.noise.sqrt())]
        conditions = torch.cat([*settings, torch.full_like(settings[0][:, :1], sensor.scale - 3)], 1)
        return (1 + self.gains(conditions)).view(shape[0], 2, -1, 1, 1).to(self.precision).unbind(1)


def _inputs(coarse: Tensor, equalised: Tensor, sensor: Sensor, unit: Tensor, strength: Tensor | None = None) -> Tensor:
    differences = torch.stack([high_pass(equalised), equalised - coarse]) / unit
    if strength is not None:  # a band that gets plain bicubic must not disturb the others
        differences = differences * (strength > 0)
    ceiling = MAX_IMBALANCE * (1 + dilate(differences[0].abs()).amin(1, keepdim=True))
    noise = sensor.noise[..., None, None].expand_as(coarse)
    return torch.cat([*(2 * differences.clamp(-ceiling, ceiling)), 4 * noise], 1)
