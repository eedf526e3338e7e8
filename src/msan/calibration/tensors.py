"""Pixels and their calibration as a network takes them, in training and in inference alike."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from msan.calibration.band import BandCalibration, sensor_to_undo
from msan.raster import Pixels
from msan.sensor import Sensor, fill_gaps

Images = Sequence[Sequence[BandCalibration]]  # the bands of each image in a batch


@dataclass(frozen=True)
class TileCalibration:
    """`BandCalibration`'s fields as (image, band) tensors. Those for the network lie on its device."""

    low: Tensor
    span: Tensor
    dark: Tensor  # the ground that pits deepen towards
    floor: Tensor  # that no result is below

    sensor: Sensor
    contrast: Tensor
    noise_floor: Tensor
    strength: Tensor
    is_bicubic: bool = False  # if the strength is 0 throughout

    @classmethod
    def of(cls, images: Images, scale: int, device: torch.device) -> "TileCalibration":
        low, span = levels(images)
        names = "blur", "aliasing", "sharpening", "noise", "contrast", "noise_floor", "strength"
        *measured, contrast, noise_floor, strength = (_column(images, name).float().to(device) for name in names)
        kept = torch.tensor([[float(band.kept_at(scale)) for band in bands] for bands in images], device=device)
        floors = np.array([[band.floor for band in bands] for bands in images])
        return cls(
            low=low,
            span=span,
            dark=low.where(torch.from_numpy(floors != "none"), -math.inf),
            floor=torch.where(torch.from_numpy(floors == "zero"), 0, -math.inf),
            sensor=sensor_to_undo(Sensor(scale, *measured), kept),
            contrast=contrast,
            noise_floor=noise_floor,
            strength=strength,
            is_bicubic=not strength.any(),
        )


def levels(images: Images) -> tuple[Tensor, Tensor]:
    """`low` and `span`, in float64, since the data may need it."""
    return _column(images, "low"), _column(images, "span")


def as_tensors(pixels: Pixels) -> tuple[Tensor, Tensor]:
    """Values and validity as one (image, band, row, column) image, in a float type that holds every value."""
    exact = np.float32 if np.can_cast(pixels.values.dtype, np.float32) else np.float64
    return torch.from_numpy(pixels.values.astype(exact))[None], torch.from_numpy(pixels.valid)[None]


def normalise(values: Tensor, valid: Tensor | None, low: Tensor, span: Tensor) -> Tensor:
    """Float32 whose usual range is 0 to 1, with gaps filled. Without `valid` there are no gaps."""
    image = ((values - low[..., None, None]) / span[..., None, None]).float()
    return image if valid is None else fill_gaps(image, valid)


def _column(images: Images, field: str) -> Tensor:
    return torch.tensor([[getattr(band, field) for band in bands] for bands in images], dtype=torch.float64)
