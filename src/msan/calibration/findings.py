"""What a calibration decides, in sentences."""

import math
import re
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
    "edges": "estimated from edges",
}
# By what a band's caution mentions.
ADVICE = {
    "nearest neighbour|repeats|compression": "Start from the original if you have it",
    "to measure": "Give a larger area, or the --calibration of similar imagery",
}
NOTICEABLE_SHARPENING = 0.3
NOTICEABLE_SHIFT = 0.1  # of a pixel
NEARLY_ALL = 0.95
MAX_NAMES_LENGTH = 80  # characters, beyond which bands are listed by number


def findings(bands: Sequence[Band], calibration: Calibration, blurs_to_undo: Mapping[int, float]) -> list[str]:
    """`blurs_to_undo` has the bands whose sensor shapes the result."""
    positions_by_finding = defaultdict(list)
    for position, band in sorted(calibration.items()):
        if position in blurs_to_undo and band.evidence != "given" and band.aliasing < POINT_SAMPLING:
            finding = f"{_optics(band, blurs_to_undo[position])} (override with --blur)"
            positions_by_finding[finding].append(position)
        if band.caution:
            positions_by_finding[_caution(band.strength, band.caution)].append(position)
        if bands[position].dtype.kind != "u" and not band.negative and band.floor == "dark ground":
            finding = "no negative value was found, so the result has none (override with --negatives allow)"
            positions_by_finding[finding].append(position)
    lines = [*positions_by_finding.items(), *_guiding(calibration)]
    return [f"band{'s' * (len(positions) > 1)} {_listed(positions, bands)}: {line}" for line, positions in lines]


def _listed(positions: list[int], bands: Sequence[Band]) -> str:
    """By name if they have short ones, since a product's fourth band need not be B4. Else with runs as ranges."""
    names = [bands[position].description or "" for position in positions]
    if all(names) and len(set(names)) == len(names) and len(listing := ", ".join(names)) <= MAX_NAMES_LENGTH:
        return listing
    runs = [[n + 1 for _, n in run] for _, run in groupby(enumerate(positions), lambda pair: pair[1] - pair[0])]
    return ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 3 else ", ".join(map(str, run)) for run in runs)


def _caution(strength: float, reason: str) -> str:
    treatment = f"sharpened at {strength:.0%} strength" if strength else "enlarged by plain bicubic"
    advice = [text for pattern, text in ADVICE.items() if re.search(pattern, reason)]
    return ". ".join([f"the imagery is {treatment}, because {reason}", *advice])


def _guiding(calibration: Calibration) -> list[tuple[str, list[int]]]:
    """A line for the bands that share guides and a fate."""
    groups: dict[tuple[int, ...], dict[int, Guidance]] = defaultdict(dict)
    for position, band in sorted(calibration.items()):
        if guidance := band.guidance:
            falls_back = band.is_guided and guidance.coverage < NEARLY_ALL
            groups[guidance.ratio, guidance.is_too_far, band.is_guided, falls_back][position] = guidance
    return [(_guidance(list(group.values())), list(group)) for group in groups.values()]


def _guidance(alike: list[Guidance]) -> str:
    first, shares = alike[0], sorted(each.explained for each in alike)
    count, shift = len(first.guides_black), max(math.hypot(*each.shift) for each in alike)
    guides = f"{count} band{'s' * (count > 1)} {first.ratio} times finer"
    if first.is_too_far:
        return f"not guided by {guides}, because the two lie about {shift:.0f} px apart. Co-register them first"
    if not first.trust:
        return f"not guided by {guides}, because the two have too little detail in common"
    explained = " to ".join(dict.fromkeys(f"{share:.0%}" for share in (shares[0], shares[-1])))
    line = f"guided by {guides}, which explain{'s' * (count == 1)} {explained} of the detail"
    if shift >= NOTICEABLE_SHIFT:
        line += f" after a shift of up to {shift:.2f} px"
    if (coverage := min(each.coverage for each in alike)) < NEARLY_ALL:
        line += (
            f". Up to {1 - coverage:.0%} of the ground falls back to the unguided result, "
            "where a guide is missing or shows other detail"
        )
    return f"{line} (turn off with --guide none)"


def _optics(band: BandCalibration, blur: float) -> str:
    if band.evidence == "none" and not blur:
        return "no blur is undone, because there is no sharp edge to measure it on"
    source = SOURCES.get(band.evidence, "calibrated")
    if band.sharpening > NOTICEABLE_SHARPENING:
        return f"the imagery looks sharpened already, as {source}, so it is sharpened less"
    if not round(blur, 2):
        return f"the sensor has no blur to undo, as {source}"
    return f"the sensor's blur is undone; its sigma is {blur:.2f} px, as {source}"
