"""Enlarge rasters and arrays of any size, tile by tile, here or on a cluster."""

from msan.inference.job import Upscaled
from msan.inference.plan import Plan
from msan.inference.settings import Settings, chosen_model
from msan.inference.tile import enlarge_tile
from msan.inference.upscale import upscale

__all__ = ["Plan", "Settings", "Upscaled", "chosen_model", "enlarge_tile", "upscale"]
