"""Fit `band = A (shifted mixture of guides)`: the sensor between two resolutions, and each band's shift and mixture."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from statistics import median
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
MAX_COMPONENTS = 3
SPREAD = 0.5  # 0 would give all the components equal detail, and 1 what they have among the guides
LANCZOS_RADIUS = 4
MAX_SOFTNESS = 0.5

# The parameters are the blur's variance, aliasing and sharpening, then the shift and the softness, down and across.
TYPICAL = torch.tensor([0.12, AVERAGING, 0, 0, 0, 0, 0])  # of the sensors in use
LEAST = torch.tensor([0, 0, -0.8, -MAX_SHIFT, -MAX_SHIFT, -MAX_SOFTNESS, -MAX_SOFTNESS])
MOST = torch.tensor([1, POINT_SAMPLING, 4, MAX_SHIFT, MAX_SHIFT, MAX_SOFTNESS, MAX_SOFTNESS])
LONGEST_STEP = torch.tensor([0.1, 0.3, 0.7, 0.4, 0.4, 1, 1])
SHIFT, SOFTNESS = [3, 4], [5, 6]
# The optics nearly stand in for one another, so each further one must take this share off what is unexplained.
SIMPLEST_FIRST, WORTHWHILE = ([0, *SHIFT], [0, 1, *SHIFT], [0, 1, 2, *SHIFT]), 0.04
# Other ground passes for other optics, so fitted ones count from the first explained share, fully at the second.
OPTICS_TOLD = 0.65, 0.88
NUDGE = 2e-3  # for derivatives
DAMPING = 1e-3
MAX_STEPS, SETTLED = 4, 0.1  # a step under this share of the longest is the last

# Pixels count less where the guides are this many times rougher than the band leads one to expect, as under a cloud,
# or where the band is this many times rougher than on average, as at a fire.
GUIDE_OUTLIER, BAND_OUTLIER = 8, 30


class Registration(NamedTuple):
    """One band against its guides."""

    optics: tuple[float, float, float]  # blur, aliasing and sharpening, as in `Sensor`
    shift: tuple[float, float]  # how far down and right the guides must move to lie on the band, in coarse pixels
    softness: tuple[float, float]  # the variance by which they must be blurred down and across, in their own pixels
    mixture: Tensor  # of the guides, whose detail is most like the band's
    components: Tensor  # (component, guide): mixtures with uncorrelated detail. The first has an RMS of 1
    explained: float  # the share of the band's detail that its guides explain
    certainty: float = 0  # how far the optics were measured, rather than assumed
    related: float = 1  # the share of the windows in which they explain more than a little

    def likeness(self, guides: Tensor, scale: int) -> Tensor:
        """What (image, guide, row, column) planes show of the band, lying on it."""
        return shifted(_mixed(self.mixture[None], guides), scale * self.shift[0], scale * self.shift[1], self.softness)


def shared_components(registrations: Sequence[Registration], guides: Tensor, scale: int) -> Tensor:
    """For bands that were registered together, lying where most of them do."""
    down, right = (scale * median(shifts) for shifts in zip(*(each.shift for each in registrations), strict=True))
    return shifted(_mixed(registrations[0].components, guides), down, right)


def register(bands: Tensor, guides: Tensor, valid: Tensor, expected: Sensor | None = None) -> list[Registration]:
    """`bands` and `valid` are (window, band, row, column), and `guides` a whole number of times finer. Gaps are filled.

    The bands share the sensor that fits the best explained of them. Where none is explained well, it is the `expected`
    sensor, or else a typical one. Each has its own shift and softness as far as it is explained itself.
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
    shared, certainty = _optics_and_shift(best, lag, prior)

    def own(fit: _Fit) -> Tensor:
        parameters, explained = fit.refined(shared, SHIFT + SOFTNESS)
        trust = torch.full_like(shared, 1 if fit is best else min(1, explained / OPTICS_TOLD[0]))
        # A band that is softer than its sensor says may owe that to its ground, which stays, or to its optics, of which
        # a finer sensor would keep 1 / scale². This lies between the two.
        trust[SOFTNESS] = _told(explained) * 2 / scale**2
        return shared.lerp(parameters, trust)

    found = [fit.registration(own(fit)) for fit in fits]
    return [each._replace(components=found[fits.index(best)].components, certainty=certainty) for each in found]


def shifted(image: Tensor, down: float, right: float, softness: tuple[float, float] = (0, 0)) -> Tensor:
    """Moved by any number of pixels."""
    where = filters.offsets(1, LANCZOS_RADIUS + math.ceil(max(abs(down), abs(right))))
    rows, columns = (_lanczos(where + x, soft).to(image) for x, soft in zip((down, right), softness, strict=True))
    return filters.reduce(image, rows, 1, columns)


