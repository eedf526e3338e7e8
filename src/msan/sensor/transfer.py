"""Measure how a coarse band differs from a bicubic reduction of finer bands of the same ground."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from msan.sensor.filters import bicubic_reduction, high_pass

LOWEST, HIGHEST = 0.06, 0.43  # cycles per coarse pixel: below is mostly the window's shape, and above mostly aliasing
MIXING_BELOW = 0.25  # where a fraction of a pixel between the bands hardly matters
SHARPENINGS = torch.arange(-6, 51) / 10
SHARPENING_EVIDENCE = 0.03  # RMS misfit of the log transfer that a sharpening must explain, or there is none


class Transfer(NamedTuple):
    blur: float  # as in `Sensor`, between these two pixel sizes
    sharpening: float
    coherence: float  # the share of the band's detail that the finer bands explain


def measure_transfer(coarse: Tensor, fine: Tensor) -> Transfer:
    """`coarse` is (window, row, column) and `fine` is (window, band, row, column), without gaps.

    The finer bands are mixed to look like the coarse one. The size of the cross-spectrum over the mixture's power
    is then the transfer, whatever the shift between them.
    """
    reduced = bicubic_reduction(fine, fine.shape[-1] // coarse.shape[-1])
    band, guides = _spectra(coarse[:, None])[:, 0], _spectra(reduced)
    rows, columns = _frequencies(coarse)
    radius = torch.hypot(rows, columns)
    used = (radius > LOWEST) & (torch.maximum(rows.abs(), columns) < HIGHEST)

    low = used & (radius < MIXING_BELOW)
    design = torch.view_as_real(guides[..., low]).transpose(0, 1).flatten(1).T
    weights = torch.linalg.lstsq(design, torch.view_as_real(band[..., low]).reshape(-1, 1), driver="gelsd").solution
    mixture, band = (guides[..., used] * weights).sum(1), band[..., used]

    cross, power = (band * mixture.conj()).sum(0).abs(), mixture.abs().square().sum(0)
    band_power = band.abs().square().sum(0)
    coherence = (cross**2 / (power * band_power)).nan_to_num(0).clamp(max=0.999)
    if not coherence.all():
        return Transfer(0, 0, 0)
    blur, sharpening = _fit((cross / power).log(), coherence, rows[used], columns[used])
    return Transfer(blur, sharpening, float((coherence * band_power).sum() / band_power.sum()))


def _frequencies(windows: Tensor) -> tuple[Tensor, ...]:
    return torch.meshgrid(torch.fft.fftfreq(windows.shape[-2]), torch.fft.rfftfreq(windows.shape[-1]), indexing="ij")


def _spectra(windows: Tensor) -> Tensor:
    """Of the detail alone, whose spectrum is level enough that the taper leaks little."""
    taper = torch.hann_window(windows.shape[-2])[:, None] * torch.hann_window(windows.shape[-1])
    return torch.fft.rfft2(high_pass(windows) * taper)


def _fit(log_transfer: Tensor, coherence: Tensor, rows: Tensor, columns: Tensor) -> tuple[float, float]:
    """For each sharpening, a weighted line in the squared frequency gives the blur."""
    weights = coherence / (1 - coherence).clamp(min=0.1)
    weights = weights / weights.sum()

    def centred(values: Tensor) -> Tensor:
        return values - (values @ weights)[..., None]

    processor = sum((1 + SHARPENINGS[:, None] * torch.sin(math.pi * f) ** 2).log() for f in (rows, columns))
    optics, slope = centred(log_transfer - processor), centred(-2 * math.pi**2 * (rows**2 + columns**2))
    variances = ((optics * slope) @ weights / (slope**2 @ weights)).clamp(0, 1)
    misfits = (optics - variances[:, None] * slope).square() @ weights
    best, none = misfits.argmin(), SHARPENINGS.abs().argmin()
    chosen = best if misfits[none] - misfits[best] > SHARPENING_EVIDENCE**2 else none
    return float(variances[chosen].sqrt()), float(SHARPENINGS[chosen])
