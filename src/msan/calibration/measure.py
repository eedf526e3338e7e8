"""Measure each band on a raster's fixed sample."""

import numpy as np
import torch
from torch import Tensor

from msan.calibration.band import BandCalibration
from msan.model import bundled_estimator
from msan.raster import Layer, Pixels
from msan.sensor import blockiness, contrast_of
from msan.sensor.estimator import FIELD, blur_of

WINDOW = 64
WINDOWS = 48
BANDS_AT_ONCE = 16

SHRINKAGE = 0.03  # of softness: by about this much, readings lean towards none at all
BLOCKY = 1.25


def measure(layer: Layer, estimate: bool) -> dict[int, BandCalibration]:
    measured = {}
    for start in range(0, len(layer.imagery), BANDS_AT_ONCE):
        bands = layer.imagery[start : start + BANDS_AT_ONCE]
        values, valid = layer.sample(bands)
        distinct = min(1, layer.reader.grid.box.area / valid[:, 0].size)  # windows overlap on a small raster
        for n, number in enumerate(bands):
            band = _levels(values[:, n][valid[:, n]], valid_share=valid[:, n].mean().item())
            measured[number] = _texture(band, Pixels(values[:, n], valid[:, n]), distinct, estimate)
    return measured


def _levels(values: np.ndarray, valid_share: float) -> BandCalibration:
    if not values.size:
        return BandCalibration()
    least, most = float(values.min()), float(values.max())
    some = values[:: 1 + values.size // 2**16].astype(float)
    low, high = (0, 255) if values.dtype == np.uint8 else np.quantile(some, [0.001, 0.999]).tolist()
    if low == high or least == most:
        low, high = least, most
    return BandCalibration(low=low, span=high - low or 1, negative=least < 0, valid_share=valid_share)


def _texture(band: BandCalibration, sample: Pixels, distinct: float, estimate: bool) -> BandCalibration:
    if not band.valid_share:
        return band.cautious(0, "no valid pixel was found in its sample")
    scaled = (np.where(sample.valid, sample.values, band.low).astype(float) - band.low) / band.span
    # Clipped, so that a few wild values do not set the contrast.
    windows, valid = torch.from_numpy(scaled.clip(-2, 3)).float(), torch.from_numpy(sample.valid)
    shares = valid.float().mean((1, 2))
    contrast = float(((contrast_of(windows, valid) ** 2 * shares).sum() / shares.sum()).sqrt())
    if contrast == 0:
        return band.cautious(0, "it is flat")
    band = band.model_copy(update={"contrast": contrast})
    if not estimate:
        return band
    if blockiness(windows, valid) > BLOCKY:
        band = band.cautious(0.5, "it shows the blocks of lossy compression")
    return _sensor(band, _cut(windows), _cut(valid), distinct)


@torch.no_grad()
def _sensor(band: BandCalibration, windows: Tensor, valid: Tensor, distinct: float) -> BandCalibration:
    """Add blur and noise. Too much blur does far more harm than too little, so the estimate errs low."""
    estimator = bundled_estimator()
    contrasts, readable = contrast_of(windows, valid), torch.zeros(len(windows))
    if min(windows.shape[1:]) >= FIELD + 2:
        whole = estimator.readable(torch.ones(1, WINDOW, WINDOW, dtype=torch.bool)).sum()
        readable = estimator.readable(valid).sum((1, 2)) / whole * (contrasts > 0)
    if not readable.any():
        return band.cautious(0, "it is too small or too broken up to measure")

    # Whole, textured windows tell the most.
    count = int(readable.count_nonzero())
    ranked = (readable * contrasts.sqrt()).argsort(descending=True, stable=True)[: max(min(count, WINDOWS), count // 2)]
    chosen = ranked[:: -(-len(ranked) // WINDOWS)]
    readings, evidence = estimator(windows[chosen], valid[chosen]), readable[chosen] * distinct

    weights = evidence / readings.softness_error**2
    soft = _mean_of_middle(readings.softness, weights)
    if soft > 0:
        soft = max(0, soft - float(weights.sum().rsqrt()) / 2)
        soft += min(soft, SHRINKAGE)
    blur = float(blur_of(torch.tensor(soft)))
    noise = float(np.exp(_mean_of_middle(readings.log_noise, evidence / readings.log_noise_error**2)))
    band = band.model_copy(update={"blur": blur, "noise": min(noise / band.contrast, 1.0)})
    # A point may lie anywhere in its pixel, so there is little to gain and any sharpening does harm.
    if _mean_of_middle(readings.point_sampled, evidence) > 0:
        band = band.model_copy(update={"blur": -1.0}).cautious(0.5, "it is sampled by nearest neighbour")
    enough = 0.5 + float(evidence.sum())
    return band if enough >= 1 else band.cautious(enough, "it has little unbroken detail to measure")


def _cut(windows: Tensor) -> Tensor:
    """Into windows of at most `WINDOW` pixels a side that cover them."""
    for axis in (1, 2):
        side = windows.shape[axis]
        if side > WINDOW:
            windows = torch.cat([windows.narrow(axis, start, WINDOW) for start in (0, side - WINDOW)])
    return windows


def _mean_of_middle(values: Tensor, weights: Tensor, lower: float = 0.25, upper: float = 0.75) -> float:
    """A weighted, trimmed mean, since cloud and haze look like blur, and texture like noise."""
    values, order = values.sort()
    edges = torch.cat([weights.new_zeros(1), weights[order].cumsum(0) / weights.sum()])
    return float(values @ edges.clamp(lower, upper).diff() / (upper - lower))
