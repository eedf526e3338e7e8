"""What the benchmarks share. Degradations and bicubic come from Pillow and SciPy, not from the code under test."""

import argparse
import io
import warnings
from pathlib import Path

import numpy as np
import rasterio
from PIL import Image
from scipy.ndimage import gaussian_filter

import msan

warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)


def parser(description, folder):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help=folder)
    parser.add_argument("--model", help="instead of the bundled one")
    return parser


def read(path):
    with rasterio.open(path) as dataset:
        return dataset.read()


def write(path, bands, **profile):
    count, height, width = bands.shape
    profile |= {"dtype": bands.dtype, "photometric": "minisblack"}
    with rasterio.open(path, "w", "GTiff", width, height, count, **profile) as file:
        file.write(bands)


def cropped(bands, scale):
    return bands[:, : bands.shape[1] // scale * scale, : bands.shape[2] // scale * scale]


def resized(bands, factor, method=Image.Resampling.BICUBIC):
    size = round(bands.shape[2] * factor), round(bands.shape[1] * factor)
    return np.stack([Image.fromarray(band.astype(np.float32)).resize(size, method) for band in bands])


def blurred(bands, sigma):
    return gaussian_filter(bands.astype(np.float32), (0, sigma, sigma))


def stored(bands, dtype):
    if np.issubdtype(dtype, np.integer):
        bands = bands.round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return bands.astype(dtype)


def bicubic(bands, scale):
    return stored(resized(bands, scale), bands.dtype)


def through_jpeg(bands, quality):
    """Three 8-bit bands."""
    Image.fromarray(bands.transpose(1, 2, 0)).save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.array(Image.open(file)).transpose(2, 0, 1)


def inner(bands, border):
    return bands[..., border:-border, border:-border].astype(float)


def gain(result, coarse, truth):
    """The mean over bands of PSNR minus bicubic's, in dB."""
    scale = truth.shape[1] // coarse.shape[1]
    plain, ours = (
        np.mean((inner(x, scale) - inner(truth, scale)) ** 2, (1, 2)) for x in (bicubic(coarse, scale), result)
    )
    return np.mean(10 * np.log10(plain / ours))


def images_in(folder):
    suffixes = Image.registered_extensions()
    return sorted(path for path in Path(folder).rglob("*") if path.suffix.lower() in suffixes)


def reduce_images(paths, folder, degrade=None):
    """Write `original`, `reduced` and `bicubic` PNGs at x4, all resized by Pillow in 8 bits."""
    if len({path.stem for path in paths}) < len(paths):
        raise SystemExit("Two images have the same name. Rename one.")
    for path in paths:
        image = Image.open(path).convert("RGB")
        image = image.crop((0, 0, image.width // 4 * 4, image.height // 4 * 4))
        small = image.resize((image.width // 4, image.height // 4), Image.Resampling.BICUBIC)
        small = degrade(small) if degrade else small
        for kind, picture in {"original": image, "reduced": small, "bicubic": small.resize(image.size)}.items():
            (folder / kind).mkdir(parents=True, exist_ok=True)
            picture.save(folder / kind / f"{path.stem}.png", compress_level=1)


def scores(results, originals, perceptual=()):
    """Mean scores of a folder of results. NIQE and LPIPS cover only the images named in `perceptual`."""
    mean = msan.evaluate(results, reference=originals, nodata="none").mean["result"]
    mean.niqe = None
    if perceptual:
        ours, theirs = ([p for p in images_in(f) if p.stem in perceptual] for f in (results, originals))
        some = msan.evaluate(ours, reference=theirs, nodata="none", lpips=True).mean["result"]
        mean.niqe, mean.lpips = some.niqe, some.lpips
    return mean


def row(*cells, digits=2):
    """One line of a Markdown table."""
    texts = ("" if c is None else f"{c:.{digits}f}" if isinstance(c, float | np.floating) else str(c) for c in cells)
    print("| " + " | ".join(texts) + " |", flush=True)


def signed(*gains):
    return [f"{value:+.2f}" for value in gains]


def header(*cells):
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def score_row(name, mean):
    perceptual = [mean.lpips and f"{mean.lpips:.3f}", mean.niqe]
    row(name, mean.psnr, mean.psnr_y, f"{mean.ssim_y:.4f}", *perceptual)


SCORE_HEADER = ("", "PSNR RGB", "PSNR Y", "SSIM Y", "LPIPS", "NIQE")
