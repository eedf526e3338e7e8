"""What a result may do, given its neighbourhood in the input. It holds for any model.

Images are (image, band, row, column) with gaps filled, and other tensors broadcast to that.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from msan.sensor.filters import block_means, by_rows, dilate, erode, smooth, spread
from msan.sensor.statistics import DETAIL_RADIUS, detail_amplitude

SPIKE_RADIUS = 1
SPIKE_RATIO = 10  # optics spread at least a tenth of a point's light to its neighbours

SIGNIFICANCE_RADIUS = 7
ABOVE_NOISE = 2.5  # detail of this many times the noise floor is half trusted
RINGING = 0.1  # and so is detail of this share of the strongest nearby, which rings about as much

OVERSHOOT = 0.49  # of the 5 x 5 range: under a half, also after rounding
DARKENING = 0.4  # how far a pit may deepen towards the band's darkest ground
SPILL_RADIUS = 2


def without_spikes(image: Tensor, contrast: Tensor, zeros: Tensor) -> tuple[Tensor, Tensor]:
    """The image with hot and dead pixels put within their neighbours' range, and where those are.

    `zeros` were zero in the data's units. Optics hardly ever give a lone one, so it need not stand out as far.
    """
    padded = F.pad(image, (1, 1, 1, 1), "replicate")
    most, least = _greatest_neighbour(padded), -_greatest_neighbour(-padded)
    spikes = (image - image.clamp(least, most)).abs() > SPIKE_RATIO * (most - least) * ~zeros + contrast
    return torch.where(spikes, least.lerp(most, 0.5), image), spikes


def significance(image: Tensor, noise_floor: Tensor) -> Tensor:
    """From 0 to 1: how far local detail stands above the noise, and above the ringing of stronger detail nearby."""
    amplitude = detail_amplitude(image)
    floor = (RINGING * dilate(amplitude, SIGNIFICANCE_RADIUS - DETAIL_RADIUS)).maximum(ABOVE_NOISE * noise_floor)
    return 1 / (1 + (floor / (amplitude + 1e-12)).square().square())


def bounds(image: Tensor, valid: Tensor | None, dark: Tensor, bright: Tensor) -> tuple[Tensor, Tensor]:
    """The least and the greatest value allowed within each pixel.

    A peak may rise and a pit may deepen by its own prominence, since sampling blunted it.
    Level ground beside a step has none, and so cannot ring.
    Pits deepen only part of the way to `dark`, the band's darkest ground, and peaks rise no further than `bright`.
    """
    most, least = dilate(image), erode(image)
    upper, lower = dilate(2 * image - dilate(least)), erode(2 * image - erode(most))
    lower = lower.maximum(least - DARKENING * (least - dark).clamp(min=0))
    upper = upper.minimum(most.maximum(bright))
    if valid is not None:  # what fills a gap comes from further away
        most, least = dilate(image.where(valid, -math.inf)), erode(image.where(valid, math.inf))
    most, least = dilate(most).maximum(image), erode(least).minimum(image)
    margin = OVERSHOOT * (most - least)
    return lower.maximum(least - margin), upper.minimum(most + margin)


def held(fine: Tensor, lower: Tensor, upper: Tensor, scale: int) -> Tensor:
    """`fine` within the bounds of its coarse pixels, in place."""
    return by_rows(fine, scale).clamp_(spread(lower, scale), spread(upper, scale)).flatten(2, 3)


def spilled(fine: Tensor, lower: Tensor, upper: Tensor, scale: int) -> Tensor:
    """As `held`, but what is cut from a peak goes to the ground around it, so that brightness is kept."""
    within = held(fine.clone(), lower, upper, scale)
    cut = block_means(fine - within, scale).where(lower < upper, 0)  # a spike that is put back is no cut
    excess = smooth(cut, 2 * SPILL_RADIUS + 1, SPILL_RADIUS)
    by_rows(within, scale).add_(spread(excess, scale))
    return held(within, lower, upper, scale)


def _greatest_neighbour(padded: Tensor) -> Tensor:
    beside = padded[..., :-2].maximum(padded[..., 2:])
    rows = beside.maximum(padded[..., 1:-1])
    return torch.maximum(rows[..., :-2, :], rows[..., 2:, :]).maximum(beside[..., 1:-1, :])
