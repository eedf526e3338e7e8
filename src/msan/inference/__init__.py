"""Enlarge rasters of any size, tile by tile."""

from msan.inference.job import Job
from msan.inference.upscale import Upscaled, upscale

__all__ = ["Job", "Upscaled", "upscale"]
