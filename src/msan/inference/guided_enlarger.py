"""Enlarge a group of bands by way of their guides' grid: guided to there, then onwards unguided."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch

from msan.calibration import BandCalibration, Guidance, Optics, TileCalibration, as_tensors
from msan.errors import MsanError
from msan.inference.enlarger import Enlarged, Enlarger, factor_for, nearest
from msan.inference.guided_tile import GuidedTile, Planes, guided_bounds, guided_halo, network_halo, trimmed
from msan.inference.settings import Settings
from msan.model import BandGroup, Estimate, Model, band_groups, using
from msan.raster import Box, Pixels
from msan.sensor.margins import Margins

RESAMPLING_HALO = 3  # input pixels, since the result may be resampled to a scale that the ratio does not divide


@dataclass(frozen=True)
class Unguided:
    """Enlarges any number of bands, a group at a time."""

    groups: list[tuple[BandGroup, Enlarger]]

    @classmethod
    def of(cls, model: Model, bands: Sequence[BandCalibration], factor: int, with_uncertainty: bool) -> "Unguided":
        def enlarger(group: BandGroup) -> Enlarger:
            return Enlarger(model, [bands[n] for n in group.inputs], factor, group.output_planes, with_uncertainty)

        return cls([(group, enlarger(group)) for group in band_groups(range(len(bands)), model.bands)])

    @property
    def first(self) -> Enlarger:
        """The others differ only in their bands."""
        return self.groups[0][1]

    def by_band(self, pixels: Pixels, src_window: Box, dst_window: Box) -> Callable[[int], Estimate]:
        """A group is enlarged when the first of its bands is asked for."""
        done: dict[int, Estimate] = {}

        def band(n: int) -> Estimate:
            if n not in done:
                group, enlarger = next(each for each in self.groups if n in each[0].outputs)
                (values, _), errors = enlarger(pixels.cut(group.inputs), src_window, dst_window)
                for plane, output in enumerate(group.outputs):
                    error = None if errors is None else torch.from_numpy(np.nan_to_num(errors[plane]))[None, None]
                    done[output] = Estimate(torch.from_numpy(values[plane])[None, None], error)
            return done[n]

        return band


@dataclass(frozen=True)
class GuidedEnlarger:
    model: Model
    bands: Sequence[BandCalibration]
    alone: Unguided  # to the guides' grid, for what they do not explain
    onwards: Unguided  # from there

    @classmethod
    def of(cls, settings: Settings, bands: Sequence[BandCalibration], wanted: int) -> "GuidedEnlarger":
        """Its factor is at least `wanted`."""
        ratio = next(band.guidance.ratio for band in bands if band.guidance)
        alone = Unguided.of(settings.model_for(ratio), bands, ratio, settings.with_uncertainty)
        # A blur that the user gives is undone whole on the way to the guides' grid.
        later = [band.with_optics(Optics(), "given") if band.evidence == "given" else band for band in bands]
        rest = factor_for(settings.model, math.ceil(wanted / ratio))
        onwards = Unguided.of(settings.model, later, rest, settings.with_uncertainty)
        return cls(settings.guided_model, bands, alone, onwards)

    @property
    def ratio(self) -> int:
        return self.alone.first.factor

    @property
    def factor(self) -> int:
        return self.ratio * self.onwards.first.factor

    @property
    def network_scale(self) -> int:
        return self.alone.first.network_scale

    @cached_property
    def halo(self) -> int:
        to_guides_grid = max(self.alone.first.halo + network_halo(self.model), self._guided_halo())
        return to_guides_grid + self._onwards_halo + RESAMPLING_HALO

    def guide_window(self, dst_window: Box) -> Box:
        """The input pixels over which it needs the guides."""
        return dst_window.reduced(self.factor).grown(self._guided_halo() + self._onwards_halo)

    @torch.inference_mode()
    def __call__(self, pixels: Pixels, src_window: Box, dst_window: Box, guides: Pixels, guide_window: Box) -> Enlarged:
        """As `Enlarger`. The guides cover `guide_window`, which counts input pixels."""
        window = dst_window.reduced(self.factor).grown(self._onwards_halo) & src_window
        try:
            with using(self.model.device):
                estimates = self._guide(pixels, src_window, window, guides, guide_window)
        except torch.OutOfMemoryError:
            raise MsanError("The GPU has no memory to guide a tile. Give a smaller --tile.") from None
        values, errors = _stacked(estimates)
        if self.factor == self.ratio:
            index = dst_window.within(window.enlarged(self.ratio))
            values, errors = values[index], None if errors is None else errors[index]
        else:
            values, errors = self._further(pixels.cut(window.within(src_window)), values, errors, window, dst_window)
        valid = nearest(pixels.valid, src_window, dst_window, self.factor)
        return Enlarged(Pixels(values, valid), None if errors is None else np.where(valid, errors, np.nan))

    def _guide(self, pixels: Pixels, src_window: Box, window: Box, guides: Pixels, guide_window: Box) -> list[Estimate]:
        """On the guides' grid, over a window of input pixels."""
        ratio, has_gaps = self.ratio, not (pixels.valid.all() and guides.valid.all())
        halos = self._guided_halo(has_gaps), network_halo(self.model)
        seen, networks = (window.grown(halo) & src_window for halo in halos)
        margins = Margins.between(window, seen)
        bands = pixels.cut(seen.within(src_window))
        guides = guides.cut(seen.enlarged(ratio).within(guide_window.enlarged(ratio)))
        alone = self.alone.by_band(pixels, src_window, networks.enlarged(ratio))

        guided = {}
        for guidances in self._guidances if bands.valid.any() and guides.valid.any() else []:
            tile = GuidedTile(self.model, Planes(*as_tensors(guides)), list(guidances.values()), margins)
            for n, guidance in guidances.items():
                band, with_error = _band(bands, n), self.alone.first.with_uncertainty
                guided[n] = tile(band, self._calibrations[n], guidance, partial(alone, n), with_error)
        inner = Margins.between(window, networks)
        return [guided[n] if n in guided else trimmed(alone(n), inner, ratio) for n in range(len(self.bands))]

    def _further(
        self, pixels: Pixels, guided: np.ndarray, errors: np.ndarray | None, window: Box, dst_window: Box
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """From the guided result for the `pixels` of a window."""
        fine_window = window.enlarged(self.ratio)

        def repeated(planes: np.ndarray) -> np.ndarray:
            return nearest(planes, fine_window, dst_window, self.onwards.first.factor)

        valid = nearest(pixels.valid, window, fine_window, self.ratio)
        onwards = self.onwards.by_band(Pixels(guided, valid), fine_window, dst_window)
        values, own_errors = _stacked(list(map(onwards, range(len(guided)))))
        # Its own limits would let it go further still, from pixels that are at theirs already.
        for n, calibration in enumerate(self._calibrations):
            bounds = guided_bounds(_band(pixels, n), calibration)
            least, most = (nearest(bound[0, 0].numpy(), window, dst_window, self.factor) for bound in bounds)
            start = repeated(guided[n])
            values[n].clip(np.minimum(least, start), np.maximum(most, start), out=values[n])
        return values, None if errors is None or own_errors is None else np.hypot(repeated(errors), own_errors)

    @cached_property
    def _calibrations(self) -> list[TileCalibration]:
        return [TileCalibration.of([[band]], self.network_scale, torch.device("cpu")) for band in self.bands]

    @cached_property
    def _guidances(self) -> list[dict[int, Guidance]]:
        """By plane, for each set of bands that can share their prepared guides."""
        sets: dict[str, dict[int, Guidance]] = defaultdict(dict)
        for n, band in enumerate(self.bands):
            if band.guidance and band.is_guided:
                sets[band.guidance.shared][n] = band.guidance
        return list(sets.values())

    def _guided_halo(self, has_gaps: bool = True) -> int:
        return max(guided_halo(self.model, each, has_gaps) for alike in self._guidances for each in alike.values())

    @property
    def _onwards_halo(self) -> int:
        return math.ceil(self.onwards.first.halo / self.ratio)


def _band(pixels: Pixels, plane: int) -> Planes:
    return Planes(*as_tensors(pixels.cut(slice(plane, plane + 1))))


def _stacked(estimates: list[Estimate]) -> tuple[np.ndarray, np.ndarray | None]:
    errors = [error for _, error in estimates if error is not None]
    return torch.cat([fine for fine, _ in estimates], 1)[0].numpy(), torch.cat(errors, 1)[0].numpy() if errors else None
