"""Windows of bands in any units, made comparable."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from msan.calibration.measure import QUANTILES
from msan.raster import Pixels
from msan.sensor import contrast_of, fill_gaps


class Standardised(NamedTuple):
    values: Tensor  # in float32 whatever the units, with gaps filled
    black: np.ndarray  # each band's darkest ground, which became 0
    contrast: np.ndarray  # which became 1, unless the band is flat


def standardised(windows: Pixels) -> Standardised:
    """Of (window, band, row, column) pixels."""
    values, valid = np.where(windows.valid, windows.values, 0).astype(float), windows.valid
    known = [band[shown][::5] for band, shown in zip(values.swapaxes(0, 1), valid.swapaxes(0, 1), strict=True)]
    black = np.array([np.quantile(band, QUANTILES[0]) if band.size else 0 for band in known])
    shifted, mask = torch.from_numpy(values - black[:, None, None]), torch.from_numpy(valid)
    contrast = contrast_of(shifted, mask).square().mean(0).sqrt()
    unit = contrast.where(contrast > 0, torch.inf)[:, None, None]
    return Standardised(fill_gaps((shifted / unit).float(), mask, 0), black, contrast.numpy())
