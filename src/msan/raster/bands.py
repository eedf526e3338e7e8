"""What a band holds."""

from dataclasses import dataclass, field

import numpy as np
from rasterio.enums import ColorInterp

from msan.options import Role
from msan.raster.tags import Tags


@dataclass(frozen=True)
class Band:
    dtype: np.dtype
    role: Role = "imagery"
    nodata: float | None = None
    mask: str | None = None  # the source whose mask or alpha hides pixels of this band
    description: str | None = None
    colour: ColorInterp = ColorInterp.undefined
    scale: float = 1
    offset: float = 0
    unit: str | None = None
    tags: Tags = field(default_factory=dict)
    fill: float | None = None  # the value that is suspected of marking gaps, although nothing declares it
    saturation: float | None = None  # the value that its product gives to pixels too bright to measure

    @property
    def special_values(self) -> list[float]:
        """These are gaps to the network, and are then written back as they were."""
        return [value for value in (self.fill, self.saturation) if value is not None]

    def as_uncertainty(self) -> "Band":
        """The band that holds this one's expected error, in the same units."""
        description = f"expected error of {self.description}" if self.description else "expected error"
        return Band(np.dtype("float32"), nodata=np.nan, description=description, scale=abs(self.scale), unit=self.unit)
