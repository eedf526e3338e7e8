"""One band's calibration."""

from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator
from torch import Tensor

from msan.calibration.guidance import Guidance
from msan.options import Overrides
from msan.sensor import AVERAGING, POINT_SAMPLING, SCALES, Sensor

# Where a band's optics come from, best first.
Evidence = Literal["given", "finer band", "product", "edges", "none"]

# The variance that a bicubic reduction has of its own, as true pairs show it.
BICUBIC_VARIANCE = 0.075


class Optics(NamedTuple):
    """As in `Sensor`, between a band and what the same instrument would record four times finer."""

    blur: float = 0
    aliasing: float = 0
    sharpening: float = 0

    @classmethod
    def between_scales(cls, blur: float, sharpening: float, ratio: int) -> "Optics":
        """From what was measured against a band `ratio` times finer."""
        kept = kept_at(ratio)
        variance = (blur**2 + BICUBIC_VARIANCE * kept) / (1 - kept)
        return cls(float(np.clip(variance, 0, 1) ** 0.5), 0, sharpening / (1 - kept))

    @property
    def sensor(self) -> Sensor:
        return Sensor.uniform(max(SCALES), *self)


def kept_at(scale: int) -> float:
    """The goal is what the same instrument would record at a finer spacing, and that keeps this share of its blur."""
    return 1 / scale**2 - 1 / max(SCALES) ** 2


def sensor_to_undo(measured: Sensor, kept: Tensor | float) -> Sensor:
    """Less the share of its blur and sharpening that the goal has too."""
    variance = measured.blur**2 - kept * (measured.blur**2 + BICUBIC_VARIANCE)
    blur, sharpening = variance.clamp(min=0).sqrt(), measured.sharpening * (1 - kept)
    return Sensor(measured.scale, blur, measured.aliasing, sharpening, measured.noise)


class BandCalibration(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, extra="forbid")

    low: float = 0  # the value that networks see as 0: the darkest ground
    span: float = Field(default=1, gt=0)  # and how far above it they see 1
    contrast: float = Field(default=1, gt=0)  # as a share of the span
    blur: float = Field(default=0, ge=0, le=1)
    aliasing: float = Field(default=0, ge=0, le=POINT_SAMPLING)
    sharpening: float = Field(default=0, ge=-0.8, le=8)
    evidence: Evidence = "none"
    noise: float = Field(default=0, ge=0)  # as a share of the contrast
    noise_floor: float = Field(default=0, ge=0)  # the detail on its flattest ground, likewise
    strength: float = Field(default=1, ge=0, le=1)  # from bicubic to the model's full result
    negative: bool = False  # whether its sample holds a negative value
    floor: Literal["dark ground", "zero", "none"] = "dark ground"  # what results stay above
    valid_share: float = Field(default=0, ge=0, le=1)
    caution: str | None = None
    guidance: Guidance | None = None  # if the scene has finer bands

    @model_validator(mode="before")
    @classmethod
    def _from_release_0_1(cls, entry: Any) -> Any:
        """It wrote aliasing as a blur below zero: -0.2 for averaging, and -1 for point samples."""
        if isinstance(entry, dict) and isinstance(blur := entry.get("blur"), int | float) and -1 <= blur < 0:
            aliasing = float(np.interp(-blur, [0, 0.2, 1], [0, AVERAGING, POINT_SAMPLING]))
            return entry | {"blur": 0, "aliasing": aliasing}
        return entry

    @property
    def noise_in_data_units(self) -> float:
        return self.noise * self.contrast * self.span

    @property
    def optics(self) -> Optics:
        return Optics(self.blur, self.aliasing, self.sharpening)

    @property
    def is_guided(self) -> bool:
        return bool(self.guidance and self.guidance.trust)

    def with_optics(self, optics: Optics, evidence: Evidence) -> "BandCalibration":
        return self.model_copy(update=optics._asdict() | {"evidence": evidence})

    def cautious(self, strength: float, reason: str) -> "BandCalibration":
        """With no more than this strength."""
        return self.model_copy(update={"strength": strength, "caution": reason}) if strength < self.strength else self

    def overridden(self, overrides: Overrides) -> "BandCalibration":
        """With the user's `--blur` and `--negatives`, so that nothing after it needs to know of them."""
        band = self if overrides.blur == "auto" else self.with_optics(Optics(overrides.blur), "given")
        floor = {"auto": self.floor, "allow": "none", "clip": "zero"}[overrides.negatives]
        return band.model_copy(update={"floor": floor})

    def kept_at(self, scale: int) -> float:
        """A blur that the user gives is undone whole."""
        return 0 if self.evidence == "given" else kept_at(scale)

    def blur_to_undo(self, scale: int) -> float:
        return float(sensor_to_undo(self.optics.sensor, self.kept_at(scale)).blur)


Calibration = dict[int, BandCalibration]  # a scene's: for each imagery band, by its position
