"""Guiding in closed form: a band takes its guides' detail, as far as they explain it on the coarse grid.

Tensors are (image, plane, row, column), and each image is one band with its own guides.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from msan.sensor import filters
from msan.sensor.filters import BICUBIC_RADIUS, bicubic, dilate, high_pass, smooth
from msan.sensor.operator import KERNEL_RADIUS, Sensor

INVERSE_RADIUS = 4
INVERSE_SLACK = 1e-4  # against the squared transfer of a round trip, which is about 1e-2 at its least
LIFT_RADIUS = INVERSE_RADIUS + BICUBIC_RADIUS
PROJECTION_RADIUS = KERNEL_RADIUS + LIFT_RADIUS


class Window(NamedTuple):
    """Of a local regression."""

    sigma: float  # coarse pixels
    ridge: float  # towards the wider fit, as a share of the guides' usual energy
    local_ridge: float  # and of their energy in the window

    def mean(self, planes: Tensor) -> Tensor:
        return smooth(planes, 2 * self.radius + 1, self.sigma)

    @property
    def radius(self) -> int:
        return math.ceil(2 * self.sigma)


WINDOWS = Window(2.5, 0.05, 0.1), Window(1.0, 0.05, 0.1)  # each corrects the one before
NEAR = Window(1.0, 0, 0)
# Where the guides' detail is this many times the band's own, they show something else: a cloud, or another date.
FOREIGN = 4
QUIET = 0.03  # of the band's contrast: detail that is too faint to judge by

INJECTION_RADIUS = KERNEL_RADIUS + 2 + sum(window.radius for window in WINDOWS) + BICUBIC_RADIUS


@dataclass(frozen=True)
class Projection:
    """Parts a fine image into what a sensor records of it, and the rest."""

    sensor: Sensor

    def lift(self, coarse: Tensor) -> Tensor:
        """The smooth fine image that the sensor records as `coarse`."""
        return bicubic(filters.convolve(coarse, self._inverse), self.sensor.scale)

    def unseen(self, fine: Tensor) -> Tensor:
        """The detail that leaves no trace on the coarse grid."""
        return fine - self.lift(self.sensor.reduce(fine))

    @cached_property
    def _inverse(self) -> Tensor:
        scale, device = self.sensor.scale, self.sensor.blur.device
        aliases = filters.FREQUENCIES + torch.arange(scale)[:, None]
        along = (self.sensor.transfer(aliases) * Sensor.uniform(scale, device=device).transfer(aliases)).sum(-2)
        round_trip = along[..., :, None] * along[..., None, :]
        return filters.kernel_with(round_trip / (round_trip**2 + INVERSE_SLACK), INVERSE_RADIUS)


class Injections(NamedTuple):
    """Estimates of a band's unseen detail, and what tells how good each is. All are in units of its contrast."""

    unguided: Tensor  # fine
    details: Tensor  # fine: the unguided result's, then the guides' as fitted to the whole scene and in each window
    evidence: Tensor  # coarse: the band's high-pass, then what each of those fits leaves of it
    brightness: Tensor  # coarse: the band's, and how that compares with its guides'
    mismatch: Tensor  # coarse: the band, less what the sensor would record of the unguided result
    agreement: Tensor  # coarse: 1, and down to 0 where the guides show something else
    explained: Tensor  # one value: the share of the band's detail that its guides explain


def inject(
    band: Tensor, unguided: Tensor, guides: Tensor, slope: float, explained: float, projection: Projection
) -> Injections:
    """`guides` are mixtures with uncorrelated detail. Over the whole scene, the band's is `slope` times the first's.

    The darkest ground is 0 in the band and in the guides.
    """
    sensor, scale = projection.sensor, projection.sensor.scale
    recorded, reduced = sensor.reduce(unguided), sensor.reduce(guides)
    # The finest of the coarse detail is the most like that which is missing.
    fine, coarse, own = guides - projection.lift(reduced), _finest(reduced), _finest(band)

    details = [unguided - projection.lift(recorded), slope * fine[:, :1]]
    evidence = [own, own - slope * coarse[:, :1]]
    for window in WINDOWS:
        weights = _local_regression(evidence[-1], coarse, window)
        details.append(details[-1] + (bicubic(weights, scale) * fine).sum(1, keepdim=True))
        evidence.append(evidence[-1] - (weights * coarse).sum(1, keepdim=True))

    levels = (torch.cat([band, slope * reduced[:, :1]], 1).clamp(min=0) + 1).log()
    brightness = torch.cat([levels[:, :1] / 3, levels[:, :1] - levels[:, 1:]], 1).tanh()
    theirs, ours = NEAR.mean((slope * coarse[:, :1]).square()), NEAR.mean(own.square()) + QUIET**2
    agreement = NEAR.mean(1 / (1 + dilate(theirs / (FOREIGN**2 * ours)).square()))
    share = band.new_full((len(band), 1, 1, 1), explained)
    return Injections(
        unguided, torch.cat(details, 1), torch.cat(evidence, 1), brightness, band - recorded, agreement, share
    )


def _finest(image: Tensor) -> Tensor:
    return 1.5 * high_pass(high_pass(image))  # about as strong as one pass


def _local_regression(target: Tensor, guides: Tensor, window: Window) -> Tensor:
    """Each guide's weight at each pixel. Elimination over whole planes is far quicker than a solver for each pixel."""
    count, planes = guides.shape[1], torch.cat([guides, target], 1)
    rows = [window.mean(guides[:, n : n + 1] * planes[:, n:]) for n in range(count)]  # from the diagonal on
    ridge = window.ridge + window.local_ridge * sum(row[:, 0] for row in rows) / count
    for row in rows:
        row[:, 0] += ridge
    for n, row in enumerate(rows):
        for m in range(1, count - n):
            rows[n + m] -= row[:, m : m + 1] / row[:, :1] * row[:, m:]
    weights = guides[:, :0]
    for row in reversed(rows):
        known = (row[:, 1:-1] * weights).sum(1, keepdim=True)
        weights = torch.cat([(row[:, -1:] - known) / row[:, :1], weights], 1)
    return weights
