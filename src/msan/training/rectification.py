"""A satellite records along its track, and the product is resampled to the map.

So real aliasing has a phase that drifts from pixel to pixel, which no kernel tells. A network that has seen none takes
it for detail, and raises it into speckle.
"""

import math

import torch.nn.functional as F
from torch import Tensor

from msan.sensor import Sensor
from msan.sensor.filters import mirror
from msan.sensor.operator import KERNEL_RADIUS


def rectified(fine: Tensor, sensor: Sensor, track: float) -> Tensor:
    """What the sensor records on a grid that is turned by `track` degrees, on the grid that is not."""
    if not track:
        return sensor.reduce(fine)
    angle, scale = math.radians(track), sensor.scale
    margin = math.ceil(max(fine.shape[2:]) / scale * angle / 2) + KERNEL_RADIUS  # so that the corners survive
    along_track = sensor.reduce(_rotated(mirror(fine, margin * scale), angle))
    return _rotated(along_track, -angle)[..., margin:-margin, margin:-margin]


def _rotated(image: Tensor, angle: float) -> Tensor:
    cos, sin, aspect = math.cos(angle), math.sin(angle), image.shape[2] / image.shape[3]
    matrix = image.new_tensor([[cos, -sin * aspect, 0], [sin / aspect, cos, 0]]).expand(len(image), -1, -1)
    grid = F.affine_grid(matrix, list(image.shape), align_corners=False)
    return F.grid_sample(image, grid, "bicubic", "reflection", align_corners=False)
