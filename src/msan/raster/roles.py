"""Tell class bands and true alpha from imagery, by what a band declares and by its values."""

import re

import numpy as np
from rasterio.enums import ColorInterp

from msan.raster.bands import Band
from msan.raster.reader import Pixels

CF_FLAGS = {"flag_values", "flag_masks", "flag_meanings"}
# A name is only a hint: it lowers what the values have to show.
CLASS_NAMES = re.compile(
    r"\b(quality|b?qa|qc|(cloud|c?f|bit)?mask|msk|flags?|scl|class(es|ification)?|land ?(cover|use)|lu?lc|lc|udm)\b"
)

MASK_CODES = 3  # so few values are never a measurement
FEW_CODES = 32
MANY_CODES = 256
PIXELS_PER_CODE = 16  # fewer, and any small raster would pass
COMMON = 0.005  # of the pixels
UNEVEN = 2.5  # widest over narrowest step between common values. A stretched measurement reaches 2
PATCHY = 0.6  # the share of neighbours that are equal
SKIPPING = 0.25  # the share of edges that skip a value. A measurement so flat passes through each in turn

# Shares of the shown pixels that are fully opaque: enough to tell true alpha alone, and enough if the rest is smooth.
MOSTLY_OPAQUE, PARTLY_OPAQUE = 0.5, 0.02
RAMP_TURNS = 0.1  # the share of steps at which a feathered edge may change direction; imagery does so far more often


def declared_classes(band: Band) -> str | None:
    """How a band says that it holds classes or bit flags."""
    if band.colour == ColorInterp.palette:
        return "it has a colour table"
    return "it declares flags" if CF_FLAGS.intersection(band.tags.get("", {})) else None


def class_name(*names: str | None) -> str | None:
    """The first that suggests classes."""

    def words(name: str) -> str:
        return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W\d_]+", " ", name).lower()

    return next((name for name in names if name and CLASS_NAMES.search(words(name))), None)


def is_plainly_measured(sample: Pixels, name: str | None) -> bool:
    """Whether even a few (window, row, column) of a band rule out classes."""
    values = sample.values[sample.valid]
    if values.dtype.kind == "f" and (values % 1).any():
        return True
    return not name and len(np.unique(values)) > 2 * FEW_CODES


def class_evidence(sample: Pixels, name: str | None) -> str | None:
    """Why the (window, row, column) sample of a band holds classes. `name` is its own, if that suggests them."""
    if is_plainly_measured(sample, name):
        return None
    codes, counts = np.unique(sample.values[sample.valid], return_counts=True)
    if name and len(codes) <= FEW_CODES:
        return f"it is named {name!r} and has few values"
    if len(codes) < 2 or counts.sum() < PIXELS_PER_CODE * min(len(codes), FEW_CODES):
        return None
    if len(codes) <= MASK_CODES:
        return f"it has only {len(codes)} values"

    # Zero is left out from here on: beside a collar, any imagery is flat and then jumps.
    equal, skipping = _neighbours(np.searchsorted(codes, sample.values), sample.valid & (sample.values != 0))
    is_uneven = len(codes) <= MANY_CODES and _is_uneven(codes[codes != 0], counts[codes != 0])
    if name and (equal > PATCHY or is_uneven):
        return f"it is named {name!r} and its values are codes"
    if equal > PATCHY and (skipping > SKIPPING or is_uneven):
        return f"its {len(codes)} values lie in patches"
    return None


def _is_uneven(codes: np.ndarray, counts: np.ndarray) -> bool:
    common = counts > COMMON * counts.sum()
    steps = np.diff(codes.astype(float))[common[1:] & common[:-1]]
    return bool(steps.size and steps.max() > UNEVEN * steps.min())


def _neighbours(ranks: np.ndarray, valid: np.ndarray) -> tuple[float, float]:
    """The share of neighbours that are equal, and the share of the others that skip a rank."""
    steps = []
    for own, known in (ranks, valid), (ranks.mT, valid.mT):
        step, both = np.abs(np.diff(own)), known[..., 1:] & known[..., :-1]
        # A column that repeats the last comes from resampling, and says nothing of the ground.
        steps.append(step[both & (step * both).any(-2, keepdims=True)])
    step = np.concatenate(steps)
    return (float(np.mean(step == 0)), float(np.mean(step[step > 0] > 1))) if step.size else (1, 0)


def is_opacity(sample: np.ndarray, others: np.ndarray) -> bool:
    """Whether windows of a band tagged as alpha really are: mostly opaque, or fading in smooth ramps.

    Software tags the fourth of four bands as alpha unasked, and often that is near-infrared, or empty.
    """
    shown = sample[sample > 0]
    if not shown.size:
        return bool((others == others[:1, :, :1, :1]).all())  # it would hide a picture, if there were one
    if (opaque := np.mean(shown == shown.max())) > MOSTLY_OPAQUE:
        return True
    turns = np.concatenate([(_slope(x)[..., 1:] * _slope(x)[..., :-1]).ravel() for x in (sample, sample.mT)])
    return bool(opaque > PARTLY_OPAQUE and np.sum(turns < 0) <= RAMP_TURNS * np.count_nonzero(turns))


def _slope(windows: np.ndarray) -> np.ndarray:
    return np.sign(np.diff(windows.astype(np.float32)))
