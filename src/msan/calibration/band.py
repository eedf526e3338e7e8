"""One band's calibration."""

from typing import TypeVar

from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor

from msan.options import Overrides

# The goal is what the sensor would record at a finer spacing, and that is soft too.
# So only this share of the measured blur is undone.
UNDONE = {2: 0.5, 3: 0.78, 4: 0.97}

Blur = TypeVar("Blur", float, Tensor)


class BandCalibration(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, extra="forbid")

    low: float = 0  # the value that networks see as 0
    span: float = Field(default=1, gt=0)  # and how far above it they see 1
    contrast: float = Field(default=1, gt=0)  # as a share of the span
    blur: float = Field(default=0, ge=-1, le=1)
    blur_is_given: bool = False  # by the user, and so undone whole at every scale
    noise: float = Field(default=0, ge=0)  # as a share of the contrast
    strength: float = Field(default=1, ge=0, le=1)  # from bicubic to the model's full result
    negative: bool = False  # whether results may be below zero anywhere; otherwise only beside a negative input
    clipped: bool = False  # and not even there
    valid_share: float = Field(default=0, ge=0, le=1)
    caution: str | None = None

    @property
    def noise_in_data_units(self) -> float:
        return self.noise * self.contrast * self.span

    def cautious(self, strength: float, reason: str) -> "BandCalibration":
        """With no more than this strength."""
        return self.model_copy(update={"strength": strength, "caution": reason}) if strength < self.strength else self

    def overridden(self, overrides: Overrides) -> "BandCalibration":
        """With the user's `--blur` and `--negatives`, so that nothing after it needs to know of them."""
        update: dict[str, float | bool] = {}
        if overrides.blur != "auto":
            update |= {"blur": overrides.blur, "blur_is_given": True}
        if overrides.negatives != "auto":
            update |= {"negative": overrides.negatives == "allow", "clipped": overrides.negatives == "clip"}
        return self.model_copy(update=update)

    def blur_to_undo(self, scale: int) -> float:
        return self.blur if self.blur_is_given else blur_to_undo(self.blur, scale)


Calibration = dict[int, BandCalibration]  # a scene's: for each imagery band, by its position


def blur_to_undo(measured: Blur, scale: int) -> Blur:
    """Aliasing, which is below zero, is undone whole."""
    return measured - (measured > 0) * measured * (1 - UNDONE[scale])
