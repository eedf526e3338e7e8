"""Fit `band = A (shifted mixture of guides)`: the sensor between two resolutions, and each band's shift and mixture."""

import math
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from msan.sensor import filters
from msan.sensor.filters import high_pass
from msan.sensor.injection import NEAR
from msan.sensor.operator import AVERAGING, POINT_SAMPLING, Sensor

MAX_SHIFT = 1.5  # coarse pixels that are corrected
SEARCH = 4  # coarse pixels a side within which a larger shift is recognised
BORDER = 3  # coarse pixels of a window, or beside a gap, that the filters spoil
RELATED = 0.15  # an explained share that is clear of chance
MAX_MIXTURES = 4
SPREAD = 0.5  # 0 would give all the mixtures equal detail, and 1 what they have among the guides
LANCZOS_RADIUS = 4

# The parameters are the blur's variance, aliasing, sharpening, and the shift down and across in coarse pixels.
TYPICAL = torch.tensor([0.12, AVERAGING, 0, 0, 0])  # of the sensors in use
LEAST = torch.tensor([0, 0, -0.8, -MAX_SHIFT, -MAX_SHIFT])
MOST = torch.tensor([1, POINT_SAMPLING, 4, MAX_SHIFT, MAX_SHIFT])
LONGEST_STEP = torch.tensor([0.1, 0.3, 0.7, 0.4, 0.4])
SHIFT = [3, 4]
# The optics nearly stand in for one another, so each further one must take this share off what is unexplained.
SIMPLEST_FIRST, WORTHWHILE = ([0, *SHIFT], [0, 1, *SHIFT], [0, 1, 2, *SHIFT]), 0.06
# Other ground passes for other optics, so fitted ones count from the first explained share, fully at the second.
OPTICS_TOLD = 0.65, 0.88
NUDGE = 2e-3  # for derivatives
DAMPING = 1e-3
OPTICS_STEPS, SHIFT_STEPS = 3, 2

# Pixels count less where the guides are this many times rougher than the band leads one to expect, as under a cloud,
# or where the band is this many times rougher than on average, as at a fire.
GUIDE_OUTLIER, BAND_OUTLIER = 8, 30


class Registration(NamedTuple):
    """One band against its guides."""

    optics: tuple[float, float, float]  # blur, aliasing and sharpening, as in `Sensor`
    shift: tuple[float, float]  # how far down and right the guides must move to lie on the band, in coarse pixels
    mixtures: Tensor  # (mixture, guide), with uncorrelated detail. The first is most like the band, with an RMS of 1
    slope: float  # of the band's detail on the first mixture's
    explained: float  # the share of the band's detail that its guides explain
    related: float = 1  # the share of the windows in which they explain more than a little

    def placed(self, guides: Tensor, scale: int) -> Tensor:
        """The mixtures of (image, guide, row, column) planes, moved onto the band."""
        mixed = torch.einsum("mg,ighw->imhw", self.mixtures.to(guides), guides).float()
        return shifted(mixed, scale * self.shift[0], scale * self.shift[1])


def register(bands: Tensor, guides: Tensor, valid: Tensor, expected: Sensor | None = None) -> list[Registration]:
    """`bands` and `valid` are (window, band, row, column), and `guides` a whole number of times finer. Gaps are filled.

    The bands share the sensor that fits the best explained of them. They also keep its shift, except as far as
    they are explained themselves. Where none is explained well, it is the `expected` sensor, or else a typical one.
    """
    scale = guides.shape[-1] // bands.shape[-1]
    reduced = high_pass(_reduced(guides, TYPICAL, scale))
    usable = F.pad(filters.erode(valid.float(), BORDER)[..., BORDER:-BORDER, BORDER:-BORDER], (BORDER,) * 4)
    fits = [
        _Fit(detail, guides, mask * _influence(detail, reduced, mask), scale)
        for detail, mask in zip(high_pass(bands).split(1, 1), usable.split(1, 1), strict=True)
    ]
    lag, best = _best_lag(fits, reduced)
    if max(map(abs, lag)) > MAX_SHIFT:
        return [fit.registration(TYPICAL)._replace(shift=lag) for fit in fits]
    prior = torch.tensor([expected.blur**2, expected.aliasing, expected.sharpening]) if expected else TYPICAL[:3]
    shared = _optics_and_shift(best, lag, prior)

    def own(fit: _Fit) -> Tensor:
        parameters = fit.refined(shared, SHIFT, SHIFT_STEPS)
        return shared.lerp(parameters, fit.registration(parameters).explained)

    return [fit.registration(shared if fit is best else own(fit)) for fit in fits]


