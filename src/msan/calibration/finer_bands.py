"""Measure the optics of coarse bands against finer bands of the same scene."""

import numpy as np
import torch

from msan.calibration.band import Optics
from msan.raster import Box, Layer, Pixels
from msan.sensor import fill_gaps
from msan.sensor.transfer import measure_transfer

WINDOW = 32  # coarse pixels a side
WINDOWS, MIN_WINDOWS = 64, 4
MIN_VALID = 0.98
MAX_BANDS = 16  # of each layer: more would say the same
MIN_COHERENCE = 0.7
LIKE_THE_BEST = 0.05  # in coherence. Other bands see other ground, which would pass for other optics
UNDONE = 0.85  # of the measured blur: the finer band's own noise makes the whole of it too much


def against_finer_bands(coarse: Layer, fine: Layer) -> Optics | None:
    """What the bands of `coarse` share. None unless those of `fine` are finer and explain some of them."""
    ratio, remainder = divmod(coarse.placement.ratio, fine.placement.ratio)
    bands, guides = coarse.imagery[:MAX_BANDS], fine.imagery[:MAX_BANDS]
    if ratio < 2 or remainder or not (bands and guides):
        return None
    pairs = [(coarse.read(own, bands), fine.read(finer, guides)) for own, finer in _shared_windows(coarse, fine, ratio)]
    if len(pairs := [pair for pair in pairs if all(pixels.valid.mean() > MIN_VALID for pixels in pair)]) < MIN_WINDOWS:
        return None

    ours, theirs = (_standardised(Pixels.stacked(windows)) for windows in zip(*pairs, strict=True))
    transfers = [measure_transfer(ours[:, plane], theirs) for plane in range(len(bands))]
    if (best := max(transfer.coherence for transfer in transfers)) < MIN_COHERENCE:
        return None
    trusted = sorted(transfer for transfer in transfers if transfer.coherence >= best - LIKE_THE_BEST)
    blur, sharpening, _ = trusted[(len(trusted) - 1) // 2]
    return Optics.between_scales(UNDONE * blur, sharpening, ratio)


def _shared_windows(coarse: Layer, fine: Layer, ratio: int) -> list[tuple[Box, Box]]:
    """The same ground in each layer's own pixels, whatever the scene's area."""
    corner = np.subtract(coarse.placement[:2], fine.placement[:2]) / fine.placement.ratio
    top, left = map(round, corner.tolist())
    shared = coarse.reader.grid.box & fine.reader.grid.box.shifted(-top, -left).filled(ratio)
    windows = shared.sample(WINDOW, WINDOWS) if min(shared.shape) >= WINDOW else []
    return [(window, window.enlarged(ratio).shifted(top, left)) for window in windows]


def _standardised(windows: Pixels) -> torch.Tensor:
    """In float32 whatever the units, with gaps filled."""
    values = np.ma.masked_array(windows.values.astype(float), ~windows.valid)
    centred = (values - values.mean((2, 3), keepdims=True)).filled(0)
    scaled = centred / centred.std((0, 2, 3), keepdims=True).clip(1e-300)
    return fill_gaps(torch.from_numpy(scaled).float(), torch.from_numpy(windows.valid), 0)
