"""The one tile function: tensors in, tensors out. Files, arrays, clusters, `evaluate` and `export` all call it.

Its result depends on nothing but its input and the calibration. `export` traces it, so no branch here may depend
on the values of a tensor.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from msan.calibration import TileCalibration, normalise
from msan.model import Estimate, Model
from msan.sensor import bicubic
from msan.sensor.filters import FILL_REACH

BICUBIC_RADIUS = 2


class Margins(NamedTuple):
    """How many input pixels on each side of a tile are only its halo."""

    top: int = 0
    left: int = 0
    bottom: int = 0
    right: int = 0

    def at_most(self, width: int) -> "Margins":
        return Margins(*(min(margin, width) for margin in self))

    def trim(self, image: Tensor, width: int = 0, scale: int = 1) -> Tensor:
        """Leave at most `width` of these margins on an image that is `scale` times finer than the input."""
        top, left, bottom, right = (max(0, margin - width) * scale for margin in self)
        return image[..., top : -bottom or None, left : -right or None]


NO_MARGINS = Margins()


def enlarge_tile(
    model: Model,
    values: Tensor,
    valid: Tensor | None,
    calibration: TileCalibration,
    factor: int,
    margins: Margins = NO_MARGINS,
    with_uncertainty: bool = False,
) -> Estimate:
    """Enlarge (image, band, row, column) values `factor` times, from the data's units to the data's units.

    The network goes as far as the calibration's sensor says, and bicubic does any rest. Each step drops the part
    of the margins that it was the last to need, and the result has none. Without `valid` there are no gaps.
    """
    scale = calibration.sensor.scale
    network_halo, bicubic_halo = _network_halo(model, calibration, with_uncertainty), _bicubic_halo(scale, factor)

    image = normalise(values, valid, calibration.low, calibration.span)
    image = _to_device(margins.trim(image, network_halo + bicubic_halo), model.device)
    estimate = _predict(model, image, calibration, with_uncertainty)

    def on_output_grid(planes: Tensor) -> Tensor:
        planes = _to_cpu(margins.at_most(network_halo + bicubic_halo).trim(planes, bicubic_halo, scale))
        if factor == scale:
            return planes
        return margins.at_most(bicubic_halo).trim(bicubic(planes, factor // scale), 0, factor)

    low, span = (level[..., None, None].to(values.dtype) for level in (calibration.low, calibration.span))
    fine = torch.addcmul(low, on_output_grid(estimate.fine), span)
    fine = _at_least(fine, margins.trim(_floor(values, valid, calibration)), factor)
    return Estimate(fine, None if estimate.error is None else (on_output_grid(estimate.error).abs() * span).float())


def tile_halo(model: Model, calibration: TileCalibration, factor: int, with_uncertainty: bool = False) -> int:
    """The margin with which a tile's result is that of the whole raster."""
    network_halo = _network_halo(model, calibration, with_uncertainty)
    return FILL_REACH + network_halo + _bicubic_halo(calibration.sensor.scale, factor)


def _network_halo(model: Model, calibration: TileCalibration, with_uncertainty: bool) -> int:
    return model.halo(calibration.sensor) + with_uncertainty  # which reads the slope of the result


def _bicubic_halo(scale: int, factor: int) -> int:
    return 0 if scale == factor else math.ceil(BICUBIC_RADIUS / scale)


def _predict(model: Model, image: Tensor, calibration: TileCalibration, with_uncertainty: bool) -> Estimate:
    """The network with its consistency step, blended with bicubic by each band's strength."""
    sensor, contrast, strength = calibration.sensor, calibration.contrast, calibration.strength
    if calibration.is_bicubic and not with_uncertainty:
        return Estimate(bicubic(image, sensor.scale))
    if strength is None:
        return model(image, sensor, contrast, with_uncertainty)
    return model.blended(image, sensor, contrast, strength, with_uncertainty)


def _floor(values: Tensor, valid: Tensor | None, calibration: TileCalibration) -> Tensor:
    """Zero for a band without negative values. Any that its sample missed lift that limit around them."""
    negative = values < 0 if valid is None else (values < 0) & valid
    beside_negative = F.max_pool2d(negative.float(), 2 * BICUBIC_RADIUS + 1, 1, BICUBIC_RADIUS) > 0
    unlimited = (calibration.negative[..., None, None] | beside_negative) & ~calibration.clipped[..., None, None]
    return torch.where(unlimited, -torch.inf, 0).to(values.dtype)


def _at_least(fine: Tensor, coarse_floor: Tensor, factor: int) -> Tensor:
    rows = coarse_floor[..., None].expand(*coarse_floor.shape, factor).flatten(-2)
    return torch.maximum(fine.unflatten(2, (-1, factor)), rows[:, :, :, None]).flatten(2, 3)


def _to_device(image: Tensor, device: torch.device) -> Tensor:
    return image.contiguous().pin_memory().to(device, non_blocking=True) if device.type == "cuda" else image.to(device)


def _to_cpu(planes: Tensor) -> Tensor:
    """Pinned memory takes them from a GPU several times faster, and PyTorch reuses it."""
    return torch.empty(planes.shape, pin_memory=True).copy_(planes) if planes.is_cuda else planes.cpu()
