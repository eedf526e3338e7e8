"""The two ways to use the generator: as the paper does, and behind the consistency step.

Both take a group of bands with gaps filled, scaled so that the usual range is 0 to 1.
"""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from msan.model.card import Card
from msan.model.generator import Generator
from msan.model.uncertainty import UncertaintyHead
from msan.sensor import Sensor, bicubic
from msan.sensor.filters import BICUBIC_RADIUS, by_rows, dilate, high_pass, spread
from msan.sensor.injection import Injections, Projection
from msan.sensor.operator import CONSISTENCY_RADIUS, EQUALISER_RADIUS

# The generator sees no band's detail as more than this many times the weakest band's, both counted in contrasts.
# So a fire or a stand-in value in one band cannot swamp the others.
MAX_IMBALANCE = 3
IDENTITY_DIGITS = 16
ALL_BANDS = slice(None)


class Estimate(NamedTuple):
    fine: Tensor
    error: Tensor | None = None  # expected absolute error of each pixel


class Model(nn.Module):
    """Enlarges (image, band, row, column) tensors. Callers ask a model what it can do, and never which class it is."""

    halo: int  # input pixels a side that each output pixel depends on
    has_uncertainty: bool  # whether it can give each pixel's expected error
    uses_sensor: bool  # whether the sensor shapes its result, so that it is worth measuring
    takes_guides = False  # whether it refines another model's result by finer bands, through `guided`
    generator: Generator

    def __init__(self, card: Card) -> None:
        super().__init__()
        self.card = card
        self.bands = card.bands  # how many go through in one pass
        self.precision = torch.float32  # of the generator alone

    def forward(
        self,
        coarse: Tensor,
        sensor: Sensor,
        contrast: Tensor,
        with_error: bool = False,
        strength: Tensor | None = None,
        outputs: slice = ALL_BANDS,
    ) -> Estimate:
        """The `outputs` among the bands. They run from bicubic where `strength`, shaped like `coarse`, is 0."""
        raise NotImplementedError

    def guided(self, injections: Injections, projection: Projection, with_error: bool = False) -> Estimate:
        """Each image's one band, in the units of the injections."""
        raise NotImplementedError

    def centre_on(self, images: Iterable[Tensor]) -> None:
        """Before training from nothing: take from (band, row, column) images whatever statistics it needs."""

    @property
    def identity(self) -> str:
        return digest(self.state_dict())[:IDENTITY_DIGITS]

    @property
    def device(self) -> torch.device:
        return self.generator.head.weight.device

    def placed(self, device: torch.device, precision: torch.dtype) -> "Model":
        self.precision = precision
        return self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.precision, enabled=self.precision != torch.float32)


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
        fine = _blended(coarse, bicubic(base, scale).addcmul_(detail, unit), strength, outputs, scale)
        return Estimate(fine, self.uncertainty(features, fine, noise, unit, scale, outputs) if with_error else None)

    def _gains(self, sensor: Sensor, shape: torch.Size) -> tuple[Tensor, ...]:
        """For the first features and for the last: how the generator adapts to the sensor and the scale."""
        settings = [2 * setting.expand(shape) for setting in (sensor.blur, sensor.aliasing, sensor.noise.sqrt())]
        conditions = torch.cat([*settings, torch.full_like(settings[0][:, :1], sensor.scale - 3)], 1)
        return (1 + self.gains(conditions)).view(shape[0], 2, -1, 1, 1).to(self.precision).unbind(1)


class Published(Model):
    """MSAN as published: the generator alone, on mean-subtracted input. It ignores the sensor."""

    has_uncertainty = uses_sensor = False
    mean: Tensor

    def __init__(self, card: Card) -> None:
        super().__init__(card)
        self.generator = Generator(card.size, card.bands, card.bands, card.scales, bias=True)
        self.register_buffer("mean", torch.full((card.bands, 1, 1), 0.5))
        self.halo = self.generator.halo
        self._start_as_bicubic()

    def forward(
        self,
        coarse: Tensor,
        sensor: Sensor,
        contrast: Tensor,
        with_error: bool = False,
        strength: Tensor | None = None,
        outputs: slice = ALL_BANDS,
    ) -> Estimate:
        # The image itself passes through the head and the tail, so they stay in float32.
        first = self.generator.head((coarse - self.mean).contiguous(memory_format=torch.channels_last))
        with self._autocast():
            features = self.generator.features(first)
        fine = self.generator.image(features, sensor.scale, outputs) + self.mean[outputs]
        return Estimate(_blended(coarse, fine, strength, outputs, sensor.scale))

    def centre_on(self, images: Iterable[Tensor]) -> None:
        self.mean[:, 0, 0] = torch.stack([image.mean((1, 2)) for image in images]).mean(0)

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


def _blended(coarse: Tensor, fine: Tensor, strength: Tensor | None, outputs: slice, scale: int) -> Tensor:
    """On the fine grid, since a model's base and detail cancel in part, and only their sum is its result."""
    if strength is None:
        return fine
    plain = by_rows(bicubic(coarse[:, outputs], scale), scale)
    return plain.lerp_(by_rows(fine, scale), spread(strength[:, outputs], scale)).flatten(2, 3)


def digest(tensors: dict[str, Tensor]) -> str:
    """Identifies weights, and shows damage that leaves a file readable."""
    content = hashlib.sha256()
    for name in sorted(tensors):
        content.update(tensors[name].cpu().float().numpy().tobytes())
    return content.hexdigest()
