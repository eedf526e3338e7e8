"""One band's calibration, and how it prepares that band for a network."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor

from msan.options import Reading
from msan.raster import Pixels
from msan.sensor import Sensor, fill_gaps

# The goal is what the sensor would record at a finer spacing, and that is soft too.
# So only this share of the measured blur is undone.
UNDONE = {2: 0.5, 3: 0.78, 4: 0.97}

Blur = TypeVar("Blur", float, Tensor)


class BandCalibration(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    low: float = 0  # the value that networks see as 0
    span: float = Field(default=1, gt=0)  # and how far above it they see 1
    contrast: float = Field(default=1, gt=0)  # as a share of the span
    blur: float = Field(default=0, ge=-1, le=1)
    noise: float = Field(default=0, ge=0)  # as a share of the contrast
    strength: float = Field(default=1, ge=0, le=1)  # from bicubic to the model's full result
    negative: bool = False
    valid_share: float = Field(default=0, ge=0, le=1)
    caution: str | None = None

    @property
    def noise_in_data_units(self) -> float:
        return self.noise * self.contrast * self.span

    def cautious(self, strength: float, reason: str) -> "BandCalibration":
        """With no more than this strength."""
        return self.model_copy(update={"strength": strength, "caution": reason}) if strength < self.strength else self

    def blur_to_undo(self, scale: int, reading: Reading) -> float:
        if (given := reading.get("blur", "auto")) != "auto":
            return given
        return blur_to_undo(self.blur, scale)


def blur_to_undo(measured: Blur, scale: int) -> Blur:
    """Aliasing, which is below zero, is undone whole."""
    return measured - (measured > 0) * measured * (1 - UNDONE[scale])


def normalise(pixels: Pixels, bands: Sequence[BandCalibration]) -> Tensor:
    """(band, row, column) values as networks take them, with gaps filled."""
    low, span = (np.array([[[getattr(band, name)]] for band in bands]) for name in ("low", "span"))
    scaled = (np.where(pixels.valid, pixels.values, low) - low) / span
    return fill_gaps(torch.from_numpy(scaled).float(), torch.from_numpy(pixels.valid))


def conditions(
    images: Sequence[Sequence[BandCalibration]], scale: int, reading: Reading, device: torch.device
) -> tuple[Sensor, Tensor]:
    """The sensor and the contrast that a network takes beside images with these bands."""
    table = [[(b.blur_to_undo(scale, reading), b.noise, b.contrast) for b in bands] for bands in images]
    blur, noise, contrast = torch.tensor(table, dtype=torch.float32, device=device).unbind(-1)
    return Sensor(scale, blur, noise), contrast
