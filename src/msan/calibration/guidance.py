"""How a band relates to its guides: part of its calibration."""

from typing import Annotated, Self

import torch
from pydantic import BaseModel, ConfigDict, Field, model_validator

from msan.raster import Guides
from msan.sensor import POINT_SAMPLING, Sensor
from msan.sensor.registration import MAX_MIXTURES, MAX_SHIFT, RELATED, SEARCH, Registration

# Guides that explain no more of a band's detail than this share are not used.
UNRELATED = 0.06

Shift = Annotated[float, Field(ge=-SEARCH, le=SEARCH)]


class Guidance(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, extra="forbid")

    ratio: int = Field(ge=2, le=6)
    blur: float = Field(default=0, ge=0, le=1)  # as in `Sensor`, from the guides to the band
    aliasing: float = Field(default=0, ge=0, le=POINT_SAMPLING)
    sharpening: float = Field(default=0, ge=-0.9, le=8)
    shift: tuple[Shift, Shift] = 0, 0  # down and right, from the guides to the band, in the band's pixels
    explained: float = Field(default=0, ge=0, le=1)  # the share of the band's detail
    coverage: float = Field(default=0, ge=0, le=1)  # the share of the ground where the guides exist and explain some
    slope: float = 0  # of the band's detail, counted in its contrast, on that of the first mixture
    mixtures: list[list[float]] = Field(min_length=1, max_length=MAX_MIXTURES)  # of the guides, in their own units
    black: float = 0  # the band's darkest ground
    guides_black: list[float]

    @model_validator(mode="after")
    def _one_weight_for_each_guide(self) -> Self:
        if any(len(mixture) != len(self.guides_black) for mixture in self.mixtures):
            raise ValueError("each mixture needs as many weights as `guides_black` has values")
        return self

    @property
    def is_too_far(self) -> bool:
        return max(map(abs, self.shift)) > MAX_SHIFT

    @property
    def trust(self) -> float:
        """From the unguided result at 0 to the guided one at 1."""
        return 0 if self.is_too_far else min(1, max(0, (self.explained - UNRELATED) / (RELATED - UNRELATED)))

    @property
    def used_guides(self) -> list[int]:
        return [n for n, weights in enumerate(zip(*self.mixtures, strict=True)) if any(weights)]

    @property
    def registration(self) -> Registration:
        optics = self.blur, self.aliasing, self.sharpening
        mixtures = torch.tensor(self.mixtures, dtype=torch.float64)[:, self.used_guides]
        return Registration(optics, self.shift, mixtures, self.slope, self.explained)

    def is_for(self, guides: Guides) -> bool:
        return (self.ratio, len(self.guides_black)) == (guides.ratio, len(guides.reader.bands))

    def sensor(self, scale: int, device: torch.device | None = None) -> Sensor:
        return Sensor.uniform(scale, self.blur, self.aliasing, self.sharpening, device=device)
