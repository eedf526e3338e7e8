"""Estimate a band's sensor from its own pixels. Too much blur does far more harm than too little, so it errs low."""

import math
from statistics import fmean, median
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from msan.calibration.band import BandCalibration, Calibration, Evidence, Optics
from msan.model import bundled_estimator
from msan.sensor import AVERAGING, POINT_SAMPLING, contrast_of, fill_gaps
from msan.sensor.estimator import MIN_WINDOW, Estimator
from msan.sensor.statistics import sparseness

WINDOW = 64
WINDOWS = 32

SHARPEST_SHARE = 0.15  # of the windows, by weight. No reading is softer than theirs by more than their scatter
SCATTER = 0.03
MIN_SPARSENESS = 1.3  # without edges it is 1.25
SHRINKAGE = 0.02  # by about this much, readings lean towards no softness at all
# Soft optics look just like soft ground. Undoing this much where there is none raises detail about as far too high
# as bicubic leaves it too low, so up to here a mistake is no worse than bicubic.
MAX_SOFTNESS = 0.065

# Bands of one instrument read within these of each other.
SAME_SOFTNESS = 0.25
SAME_LOG_ODDS = 6
LEANING = 2.5  # in log odds, of a tile towards its mosaic

# A mistake costs more one way than the other, so it takes less than even odds.
POINT_SAMPLED_LOG_ODDS = -1.0
POINT_SAMPLED_STRENGTH = 0.5
POINT_SAMPLED_SHARPENING = 0.2

# Where the estimator is unsure, the optics move towards ones that lose to bicubic under neither answer. They are
# half-way measures even where it is sure of halos, since crisp ground can look just like sharpened imagery.
SHARPENED = Optics(sharpening=0.45)
SHARPENED_LOG_ODDS = -2.7, -0.9  # from where the move starts to where it is complete
ALIASED = Optics(aliasing=0.8)
ALIASED_LOG_ODDS = -2.6, -1.9


class Known(NamedTuple):
    """Optics from better evidence than a band's own pixels."""

    optics: Optics
    evidence: Evidence

    @property
    def rules_out_point_samples(self) -> bool:
        """A product may have been resampled since. Against a finer band, point samples would measure as sharpened."""
        return self.evidence != "product" and self.optics.sharpening < POINT_SAMPLED_SHARPENING


class Reading(NamedTuple):
    """What a band's windows say together."""

    softness: float
    aliasing: float
    point_sampled: float  # log odds
    oversharpened: float  # likewise
    sparseness: float
    noise: float  # as a share of the span
    windows: float  # how many whole and distinct ones it rests on

    def leaning_to(self, band: BandCalibration) -> "Reading":
        """So that it takes clear evidence to come to another kind of sensor than this band's."""
        point_sampled = self.point_sampled + (LEANING if band.aliasing == POINT_SAMPLING else -LEANING)
        oversharpened = self.oversharpened + (LEANING if band.sharpening > SHARPENED.sharpening / 2 else -LEANING) / 2
        return self._replace(point_sampled=point_sampled, oversharpened=oversharpened)

    def resembles(self, other: "Reading") -> bool:
        return (
            abs(self.softness - other.softness) < SAME_SOFTNESS
            and abs(self.point_sampled - other.point_sampled) < SAME_LOG_ODDS
        )


