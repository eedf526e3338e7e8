"""Agreement with a reference, as maps over (band, row, column) tensors, so that a raster can be scored in tiles."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from msan.sensor import smooth

SSIM_RADIUS = 5


class Mean:
    """Each band's mean over the valid pixels of all the maps that it is given."""

    def __init__(self, bands: int) -> None:
        self._sums, self._counts = torch.zeros(2, bands, dtype=torch.float64)

    def add(self, values: Tensor, valid: Tensor) -> None:
        self._sums += values.where(valid, 0).sum((1, 2))
        self._counts += valid.sum((1, 2))

    @property
    def values(self) -> list[float | None]:
        return [s / n if n else None for s, n in zip(self._sums.tolist(), self._counts.tolist(), strict=True)]


def psnr(squared_error: float) -> float:
    """In dB, from the mean squared error of values whose peak is 1."""
    return -10 * math.log10(squared_error) if squared_error else math.inf


def ssim_map(first: Tensor, second: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
    """Wang et al.'s index with an 11 px Gaussian window, for a peak of 1, and where that window is wholly valid."""
    size = 2 * SSIM_RADIUS + 1
    moments = torch.stack([first, second, first * second, first**2 + second**2])
    mean1, mean2, product, squares = smooth(moments, size, 1.5)
    shared, power = mean1 * mean2, mean1**2 + mean2**2
    index = (
        (2 * shared + 0.01**2) * (2 * (product - shared) + 0.03**2) / (power + 0.01**2) / (squares - power + 0.03**2)
    )
    gaps = F.pad(~valid, (SSIM_RADIUS,) * 4, value=True)
    return index, ~gaps.unfold(1, size, 1).any(-1).unfold(2, size, 1).any(-1)


def luminance(rgb: Tensor) -> Tensor:
    """BT.601's Y, which runs from 16 to 235 of 255, for RGB from 0 to 1."""
    return (16 + torch.einsum("b,bhw->hw", rgb.new_tensor([65.481, 128.553, 24.966]), rgb)[None]) / 255


def spectral_angles(first: Tensor, second: Tensor) -> Tensor:
    """In degrees, between each pixel's two spectra. NaN where one is all zero."""
    cosine = (first * second).sum(0) / (first.square().sum(0) * second.square().sum(0)).sqrt()
    return cosine.clamp(-1, 1).acos().rad2deg()[None]
