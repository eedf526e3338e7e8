"""Guiding in closed form: a band takes its guides' detail, as far as they explain it on the coarse grid.

Tensors are (image, plane, row, column), and each image is one band, in units of its contrast above its darkest ground.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from msan.sensor import filters
from msan.sensor.filters import BICUBIC_RADIUS, bicubic, by_rows, dilate, high_pass, smooth, spread
from msan.sensor.operator import KERNEL_RADIUS, Sensor

INVERSE_RADIUS = 4
INVERSE_SLACK = 1e-4  # against the squared transfer of a round trip, which is about 1e-2 at its least
LIFT_RADIUS = INVERSE_RADIUS + BICUBIC_RADIUS
PROJECTION_RADIUS = KERNEL_RADIUS + LIFT_RADIUS


class Window(NamedTuple):
    """Gaussian, in coarse pixels."""

    sigma: float
    radius: int

    def mean(self, planes: Tensor) -> Tensor:
        return smooth(planes, 2 * self.radius + 1, self.sigma)


NEAR, REGRESSION = Window(1.0, 2), Window(1.5, 3)
# Towards the whole scene's fit, as shares of the guides' usual energy and of their energy in the window.
RIDGE, LOCAL_RIDGE = 0.02, 0.05
# Where the guides' detail is this many times the band's own, they show something else: a cloud, or another date.
FOREIGN = 4
QUIET = 0.03  # of the band's contrast: detail that is too faint to judge by
WELL_EXPLAINED = 0.75  # from this share of its detail up, a band's unguided result adds too little for its cost

INJECTION_RADIUS = KERNEL_RADIUS + 3 + 2 * NEAR.radius + REGRESSION.radius


@dataclass(frozen=True)
class Projection:
    """Gives a fine image the part that a sensor records."""

    sensor: Sensor

    def onto(self, coarse: Tensor, detail: Tensor) -> Tensor:
        """`detail`, and the smooth image with which the sensor records it as `coarse`."""
        missing = filters.convolve(coarse - self.sensor.reduce(detail), self._inverse)
        return bicubic(missing, self.sensor.scale).add_(detail)

    @cached_property
    def _inverse(self) -> Tensor:
        scale, device = self.sensor.scale, self.sensor.blur.device
        aliases = filters.FREQUENCIES + torch.arange(scale)[:, None]
        along = (self.sensor.transfer(aliases) * Sensor.uniform(scale, device=device).transfer(aliases)).sum(-2)
        round_trip = along[..., :, None] * along[..., None, :]
        return filters.kernel_with(round_trip / (round_trip**2 + INVERSE_SLACK), INVERSE_RADIUS)


class Injections(NamedTuple):
    """Estimates of what a band's bicubic enlargement lacks, and what tells how good they are."""

    band: Tensor
    detail: Tensor  # fine: the guides'
    local: Tensor  # fine: the part of that which the local regression adds to the whole scene's
    evidence: Tensor  # coarse: the band's high-pass, then what each of those fits leaves of it
    brightness: Tensor  # coarse: the band's, and how that compares with its guides'
    agreement: Tensor  # coarse: 1, and down to 0 where the guides show something else and their detail is withheld
    fit: Tensor  # two values: the share of the band's detail that its guides explain, and the sensor's certainty
    unguided: Tensor | None = None  # fine: needed unless the band is well explained


class LocalRegression:
    """On the components of some guides, in a window around each pixel. Its costly part serves all their bands."""

    def __init__(self, components: Tensor, sensor: Sensor) -> None:
        reduced, count = sensor.reduce(components), components.shape[1]
        self.details = components - bicubic(reduced, sensor.scale)
        self.coarse = _finer(high_pass(reduced))
        rows = [REGRESSION.mean(self.coarse[:, n : n + 1] * self.coarse[:, n:]) for n in range(count)]
        ridge = RIDGE + LOCAL_RIDGE * sum(row[:, 0] for row in rows) / count
        for row in rows:
            row[:, 0] += ridge
        # Elimination over whole planes is far quicker than a solver for each pixel. Rows run from the diagonal on.
        for n, row in enumerate(rows):
            for m in range(1, count - n):
                rows[n + m] -= row[:, m : m + 1] / row[:, :1] * row[:, m:]
            row[:, 1:] /= row[:, :1]
        self._factors = rows

    def weights(self, target: Tensor) -> Tensor:
        """Of each component, at each pixel."""
        weights = REGRESSION.mean(self.coarse * target)
        for n, row in enumerate(self._factors):
            weights[:, n + 1 :].addcmul_(row[:, 1:], weights[:, n : n + 1], value=-1)
        for n, row in reversed(list(enumerate(self._factors))):
            weights[:, n].div_(row[:, 0]).sub_((row[:, 1:] * weights[:, n + 1 :]).sum(1))
        return weights


def inject(
    band: Tensor, likeness: Tensor, regression: LocalRegression, sensor: Sensor, fit: tuple[float, float]
) -> Injections:
    """`likeness` is the mixture of the guides that fits the band over the whole scene."""
    scale, reduced = sensor.scale, sensor.reduce(likeness)
    own, theirs = high_pass(torch.cat([band, reduced], 1)).split(1, 1)
    energy = NEAR.mean(torch.cat([own, theirs], 1).square_())
    excess = dilate(energy[:, 1:] / (FOREIGN**2 * (energy[:, :1] + QUIET**2)))
    agreement = NEAR.mean(excess.square_().add_(1).reciprocal_())

    left = own - agreement * theirs
    finest = _finer(left)
    weights = regression.weights(finest).mul_(agreement)
    local = torch.zeros_like(likeness)
    for weight, component in zip(weights.split(1, 1), regression.details.split(1, 1), strict=True):
        by_rows(local, scale).addcmul_(by_rows(component, scale), spread(weight, scale))
    overall = by_rows(likeness - bicubic(reduced, scale), scale)
    detail = by_rows(local, scale).addcmul(overall, spread(agreement, scale)).flatten(2, 3)

    evidence = torch.cat([own, left, finest - (weights * regression.coarse).sum(1, keepdim=True)], 1)
    levels = torch.cat([band, reduced], 1).clamp_(min=0).add_(1).log_()
    brightness = torch.cat([levels[:, :1] / 3, levels[:, :1] - levels[:, 1:]], 1).tanh_()
    return Injections(band, detail, local, evidence, brightness, agreement, band.new_tensor(fit).view(1, -1, 1, 1))


def _finer(detail: Tensor) -> Tensor:
    """The finest of the coarse detail is the most like that which is missing."""
    return 1.5 * high_pass(detail)  # about as strong as it was
