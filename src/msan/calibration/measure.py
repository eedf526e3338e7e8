"""Measure each band of a layer on its fixed sample."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from msan import threads
from msan.calibration.band import BandCalibration, Calibration
from msan.calibration.blind import Known, Reading, read_sensor, with_estimates
from msan.raster import Layer, Pixels
from msan.sensor import blockiness, contrast_of
from msan.sensor.limits import without_spikes
from msan.sensor.statistics import noise_floor, repetition

BANDS_AT_ONCE = 16
QUANTILES = 0.001, 0.999  # the usual range
WILD = -2, 3  # beyond these, in spans, a few values would set the contrast
MAX_NOISE_FLOOR = 0.05  # of the contrast. Where no ground is flatter than this, the flattest is texture

BLOCKY = 1.25
REPEATED = 0.15


def measure(layer: Layer, estimate: bool, known: Known | None = None, mosaic: Calibration | None = None) -> Calibration:
    """Levels and contrast, and with `estimate` the sensor too. A tile leans to the sensor of its `mosaic`."""
    bands, readings = {}, {}
    for start in range(0, len(layer.imagery), BANDS_AT_ONCE):
        positions = layer.imagery[start : start + BANDS_AT_ONCE]
        sample = layer.sample(positions)
        distinct = min(1, layer.reader.grid.box.area / sample.valid[:, 0].size)  # windows overlap on a small raster
        tasks = [partial(_measured, sample.cut((slice(None), n)), estimate, distinct) for n in range(len(positions))]
        for position, (band, reading) in zip(positions, threads.run(tasks, len(tasks)), strict=True):
            bands[position] = band
            if reading:
                readings[position] = reading.leaning_to(mosaic[position]) if mosaic else reading
    return bands | with_estimates(bands, readings, known)


def _measured(sample: Pixels, estimate: bool, distinct: float) -> tuple[BandCalibration, Reading | None]:
    band, windows, valid = _normalised(sample)
    if estimate and band.strength:
        band = _wary_of_storage(band, windows, valid)
    if not (estimate and band.strength):
        return band, None
    reading = read_sensor(windows, valid, distinct)
    return band if reading else band.cautious(0, "it is too small or too broken up to measure"), reading


def _normalised(sample: Pixels) -> tuple[BandCalibration, Tensor, Tensor]:
    """A band with its levels and contrast, and its windows and their validity as networks take them."""
    band = _levels(sample.values[sample.valid], valid_share=sample.valid.mean().item())
    scaled = (np.where(sample.valid, sample.values, band.low).astype(float) - band.low) / band.span
    windows, valid = torch.from_numpy(scaled.clip(*WILD)).float(), torch.from_numpy(sample.valid)
    if not band.valid_share:
        return band.cautious(0, "no valid pixel was found in its sample"), windows, valid
    if not (contrast := _contrast(windows, valid)):
        return band.cautious(0, "it is flat"), windows, valid
    # A hot pixel should no more change the calibration than the result.
    zeros = torch.from_numpy(sample.values == 0)
    calm = without_spikes(windows[None], torch.tensor(contrast), zeros[None])[0][0]
    contrast = _contrast(calm, valid) or contrast
    floor = min(noise_floor(calm, valid) / contrast, MAX_NOISE_FLOOR)
    return band.model_copy(update={"contrast": contrast, "noise_floor": floor}), calm, valid


def _contrast(windows: Tensor, valid: Tensor) -> float:
    shares = valid.float().mean((1, 2))
    return float(((contrast_of(windows, valid) ** 2 * shares).sum() / shares.sum()).sqrt())


def _levels(values: np.ndarray, valid_share: float) -> BandCalibration:
    if not values.size:
        return BandCalibration()
    least, most = float(values.min()), float(values.max())
    some = values[:: 1 + values.size // 2**16].astype(float)
    low, high = (0, 255) if values.dtype == np.uint8 else np.quantile(some, QUANTILES).tolist()
    if low == high or least == most:
        low, high = least, most
    return BandCalibration(low=low, span=high - low or 1, negative=least < 0, valid_share=valid_share)


def _wary_of_storage(band: BandCalibration, windows: Tensor, valid: Tensor) -> BandCalibration:
    """Both leave edges that are not the ground's."""
    if repetition(windows, valid) > REPEATED:
        return band.cautious(0, "its pixels are repeats of coarser ones")
    if blockiness(windows, valid) > BLOCKY:
        return band.cautious(0.5, "it shows the blocks of lossy compression")
    return band
