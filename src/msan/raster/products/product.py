"""A product is a list of named bands, each with its file and what its values mean."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np
from rasterio.enums import ColorInterp

from msan.options import Role
from msan.raster.bands import Band
from msan.raster.tags import with_tags

Kind = Literal["reflective", "panchromatic", "classes", "other"]
Ring = list[tuple[float, float]]

DEFAULT_METRES = 30  # coarser bands are for measuring the atmosphere
COLOURS = {"red": ColorInterp.red, "green": ColorInterp.green, "blue": ColorInterp.blue}


class Clouds(NamedTuple):
    """The values of a class band that mean cloud, cirrus or cloud shadow."""

    codes: tuple[int, ...] = ()
    bits: tuple[int, ...] = ()  # each a pattern whose bits must all be set

    def among(self, values: np.ndarray) -> np.ndarray:
        whole = values.astype(np.int64)
        return np.any([np.isin(whole, self.codes), *(whole & bits == bits for bits in self.bits)], axis=0)


@dataclass(frozen=True)
class ProductBand:
    """What is None is left to its file."""

    name: str
    metres: float | None
    aliases: tuple[str, ...] = ()
    kind: Kind = "reflective"
    nodata: float | None = None
    saturation: float | None = None
    scale: float | None = None
    offset: float = 0
    unit: str | None = None
    clouds: Clouds | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    address: str = ""
    number: int = 0  # among its file's bands

    @property
    def role(self) -> Role | None:
        return None if self.kind == "other" else "classes" if self.kind == "classes" else "imagery"

    def as_extra(self) -> "ProductBand":
        """One that is used only if it is asked for."""
        return replace(self, kind="classes" if self.kind == "classes" else "other", clouds=None)

    def describing(self, band: Band) -> Band:
        """A band of its file, with what the product adds."""
        if self.scale is not None:
            band = replace(band, scale=self.scale, offset=self.offset)
        return replace(
            band,
            description=self.name,
            nodata=band.nodata if self.nodata is None else self.nodata,
            saturation=self.saturation,
            unit=self.unit or band.unit,
            colour=next((COLOURS[name] for name in self.aliases if name in COLOURS), ColorInterp.undefined),
            tags=with_tags(band.tags, dict(self.tags)),
        )


@dataclass(frozen=True)
class Product:
    title: str
    bands: Sequence[ProductBand]  # those whose files are there
    instrument: str | None = None
    units: str = "reflectance"  # what scale and offset give
    tags: Mapping[str, str] = field(default_factory=dict)
    cloud_outlines: Sequence[Ring] | None = None  # in the bands' CRS, where it has these in place of classes

    @property
    def default_bands(self) -> list[int]:
        """Its reflective bands of 30 m or finer, and its cloud classes."""
        for kind in "reflective", "panchromatic", "other":
            if metres := {n: band.metres or 0 for n, band in enumerate(self.bands) if band.kind == kind}:
                limit = max(DEFAULT_METRES, min(metres.values()))
                return [n for n in metres if metres[n] <= limit] + self.cloud_bands
        return list(range(len(self.bands)))

    @property
    def cloud_bands(self) -> list[int]:
        return [n for n, band in enumerate(self.bands) if band.clouds]

    def guides_of(self, chosen: Sequence[int]) -> list[int]:
        """The bands that were not chosen, and are finer than one that was."""
        coarsest = max((self.bands[n].metres or 0 for n in chosen if self.bands[n].kind != "classes"), default=0)
        return [
            n
            for n, band in enumerate(self.bands)
            if n not in chosen and band.role == "imagery" and band.metres and band.metres < coarsest
        ]
