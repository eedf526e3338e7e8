"""Ways to make a coarse raster of a fine one, and ground that is hard to restore. None uses msan's own sensor model."""

import numpy as np
from common import blurred, cropped, resized, stored, through_jpeg
from PIL import Image
from scipy.ndimage import map_coordinates


def soft(sigma):
    """A Gaussian of `sigma` coarse pixels, a bicubic reduction, and noise of 2% of each band's standard deviation."""

    def degrade(truth, scale):
        coarse = resized(blurred(truth, sigma * scale), 1 / scale)
        noise = np.random.default_rng(0).normal(0, 0.02, coarse.shape) * truth.std((1, 2), keepdims=True)
        return stored(coarse + noise, truth.dtype)

    return degrade


def resampled(method):
    return lambda truth, scale: stored(resized(truth, 1 / scale, method), truth.dtype)


plain = resampled(Image.Resampling.BICUBIC)
averaged = resampled(Image.Resampling.BOX)
nearest = resampled(Image.Resampling.NEAREST)


def jpeg(truth, scale):
    return through_jpeg(plain(truth, scale), 75)


def unsharp_masked(sigma, amount):
    def degrade(truth, scale):
        coarse = resized(truth, 1 / scale)
        return stored(coarse + amount * (coarse - blurred(coarse, sigma)), truth.dtype)

    return degrade


def repeated(truth, scale):
    """A band of twice the pixel size, repeated to this grid."""
    return plain(truth, 2 * scale).repeat(2, 1).repeat(2, 2)


def warped(truth, scale, degrees=7):
    """The truth on a turned grid, and the coarse raster warped to that grid by nearest neighbour."""

    def turned(bands, side, order):
        angle, centre = np.radians(degrees), (np.array(bands.shape[1:]) - 1) / 2
        rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        places = np.einsum("ij,jhw->ihw", rotation, np.indices((side, side)) - (side - 1) / 2) + centre[:, None, None]
        return stored(np.stack([map_coordinates(band, places, float, order) for band in bands]), bands.dtype)

    side = int(0.85 * min(truth.shape[1:])) // scale
    return turned(truth, side * scale, 3), turned(plain(truth, scale), side, 0)


def as_rgb(scene):
    scene = scene[np.arange(3) % len(scene)]
    if scene.dtype == np.uint8:
        return scene
    low, high = np.quantile(scene, [0.001, 0.999], axis=(1, 2), keepdims=True)
    return stored(255 * (scene - low) / (high - low), np.uint8)


def speckled(scene):
    """As in radar intensity with four looks."""
    return (scene * np.random.default_rng(0).gamma(4, 1 / 4, scene.shape)).astype(np.float32)


def already_enlarged(scene):
    return stored(resized(cropped(scene, 2)[:, ::2, ::2], 2), scene.dtype)


def softened(scene):
    return stored(blurred(scene, 1), scene.dtype)


def mostly_sea(scene):
    sea = np.quantile(scene, 0.01, axis=(1, 2), keepdims=True) + np.zeros(scene.shape)
    sea += np.random.default_rng(0).normal(0, 0.02, scene.shape) * scene.std((1, 2), keepdims=True)
    return np.where(np.arange(scene.shape[2]) < scene.shape[2] // 8, scene, stored(sea, scene.dtype))


def fractal_terrain(slope, side=512):
    """Heights whose amplitude falls with frequency to the power of `slope`."""
    frequency = np.hypot(np.fft.fftfreq(side)[:, None], np.fft.fftfreq(side)).clip(1 / side)
    heights = np.fft.ifft2(np.fft.fft2(np.random.default_rng(0).normal(size=(side, side))) / frequency**slope).real
    return (1000 + 200 * heights / heights.std()).astype(np.float32)[None]
