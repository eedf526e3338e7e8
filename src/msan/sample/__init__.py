"""`msan.demo`, on a crop of Landsat 8 near the Itaipu reservoir, courtesy of the U.S. Geological Survey."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from msan.files import StrPath, refuse_to_replace, staged
from msan.inference import upscale
from msan.progress import OnProgress, silent
from msan.raster import open_scene, session

SAMPLE = Path(__file__).with_name("itaipu.tif")
SHOWN = 128  # input pixels a side
GAP = 8


def demo(folder: StrPath = "msan-demo", *, overwrite: bool = False, progress: OnProgress = silent) -> list[Path]:
    """Upscale the bundled sample. Returns the paths of the GeoTIFF and of a before-and-after picture."""
    raster, picture = Path(folder, "itaipu_x4.tif"), Path(folder, "before_after.png")
    refuse_to_replace(picture, set(), overwrite)
    upscale(SAMPLE, raster, overwrite=overwrite, progress=progress)
    with staged(picture) as draft:
        _side_by_side(_rgb(SAMPLE), _rgb(raster)).save(draft)
    return [raster, picture]


def _rgb(path: Path) -> np.ndarray:
    with session():
        raster = open_scene(path, {"bands": [3, 2, 1]}).layers[0].raster
        return raster.read(raster.box, range(3)).values.astype(np.float32)


def _side_by_side(before: np.ndarray, after: np.ndarray) -> Image.Image:
    """The centre of both under one stretch, the first enlarged by bicubic."""
    low, high = np.quantile(before, [0.005, 0.995], axis=(1, 2), keepdims=True)
    size = after.shape[:0:-1]
    plain = np.array([Image.fromarray(band).resize(size, Image.Resampling.BICUBIC) for band in before])
    side = SHOWN * size[0] // before.shape[2]
    left, top = ((length - side) // 2 for length in size)
    picture = Image.new("RGB", (2 * side + GAP, side), "white")
    for n, (label, bands) in enumerate({"bicubic": plain, "msan": after}.items()):
        shown = 255 * ((bands[:, top : top + side, left : left + side] - low) / (high - low)).clip(0, 1) ** 0.7
        picture.paste(Image.fromarray(shown.round().astype(np.uint8).transpose(1, 2, 0)), (n * (side + GAP), 0))
        corner, font = (n * (side + GAP) + 10, 6), ImageFont.load_default(22)
        ImageDraw.Draw(picture).text(corner, label, "white", font, stroke_width=2, stroke_fill="black")
    return picture