@dataclass(frozen=True, eq=False)
class _Fit:
    """Weighted least squares on high-passed windows. Each window mixes the guides in its own way."""

    detail: Tensor
    guides: Tensor
    weight: Tensor
    scale: int

    def refined(self, parameters: Tensor, free: list[int]) -> tuple[Tensor, float]:
        """By Gauss and Newton's method, and the share of the detail that was explained before the last step."""
        for _ in range(MAX_STEPS):
            design = self._design(parameters)
            weights = _least_squares(design, self._target)
            mixture = (weights.float().mT @ self.guides.flatten(2)).view_as(self.guides[:, :1])
            nudged = torch.cat([parameters[None], parameters + NUDGE * torch.eye(len(parameters))[free]])
            before, after = _reduced(mixture, nudged, self.scale).split([1, len(free)], 1)
            columns = torch.cat([self._target, self._columns(high_pass(after - before) / NUDGE)], 2)
            left = (columns - design @ _least_squares(design, columns)).flatten(0, 1)
            previous, parameters = parameters, _stepped(parameters, free, left[:, 1:], left[:, :1])
            if ((parameters - previous).abs() < SETTLED * LONGEST_STEP).all():
                break
        return parameters, float((design @ weights).square().sum() / self._target.square().sum().clamp(min=1e-12))

    def registration(self, parameters: Tensor) -> Registration:
        design, target, count = self._design(parameters), self._target, self.weight.square().sum().clamp(min=1)
        fitted, energy = (x.square().sum((1, 2)) for x in (design @ _least_squares(design, target), target))
        explained = float(fitted.sum() / energy.sum().clamp(min=1e-12))
        related = float((fitted >= RELATED * energy).double().mean())
        design, target = design.flatten(0, 1), target.flatten(0, 1)
        # Reduction hides the guides' noise, the more so the larger the ratio, and opposing weights would raise it.
        covariance, damping = design.T @ design / count, DAMPING * (self.scale / 2) ** 3
        mixture = torch.linalg.solve(_damped(covariance, damping), design.T @ target / count)[:, 0]
        variances, directions = torch.linalg.eigh(covariance)
        variances = variances.clamp(min=0) + damping * covariance.trace() + 1e-12
        components = (directions * (variances / variances.max()) ** (SPREAD / 2) / variances.sqrt()).T.flip(0)
        variance, aliasing, sharpening, down, right, soft_down, soft_across = parameters.tolist()
        optics, softness = (variance**0.5, aliasing, sharpening), (soft_down, soft_across)
        return Registration(
            optics, (down, right), softness, mixture, components[:MAX_COMPONENTS], explained, related=related
        )

    @cached_property
    def _target(self) -> Tensor:
        return self._columns(self.detail)

    def _design(self, parameters: Tensor) -> Tensor:
        return self._columns(high_pass(_reduced(self.guides, parameters, self.scale)))

    def _columns(self, planes: Tensor) -> Tensor:
        """(window, pixel, plane), weighted."""
        return (planes * self.weight).flatten(2).mT.double()


def _optics_and_shift(fit: _Fit, lag: tuple[float, float], prior: Tensor) -> tuple[Tensor, float]:
    chosen = latest = TYPICAL.clone()
    latest[SHIFT], unexplained = torch.tensor(lag), math.inf
    for free in SIMPLEST_FIRST:
        latest, _ = fit.refined(latest, free)
        if (left := 1 - fit.registration(latest).explained) < (1 - WORTHWHILE) * unexplained:
            chosen, unexplained = latest, left
    certainty = _told(1 - unexplained)
    return torch.cat([prior.lerp(chosen[:3], certainty), chosen[3:]]), certainty


def _told(explained: float) -> float:
    return min(1, max(0, (explained - OPTICS_TOLD[0]) / (OPTICS_TOLD[1] - OPTICS_TOLD[0])))


def _mixed(weights: Tensor, guides: Tensor) -> Tensor:
    return (weights.to(guides) @ guides.flatten(2)).unflatten(2, guides.shape[2:])


def _lanczos(distance: Tensor, softness: Tensor | float) -> Tensor:
    """Interpolating weights along the last axis, blurred by a variance of `softness`."""
    weights = distance.sinc() * (distance / LANCZOS_RADIUS).sinc() * (distance.abs() < LANCZOS_RADIUS)
    weights = weights + softness / 2 * F.pad(weights, (1, 1)).diff(2)
    return weights / weights.sum(-1, keepdim=True).clamp(min=0.5)


def _reduced(fine: Tensor, parameters: Tensor, scale: int) -> Tensor:
    """Shifted, softened and reduced by one filter. Several rows of parameters make a plane each of a single one."""
    sets = parameters.view(-1, len(TYPICAL)).T
    taps = Sensor(scale, sets[0].sqrt(), sets[1], sets[2], torch.zeros(())).taps
    reach = taps.shape[-1] - 1
    moving = _lanczos(filters.offsets(1, reach) + scale * sets[SHIFT, :, None], sets[SOFTNESS, :, None])
    rows, columns = (moving.unfold(-1, reach + 1, 1) @ taps.flip(-1)[..., None])[..., 0]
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
