"""The two ways to use the generator: as the paper does, and behind the consistency step.

Both take groups of three bands with gaps filled, scaled so that the usual range is 0 to 1.
"""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from msan.model.card import GROUP, Card
from msan.model.generator import Generator, conv, shuffle
from msan.sensor import Sensor, bicubic, smooth


class Estimate(NamedTuple):
    fine: Tensor
    error: Tensor | None = None  # expected absolute error of each pixel


class Model(nn.Module):
    """Enlarges (image, band, row, column) tensors. Each output pixel depends on `halo` input pixels a side.

    Callers ask a model what it can do, and never which class it is.
    """

    bands: int = GROUP  # how many go through in one pass
    has_uncertainty: bool  # whether it can give each pixel's expected error
    uses_sensor: bool  # whether blur and noise shape its result, so that they are worth measuring
    generator: Generator

    def __init__(self, card: Card) -> None:
        super().__init__()
        self.card = card
        self.precision = torch.float32  # of the generator alone

    def halo(self, sensor: Sensor) -> int:
        raise NotImplementedError

    def forward(self, coarse: Tensor, sensor: Sensor, contrast: Tensor, with_error: bool = False) -> Estimate:
        raise NotImplementedError

    def centre_on(self, images: Iterable[Tensor]) -> None:
        """Before training from scratch, a network that subtracts a mean takes it from these images."""

    def blended(
        self, coarse: Tensor, sensor: Sensor, contrast: Tensor, strength: Tensor, with_error: bool = False
    ) -> Estimate:
        """Each band's result from bicubic, at a strength of 0, to the model's own at 1."""
        strength = strength[..., None, None]
        # A band that could not be measured must not disturb the others.
        fine, error = self(coarse * (strength > 0), sensor, contrast, with_error)
        return Estimate(bicubic(coarse, sensor.scale).lerp(fine, strength), error)

    @property
    def identity(self) -> str:
        return digest(self.state_dict())[:16]

    @property
    def device(self) -> torch.device:
        return self.generator.head.weight.device

    def placed(self, device: torch.device, precision: torch.dtype) -> "Model":
        self.precision = precision
        return self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.precision, enabled=self.precision != torch.float32)


class Consistent(Model):
    """A residual over bicubic, then the consistency step.

    The generator sees only local differences and has no biases. So offsetting or scaling a
    neighbourhood does just that to its result, in dark water as on bright cloud.
    """

    has_uncertainty = True
    uses_sensor = True

    def __init__(self, card: Card) -> None:
        super().__init__(card)
        width = card.size.width
        self.generator = Generator(card.size, 3 * GROUP, GROUP, card.scales, bias=False)
        last = nn.Linear(width, 2 * width)
        self.gains = nn.Sequential(nn.Linear(2 * GROUP + 1, width), nn.SiLU(), last)
        self.doubt = conv(width, 16, 3, bias=False)
        self.doubt_weights = nn.ParameterDict(
            {str(s): torch.full((GROUP * s * s, 16 + GROUP, 1, 1), -2.0) for s in card.scales}
        )
        self.slope_weights = nn.ParameterDict({str(s): torch.tensor(-1.0) for s in card.scales})
        for parameter in (*last.parameters(), *self.generator.tails.parameters()):
            nn.init.zeros_(parameter)

    def halo(self, sensor: Sensor) -> int:
        return 1 + self.generator.halo + sensor.halo

    def forward(self, coarse: Tensor, sensor: Sensor, contrast: Tensor, with_error: bool = False) -> Estimate:
        unit = contrast[..., None, None]
        blur, noise = (value.expand(coarse.shape[:2]) for value in (sensor.blur, sensor.noise))
        equalised = sensor.equalise(coarse)
        detail = (equalised - smooth(equalised, 3, 1.0)) / unit
        noise_planes = noise[..., None, None].expand_as(coarse)
        inputs = torch.cat([2 * detail, 2 * (equalised - coarse) / unit, 4 * noise_planes], 1)
        conditions = torch.cat([2 * blur, 2 * noise.sqrt(), torch.full_like(blur[:, :1], sensor.scale - 3)], 1)
        early, late = (1 + self.gains(conditions)).view(len(coarse), 2, -1, 1, 1).to(self.precision).unbind(1)

        with self._autocast():
            first = self.generator.head(inputs.contiguous(memory_format=torch.channels_last))
            features = self.generator.features(first.mul_(early)).mul_(late)
            fine = self.generator.image(features, sensor.scale)
        fine = bicubic(coarse, sensor.scale).addcmul_(fine, unit)
        fine = sensor.make_consistent(fine, coarse)
        if not with_error:
            return Estimate(fine)

        # Detached, so that learning to judge the result cannot spoil it.
        evidence = torch.cat([self.doubt(features.detach().float()).abs(), noise_planes], 1)
        error = F.conv2d(evidence, self.doubt_weights[str(sensor.scale)].exp())
        slope = self.slope_weights[str(sensor.scale)].exp() * _slope(fine.detach())
        return Estimate(fine, slope.addcmul(shuffle(error, sensor.scale), unit))


