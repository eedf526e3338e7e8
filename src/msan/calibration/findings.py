"""What a calibration decides, in sentences."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msan.calibration.band import Calibration
from msan.raster import Band

SHOWN_AS_NEGATIVE = -0.005  # at two decimals


def findings(bands: Sequence[Band], calibration: Calibration, blurs_to_undo: Iterable[float]) -> list[str]:
    lines = []
    if (blurs := sorted(blurs_to_undo)) and not all(band.blur_is_given for band in calibration.values()):
        amount = " to ".join(dict.fromkeys(f"{blur:z.2f}" for blur in (blurs[0], blurs[-1])))
        aliasing = ", where below 0 is aliasing" if blurs[0] < SHOWN_AS_NEGATIVE else ""
        lines.append(f"blur to undo: {amount} px{aliasing} (--blur)")
    numbers_by_finding = defaultdict(list)
    for position, band in sorted(calibration.items()):
        if band.caution:
            numbers_by_finding[f"{1 - band.strength:.0%} bicubic, because {band.caution}"].append(position + 1)
        if bands[position].dtype.kind != "u" and not (band.negative or band.clipped):
            numbers_by_finding["no negative value found, so none is made (--negatives)"].append(position + 1)
    return lines + [f"band {', '.join(map(str, numbers))}: {line}" for line, numbers in numbers_by_finding.items()]
