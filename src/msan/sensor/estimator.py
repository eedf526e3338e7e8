"""A small network that reads a sensor from windows of one band."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from msan.sensor.filters import erode, high_pass, smooth
from msan.sensor.statistics import contrast_of

MIN_WINDOW = 18  # pixels a side behind each feature
MIN_VALID = 0.8  # of those
STRIDE = 4  # from one feature to the next
MARGIN = 2  # of a window, which its smoothing spoils
WIDTH, HEADS = 64, 4
BINS = 8  # of a spectrum, along each axis


class Readings(NamedTuple):
    """For each window. An error is the scale of a Laplace distribution around its reading."""

    softness: Tensor  # as `Sensor.softness`
    softness_error: Tensor
    sharpening: Tensor
    aliasing: Tensor  # up to that of averaging
    point_sampled: Tensor  # log odds that it was reduced or warped by nearest neighbour
    log_noise: Tensor  # in the units of the pixels
    log_noise_error: Tensor
    oversharpened: Tensor  # log odds that its middling detail is stronger than the ground's


class Estimator(nn.Module):
    """It attends to sharp edges for the optics, and to flat ground for the noise."""

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            *(nn.Conv2d(3, 16, 3), nn.ReLU(inplace=True)),
            *(nn.Conv2d(16, 32, 4, stride=2), nn.ReLU(inplace=True)),
            *(nn.Conv2d(32, 48, 3), nn.ReLU(inplace=True)),
            *(nn.Conv2d(48, WIDTH, 3, stride=2), nn.ReLU(inplace=True)),
        )
        self.attention = nn.Conv2d(WIDTH, HEADS, 1)
        self.readout = nn.Sequential(
            *(nn.Linear(HEADS * WIDTH + 2 * BINS**2, 128), nn.SiLU()),
            *(nn.Linear(128, 96), nn.SiLU()),
            nn.Linear(96, len(Readings._fields)),
        )

    def forward(self, windows: Tensor, valid: Tensor, precision: torch.dtype = torch.float32) -> Readings:
        """`windows` and `valid` are (window, row, column). Gaps are filled, and mostly passed over."""
        contrast = contrast_of(windows, valid).clamp(min=1e-9)
        scaled = ((windows - windows.mean((1, 2), keepdim=True)) / contrast[:, None, None])[:, None]
        fine, broad = high_pass(scaled), scaled - smooth(scaled, 2 * MARGIN + 1, 2.0)
        inputs = torch.cat([torch.asinh(3 * fine), torch.tanh(30 * fine), torch.asinh(broad)], 1)
        # Once as it is, where the strongest edges rule, and once compressed, where all ground has a say.
        whole = erode(valid[:, None].float())
        spectra = _log_spectrum(torch.cat([fine, fine / (smooth(fine.abs(), 9, 2.5) + 1e-3)], 1) * whole)
        inputs = inputs[..., MARGIN:-MARGIN, MARGIN:-MARGIN].contiguous(memory_format=torch.channels_last)
        with torch.autocast(windows.device.type, precision, enabled=precision != torch.float32):
            features = self.features(inputs)
        features = features.float()
        weights = self.attention(features).masked_fill(~self.readable(valid)[:, None], -1e4).flatten(2).softmax(-1)
        pooled = (weights @ features.flatten(2).mT).flatten(1)
        raw = Readings(*self.readout(torch.cat([(pooled + 0.05).log() / 2 + 1, spectra.flatten(1)], 1)).T)
        return Readings(
            softness=0.1 * raw.softness,
            softness_error=0.05 * raw.softness_error.exp(),
            sharpening=0.5 * raw.sharpening,
            aliasing=0.2 * raw.aliasing,
            point_sampled=raw.point_sampled,
            log_noise=raw.log_noise - 3 + contrast.log(),
            log_noise_error=raw.log_noise_error.exp(),
            oversharpened=raw.oversharpened,
        )

    @staticmethod
    def readable(valid: Tensor) -> Tensor:
        """Which features have few gaps behind them."""
        across = valid.float().unfold(-1, MIN_WINDOW, STRIDE).mean(-1)
        return across.unfold(-2, MIN_WINDOW, STRIDE).mean(-1) > MIN_VALID


def _log_spectrum(images: Tensor) -> Tensor:
    """Power at `BINS` frequencies along each axis, relative to its mean, with mirror images of the ground averaged."""
    power = torch.fft.rfft2(images).abs().square()
    centres = (torch.arange(BINS) + 0.5) / (2 * BINS)
    frequencies = torch.fft.fftfreq(images.shape[-2]).abs(), torch.fft.rfftfreq(images.shape[-1])
    rows, columns = (torch.softmax(-8 * BINS**2 * (f - centres[:, None]) ** 2, 1) for f in frequencies)
    binned = rows @ power @ columns.T
    logs = (binned + binned.mT + 1e-9).log()
    return (logs - logs.mean((-2, -1), keepdim=True)) / 2
