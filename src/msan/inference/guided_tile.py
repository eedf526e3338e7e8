"""Guiding one tile: tensors in, tensors out. The guides are prepared once, and then serve one band at a time."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from msan.calibration import Guidance, TileCalibration
from msan.inference.tile import bounds_of, calmed
from msan.model import Estimate, Model
from msan.model.networks import ALL_BANDS
from msan.sensor import limits
from msan.sensor.coverage import bridged, coverage
from msan.sensor.filters import FILL_RADIUS, by_rows, dilate, erode, spread
from msan.sensor.injection import INJECTION_RADIUS, WELL_EXPLAINED, Injections, LocalRegression, Projection, inject
from msan.sensor.margins import Margins
from msan.sensor.operator import KERNEL_RADIUS
from msan.sensor.registration import LANCZOS_RADIUS, shared_components

RIM = 0.51  # of the least 3 x 3 input: darker than this beside a shore is more often ringing than ground
STAND_IN = 1e6  # contrasts from a guide's darkest ground: further than this is an undeclared gap


class Planes(NamedTuple):
    """(image, band, row, column), in the data's units."""

    values: Tensor
    valid: Tensor


class GuidedTile:
    """Bands and guides cover the tile with its `margins`, and results have none."""

    def __init__(self, model: Model, guides: Planes, guidances: Sequence[Guidance], margins: Margins) -> None:
        """`guidances` are those of the bands that it is to serve, which were measured together."""
        self.model, self.margins, self.ratio = model, margins, guidances[0].ratio
        self.guides, self.valid = _standardised(guides, guidances[0], model.device)
        self.projection = Projection(guidances[0].sensor(self.ratio, model.device))
        components = shared_components([each.registration() for each in guidances], self.guides, self.ratio)
        self.regression = LocalRegression(components, self.projection.sensor)

    def __call__(
        self,
        band: Planes,
        calibration: TileCalibration,
        guidance: Guidance,
        unguided: Callable[[], Estimate],
        with_error: bool,
    ) -> Estimate:
        """`unguided` has margins of at most `network_halo`. It is slow, and asked for only if it has a share."""
        ratio, device, halo = self.ratio, self.model.device, network_halo(self.model)
        black, unit = guidance.black, float(calibration.span * calibration.contrast.cpu())
        image, spikes = calmed(*band, calibration)
        calm = (image * float(calibration.span / unit)).add_(float((calibration.low - black) / unit)).to(device)
        likeness = guidance.registration(unit).likeness(self.guides, ratio)
        fit = guidance.explained, guidance.certainty
        injections = self._trimmed(inject(calm, likeness, self.regression, self.projection.sensor, fit))
        if guidance.explained < WELL_EXPLAINED:
            start = ((unguided().fine - black) / unit).float().to(device)
            is_spike = spread(self.margins.trim(spikes, halo).to(device), ratio)
            start = spread(injections.band, ratio).where(is_spike, by_rows(start, ratio))
            injections = injections._replace(unguided=start.flatten(2, 3))

        dropped, kept = (
            self.margins.at_most(halo).beyond(limits.SPILL_RADIUS),
            self.margins.at_most(limits.SPILL_RADIUS),
        )
        fine, error = trimmed(self.model.guided(injections, self.projection, with_error), dropped, ratio)
        fine = fine.to(band.values.dtype).mul(unit).add_(black)
        error = None if error is None else error * unit
        if (trust := self._trust(guidance, fine)) is not None:
            alone = trimmed(unguided(), dropped, ratio)
            fine = alone.fine.lerp(fine.nan_to_num_(), trust.to(fine))
            error = None if error is None or alone.error is None else alone.error.lerp(error, trust)
        bounds = guided_bounds(band, calibration, (image, spikes))
        lower, upper = (self.margins.trim(bound, limits.SPILL_RADIUS) for bound in bounds)
        return trimmed(Estimate(limits.spilled(fine, lower, upper, ratio), error), kept, ratio)

    def _trimmed(self, injections: Injections) -> Injections:
        """To the margins that the network needs."""
        columns, halo = injections.band.shape[-1], network_halo(self.model)
        *planes, fit, _ = injections
        return Injections._make([*(self.margins.trim(x, halo, x.shape[-1] // columns) for x in planes), fit, None])

    def _trust(self, guidance: Guidance, fine: Tensor) -> Tensor | None:
        """The guided result's share in each pixel. None if that is 1 throughout."""
        trust = torch.tensor(guidance.trust)
        if self.valid is not None:
            covered = coverage(self.valid, guidance.registration().mixture, self.ratio)
            trust = trust * self.margins.beyond(limits.SPILL_RADIUS).bicubic(covered, self.ratio).clamp(0, 1).cpu()
        if not fine.sum().isfinite():
            trust = trust * fine.isfinite()
        return trust if trust.min() < 1 - 1e-5 else None


def trimmed(estimate: Estimate, margins: Margins, ratio: int) -> Estimate:
    return Estimate(*(margins.trim(planes, 0, ratio).cpu() for planes in estimate if planes is not None))


def network_halo(model: Model) -> int:
    """What the network and the limit after it take of a tile's margins."""
    return model.halo + limits.SPILL_RADIUS


def guided_halo(model: Model, guidance: Guidance, has_gaps: bool) -> int:
    """In input pixels."""
    calming = FILL_RADIUS * has_gaps + limits.SPIKE_RADIUS
    moving = math.ceil((calming + LANCZOS_RADIUS) / guidance.ratio + max(map(abs, guidance.shift)))
    # The band itself is not reduced.
    return max(moving, calming - KERNEL_RADIUS) + INJECTION_RADIUS + network_halo(model)


def guided_bounds(
    band: Planes, calibration: TileCalibration, calm: tuple[Tensor, Tensor] | None = None
) -> tuple[Tensor, ...]:
    valid = None if band.valid.all() else band.valid
    return bounds_of(band.values, valid, *(calm or calmed(*band, calibration)), calibration, ALL_BANDS, _rule)


def _rule(image: Tensor, valid: Tensor | None, dark: Tensor, bright: Tensor) -> tuple[Tensor, Tensor]:
    """Wider than an unguided result's, since a guide may show a peak or a pit that the band only hints at."""
    most = dilate(image if valid is None else image.where(valid, -math.inf), 2).maximum(image)
    least = erode(image if valid is None else image.where(valid, math.inf), 2).minimum(image)
    margin, darkest = limits.OVERSHOOT * (most - least), least.minimum(dark)
    lowest = darkest - limits.DARKENING * darkest.clamp(min=0)
    lowest = lowest.maximum(RIM * erode(image)).where(darkest > 0, lowest)
    return lowest.maximum(least - margin), most.maximum(bright).minimum(most + margin)


def _standardised(guides: Planes, guidance: Guidance, device: torch.device) -> tuple[Tensor, Tensor | None]:
    """As they were registered and without hot and dead pixels, and where they are valid unless that is everywhere."""
    used = guidance.used_guides
    values, valid = (planes[:, used] for planes in guides)
    black, contrast = values.new_tensor([guidance.guides_black, guidance.guides_contrast])[:, used, None, None]
    # Only now to the device, since the values may be float64, which MPS lacks.
    valid, zeros, planes = (x.to(device) for x in (valid, values == 0, values.sub_(black).div_(contrast).float()))
    if has_gaps := not (valid.numpy(force=True).all() and max(-planes.min(), planes.max()) < STAND_IN):
        valid = valid & (planes.abs() < STAND_IN)
        zeros = zeros & valid
    for n, plane in enumerate(planes.split(1, 1)):  # singly, they stay in the cache
        filled = bridged(plane, valid[:, n : n + 1]) if has_gaps else plane
        plane.copy_(limits.without_spikes(filled, plane.new_ones(()), zeros[:, n : n + 1])[0])
    return planes, valid if has_gaps else None