@torch.no_grad()
def read_sensor(windows: Tensor, valid: Tensor, distinct: float) -> Reading | None:
    """From a normalised (window, row, column) sample, of which the share `distinct` does not overlap."""
    windows, valid = _cut(windows), _cut(valid)
    if min(windows.shape[1:]) < MIN_WINDOW:
        return None
    contrasts, whole = contrast_of(windows, valid), Estimator.readable(torch.ones(1, WINDOW, WINDOW, dtype=torch.bool))
    readable = Estimator.readable(valid).sum((1, 2)) / whole.sum() * (contrasts > 0)
    if not (count := int(readable.count_nonzero())):
        return None

    # Whole, textured windows tell the most.
    ranked = (readable * contrasts.sqrt()).argsort(descending=True, stable=True)[: max(min(count, WINDOWS), count // 2)]
    chosen = ranked[:: math.ceil(len(ranked) / WINDOWS)]
    windows, valid, evidence = fill_gaps(windows[chosen], valid[chosen]), valid[chosen], readable[chosen] * distinct
    readings = bundled_estimator()(windows, valid)

    # Calm water says nothing of the optics, however sure of it the estimator is.
    telling = evidence * contrasts[chosen]
    weights = telling / readings.softness_error**2
    sharpest = _mean_between(readings.softness, weights, 0, SHARPEST_SHARE)
    return Reading(
        softness=min(_mean_between(readings.softness, weights), sharpest + SCATTER),
        aliasing=_mean_between(readings.aliasing, weights),
        point_sampled=_mean_between(readings.point_sampled, telling),
        oversharpened=_mean_between(readings.oversharpened, telling),
        sparseness=sparseness(windows, valid),
        noise=math.exp(_mean_between(readings.log_noise, evidence / readings.log_noise_error**2)),
        windows=float(evidence.sum()),
    )


def with_estimates(bands: Calibration, readings: dict[int, Reading], known: Known | None) -> Calibration:
    """Bands that do not clearly differ get one sensor. Undoing them unequally would break every index."""
    if not readings:
        return {}
    typical = Reading(*map(median, zip(*readings.values(), strict=True)))
    alike = [reading for reading in readings.values() if reading.resembles(typical)] or [typical]
    shared = Reading(*map(fmean, zip(*alike, strict=True)))
    return {
        position: _estimated(bands[position], own, shared if own.resembles(typical) else own, known)
        for position, own in readings.items()
    }


def _estimated(band: BandCalibration, own: Reading, instrument: Reading, known: Known | None) -> BandCalibration:
    band = band.model_copy(update={"noise": min(own.noise / band.contrast, 1.0)})
    band = band.cautious(0.5 + own.windows, "it has little unbroken detail to measure")
    if instrument.point_sampled > POINT_SAMPLED_LOG_ODDS and not (known and known.rules_out_point_samples):
        # A point may lie anywhere in its pixel, so there is little to gain and any sharpening does harm.
        band = band.cautious(POINT_SAMPLED_STRENGTH, "it was reduced or warped by nearest neighbour")
        return band.with_optics(Optics(aliasing=POINT_SAMPLING), "edges")
    if known:
        return band.with_optics(*known)
    has_edges = instrument.sparseness >= MIN_SPARSENESS  # only edges tell the optics from the ground
    optics = _optics(instrument) if has_edges else Optics()
    optics = _towards(optics, SHARPENED, np.interp(instrument.oversharpened, SHARPENED_LOG_ODDS, (0, 1)))
    optics = _towards(optics, ALIASED, np.interp(instrument.point_sampled, ALIASED_LOG_ODDS, (0, 1)))
    return band.with_optics(optics, "edges") if has_edges or any(optics) else band


def _optics(reading: Reading) -> Optics:
    """The detector, and the blur that makes up the rest of the softness."""
    softness = max(reading.softness, 0)
    softness = min(softness + min(softness, SHRINKAGE), MAX_SOFTNESS)
    detector = Optics(aliasing=min(max(reading.aliasing, 0), AVERAGING))
    return detector._replace(blur=math.sqrt(max(softness - float(detector.sensor.softness), 0)))


def _towards(start: Optics, end: Optics, share: float) -> Optics:
    return Optics(*(float(a + share * (b - a)) for a, b in zip(start, end, strict=True)))


def _cut(windows: Tensor) -> Tensor:
    """Into windows of at most `WINDOW` pixels a side that cover them."""
    for axis in (1, 2):
        side = windows.shape[axis]
        if side > WINDOW:
            windows = torch.cat([windows.narrow(axis, start, WINDOW) for start in (0, side - WINDOW)])
    return windows


def _mean_between(values: Tensor, weights: Tensor, lower: float = 0.25, upper: float = 0.75) -> float:
    """A weighted mean between two quantiles, since cloud and haze look like blur, and texture like noise."""
    values, order = values.sort()
    edges = torch.cat([weights.new_zeros(1), weights[order].cumsum(0) / weights.sum()])
    return float(values @ edges.clamp(lower, upper).diff() / (upper - lower))
