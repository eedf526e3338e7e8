"""Measure how finer bands of the same ground can guide coarse ones."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from msan.calibration.band import BandCalibration, Calibration, Optics, sensor_to_undo
from msan.calibration.findings import NOTICEABLE_SHARPENING
from msan.calibration.guidance import Guidance
from msan.calibration.standardising import Standardised, standardised
from msan.raster import Guides, Layer, Pixels
from msan.sensor import AVERAGING, Sensor
from msan.sensor.coverage import coverage
from msan.sensor.limits import without_spikes
from msan.sensor.registration import register

WINDOW, MIN_WINDOW = 48, 16
FITTED_PIXELS = 2**19  # of each guide, in the windows that are fitted
MAX_WINDOWS = 32
CANDIDATES = 4  # times as many windows are looked at, if gaps spoil some
MIN_VALID = 0.3
EMPTY_GUIDE = 0.5  # one with less than this share of the fullest guide's valid pixels is left out
BANDS_AT_ONCE = 32


class SharedSample(NamedTuple):
    bands: Pixels
    guides: Pixels
    share: float  # of the bands' valid ground, which these windows stand for


def measure_guidance(coarse: Layer, fine: Guides, calibration: Calibration) -> dict[int, Guidance]:
    """For each imagery band. Where there is too little to measure, nothing is explained."""
    count = len(fine.reader.bands)
    found: dict[int, Guidance] = {}
    for start in range(0, len(coarse.imagery), BANDS_AT_ONCE):
        positions = coarse.imagery[start : start + BANDS_AT_ONCE]
        if not (sample := _shared_sample(coarse, positions, fine)):
            found |= dict.fromkeys(positions, Guidance.unmeasured(fine))
            continue
        ours, theirs = map(standardised, sample[:2])
        shares = sample.guides.valid.mean((0, 2, 3))
        used = (shares >= EMPTY_GUIDE * shares.max()) & ((theirs.contrast > 0) | ~theirs.contrast.any())
        valid, guides_valid = torch.from_numpy(sample.bands.valid), torch.from_numpy(sample.guides.valid[:, used])
        registrations = register(
            _calmed(ours, sample.bands),
            _calmed(theirs, sample.guides)[:, used],
            valid & (coverage(guides_valid, torch.ones(used.sum()), fine.ratio) == 1),
            _unusual_sensor(calibration[positions[0]], fine.ratio),
        )
        for n, (position, fitted) in enumerate(zip(positions, registrations, strict=True)):
            weights = np.zeros((1 + len(fitted.components), count))
            weights[:, used] = torch.cat([fitted.mixture[None], fitted.components]).numpy()
            covered = coverage(guides_valid, fitted.mixture, fine.ratio)[:, 0][valid[:, n]]
            found[position] = Guidance(
                **dict(zip(Optics._fields, fitted.optics, strict=True)),
                ratio=fine.ratio,
                certainty=fitted.certainty,
                shift=fitted.shift,
                softness=fitted.softness,
                explained=min(1, fitted.explained),
                coverage=fitted.related * sample.share * float(covered.mean().nan_to_num()),
                black=ours.black[n],
                guides_black=theirs.black.tolist(),
                guides_contrast=np.where(used, theirs.contrast, 0).tolist(),
                mixture=(weights[0] * ours.contrast[n]).tolist(),
                components=weights[1:].tolist(),
            )
    return found


def _calmed(planes: Standardised, source: Pixels) -> Tensor:
    """In a small scene, one hot pixel would outweigh all the detail that there is to fit."""
    return without_spikes(planes.values, torch.ones(()), torch.from_numpy((source.values == 0) & source.valid))[0]


def _unusual_sensor(band: BandCalibration, ratio: int) -> Sensor | None:
    """Its calibrated blur errs low on purpose, and is no better than a typical one. But these it does know."""
    is_unusual = band.sharpening > NOTICEABLE_SHARPENING or band.aliasing > AVERAGING or band.evidence == "given"
    return sensor_to_undo(band.optics.sensor, band.kept_at(ratio)) if is_unusual else None


def _shared_sample(coarse: Layer, bands: list[int], fine: Guides) -> SharedSample | None:
    """Windows from all over the ground that both cover, whatever the scene's area."""
    if min(fine.area.shape) < MIN_WINDOW:
        return None
    wanted = min(FITTED_PIXELS // (WINDOW * fine.ratio) ** 2, MAX_WINDOWS)
    guides = range(len(fine.reader.bands))
    for count in (wanted, CANDIDATES * wanted, CANDIDATES**2 * wanted):
        boxes, pairs, with_ground = fine.area.sample(WINDOW, count), [], 0
        for box in boxes:
            if (own := coarse.read(box, bands)).valid.any(0).mean() > MIN_VALID:
                finer, with_ground = fine.reader.read(box.enlarged(fine.ratio), guides), with_ground + 1
                if finer.valid[:, :: fine.ratio, :: fine.ratio].max(0)[own.valid.max(0)].mean() > MIN_VALID:
                    pairs.append((own, finer))
        if len(pairs) >= min(wanted, len(boxes)) / 2 or len(boxes) < count / 2:
            break
    if not pairs:
        return None
    ours, theirs = map(Pixels.stacked, zip(*pairs[:: math.ceil(len(pairs) / wanted)], strict=True))
    return SharedSample(ours, theirs, len(pairs) / with_ground * fine.area.area / coarse.reader.grid.box.area)
