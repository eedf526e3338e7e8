"""Enlarge rasters and arrays of any size, tile by tile, here or on a cluster."""

from msan.inference.job import Job
from msan.inference.plan import Plan
from msan.inference.rasters import Upscaled
from msan.inference.request import Request
from msan.inference.upscale import upscale

__all__ = ["Job", "Plan", "Request", "Upscaled", "upscale"]
