"""What every network promises.

Each takes a group of bands with gaps filled, scaled so that the usual range is 0 to 1.
"""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from msan.model.card import Card
from msan.model.device import using
from msan.model.generator import Generator
from msan.sensor import Sensor
from msan.sensor.filters import by_rows, spread
from msan.sensor.injection import Injections, Projection
from msan.sensor.margins import NO_MARGINS, Margins

IDENTITY_DIGITS = 16
ALL_BANDS = slice(None)


class Estimate(NamedTuple):
    fine: Tensor
    error: Tensor | None = None  # expected absolute error of each pixel


class Model(nn.Module):
    """Enlarges (image, band, row, column) tensors. Callers ask a model what it can do, and never which class it is."""

    halo: int  # input pixels a side that each output pixel depends on
    has_uncertainty: bool  # whether it can give each pixel's expected error
    uses_sensor: bool  # whether the sensor shapes its result, so that it is worth measuring
    takes_guides = False  # whether it refines another model's result by finer bands, through `guided`
    generator: Generator

    def __init__(self, card: Card) -> None:
        super().__init__()
        self.card = card
        self.bands = card.bands  # how many go through in one pass
        self.precision = torch.float32  # of the generator alone
        self.may_use_int8 = False  # for its features, if it can. It then cannot learn

    def forward(
        self,
        coarse: Tensor,
        sensor: Sensor,
        contrast: Tensor,
        with_error: bool = False,
        strength: Tensor | None = None,
        outputs: slice = ALL_BANDS,
        margins: Margins = NO_MARGINS,
    ) -> Estimate:
        """The `outputs`, less the margins. They are bicubic where `strength`, shaped like `coarse`, is 0."""
        raise NotImplementedError

    def guided(self, injections: Injections, projection: Projection, with_error: bool = False) -> Estimate:
        """Each image's one band, in the units of the injections."""
        raise NotImplementedError

    def centre_on(self, images: Iterable[Tensor]) -> None:
        """Before training from nothing: take from (band, row, column) images whatever statistics it needs."""

    @property
    def identity(self) -> str:
        with using(self.device):
            return digest(self.state_dict())[:IDENTITY_DIGITS]

    @property
    def device(self) -> torch.device:
        return self.generator.head.weight.device

    def placed(self, device: torch.device, precision: torch.dtype, may_use_int8: bool = False) -> "Model":
        self.precision, self.may_use_int8 = precision, may_use_int8
        with using(device):
            return self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.precision, enabled=self.precision != torch.float32)


def blended(
    coarse: Tensor, fine: Tensor, strength: Tensor | None, outputs: slice, scale: int, margins: Margins
) -> Tensor:
    """On the fine grid, since a model's base and detail cancel in part, and only their sum is its result."""
    if strength is None:
        return fine
    plain = by_rows(margins.bicubic(coarse[:, outputs], scale), scale)
    return plain.lerp_(by_rows(fine, scale), spread(margins.trim(strength[:, outputs]), scale)).flatten(2, 3)


def digest(tensors: dict[str, Tensor]) -> str:
    """Identifies weights, and shows damage that leaves a file readable."""
    content = hashlib.sha256()
    for name in sorted(tensors):
        content.update(tensors[name].cpu().float().numpy().tobytes())
    return content.hexdigest()
