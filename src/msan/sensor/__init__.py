"""How a sensor turns fine imagery into coarse, and how much of that can be undone. Tensors only."""

from msan.sensor.filters import bicubic, bicubic_reduction, fill_gaps, smooth
from msan.sensor.operator import AVERAGING, POINT_SAMPLING, SCALES, Sensor
from msan.sensor.statistics import blockiness, contrast_of

__all__ = [
    "AVERAGING",
    "POINT_SAMPLING",
    "SCALES",
    "Sensor",
    "bicubic",
    "bicubic_reduction",
    "blockiness",
    "contrast_of",
    "fill_gaps",
    "smooth",
]