def shifted(image: Tensor, down: float, right: float) -> Tensor:
    """Moved by any number of pixels."""
    reach = LANCZOS_RADIUS + math.ceil(max(abs(down), abs(right)))
    rows, columns = (_lanczos(filters.offsets(1, reach) + shift).to(image) for shift in (down, right))
    return filters.reduce(image, rows, 1, columns)


@dataclass(frozen=True, eq=False)
class _Fit:
    """Weighted least squares on high-passed windows. Each window mixes the guides in its own way."""

    detail: Tensor
    guides: Tensor
    weight: Tensor
    scale: int

    def refined(self, parameters: Tensor, free: list[int], steps: int) -> Tensor:
        """By Gauss and Newton's method."""
        for _ in range(steps):
            design = self._columns(high_pass(_reduced(self.guides, parameters, self.scale)))
            weights = _least_squares(design, self._columns(self.detail))
            mixture = (self.guides * weights[..., None].float()).sum(1, keepdim=True)
            nudged = [parameters + NUDGE * torch.eye(len(parameters))[n] for n in free]
            before, *after = (_reduced(mixture, each, self.scale) for each in (parameters, *nudged))
            columns = self._columns(torch.cat([self.detail, high_pass(torch.cat(after, 1) - before) / NUDGE], 1))
            left = (columns - design @ _least_squares(design, columns)).flatten(0, 1)
            parameters = _stepped(parameters, free, left[:, 1:], left[:, :1])
        return parameters

    def registration(self, parameters: Tensor) -> Registration:
        design = self._columns(high_pass(_reduced(self.guides, parameters, self.scale)))
        target, count = self._columns(self.detail), self.weight.square().sum().clamp(min=1)
        fitted, energy = (x.square().sum((1, 2)) for x in (design @ _least_squares(design, target), target))
        explained, related = (
            float(fitted.sum() / energy.sum().clamp(min=1e-12)),
            (fitted >= RELATED * energy).double().mean(),
        )
        design, target = design.flatten(0, 1), target.flatten(0, 1)
        # Reduction hides the guides' noise, the more so the larger the ratio, and opposing weights would raise it.
        covariance, damping = design.T @ design / count, DAMPING * (self.scale / 2) ** 3
        weights = torch.linalg.solve(_damped(covariance, damping), design.T @ target / count)
        slope = (weights.T @ covariance @ weights).sqrt()
        first = weights / slope.clamp(min=1e-12)
        without_first = torch.eye(len(first)) - first @ first.T @ covariance
        variances, directions = torch.linalg.eigh(without_first.T @ covariance @ without_first)
        variances = variances.clamp(min=0) + damping * covariance.trace() + 1e-12
        others = without_first @ directions * (variances / covariance.trace().clamp(min=1e-12)) ** (SPREAD / 2)
        mixtures = torch.cat([first, (others / variances.sqrt()).flip(1)], 1).T[: min(len(first), MAX_MIXTURES)]
        variance, aliasing, sharpening, down, right = parameters.tolist()
        return Registration(
            (variance**0.5, aliasing, sharpening), (down, right), mixtures, float(slope), explained, float(related)
        )

    def _columns(self, planes: Tensor) -> Tensor:
        """(window, pixel, plane), weighted."""
        return (planes * self.weight).flatten(2).mT.double()


