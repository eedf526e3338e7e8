"""How a band relates to its guides: part of its calibration."""

from typing import Annotated, Self

import torch
from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, model_validator

from msan.fingerprint import digest
from msan.raster import Guides
from msan.sensor import POINT_SAMPLING, Sensor
from msan.sensor.registration import MAX_COMPONENTS, MAX_SHIFT, MAX_SOFTNESS, RELATED, SEARCH, Registration

# Guides that explain no more of a band's detail than this share are not used.
UNRELATED = 0.06

Shift = Annotated[float, Field(ge=-SEARCH, le=SEARCH)]
Softness = Annotated[float, Field(ge=-MAX_SOFTNESS, le=MAX_SOFTNESS)]


class Guidance(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, extra="forbid")

    ratio: int = Field(ge=2, le=6)
    blur: float = Field(default=0, ge=0, le=1)  # as in `Sensor`, from the guides to the band
    aliasing: float = Field(default=0, ge=0, le=POINT_SAMPLING)
    sharpening: float = Field(default=0, ge=-0.9, le=8)
    certainty: float = Field(default=0, ge=0, le=1)  # how far those three were measured, rather than assumed
    shift: tuple[Shift, Shift] = 0, 0  # down and right, from the guides to the band, in the band's pixels
    softness: tuple[Softness, Softness] = 0, 0  # the band's own blur down and across: a variance in the guides' pixels
    explained: float = Field(default=0, ge=0, le=1)  # the share of the band's detail
    coverage: float = Field(default=0, ge=0, le=1)  # the share of the ground where the guides exist and explain some
    black: float = 0  # the band's darkest ground
    guides_black: list[float]
    guides_contrast: list[NonNegativeFloat]  # 0 for one that is not used
    mixture: list[float]  # in the band's units, for each guide's contrast
    components: list[list[float]] = Field(min_length=1, max_length=MAX_COMPONENTS)

    @model_validator(mode="after")
    def _one_value_for_each_guide(self) -> Self:
        if any(len(each) != len(self.guides_black) for each in (self.guides_contrast, self.mixture, *self.components)):
            raise ValueError("`guides_black`, `guides_contrast`, `mixture` and each component need the same length")
        return self

    @classmethod
    def unmeasured(cls, guides: Guides) -> Self:
        zeros = [0.0] * len(guides.reader.bands)
        return cls(ratio=guides.ratio, guides_black=zeros, guides_contrast=zeros, mixture=zeros, components=[zeros])

    @property
    def is_too_far(self) -> bool:
        return max(map(abs, self.shift)) > MAX_SHIFT

    @property
    def trust(self) -> float:
        """From the unguided result at 0 to the guided one at 1."""
        return 0 if self.is_too_far else min(1, max(0, (self.explained - UNRELATED) / (RELATED - UNRELATED)))

    @property
    def used_guides(self) -> list[int]:
        return [n for n, contrast in enumerate(self.guides_contrast) if contrast]

    @property
    def shared(self) -> str:
        """The same for bands that were measured together."""
        return digest(
            self.blur, self.aliasing, self.sharpening, self.guides_black, self.guides_contrast, self.components
        )

    def registration(self, unit: float = 1) -> Registration:
        """For the used guides, counted in their contrasts, and a band that is counted in `unit`."""
        optics, used = (self.blur, self.aliasing, self.sharpening), self.used_guides
        mixture = torch.tensor([self.mixture[n] / unit for n in used])
        components = torch.tensor(self.components)[:, used]
        return Registration(optics, self.shift, self.softness, mixture, components, self.explained, self.certainty)

    def is_for(self, guides: Guides) -> bool:
        return (self.ratio, len(self.guides_black)) == (guides.ratio, len(guides.reader.bands))

    def sensor(self, scale: int, device: torch.device | None = None) -> Sensor:
        return Sensor.uniform(scale, self.blur, self.aliasing, self.sharpening, device=device)