class Published(Model):
    """MSAN as published: the generator alone, on mean-subtracted input. It ignores blur and noise."""

    has_uncertainty = False
    uses_sensor = False
    mean: Tensor

    def __init__(self, card: Card) -> None:
        super().__init__(card)
        self.generator = Generator(card.size, GROUP, GROUP, card.scales, bias=True)
        self.register_buffer("mean", torch.full((GROUP, 1, 1), 0.5))
        self._start_as_bicubic()

    def halo(self, sensor: Sensor) -> int:
        return self.generator.halo

    def centre_on(self, images: Iterable[Tensor]) -> None:
        self.mean[:, 0, 0] = torch.stack([image.mean((1, 2)) for image in images]).mean(0)

    def forward(self, coarse: Tensor, sensor: Sensor, contrast: Tensor, with_error: bool = False) -> Estimate:
        # The image itself passes through the head and the tail, so they stay in float32.
        first = self.generator.head((coarse - self.mean).contiguous(memory_format=torch.channels_last))
        with self._autocast():
            features = self.generator.features(first)
        return Estimate(self.generator.image(features, sensor.scale) + self.mean)

    @torch.no_grad()
    def _start_as_bicubic(self) -> None:
        """The head copies each band at five shifts, from which the tail reaches all 5 x 5 bicubic taps."""
        generator = self.generator
        for parameter in (*generator.fuse.parameters(), *generator.tails.parameters()):
            parameter.zero_()
        shifts = [(1, 1), (0, 0), (0, 2), (2, 0), (2, 2)]
        for parameter in generator.head.parameters():
            parameter[: GROUP * len(shifts)] = 0
        for scale in self.card.scales:
            # Bicubic's answer to each of 25 impulses gives the taps of each output phase.
            centre = slice(4 * scale, 5 * scale)
            impulses = F.pad(torch.eye(25).view(25, 1, 5, 5), (2, 2, 2, 2))
            taps = bicubic(impulses, scale)[..., centre, centre].reshape(5, 5, -1).permute(2, 0, 1).clone()
            tail = generator.get_parameter(f"tails.{scale}.weight").unflatten(0, (GROUP, -1))
            for n, (row, column) in enumerate(shifts):
                for band in range(GROUP):
                    generator.head.weight[n * GROUP + band, band, row, column] = 1
                    tail[band, :, n * GROUP + band] = taps[:, row : row + 3, column : column + 3]
                taps[:, row : row + 3, column : column + 3] = 0


def _slope(image: Tensor) -> Tensor:
    padded = F.pad(image, (1, 1, 1, 1), "replicate")
    return (
        torch.hypot(padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1], padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]) / 2
    )


def digest(tensors: dict[str, Tensor]) -> str:
    """Identifies weights, and shows damage that leaves a file readable."""
    content = hashlib.sha256()
    for name in sorted(tensors):
        content.update(tensors[name].cpu().float().numpy().tobytes())
    return content.hexdigest()


def build(card: Card) -> Model:
    """An untrained model."""
    return Consistent(card) if card.network == "consistent" else Published(card)
