"""Enlarge a group of bands by way of their guides' grid: unguided to there, then guided, then onwards unguided."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from msan.calibration import BandCalibration, Guidance, Optics, TileCalibration, as_tensors
from msan.errors import MsanError
from msan.inference.enlarger import Enlarged, Enlarger, factor_for, nearest
from msan.inference.guided_tile import Planes, guide_tile, guided_bounds, guided_halo
from msan.inference.settings import Settings
from msan.model import Estimate, Model, band_groups
from msan.raster import Box, Pixels

RESAMPLING_HALO = 3  # input pixels, since the result may be resampled to a scale that the ratio does not divide


@dataclass(frozen=True)
class GuidedEnlarger:
    model: Model
    start: Enlarger  # to the guides' grid
    onwards: Enlarger  # from there, for the start's outputs

    @classmethod
    def of(cls, settings: Settings, bands: Sequence[BandCalibration], outputs: slice, wanted: int) -> "GuidedEnlarger":
        """Its factor is at least `wanted`."""
        own, with_uncertainty = bands[outputs], settings.with_uncertainty
        ratio = next(band.guidance.ratio for band in own if band.guidance)
        start = Enlarger(settings.model_for(ratio), bands, ratio, outputs, with_uncertainty)
        # A blur that the user gives is undone whole by the start.
        own = [band.with_optics(Optics(), "given") if band.evidence == "given" else band for band in own]
        (group,), rest = band_groups(range(len(own)), settings.model.bands), math.ceil(wanted / ratio)
        inputs, factor = [own[n] for n in group.inputs], factor_for(settings.model, rest)
        return cls(
            settings.guided_model,
            start,
            Enlarger(settings.model, inputs, factor, group.output_planes, with_uncertainty),
        )

    @property
    def ratio(self) -> int:
        return self.start.factor

    @property
    def factor(self) -> int:
        return self.ratio * self.onwards.factor

    @property
    def network_scale(self) -> int:
        return self.start.network_scale

    @cached_property
    def halo(self) -> int:
        return self.start.halo + self._guided_halo + self._onwards_halo + RESAMPLING_HALO

    def guide_window(self, dst_window: Box) -> Box:
        """The input pixels over which it needs the guides."""
        return dst_window.reduced(self.factor).grown(self._guided_halo + self._onwards_halo)

    def __call__(self, pixels: Pixels, src_window: Box, dst_window: Box, guides: Pixels, guide_window: Box) -> Enlarged:
        """As `Enlarger`. The guides cover `guide_window`, which counts input pixels."""
        core = dst_window.reduced(self.factor)
        window = self.guide_window(dst_window) & src_window
        own = pixels.cut(self.start.outputs).cut(window.within(src_window))
        result = self.start(pixels, src_window, window.enlarged(self.ratio))
        self._guide(own, guides.cut(window.enlarged(self.ratio).within(guide_window.enlarged(self.ratio))), result)

        (group,) = band_groups(range(len(own.values)), self.onwards.model.bands)
        fine = self.onwards(result.pixels.cut(group.inputs), window.enlarged(self.ratio), dst_window)
        if self.onwards.factor > 1:
            for n, bounds in enumerate(self._bounds(own)):
                limits = (nearest(x[core.within(window)], core, dst_window, self.factor) for x in bounds)
                fine.pixels.values[n].clip(*limits, out=fine.pixels.values[n])
        if fine.uncertainty is None or result.uncertainty is None:
            return fine
        inherited = nearest(result.uncertainty, window.enlarged(self.ratio), dst_window, self.onwards.factor)
        return fine._replace(uncertainty=np.hypot(inherited, fine.uncertainty))

    @torch.inference_mode()
    def _guide(self, own: Pixels, guides: Pixels, result: Enlarged) -> None:
        """Change the unguided result in place."""
        planes, (values, valid), errors = Planes(*as_tensors(guides)), result.pixels, result.uncertainty
        for n, (guidance, calibration) in self._guided.items():
            band = Planes(*as_tensors(own.cut([n])))
            if not (band.valid.any() and planes.valid.any()):
                continue
            error = None if errors is None else torch.from_numpy(np.nan_to_num(errors[n]))[None, None]
            unguided = Estimate(torch.from_numpy(values[n])[None, None], error)
            try:
                fine, error = guide_tile(self.model, band, planes, unguided, calibration, guidance)
            except torch.OutOfMemoryError:
                raise MsanError("The GPU has no memory to guide a tile. Give a smaller --tile.") from None
            values[n] = fine[0, 0].numpy()
            if errors is not None and error is not None:
                errors[n] = np.where(valid[n], error[0, 0].numpy(), np.nan)

    def _bounds(self, own: Pixels) -> list[list[np.ndarray]]:
        bands = [Planes(*as_tensors(own.cut([n]))) for n in range(len(own.values))]
        return [[x[0, 0].numpy() for x in guided_bounds(*each)] for each in zip(bands, self._calibrations, strict=True)]

    @cached_property
    def _calibrations(self) -> list[TileCalibration]:
        bands = self.start.bands[self.start.outputs]
        return [TileCalibration.of([[band]], self.network_scale, torch.device("cpu")) for band in bands]

    @cached_property
    def _guided(self) -> dict[int, tuple[Guidance, TileCalibration]]:
        """By plane among the outputs."""
        bands = enumerate(self.start.bands[self.start.outputs])
        return {n: (band.guidance, self._calibrations[n]) for n, band in bands if band.guidance and band.is_guided}

    @property
    def _guided_halo(self) -> int:
        return max(guided_halo(self.model, guidance) for guidance, _ in self._guided.values())

    @property
    def _onwards_halo(self) -> int:
        return math.ceil(self.onwards.halo / self.ratio)
