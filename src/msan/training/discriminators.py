"""Networks that tell real imagery from a model's."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from msan.sensor import contrast_of, smooth
from msan.training.exemplars import MIN_CONTRAST
from msan.training.recipe import RANK_WIDTH

RGB = 3  # bands that a discriminator or VGG sees


class RankDiscriminator(nn.Sequential):
    """RankSRGAN's, as the paper uses it: one logit for a patch of a fixed size."""

    def __init__(self, side: int, first_width: int = RANK_WIDTH, precision: torch.dtype = torch.float32) -> None:
        layers: list[nn.Module] = []
        inputs = RGB
        for width in (first_width * times for times in (1, 2, 4, 8, 8)):
            first = inputs == RGB
            layers += [
                nn.Conv2d(inputs, width, 3, 1, 1, bias=first),
                nn.Identity() if first else nn.BatchNorm2d(width),
            ]
            layers += [nn.LeakyReLU(0.2, inplace=True), nn.Conv2d(width, width, 4, 2, 1, bias=False)]
            layers += [nn.BatchNorm2d(width), nn.LeakyReLU(0.2, inplace=True)]
            inputs = width
        classifier = nn.Linear(inputs * (side // 32) ** 2, 100), nn.LeakyReLU(0.2), nn.Linear(100, 1)
        super().__init__(*layers, nn.Flatten(), *classifier)
        self.precision = precision
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload, unused-ignore]

    def forward(self, image: Tensor) -> Tensor:
        with torch.autocast(image.device.type, self.precision, enabled=self.precision != torch.float32):
            return super().forward(image.contiguous(memory_format=torch.channels_last)).float()


class TextureDiscriminator(nn.Module):
    """A logit for each neighbourhood of a patch of any size.

    It sees only detail relative to contrast, so references need not share the imagery's colours or units.
    """

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs, size, stride in [
            (RGB, 32, 3, 1),
            (32, 48, 4, 2),
            (48, 64, 4, 2),
            (64, 64, 3, 1),
        ]:
            layers += [
                spectral_norm(nn.Conv2d(inputs, outputs, size, stride, 1)),
                nn.LeakyReLU(0.2, inplace=True),
            ]
        self.layers = nn.Sequential(*layers, nn.Conv2d(64, 1, 3, padding=1))

    def forward(self, image: Tensor) -> Tensor:
        contrast = contrast_of(F.avg_pool2d(image.detach(), 4)).clamp(min=MIN_CONTRAST)
        detail = 4 * (image - smooth(image, 7, 1.5)) / contrast[..., None, None]
        return self.layers(detail.contiguous(memory_format=torch.channels_last))


def relativistic(winner: Tensor, loser: Tensor) -> Tensor:
    """`-E log sigmoid(w - E l) - E log(1 - sigmoid(l - E w))`: Eq. 14 if the real wins, Eq. 15 if the fake does."""
    return F.softplus(loser.mean() - winner).mean() + F.softplus(loser - winner.mean()).mean()