def _optics_and_shift(fit: _Fit, lag: tuple[float, float], prior: Tensor) -> Tensor:
    chosen = latest = torch.cat([TYPICAL[:3], torch.tensor(lag)])
    unexplained = math.inf
    for free in SIMPLEST_FIRST:
        latest = fit.refined(latest, free, OPTICS_STEPS)
        if (left := 1 - fit.registration(latest).explained) < (1 - WORTHWHILE) * unexplained:
            chosen, unexplained = latest, left
    told = (1 - unexplained - OPTICS_TOLD[0]) / (OPTICS_TOLD[1] - OPTICS_TOLD[0])
    return torch.cat([prior.lerp(chosen[:3], min(1, max(0, told))), chosen[3:]])


def _lanczos(distance: Tensor) -> Tensor:
    weights = distance.sinc() * (distance / LANCZOS_RADIUS).sinc() * (distance.abs() < LANCZOS_RADIUS)
    return weights / weights.sum(-1, keepdim=True).clamp(min=0.5)


def _reduced(fine: Tensor, parameters: Tensor, scale: int) -> Tensor:
    """Shifted and reduced by one filter."""
    taps = Sensor(scale, parameters[0].sqrt(), parameters[1], parameters[2], torch.zeros(())).taps
    positions = torch.arange(len(taps))
    rows, columns = (_lanczos(positions[:, None] - positions + scale * shift) @ taps for shift in parameters[3:])
    return filters.reduce(fine, rows, scale, columns)


def _influence(detail: Tensor, guides: Tensor, mask: Tensor) -> Tensor:
    ours, theirs = (NEAR.mean(x.square().mean(1, keepdim=True)) + 1e-12 for x in (detail, guides))
    if not (counted := mask > 0).any():
        return mask
    usual, expected = ours[counted].mean(), (theirs / ours)[counted].median()
    rough = theirs / (GUIDE_OUTLIER * expected * (ours + usual))
    return ((1 + rough.square()) * (1 + ours / (BAND_OUTLIER * usual))).rsqrt()


def _best_lag(fits: list[_Fit], guides: Tensor) -> tuple[tuple[float, float], _Fit]:
    """The shift in whole coarse pixels, and the band, at which the guides explain the most. Chance is no shift."""
    targets = torch.cat([fit.detail * fit.weight for fit in fits], 1).flatten(2)
    guides = guides * torch.stack([fit.weight for fit in fits]).mean(0)
    inverse = torch.linalg.inv(_damped(guides.flatten(2).double() @ guides.flatten(2).double().mT))
    lags = sorted(product(range(-SEARCH, SEARCH + 1), repeat=2), key=lambda lag: math.hypot(*lag))
    cross = torch.stack([guides.roll(lag, (2, 3)).flatten(2) @ targets.mT for lag in lags]).double()
    shares = (cross * (inverse @ cross)).sum((1, 2)) / targets.square().sum((0, 2)).clamp(min=1e-12)
    lag, band = divmod(int((shares if shares.max() > RELATED / 2 else shares[0]).argmax()), len(fits))
    return (float(lags[lag][0]), float(lags[lag][1])), fits[band]


def _stepped(parameters: Tensor, free: list[int], derivatives: Tensor, misfit: Tensor) -> Tensor:
    """A parameter that presses against its limit sits out, so that the others do not count on it."""
    step = torch.zeros_like(parameters)
    step[free] = _least_squares(derivatives, misfit)[:, 0].float()
    pressing = ((parameters <= LEAST) & (step < 0)) | ((parameters >= MOST) & (step > 0))
    if pressing.any() and (rest := [n for n, index in enumerate(free) if not pressing[index]]):
        return _stepped(parameters, [free[n] for n in rest], derivatives[:, rest], misfit)
    return (parameters + step / (step.abs() / LONGEST_STEP).max().clamp(min=1)).clamp(LEAST, MOST)


def _least_squares(design: Tensor, targets: Tensor) -> Tensor:
    return torch.linalg.solve(_damped(design.mT @ design), design.mT @ targets)


def _damped(gram: Tensor, damping: float = DAMPING) -> Tensor:
    return gram + torch.diag_embed(damping * gram.diagonal(dim1=-2, dim2=-1) + 1e-12)
