"""Between a layer's pixels and the tile function: windows, NumPy, and a GPU that runs out of memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from msan.calibration import BandCalibration, TileCalibration, as_tensors
from msan.errors import MsanError
from msan.inference.tile import bicubic_tile, enlarge_tile, tile_halo
from msan.model import Model, using
from msan.raster import Box, Pixels
from msan.sensor.margins import Margins

MIN_SPLIT = 32  # input pixels a side


class Enlarged(NamedTuple):
    pixels: Pixels  # floats in the data's units, not yet rounded
    uncertainty: np.ndarray | None  # expected absolute error, NaN where invalid


@dataclass(frozen=True)
class Enlarger:
    """Enlarges one group of bands by a whole factor."""

    model: Model
    bands: Sequence[BandCalibration]
    factor: int
    outputs: slice  # the bands that are wanted. The others only inform them
    with_uncertainty: bool = False
    is_baseline: bool = False

    @property
    def network_scale(self) -> int:
        """As far as the model goes. Bicubic does the rest of the factor."""
        return max((scale for scale in self.model.card.scales if self.factor % scale == 0), default=1)

    @cached_property
    def halo(self) -> int:
        return 0 if self.factor == 1 else tile_halo(self.model, self.network_scale, self.factor, self.with_uncertainty)

    @cached_property
    def _calibration(self) -> TileCalibration:
        with using(self.model.device):
            return TileCalibration.of([self.bands], self.network_scale, self.model.device)

    def __call__(self, pixels: Pixels, src_window: Box, dst_window: Box) -> Enlarged:
        """`pixels` cover `src_window`, which holds `dst_window` and its halo. That one counts enlarged pixels."""
        valid = nearest(pixels.valid[self.outputs], src_window, dst_window, self.factor)
        if valid.any():
            core = dst_window.reduced(self.factor)
            index = dst_window.within(core.enlarged(self.factor))
            planes = [plane[index] for plane in self._enlarge(pixels, src_window, core)]
        else:
            planes = [np.zeros(valid.shape, np.float32)] * (1 + self.with_uncertainty)
        if not all(np.isfinite(plane).all() for plane in planes):
            raise MsanError(
                "The result is not finite, so nothing was written. If the input holds huge stand-in values, "
                "declare them with --nodata. Otherwise the model is faulty."
            )
        return Enlarged(Pixels(planes[0], valid), np.where(valid, planes[1], np.nan) if self.with_uncertainty else None)

    @torch.inference_mode()
    def _enlarge(self, pixels: Pixels, src_window: Box, core: Box) -> list[np.ndarray]:
        """The values for `core`, and then their uncertainty if asked for. In halves if the GPU cannot hold it."""
        seen = core.grown(self.halo) & src_window
        values, known = as_tensors(pixels.cut(seen.within(src_window)))
        valid = None if known.all() else known
        margins = Margins.between(core, seen)
        if self.factor == 1:
            copy = values.where(known, 0)[0, self.outputs].numpy()
            return [copy, np.zeros(copy.shape, np.float32)] if self.with_uncertainty else [copy]
        if self.is_baseline:
            return [bicubic_tile(values, valid, self._calibration, self.factor, margins)[0, self.outputs].numpy()]
        try:
            model, calibration = self.model, self._calibration
            with using(model.device):
                estimate = enlarge_tile(
                    model, values, valid, calibration, self.factor, margins, self.outputs, self.with_uncertainty
                )
            return [planes[0].numpy() for planes in estimate if planes is not None]
        except torch.OutOfMemoryError:
            if max(core.shape) <= MIN_SPLIT:
                raise MsanError("The GPU has no memory for even a small tile. Free it, or use --device cpu.") from None
        halves = [self._enlarge(pixels, src_window, half) for half in core.halves()]
        axis = -2 if core.shape[0] > core.shape[1] else -1
        return [np.concatenate(planes, axis) for planes in zip(*halves, strict=True)]


def factor_for(model: Model, wanted: int) -> int:
    """The least factor from `wanted` up that the model has a share in. Resampling takes back any excess."""
    return 1 if wanted == 1 else min(math.ceil(wanted / scale) * scale for scale in model.card.scales)


def nearest(array: np.ndarray, src_window: Box, dst_window: Box, factor: int) -> np.ndarray:
    """Nearest-neighbour enlargement of an array that covers `src_window`, cut to `dst_window`."""
    core = dst_window.reduced(factor)
    enlarged = array[core.within(src_window)].repeat(factor, -1).repeat(factor, -2)
    return enlarged[dst_window.within(core.enlarged(factor))]
