"""The generator behind the consistency step."""

import torch
from torch import Tensor, nn

from msan.model.card import Card
from msan.model.generator import Generator
from msan.model.networks import ALL_BANDS, Estimate, Model, blended
from msan.model.uncertainty import UncertaintyHead
from msan.sensor import Sensor, bicubic
from msan.sensor.filters import BICUBIC_RADIUS, dilate, high_pass
from msan.sensor.operator import CONSISTENCY_RADIUS, EQUALISER_RADIUS

# The generator sees no band's detail as more than this many times the weakest band's, both counted in contrasts.
# So a fire or a stand-in value in one band cannot swamp the others.
MAX_IMBALANCE = 3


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
        before, after = EQUALISER_RADIUS + 2, BICUBIC_RADIUS + CONSISTENCY_RADIUS + BICUBIC_RADIUS
        self.halo = before + self.generator.halo + after

    def forward(
        self,
        coarse: Tensor,
        sensor: Sensor,
        contrast: Tensor,
        with_error: bool = False,
        strength: Tensor | None = None,
        outputs: slice = ALL_BANDS,
    ) -> Estimate:
        unit, scale = contrast[..., None, None], sensor.scale
        equalised = sensor.equalise(coarse)
        noise = sensor.noise[..., None, None].expand_as(coarse)
        differences = torch.stack([high_pass(equalised), equalised - coarse]) / unit
        if strength is not None:  # a band that gets plain bicubic must not disturb the others
            differences = differences * (strength > 0)
        ceiling = MAX_IMBALANCE * (1 + dilate(differences[0].abs()).amin(1, keepdim=True))
        inputs = torch.cat([*(2 * differences.clamp(-ceiling, ceiling)), 4 * noise], 1)

        early, late = self._gains(sensor, coarse.shape[:2])
        with self._autocast():
            first = self.generator.head(inputs.contiguous(memory_format=torch.channels_last))
            features = self.generator.features(first.mul_(early)).mul_(late)
            detail = self.generator.image(features, scale, outputs)

        unit = unit[:, outputs]
        base = sensor.of_bands(outputs).consistent_base(detail, equalised[:, outputs] / unit) * unit
        fine = blended(coarse, bicubic(base, scale).addcmul_(detail, unit), strength, outputs, scale)
        return Estimate(fine, self.uncertainty(features, fine, noise, unit, scale, outputs) if with_error else None)

    def _gains(self, sensor: Sensor, shape: torch.Size) -> tuple[Tensor, ...]:
        """For the first features and for the last: how the generator adapts to the sensor and the scale."""
        settings = [2 * setting.expand(shape) for setting in (sensor.blur, sensor.aliasing, sensor.noise.sqrt())]
        conditions = torch.cat([*settings, torch.full_like(settings[0][:, :1], sensor.scale - 3)], 1)
        return (1 + self.gains(conditions)).view(shape[0], 2, -1, 1, 1).to(self.precision).unbind(1)
