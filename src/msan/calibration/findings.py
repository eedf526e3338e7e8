"""What a calibration decides, in sentences."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby

from msan.calibration.band import BandCalibration, Calibration
from msan.calibration.guidance import Guidance
from msan.raster import Band
from msan.sensor import POINT_SAMPLING

SOURCES = {
    "finer band": "measured against a finer band",
    "product": "known for this instrument",
    "edges": "estimated from its edges",
}
NOTICEABLE_SHARPENING = 0.3
NOTICEABLE_SHIFT = 0.1  # of a pixel
NEARLY_ALL = 0.95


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
    numbers_by_finding |= _guiding(calibration)
    return [f"band {_listed(numbers)}: {line}" for line, numbers in numbers_by_finding.items()]


def _listed(numbers: list[int]) -> str:
    """Runs of more than three as ranges."""
    runs = [[number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    return ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 3 else ", ".join(map(str, run)) for run in runs)


def _guiding(calibration: Calibration) -> dict[str, list[int]]:
    """A line for the bands that share guides and a fate."""
    groups: dict[tuple[int, bool, bool], dict[int, Guidance]] = defaultdict(dict)
    for position, band in sorted(calibration.items()):
        if guidance := band.guidance:
            groups[guidance.ratio, guidance.is_too_far, band.is_guided][position + 1] = guidance
    return {f"{_guidance(list(group.values()))} (--guide)": list(group) for group in groups.values()}


def _guidance(alike: list[Guidance]) -> str:
    first, shares = alike[0], sorted(each.explained for each in alike)
    count, shift = len(first.guides_black), max(math.hypot(*each.shift) for each in alike)
    guides = f"{count} band{'s' * (count > 1)} {first.ratio} times finer"
    if first.is_too_far:
        return f"not guided by {guides}, because the two lie about {shift:.0f} px apart"
    if not first.trust:
        return f"not guided by {guides}, because the two have too little detail in common"
    explained = " to ".join(dict.fromkeys(f"{share:.0%}" for share in (shares[0], shares[-1])))
    line = f"guided by {guides}, explaining {explained} of the detail"
    if shift >= NOTICEABLE_SHIFT:
        line += f" once moved by up to {shift:.2f} px"
    if (coverage := max(each.coverage for each in alike)) < NEARLY_ALL:
        line += f". About {1 - coverage:.0%} of the ground falls back, where a guide is missing or shows other detail"
    return line


def _optics(band: BandCalibration, blur: float) -> str:
    if band.evidence == "none" and not blur:
        return "no blur is undone, because it has no sharp edge to measure"
    amount = f"a blur of {blur:.2f} px is undone" if round(blur, 2) else "no blur is undone"
    if band.sharpening > NOTICEABLE_SHARPENING:
        amount = "it was sharpened before, and that is allowed for"
    return f"{amount}, as {SOURCES.get(band.evidence, 'calibrated')}"
