"""The one tile function: tensors in, tensors out. Files, arrays, clusters, `evaluate` and `export` all call it.

Its result depends on nothing but its input and the calibration. `export` traces it, so no branch here may depend
on the values of a tensor.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from msan.calibration import TileCalibration, normalise
from msan.model import Estimate, Model
from msan.model.networks import ALL_BANDS
from msan.sensor import bicubic, limits
from msan.sensor.filters import BICUBIC_RADIUS, FILL_RADIUS, dilate
from msan.sensor.margins import NO_MARGINS, Margins


def enlarge_tile(
    model: Model,
    values: Tensor,
    valid: Tensor | None,
    calibration: TileCalibration,
    factor: int,
    margins: Margins = NO_MARGINS,
    outputs: slice = ALL_BANDS,
    with_uncertainty: bool = False,
) -> Estimate:
    """Enlarge (image, band, row, column) values `factor` times, from the data's units to the data's units.

    The network goes as far as the calibration's sensor says, and bicubic does any rest. Each step drops the part
    of the margins that it was the last to need, and the result has none. Without `valid` there are no gaps.
    """
    scale = calibration.sensor.scale
    bicubic_halo = _bicubic_halo(scale, factor)
    kept = bicubic_halo + with_uncertainty  # which reads the result's slope
    halo = _network_halo(model) + kept
    if valid is None:  # with no gaps to fill
        values, margins = margins.trim(values, limits.SPIKE_RADIUS + halo), margins.at_most(limits.SPIKE_RADIUS + halo)

    image, spikes = calmed(values, valid, calibration)
    strength = _strength(image, valid, calibration)
    coarse, strength = (_to_device(margins.trim(planes, halo), model.device) for planes in (image, strength))
    sensor, contrast, dropped = calibration.sensor, calibration.contrast, margins.at_most(halo).beyond(kept)
    if calibration.is_bicubic and not with_uncertainty:
        estimate = Estimate(dropped.bicubic(coarse[:, outputs], scale))
    else:
        estimate = model(coarse, sensor, contrast, with_uncertainty, strength, outputs, dropped)

    def on_output_grid(planes: Tensor) -> Tensor:
        planes = _to_cpu(margins.at_most(kept).trim(planes, bicubic_halo, scale))
        if factor == scale:
            return planes
        return margins.at_most(bicubic_halo).trim(bicubic(planes, factor // scale), 0, factor)

    low, span = _levels(calibration, values, outputs)
    fine = on_output_grid(estimate.fine).to(values.dtype).mul_(span).add_(low)
    lower, upper = map(margins.trim, bounds_of(values, valid, image, spikes, calibration, outputs))
    fine = limits.held(fine, lower, upper, factor)
    return Estimate(fine, None if estimate.error is None else (on_output_grid(estimate.error).abs() * span).float())


def calmed(values: Tensor, valid: Tensor | None, calibration: TileCalibration) -> tuple[Tensor, Tensor]:
    """Normalised, with gaps filled and without hot and dead pixels, and where those are."""
    image = normalise(values, valid, calibration.low, calibration.span)
    zeros = values == 0 if valid is None else (values == 0) & valid
    return limits.without_spikes(image, calibration.contrast[..., None, None].to(image.device), zeros)


def bicubic_tile(
    values: Tensor, valid: Tensor | None, calibration: TileCalibration, factor: int, margins: Margins
) -> Tensor:
    """What results are compared with."""
    low, span = _levels(calibration, values, ALL_BANDS)
    image = normalise(values, valid, calibration.low, calibration.span)
    return torch.addcmul(low, margins.bicubic(image, factor), span)


def tile_halo(model: Model, scale: int, factor: int, with_uncertainty: bool = False) -> int:
    """The margin with which a tile's result is that of the whole raster, when the network enlarges by `scale`."""
    return FILL_RADIUS + limits.SPIKE_RADIUS + _network_halo(model) + with_uncertainty + _bicubic_halo(scale, factor)


def _network_halo(model: Model) -> int:
    return max(model.halo, limits.SIGNIFICANCE_RADIUS + BICUBIC_RADIUS)


def _bicubic_halo(scale: int, factor: int) -> int:
    return 0 if scale == factor else math.ceil(BICUBIC_RADIUS / scale)


def _levels(calibration: TileCalibration, values: Tensor, bands: slice) -> tuple[Tensor, ...]:
    return tuple(level[:, bands, None, None].to(values.dtype) for level in (calibration.low, calibration.span))


def _strength(image: Tensor, valid: Tensor | None, calibration: TileCalibration) -> Tensor:
    """The band's own, fading to bicubic wherever the detail is only noise or ringing."""
    strength, noise_floor = (
        column[..., None, None].to(image.device)
        for column in (calibration.strength, calibration.noise_floor * calibration.contrast)
    )
    strength = strength * limits.significance(image, noise_floor)
    # Deep in a gap the filling ends in an edge, which the other bands must not see.
    return strength if valid is None else strength * dilate(valid.float(), FILL_RADIUS // 2)


def bounds_of(
    values: Tensor,
    valid: Tensor | None,
    image: Tensor,
    spikes: Tensor,
    calibration: TileCalibration,
    bands: slice,
    rule: Callable[..., tuple[Tensor, Tensor]] = limits.bounds,
) -> tuple[Tensor, ...]:
    """In the data's own units, so that rounding cannot take a result past them. A spike stays as it is."""
    low, span = _levels(calibration, values, bands)
    dark, floor = (level[:, bands, None, None].to(values.dtype) for level in (calibration.dark, calibration.floor))
    values, spikes, valid = values[:, bands], spikes[:, bands], None if valid is None else valid[:, bands]
    calm = torch.addcmul(low, image[:, bands], span).where(spikes if valid is None else spikes | ~valid, values)
    spikes = spikes if valid is None else spikes & valid
    is_index = (low >= -1) & (low < 0) & (low + span <= 1)
    bounds = rule(calm, valid, dark, bright=torch.where(is_index, 1.0, math.inf))
    return tuple(values.where(spikes, bound).maximum(floor) for bound in bounds)


def _to_device(image: Tensor, device: torch.device) -> Tensor:
    return image.contiguous().pin_memory().to(device, non_blocking=True) if device.type == "cuda" else image.to(device)


def _to_cpu(planes: Tensor) -> Tensor:
    """Pinned memory takes them from a GPU several times faster, and PyTorch reuses it."""
    return torch.empty(planes.shape, pin_memory=True).copy_(planes) if planes.is_cuda else planes.cpu()
