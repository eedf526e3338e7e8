"""Read blur and noise from windows of one band."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from msan.sensor.filters import smooth
from msan.sensor.statistics import contrast_of

FIELD = 14  # pixels a side behind each feature
KNEE = 0.2


def softness(blur: Tensor) -> Tensor:
    """Blur on a scale where equal errors matter about equally: a sigma of 0.1 is hardly any."""
    return torch.where(blur > 0, (blur**2 + KNEE**2).sqrt() - KNEE, KNEE * blur)


def blur_of(soft: Tensor) -> Tensor:
    """The inverse of `softness`."""
    return torch.where(soft > 0, ((soft.abs() + KNEE) ** 2 - KNEE**2).sqrt(), soft / KNEE).clamp(-1, 1)


class Readings(NamedTuple):
    """For each window: Laplace distributions of softness and noise, and whether it is a nearest-neighbour overview."""

    softness: Tensor
    softness_error: Tensor
    log_noise: Tensor  # in the units of the pixels
    log_noise_error: Tensor
    point_sampled: Tensor  # log odds


class Estimator(nn.Module):
    """A small network that attends to sharp edges for the blur, and to flat ground for the noise."""

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            *(nn.Conv2d(2, 16, 3), nn.ReLU(inplace=True)),
            *(nn.Conv2d(16, 32, 4, stride=2), nn.ReLU(inplace=True)),
            *(nn.Conv2d(32, 32, 3), nn.ReLU(inplace=True)),
            *(nn.Conv2d(32, 48, 3, stride=2), nn.ReLU(inplace=True)),
        )
        self.attention = nn.Conv2d(48, 3, 1)
        self.verdict = nn.Sequential(nn.Linear(3 * 48, 64), nn.ReLU(), nn.Linear(64, 5))

    def forward(self, windows: Tensor, valid: Tensor) -> Readings:
        """`windows` and `valid` are (window, row, column). Only parts free of gaps are looked at."""
        contrast = contrast_of(windows, valid).clamp(min=1e-9)
        detail = (windows - smooth(windows[:, None], 3, 1.0)[:, 0]) / contrast[:, None, None]
        inputs = torch.stack([torch.asinh(3 * detail), torch.tanh(30 * detail)], 1)[..., 1:-1, 1:-1]
        features = self.features(inputs.contiguous(memory_format=torch.channels_last))
        weights = self.attention(features).masked_fill(~self.readable(valid)[:, None], -1e4).flatten(2).softmax(-1)
        soft, soft_error, noise, noise_error, points = self.verdict((weights @ features.flatten(2).mT).flatten(1)).T
        log_noise = noise - 3 + contrast.log()
        return Readings(0.2 * soft + 0.1, 0.1 * soft_error.exp(), log_noise, noise_error.exp(), points)

    @staticmethod
    def readable(valid: Tensor) -> Tensor:
        """Which features have no gap behind them."""
        return F.max_pool2d((~valid).float(), FIELD + 2, stride=4) == 0
