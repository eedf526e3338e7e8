"""Scores of image quality. Arrays in, numbers out."""

from msan.metrics.fidelity import SSIM_RADIUS, Mean, luminance, psnr, spectral_angles, ssim_map
from msan.metrics.lpips import LPIPS
from msan.metrics.niqe import niqe, niqe_features

__all__ = [
    "LPIPS",
    "SSIM_RADIUS",
    "Mean",
    "luminance",
    "niqe",
    "niqe_features",
    "psnr",
    "spectral_angles",
    "ssim_map",
]
