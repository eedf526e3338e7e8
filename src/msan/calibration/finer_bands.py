"""Measure the optics of coarse bands against finer bands of the same ground, for enlarging them without guides.

Guiding fits a kernel of its own, which must reproduce aliasing too. Undoing that one does worse on true pairs.
"""

from msan.calibration.band import Optics
from msan.calibration.standardising import standardised
from msan.raster import Guides, Layer, Pixels
from msan.sensor.transfer import measure_transfer

WINDOW = 32  # coarse pixels a side
WINDOWS, MIN_WINDOWS = 64, 4
MIN_VALID = 0.98
MAX_BANDS = 16  # of each layer: more would say the same
MIN_COHERENCE = 0.7
LIKE_THE_BEST = 0.05  # in coherence. Other bands see other ground, which would pass for other optics
UNDONE = 0.85  # of the measured blur: the finer band's own noise makes the whole of it too much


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
