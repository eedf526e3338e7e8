"""The generator as the paper uses it."""

from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from msan.model.card import Card
from msan.model.generator import Generator
from msan.model.networks import ALL_BANDS, Estimate, Model, blended
from msan.sensor import Sensor, bicubic
from msan.sensor.filters import BICUBIC_RADIUS, mirror
from msan.sensor.margins import NO_MARGINS, Margins


class Published(Model):
    """MSAN as published: the generator alone, on mean-subtracted input. It ignores the sensor.

    The input is mirrored beyond its edges. Zeros there would spoil each phase of the pixel shuffle differently, and
    training would mend that by bending the phases apart everywhere, which shows as a grid.
    """

    has_uncertainty = uses_sensor = False
    mean: Tensor

    def __init__(self, card: Card) -> None:
        super().__init__(card)
        self.generator = Generator(card.size, card.bands, card.bands, card.scales, bias=True)
        self.register_buffer("mean", torch.full((card.bands, 1, 1), 0.5))
        self.margin = BICUBIC_RADIUS
        self.halo = self.generator.halo
        self.register_load_state_dict_pre_hook(_without_margin_unless_stored)
        self._start_as_bicubic()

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
        padded = mirror(coarse - self.mean, self.margin)
        # The image itself passes through the head and the tail, so they stay in float32.
        first = self.generator.head(padded.contiguous(memory_format=torch.channels_last))
        with self._autocast():
            features = self.generator.features(first)
        fine = self.generator.image(features, sensor.scale, outputs)
        with_mirror = Margins(*(margin + self.margin for margin in margins))
        fine = with_mirror.trim(fine, 0, sensor.scale) + self.mean[outputs]
        return Estimate(blended(coarse, fine, strength, outputs, sensor.scale, margins))

    def centre_on(self, images: Iterable[Tensor]) -> None:
        self.mean[:, 0, 0] = torch.stack([image.mean((1, 2)) for image in images]).mean(0)

    def get_extra_state(self) -> Tensor:
        """The margin is stored with the weights, which suit only the edges they learnt on."""
        return torch.tensor(self.margin)

    def set_extra_state(self, state: Tensor) -> None:
        self.margin = BICUBIC_RADIUS if state else 0

    @torch.no_grad()
    def _start_as_bicubic(self) -> None:
        """The head copies each band at five shifts, from which the tail reaches all 5 x 5 bicubic taps."""
        generator = self.generator
        for parameter in (*generator.fuse.parameters(), *generator.tails.parameters()):
            parameter.zero_()
        shifts = [(1, 1), (0, 0), (0, 2), (2, 0), (2, 2)]
        for parameter in generator.head.parameters():
            parameter[: self.bands * len(shifts)] = 0
        for scale in self.card.scales:
            # Bicubic's answer to each of 25 impulses gives the taps of each output phase.
            centre = slice(4 * scale, 5 * scale)
            impulses = F.pad(torch.eye(25).view(25, 1, 5, 5), (2, 2, 2, 2))
            taps = bicubic(impulses, scale)[..., centre, centre].reshape(5, 5, -1).permute(2, 0, 1).clone()
            tail = generator.get_parameter(f"tails.{scale}.weight").unflatten(0, (self.bands, -1))
            for n, (row, column) in enumerate(shifts):
                for band in range(self.bands):
                    generator.head.weight[n * self.bands + band, band, row, column] = 1
                    tail[band, :, n * self.bands + band] = taps[:, row : row + 3, column : column + 3]
                taps[:, row : row + 3, column : column + 3] = 0


def _without_margin_unless_stored(_: Model, weights: dict[str, Tensor], prefix: str, *__: Any) -> None:
    """Models from release 0.1 learnt with zeros beyond the edges."""
    weights.setdefault(f"{prefix}_extra_state", torch.tensor(0))
