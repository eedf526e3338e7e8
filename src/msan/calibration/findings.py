"""What a calibration decides, in sentences."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby

from msan.calibration.band import BandCalibration, Calibration
from msan.raster import Band
from msan.sensor import POINT_SAMPLING

SOURCES = {
    "finer band": "measured against a finer band",
    "product": "known for this instrument",
    "edges": "estimated from its edges",
}
NOTICEABLE_SHARPENING = 0.3


def findings(bands: Sequence[Band], calibration: Calibration, blurs_to_undo: Mapping[int, float]) -> list[str]:
    """`blurs_to_undo` has the bands whose sensor shapes the result."""
    numbers_by_finding = defaultdict(list)
    for position, band in sorted(calibration.items()):
        if position in blurs_to_undo and band.evidence != "given" and band.aliasing < POINT_SAMPLING:
            numbers_by_finding[f"{_optics(band, blurs_to_undo[position])} (--blur)"].append(position + 1)
        if band.caution:
            numbers_by_finding[f"{1 - band.strength:.0%} bicubic, because {band.caution}"].append(position + 1)
        if bands[position].dtype.kind != "u" and not band.negative and band.floor == "dark ground":
            numbers_by_finding["no negative value found, so none is made (--negatives)"].append(position + 1)
    return [f"band {_listed(numbers)}: {line}" for line, numbers in numbers_by_finding.items()]


def _listed(numbers: list[int]) -> str:
    """Runs of more than three as ranges."""
    runs = [[number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    return ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 3 else ", ".join(map(str, run)) for run in runs)


def _optics(band: BandCalibration, blur: float) -> str:
    if band.evidence == "none" and not blur:
        return "no blur is undone, because it has no sharp edge to measure"
    amount = f"a blur of {blur:.2f} px is undone" if round(blur, 2) else "no blur is undone"
    if band.sharpening > NOTICEABLE_SHARPENING:
        amount = "it was sharpened before, and that is allowed for"
    return f"{amount}, as {SOURCES.get(band.evidence, 'calibrated')}"
