"""The head that gives each pixel's expected absolute error."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from msan.model.generator import conv, of_bands, shuffle

WIDTH = 16


class UncertaintyHead(nn.Module):
    """A positive mixture of the generator's features, the noise and the result's slope."""

    def __init__(self, features: int, bands: int, scales: tuple[int, ...]) -> None:
        super().__init__()
        self.evidence = conv(features, WIDTH, 3, bias=False)
        self.log_weights = nn.ParameterDict(
            {str(s): torch.full((bands * s * s, WIDTH + bands, 1, 1), -2.0) for s in scales}
        )
        self.log_slope_weights = nn.ParameterDict({str(s): torch.tensor(-1.0) for s in scales})

    def forward(self, features: Tensor, fine: Tensor, noise: Tensor, unit: Tensor, scale: int, bands: slice) -> Tensor:
        # Detached, so that learning to judge the result cannot spoil it.
        evidence = torch.cat([self.evidence(features.detach().float()).abs(), noise], 1)
        error = shuffle(F.conv2d(evidence, of_bands(self.log_weights[str(scale)], scale, bands).exp()), scale)
        return (self.log_slope_weights[str(scale)].exp() * _slope(fine.detach())).addcmul(error, unit)


def _slope(image: Tensor) -> Tensor:
    padded = F.pad(image, (1, 1, 1, 1), "replicate")
    down, across = padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1], padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
    return torch.hypot(down, across) / 2
