"""Gaps in guides: what stands in for them, and how far a band can rely on that.

Dark water often reads as nodata in one guide, pixel by pixel. That must not cost a band its other guides.
"""

from torch import Tensor

from msan.sensor.filters import FILL_RADIUS, block_means, dilate, fill_gaps, smooth
from msan.sensor.injection import NEAR

# The share of a band's mixture that is missing nearby, at which guiding starts to fade and at which it ends.
LITTLE, MUCH = 0.1, 0.4


def bridged(guides: Tensor, valid: Tensor) -> Tensor:
    """Each guide grows into its own gaps, and fades to zero there, so that it shows no false edge."""
    if valid.all():
        return guides
    half = FILL_RADIUS // 2
    return fill_gaps(guides, valid, 0) * smooth(dilate(valid.float(), half), 2 * half + 1, half / 2)


def coverage(valid: Tensor, mixture: Tensor, ratio: int) -> Tensor:
    """From 0 to 1 on the band's grid. Each of the (image, guide, row, column) planes counts by its weight."""
    shares = mixture.abs() / mixture.abs().sum().clamp(min=1e-12)
    missing = (block_means((~valid).float(), ratio) * shares.float().to(valid.device)[:, None, None]).sum(1, True)
    return ((MUCH - NEAR.mean(missing)) / (MUCH - LITTLE)).clamp(0, 1)
