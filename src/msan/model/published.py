"""The generator as the paper uses it."""

from collections.abc import Iterable
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from msan.model.card import Card
from msan.model.generator import Generator, of_bands, shuffle
from msan.model.networks import ALL_BANDS, Estimate, Model, blended
from msan.sensor import Sensor
from msan.sensor.filters import BICUBIC_RADIUS, cubic, mirror, offsets
from msan.sensor.margins import NO_MARGINS, Margins

CURVATURE = [0.5, -1, 0.5]


class Published(Model):
    """MSAN as published: the generator alone, on mean-subtracted input. It ignores the sensor.

    The paper's losses hardly see a grid, so the phases of the pixel shuffle drift apart unless they are tied.
    And the input is mirrored, since zeros beyond its edges would spoil each phase differently, for training to mend
    at the cost of the rest.
    """

    has_uncertainty = uses_sensor = False
    mean: Tensor

    def __init__(self, card: Card) -> None:
        super().__init__(card)
        self.generator = Generator(card.size, card.bands, card.bands, card.scales, bias=True)
        self.register_buffer("mean", torch.full((card.bands, 1, 1), 0.5))
        self.avoids_grid = True
        self.halo = self.generator.halo
        self.register_load_state_dict_pre_hook(_as_in_release_0_1_unless_stored)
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
        mirrored = BICUBIC_RADIUS if self.avoids_grid else 0
        padded = mirror(coarse - self.mean, mirrored)
        # The image itself passes through the head and the tail, so they stay in float32.
        first = self.generator.head(padded.contiguous(memory_format=torch.channels_last))
        with self._autocast():
            features = self.generator.features(first)
        fine = self._image(features, sensor.scale, outputs)
        with_mirror = Margins(*(margin + mirrored for margin in margins))
        fine = with_mirror.trim(fine, 0, sensor.scale) + self.mean[outputs]
        return Estimate(blended(coarse, fine, strength, outputs, sensor.scale, margins))

    def centre_on(self, images: Iterable[Tensor]) -> None:
        self.mean[:, 0, 0] = torch.stack([image.mean((1, 2)) for image in images]).mean(0)

    def get_extra_state(self) -> Tensor:
        """Stored with the weights, which suit only the form that they learnt in."""
        return torch.tensor(int(self.avoids_grid))

    def set_extra_state(self, state: Tensor) -> None:
        self.avoids_grid = bool(state)

    def _image(self, features: Tensor, scale: int, bands: slice) -> Tensor:
        weight, bias = (
            of_bands(self.generator.get_parameter(f"tails.{scale}.{part}"), scale, bands) for part in ("weight", "bias")
        )
        if self.avoids_grid:
            weight, bias = _tied(weight, bias, scale)
        return shuffle(F.conv2d(features, weight, bias, padding=1), scale)

    @torch.no_grad()
    def _start_as_bicubic(self) -> None:
        """The head gives each band and its curvatures, from which the tail reaches all 5 x 5 bicubic taps."""
        generator = self.generator
        for parameter in (*generator.fuse.parameters(), *generator.tails.parameters()):
            parameter.zero_()
        for parameter in generator.head.parameters():
            parameter[: 4 * self.bands] = 0
        filters = torch.tensor([[0, 1, 0], CURVATURE])
        for scale in self.card.scales:
            tail = generator.get_parameter(f"tails.{scale}.weight").unflatten(0, (self.bands, scale, scale))
            taps = _bicubic_on_value_and_curvature(scale)
            for channel, (band, down, across) in enumerate(product(range(self.bands), (0, 1), (0, 1))):
                generator.head.weight[channel, band] = filters[down].outer(filters[across])
                tail[band, :, :, channel] = torch.einsum("pi,qj->pqij", taps[down], taps[across])


def _bicubic_on_value_and_curvature(scale: int) -> tuple[Tensor, Tensor]:
    """Along one axis, three taps on each for every phase. Their sums are the same in all phases: 1 and 0."""
    taps = cubic(torch.arange(-2, 3) - offsets(scale, 0)[:, None])
    first, last = taps[:, 0] / CURVATURE[0], taps[:, -1] / CURVATURE[-1]
    on_curvature = torch.stack([first, -first - last, last], 1)
    reached = F.conv1d(on_curvature[:, None], torch.tensor([[CURVATURE]]), padding=1)[:, 0]
    return taps[:, 1:-1] - reached, on_curvature


def _tied(weight: Tensor, bias: Tensor, scale: int) -> tuple[Tensor, Tensor]:
    """The nearest with which features that are constant down, or across, give an image that is too."""
    weight = weight.unflatten(0, (-1, scale, scale))
    for phases, taps in ((1, 4), (2, 5)):
        response = weight.mean(taps, keepdim=True)
        weight = weight - response + response.mean(phases, keepdim=True)
    return weight.flatten(0, 2), bias.view(-1, scale**2).mean(1, keepdim=True).expand(-1, scale**2).flatten()


def _as_in_release_0_1_unless_stored(_: Model, weights: dict[str, Tensor], prefix: str, *__: Any) -> None:
    weights.setdefault(f"{prefix}_extra_state", torch.tensor(0))
