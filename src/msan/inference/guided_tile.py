"""What guides add to a result of the tile function: tensors in, tensors out, one band at a time."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from msan.calibration import Guidance, TileCalibration
from msan.inference.tile import bounds_of, calmed
from msan.model import Estimate, Model
from msan.model.networks import ALL_BANDS
from msan.sensor import bicubic, fill_gaps, limits, smooth
from msan.sensor.filters import FILL_RADIUS, dilate, erode, spread
from msan.sensor.injection import INJECTION_RADIUS, Projection, inject
from msan.sensor.registration import LANCZOS_RADIUS

FEATHER = 2  # input pixels over which trust returns beside a gap in the guides
SPILL = 2  # and over which what the bounds cut off is shared out
RIM = 0.51  # of the least 3 x 3 input: darker than this beside a shore is more often ringing than ground


class Planes(NamedTuple):
    """(image, band, row, column), in the data's units."""

    values: Tensor
    valid: Tensor


def guide_tile(
    model: Model, band: Planes, guides: Planes, unguided: Estimate, calibration: TileCalibration, guidance: Guidance
) -> Estimate:
    """`guides` and `unguided` cover the same ground as `band`. Where the guides fail, the result is `unguided`."""
    ratio, device = guidance.ratio, model.device
    black, unit = guidance.black, float(calibration.span * calibration.contrast.cpu())
    projection = Projection(guidance.sensor(ratio, device))

    image, spikes = calmed(*band, calibration)
    calm = ((calibration.low + image * calibration.span - black) / unit).float()
    start, spikes = ((unguided.fine - black) / unit).float(), spikes & band.valid
    fine_spikes = repeated(spikes, ratio)
    start = repeated(calm, ratio).where(fine_spikes, start).to(device)
    coarse = calm.to(device).where(band.valid.to(device), projection.sensor.reduce(start))
    mixtures, covered = _mixtures(guides, guidance, device)

    injections = inject(coarse, start, mixtures, guidance.slope, guidance.explained, projection)
    fine, error = model.guided(injections, projection, unguided.error is not None)

    trust = guidance.trust * injections.agreement * _feathered(covered & ~spikes.to(device))
    trust = bicubic(trust, ratio).clamp_(0, 1).cpu().masked_fill_(fine_spikes, 0)
    result = unguided.fine + (fine - start).cpu().mul_(trust) * unit
    # A guide's undeclared stand-in values can overflow, and are no reason to lose the band.
    result = _held(result.where(result.isfinite(), unguided.fine), guided_bounds(band, calibration), ratio)
    if error is None or unguided.error is None:
        return Estimate(result)
    return Estimate(result, unguided.error.lerp(error.cpu() * unit, trust))


def guided_halo(model: Model, guidance: Guidance) -> int:
    """In input pixels, beyond what the unguided result needs."""
    moving = (FILL_RADIUS + LANCZOS_RADIUS) / guidance.ratio + max(map(abs, guidance.shift))
    return math.ceil(moving) + INJECTION_RADIUS + model.halo + SPILL


def guided_bounds(band: Planes, calibration: TileCalibration) -> tuple[Tensor, ...]:
    """The least and the greatest value within each pixel."""
    return bounds_of(*band, *calmed(*band, calibration), calibration, ALL_BANDS, _wide_bounds)


def repeated(coarse: Tensor, factor: int) -> Tensor:
    return spread(coarse, factor).expand(-1, -1, -1, factor, -1).flatten(2, 3)


def _held(fine: Tensor, bounds: tuple[Tensor, ...], ratio: int) -> Tensor:
    """Within the bounds. What those cut from a peak goes to the ground around it, so that brightness is kept."""
    lower, upper = (repeated(bound, ratio) for bound in bounds)
    excess = F.avg_pool2d(fine - (held := fine.clamp(lower, upper)), ratio)
    return held.add_(repeated(smooth(excess, 2 * SPILL + 1, SPILL), ratio)).clamp_(lower, upper)


def _wide_bounds(image: Tensor, valid: Tensor, dark: Tensor, bright: Tensor) -> tuple[Tensor, Tensor]:
    """Wider than an unguided result's, since a guide may show a peak or a pit that the band only hints at."""
    most = dilate(image.where(valid, -math.inf), 2).maximum(image)
    least = erode(image.where(valid, math.inf), 2).minimum(image)
    margin, darkest = limits.OVERSHOOT * (most - least), least.minimum(dark)
    lowest = darkest - limits.DARKENING * darkest.clamp(min=0)
    lowest = lowest.maximum(RIM * erode(image)).where(darkest > 0, lowest)
    return (least - margin).maximum(lowest), (most + margin).minimum(most.maximum(bright))


def _mixtures(guides: Planes, guidance: Guidance, device: torch.device) -> tuple[Tensor, Tensor]:
    """Lying on the band, and the input pixels that all the guides cover."""
    used, ratio = guidance.used_guides, guidance.ratio
    valid = guides.valid[:, used].all(1, keepdim=True).to(device)
    values = guides.values[:, used].sub_(guides.values.new_tensor(guidance.guides_black)[used, None, None]).to(device)
    covered = valid.unflatten(2, (-1, ratio)).all(3).unflatten(3, (-1, ratio)).all(4)
    return guidance.registration.placed(fill_gaps(values, valid, 0), ratio), covered


def _feathered(usable: Tensor) -> Tensor | float:
    return 1.0 if usable.all() else smooth(erode(usable.float(), FEATHER + 1), 2 * FEATHER + 1, FEATHER / 2)
