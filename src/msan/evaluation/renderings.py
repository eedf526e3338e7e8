"""How bands become pictures: which of them show as which colour, and what a colour means."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from msan.raster import Band

Colours = Sequence[tuple[int, int, int]]

# Landsat 8 and Sentinel-2 number these bands alike.
RGB_NAMES = [("red", "green", "blue"), ("b0?4", "b0?3", "b0?2")]
# Landsat 4 to 7 have no coastal band, so their numbers are one lower.
OLDER_LANDSAT_RGB_NAMES = "b3", "b2", "b1"
OLDER_LANDSAT_SIGNS = r"l[te]0?[457]\d*[a-z]*\d*|st_b6|b6_vcid"  # in a scene's name, or in that of the thermal band
# What the near infrared is called, given what red is: anywhere, in Sentinel-2, in Landsat 8, and in older Landsats.
INFRARED_NAMES = [(".*", r"nir\d*|near.?infrared"), ("b0?4", "b0?8"), ("b0?4", "b5"), ("b3", "b4")]
HEAT = [(0, 0, 20), (90, 20, 110), (200, 60, 70), (250, 150, 20), (255, 255, 190)]
VEGETATION = [(10, 40, 120), (90, 160, 220), (245, 235, 200), (110, 180, 60), (0, 70, 20)]
GAP = 128  # grey
STRETCH_QUANTILES = 0.005, 0.995
STRETCH_GAMMA = 0.7  # lifts the dark ground that most scenes are made of


class Legend(NamedTuple):
    caption: str
    colours: Colours = ()  # of a bar, evenly spaced
    ticks: Sequence[float] = ()  # the value of each colour


@dataclass(frozen=True)
class Stretch:
    """One for all pictures of a raster, so that they differ only where their pixels do."""

    low: np.ndarray
    span: np.ndarray
    gamma: float

    @classmethod
    def of(cls, samples: Sequence[np.ndarray], bands: Sequence[Band]) -> "Stretch":
        if all(band.dtype == np.uint8 and band.colour.name in RGB_NAMES[0] for band in bands):
            return cls(np.zeros(1), np.full(1, 255), 1)
        values = np.concatenate([sample.reshape(3, -1) for sample in samples], 1)
        values[np.isnan(values).all(1)] = 0
        low, high = np.nanquantile(values, STRETCH_QUANTILES, axis=1)[..., None, None]
        return cls(low, np.where(high > low, high - low, 1), STRETCH_GAMMA)

    def __call__(self, values: np.ndarray) -> Image.Image:
        return _picture(255 * ((values - self.low) / self.span).clip(0, 1) ** self.gamma)


def colour_bands(bands: Sequence[Band]) -> list[int]:
    """Which to show as red, green and blue."""
    if named := _named_colours(bands):
        return named
    if len(bands) < 3:
        return [0, 0, 0]
    # Cameras store red first, and satellites blue.
    return [0, 1, 2] if bands[0].dtype == np.uint8 and len(bands) <= 4 else [2, 1, 0]


def infrared_band(bands: Sequence[Band], ratios: Sequence[int]) -> int | None:
    """A number names it only at the pixel size of red: Landsat's B8 is panchromatic, and Sentinel-2's B5 red edge."""
    red, *_ = visible = colour_bands(bands)
    if len(bands) == 4 and not any(band.description for band in bands):
        return next(n for n in range(4) if n not in visible)
    for red_name, name in INFRARED_NAMES if _named_colours(bands) else []:
        for n, band in enumerate(bands):
            if n not in visible and ratios[n] == ratios[red] and _is(bands[red], red_name) and _is(band, name):
                return n
    return None


def ndvi(values: np.ndarray, bands: Sequence[Band]) -> np.ndarray:
    """From near infrared and red, in the units that their scale and offset give."""
    infrared, red = (plane * band.scale + band.offset for plane, band in zip(values, bands, strict=True))
    return (infrared - red) / np.where(infrared + red == 0, np.nan, infrared + red)


def coloured(values: np.ndarray, legend: Legend) -> Image.Image:
    return _picture(np.array([np.interp(values, legend.ticks, ramp) for ramp in zip(*legend.colours, strict=True)]))


def _named_colours(bands: Sequence[Band]) -> list[int]:
    for patterns in [RGB_NAMES[0], OLDER_LANDSAT_RGB_NAMES] if _is_older_landsat(bands) else RGB_NAMES:
        found = [next((n for n, band in enumerate(bands) if _is(band, pattern)), None) for pattern in patterns]
        if None not in found:
            return [n for n in found if n is not None]
    return []


def _is_older_landsat(bands: Sequence[Band]) -> bool:
    """Unlike Landsat 8, it has 8 bits at Level-1, and a sixth band that is thermal and so is often left out."""
    numbers = {number for number in range(1, 8) for band in bands if _is(band, f"b{number}")}
    has_signs = any(_is(band, OLDER_LANDSAT_SIGNS) or (band.dtype == np.uint8 and _is(band, "b1")) for band in bands)
    return has_signs or numbers == {1, 2, 3, 4, 5, 7}


def _is(band: Band, pattern: str) -> bool:
    name = f"{band.colour.name} {band.description or ''}".lower()
    return bool(re.search(rf"(?<![a-z0-9])({pattern})(?![a-z0-9]|.?edge)", name))


def _picture(bands: np.ndarray) -> Image.Image:
    """Grey where any band has a gap, which would otherwise pass for a colour."""
    return Image.fromarray(np.where(np.isnan(bands).any(0), GAP, bands).round().astype(np.uint8).transpose(1, 2, 0))
