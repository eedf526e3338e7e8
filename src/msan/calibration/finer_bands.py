"""Measure coarse bands against finer bands of the same ground: their optics, and how those can guide them."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from msan.calibration.band import BandCalibration, Calibration, Optics, sensor_to_undo
from msan.calibration.findings import NOTICEABLE_SHARPENING
from msan.calibration.guidance import Guidance
from msan.calibration.measure import QUANTILES
from msan.raster import Guides, Layer, Pixels
from msan.sensor import AVERAGING, Sensor, contrast_of, fill_gaps
from msan.sensor.registration import register
from msan.sensor.transfer import measure_transfer

WINDOW = 32  # coarse pixels a side
WINDOWS, MIN_WINDOWS = 64, 4
MIN_VALID = 0.98
MAX_BANDS = 16  # of each layer: more would say the same
MIN_COHERENCE = 0.7
LIKE_THE_BEST = 0.05  # in coherence. Other bands see other ground, which would pass for other optics
UNDONE = 0.85  # of the measured blur: the finer band's own noise makes the whole of it too much

GUIDANCE_WINDOW, MIN_GUIDANCE_WINDOW = 48, 16
GUIDANCE_PIXELS = 2**19  # of each guide, in the windows that are fitted
CANDIDATES = 4  # times as many windows are looked at, if gaps spoil some
MIN_GUIDANCE_VALID = 0.3
EMPTY_GUIDE = 0.5  # one with less than this share of the fullest guide's valid pixels is left out
BANDS_AT_ONCE = 32


class Standardised(NamedTuple):
    values: Tensor  # in float32 whatever the units, with gaps filled
    black: np.ndarray  # each band's darkest ground, which became 0
    unit: np.ndarray  # and its contrast, which became 1. It is infinite for a flat band


class SharedSample(NamedTuple):
    bands: Pixels
    guides: Pixels
    coverage: float  # the share of the bands' valid ground that the guides have


def against_finer_bands(coarse: Layer, fine: Guides) -> Optics | None:
    """What the bands of `coarse` share. None unless those of `fine` explain some of them."""
    bands, guides = coarse.imagery[:MAX_BANDS], range(len(fine.reader.bands))[:MAX_BANDS]
    windows = fine.area.sample(WINDOW, WINDOWS) if bands and min(fine.area.shape) >= WINDOW else []
    pairs = [(coarse.read(box, bands), fine.reader.read(box.enlarged(fine.ratio), guides)) for box in windows]
    if len(pairs := [pair for pair in pairs if all(pixels.valid.mean() > MIN_VALID for pixels in pair)]) < MIN_WINDOWS:
        return None

    ours, theirs = (standardised(Pixels.stacked(windows)).values for windows in zip(*pairs, strict=True))
    transfers = [measure_transfer(ours[:, plane], theirs) for plane in range(len(bands))]
    if (best := max(transfer.coherence for transfer in transfers)) < MIN_COHERENCE:
        return None
    trusted = sorted(transfer for transfer in transfers if transfer.coherence >= best - LIKE_THE_BEST)
    blur, sharpening, _ = trusted[(len(trusted) - 1) // 2]
    return Optics.between_scales(UNDONE * blur, sharpening, fine.ratio)


def measure_guidance(coarse: Layer, fine: Guides, calibration: Calibration) -> dict[int, Guidance]:
    """For each imagery band. Where there is too little to measure, nothing is explained."""
    count = len(fine.reader.bands)
    found: dict[int, Guidance] = {}
    for start in range(0, len(coarse.imagery), BANDS_AT_ONCE):
        positions = coarse.imagery[start : start + BANDS_AT_ONCE]
        if not (sample := _shared_sample(coarse, positions, fine)):
            found |= dict.fromkeys(
                positions, Guidance(ratio=fine.ratio, mixtures=[[0] * count], guides_black=[0] * count)
            )
            continue
        ours, theirs = map(standardised, sample[:2])
        shares = sample.guides.valid.mean((0, 2, 3))
        used = (shares >= EMPTY_GUIDE * shares.max()) & (np.isfinite(theirs.unit) | np.isinf(theirs.unit).all())
        valid = sample.bands.valid & sample.guides.valid[:, used, :: fine.ratio, :: fine.ratio].all(1, keepdims=True)
        registrations = register(
            ours.values,
            theirs.values[:, used],
            torch.from_numpy(valid),
            _unusual_sensor(calibration[positions[0]], fine.ratio),
        )
        for n, (position, fitted) in enumerate(zip(positions, registrations, strict=True)):
            band, mixtures = calibration[position], np.zeros((len(fitted.mixtures), count))
            mixtures[:, used] = fitted.mixtures.numpy() / theirs.unit[used]
            found[position] = Guidance(
                **dict(zip(Optics._fields, fitted.optics, strict=True)),
                ratio=fine.ratio,
                shift=fitted.shift,
                explained=min(1, fitted.explained),
                coverage=fitted.related * sample.coverage,
                slope=fitted.slope and fitted.slope * ours.unit[n] / (band.contrast * band.span),
                mixtures=mixtures.tolist(),
                black=ours.black[n],
                guides_black=theirs.black.tolist(),
            )
    return found


def standardised(windows: Pixels) -> Standardised:
    """Of (window, band, row, column) pixels."""
    values, valid = np.where(windows.valid, windows.values, 0).astype(float), windows.valid
    known = [band[shown][::5] for band, shown in zip(values.swapaxes(0, 1), valid.swapaxes(0, 1), strict=True)]
    black = np.array([np.quantile(band, QUANTILES[0]) if band.size else 0 for band in known])
    shifted, mask = torch.from_numpy(values - black[:, None, None]), torch.from_numpy(valid)
    unit = contrast_of(shifted, mask).square().mean(0).sqrt()
    unit = unit.where(unit > 0, torch.inf)
    return Standardised(fill_gaps((shifted / unit[:, None, None]).float(), mask, 0), black, unit.numpy())


def _unusual_sensor(band: BandCalibration, ratio: int) -> Sensor | None:
    """Its calibrated blur errs low on purpose, and is no better than a typical one. But these it does know."""
    is_unusual = band.sharpening > NOTICEABLE_SHARPENING or band.aliasing > AVERAGING or band.evidence == "given"
    return sensor_to_undo(band.optics.sensor, band.kept_at(ratio)) if is_unusual else None


def _shared_sample(coarse: Layer, bands: list[int], fine: Guides) -> SharedSample | None:
    """Windows from all over the ground that both cover, whatever the scene's area."""
    if min(fine.area.shape) < MIN_GUIDANCE_WINDOW:
        return None
    wanted, guides = GUIDANCE_PIXELS // (GUIDANCE_WINDOW * fine.ratio) ** 2, range(len(fine.reader.bands))
    for count in (wanted, CANDIDATES * wanted, CANDIDATES**2 * wanted):
        boxes, pairs, shares = fine.area.sample(GUIDANCE_WINDOW, count), [], []
        for box in boxes:
            if (own := coarse.read(box, bands)).valid.any(0).mean() > MIN_GUIDANCE_VALID:
                finer = fine.reader.read(box.enlarged(fine.ratio), guides)
                shares.append(finer.valid[:, :: fine.ratio, :: fine.ratio].max(0)[own.valid.max(0)].mean())
                if shares[-1] > MIN_GUIDANCE_VALID:
                    pairs.append((own, finer))
        if len(pairs) >= min(wanted, len(boxes)) / 2 or len(boxes) < count / 2:
            break
    if not pairs:
        return None
    ours, theirs = map(Pixels.stacked, zip(*pairs[:: math.ceil(len(pairs) / wanted)], strict=True))
    return SharedSample(ours, theirs, float(np.mean(shares)) * fine.area.area / coarse.reader.grid.box.area)
