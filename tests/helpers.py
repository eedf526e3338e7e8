"""Small rasters made for each test, and oracles that share no code with msan."""

import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from click.testing import CliRunner
from PIL import Image
from scipy.ndimage import gaussian_filter

import msan
from msan.cli import main

PLACE = {"crs": "EPSG:32633", "transform": Affine(10, 0, 500_000, 0, -10, 4_000_000)}
COMMAND = [sys.executable, "-m", "msan"]


@cache
def _landsat():
    return read(Path(__file__).with_name("itaipu.tif"))


def imagery(height=40, width=48, bands=3, dtype="uint16"):
    """Real ground, above zero, in any shape and type."""
    ground = np.pad(_landsat()[:, 60:, :], ((0, 0), (0, height), (0, width)), "symmetric")[:, :height, :width]
    values = np.stack([ground[n % 3] + 7.0 * (n // 3) for n in range(bands)])
    if np.dtype(dtype).itemsize == 1:
        values = ((values - 5500) / 6000 * np.iinfo(dtype).max).clip(1, np.iinfo(dtype).max - 1)
    return values.astype(dtype)


def write(path, values, mask=None, describe=None, **profile):
    count, height, width = values.shape
    profile = {"driver": "GTiff", **PLACE, **profile}
    if profile["driver"] == "GTiff":
        profile.setdefault("photometric", "minisblack")
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(path, "w", width=width, height=height, count=count, dtype=values.dtype, **profile) as file:
        for name, value in (describe or {}).items():
            setattr(file, name, value)
        file.write(values)
        if mask is not None:
            file.write_mask(mask)
    return str(path)


def read(path):
    with rasterio.open(path) as file:
        return file.read()


def validity(path):
    """As GDAL sees it."""
    with rasterio.open(path) as file:
        return file.read_masks() > 0


def upscale(source, **options):
    """Returns the output's path."""
    (result,) = msan.upscale(source, "out.tif", overwrite=True, **options)
    return result.path


def upscaled(values, **options):
    return read(upscale(write("in.tif", values), **options))


def repeated(array, factor):
    return array.repeat(factor, -1).repeat(factor, -2)


def resized(values, factor):
    """Pillow's bicubic."""
    size = round(values.shape[2] * factor), round(values.shape[1] * factor)
    return np.stack([Image.fromarray(band.astype("float32")).resize(size, Image.BICUBIC) for band in values])


def rms(difference):
    return float(np.sqrt(np.mean(np.asarray(difference).astype(float) ** 2)))


def degraded(truth, scale, blur=0.0):
    return resized(gaussian_filter(truth, (0, blur * scale, blur * scale)), 1 / scale)


def gain(result, coarse, truth):
    """Over Pillow's bicubic, in dB."""
    return 20 * np.log10(rms(resized(coarse, truth.shape[1] / coarse.shape[1]) - truth) / rms(result - truth))


def run(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)


def refusal(*arguments):
    """The message of a command that must fail cleanly."""
    result = run(*arguments)
    assert result.exit_code in (1, 2)
    assert result.stdout == ""
    assert result.stderr.count("Error:") == 1
    return result.stderr


def start(*arguments, **options):
    return subprocess.Popen([*COMMAND, *map(str, arguments)], stderr=subprocess.PIPE, text=True, **options)


def interrupt_at(fraction):
    """A `progress` argument that acts as Ctrl-C."""

    def progress(now):
        if now.fraction >= fraction:
            raise KeyboardInterrupt

    return progress


def files(folder="."):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file())
