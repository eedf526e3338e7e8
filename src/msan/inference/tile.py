"""What happens to one tile. Its result depends on nothing but its halo and the calibration."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from msan.calibration import BandCalibration, conditions, normalise
from msan.errors import MsanError
from msan.model import GROUP, Model, band_groups
from msan.options import Reading
from msan.raster import Box, Pixels
from msan.sensor import Sensor, bicubic
from msan.sensor.filters import FILL_REACH

BICUBIC_REACH = 2
MIN_SPLIT = 32


class Enlarged(NamedTuple):
    pixels: Pixels  # floats in the data's units, not yet rounded
    error: np.ndarray | None  # expected absolute error


@dataclass(frozen=True)
class Enlarger:
    """Enlarges up to three bands by a whole factor: the model as far as it goes, and bicubic for the rest."""

    model: Model
    group: Sequence[BandCalibration]
    factor: int
    reading: Reading
    with_error: bool = False

    @property
    def halo(self) -> int:
        return self._reach + FILL_REACH

    @torch.inference_mode()
    def __call__(self, pixels: Pixels, held: Box, wanted: Box) -> Enlarged:
        """`pixels` cover `held`, which is the halo around `wanted`. That one counts enlarged pixels."""
        valid = repeat(pixels.valid, held, wanted, self.factor)
        if not valid.any():
            blank = np.zeros(valid.shape, np.float32)
            return Enlarged(Pixels(blank, valid), blank if self.with_error else None)

        core = wanted.reduced(self.factor)
        planes = self._run(normalise(pixels, self.group), held, core.grown(self._spare) & held)
        if self._spare:
            planes = bicubic(planes, self.factor // self._scale)
        planes = planes[wanted.within((core.grown(self._spare) & held).enlarged(self.factor))]
        if not planes.sum().isfinite():
            raise MsanError(
                "The result is not finite, so nothing was written. If the input holds huge stand-in values, "
                "declare them with --nodata. Otherwise the model is faulty."
            )

        # float32 cannot hold every value of the wider types.
        exact = torch.float32 if np.can_cast(pixels.values.dtype, np.float32) else torch.float64
        low, span = (torch.tensor([[[getattr(b, name)]] for b in self.group], dtype=exact) for name in ("low", "span"))
        values = torch.addcmul(low, planes[0], span).numpy()
        self._hold_at_zero(values, pixels, held, wanted)
        return Enlarged(Pixels(values, valid), (planes[1].abs() * span).float().numpy() if self.with_error else None)

    @cached_property
    def _scale(self) -> int:
        return max(scale for scale in self.model.card.scales if self.factor % scale == 0)

    @property
    def _spare(self) -> int:
        """Input pixels around a tile whose result the bicubic rest still reads."""
        return 0 if self._scale == self.factor else math.ceil(BICUBIC_REACH / self._scale)

    @cached_property
    def _conditions(self) -> tuple[Sensor, Tensor]:
        return conditions([self.group], self._scale, self.reading, self.model.device)

    @property
    def _reach(self) -> int:
        return self.model.halo(self._conditions[0]) + self._spare + self.with_error  # which reads the result's slope

    def _run(self, image: Tensor, held: Box, core: Box) -> Tensor:
        """The result for `core`, and beneath it the error if wanted. Splits the work if the GPU cannot hold it."""
        seen = core.grown(self._reach - self._spare) & held
        try:
            planes = self._predict(image[seen.within(held)][None])
            return _fetched(planes[core.enlarged(self._scale).within(seen.enlarged(self._scale))])
        except torch.OutOfMemoryError:
            if max(core.shape) <= MIN_SPLIT:
                raise MsanError("The GPU has no memory for even a small tile. Free it, or use --device cpu.") from None
        whole = core.enlarged(self._scale)
        planes = torch.empty(1 + self.with_error, GROUP, *whole.shape)
        for part in core.tiles(math.ceil(max(core.shape) / 2)):
            planes[part.enlarged(self._scale).within(whole)] = self._run(image, held, part)
        return planes

    def _predict(self, coarse: Tensor) -> Tensor:
        sensor, contrast = self._conditions
        if contrast.is_cuda:
            coarse = coarse.contiguous().pin_memory()
        coarse = coarse.to(contrast.device, non_blocking=contrast.is_cuda)
        strengths = [band.strength for band in self.group]
        if not (any(strengths) or self.with_error):
            return bicubic(coarse, self._scale)
        if min(strengths) == 1:
            fine, error = self.model(coarse, sensor, contrast, self.with_error)
        else:
            fine, error = self.model.blended(coarse, sensor, contrast, coarse.new_tensor([strengths]), self.with_error)
        return fine if error is None else torch.cat([fine, error])

    def _hold_at_zero(self, values: np.ndarray, pixels: Pixels, held: Box, wanted: Box) -> None:
        """A band without negative values gets none. Any that its sample missed lift the rule around them."""
        rule = self.reading.get("negatives", "auto")
        for plane, band, source, valid in zip(values, self.group, *pixels, strict=True):
            if rule == "allow" or (rule == "auto" and band.negative):
                continue
            free: np.ndarray | bool = False
            if rule == "auto" and (negative := (source < 0) & valid).any():
                near = F.max_pool2d(torch.from_numpy(negative).float()[None], 2 * BICUBIC_REACH + 1, 1, BICUBIC_REACH)
                free = repeat(near[0].numpy() > 0, held, wanted, self.factor)
            np.maximum(plane, 0, out=plane, where=np.logical_not(free))


def _fetched(planes: Tensor) -> Tensor:
    """On the CPU. Pinned memory takes them from a GPU several times faster, and PyTorch reuses it."""
    return torch.empty(planes.shape, pin_memory=True).copy_(planes) if planes.is_cuda else planes.cpu()


def repeat(array: np.ndarray, held: Box, wanted: Box, factor: int) -> np.ndarray:
    """Nearest-neighbour enlargement of an array that covers `held`, cut to `wanted`."""
    core = wanted.reduced(factor)
    return array[core.within(held)].repeat(factor, -1).repeat(factor, -2)[wanted.within(core.enlarged(factor))]


def groups_with_outputs(bands: Sequence[int]) -> Iterator[tuple[list[int], slice]]:
    """Each group of bands, and the part of it that no earlier group has covered."""
    for n, group in enumerate(band_groups(bands)):
        first = group.index(bands[n * GROUP])
        yield group, slice(first, first + len(bands[n * GROUP : (n + 1) * GROUP]))
