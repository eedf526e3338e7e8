"""How a sensor turns fine imagery into coarse, and how much of that can be undone. Tensors only."""

from msan.sensor.filters import bicubic, fill_gaps, smooth
from msan.sensor.operator import SCALES, Sensor
from msan.sensor.statistics import blockiness, contrast_of

__all__ = ["SCALES", "Sensor", "bicubic", "blockiness", "contrast_of", "fill_gaps", "smooth"]
