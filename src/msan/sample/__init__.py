"""`msan.demo`, on a crop of Landsat 8 near the Itaipu reservoir, courtesy of the U.S. Geological Survey."""

from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from msan.calibration import Calibrator
from msan.evaluation import evaluate
from msan.evaluation.pictures import SIDE, enlargements
from msan.files import StrPath, refuse_to_replace, staged
from msan.inference import Plan, Settings, upscale
from msan.model import ready_model
from msan.progress import OnProgress, silent
from msan.raster import open_scene, session

SAMPLE = Path(__file__).with_name("itaipu.tif")
GAP = 8


def demo(folder: StrPath = "msan-demo", *, overwrite: bool = False, progress: OnProgress = silent) -> list[Path]:
    """Upscale the bundled sample.

    Args:
        folder: Where to write.
        overwrite: Replace the files of an earlier demo.
        progress: Called with a `Progress` as the work goes on.

    Returns:
        The paths of the GeoTIFF, a before-and-after picture and a report.
    """
    paths = raster, picture, report = [Path(folder, n) for n in ("itaipu_x4.tif", "before_after.png", "report.html")]
    for path in paths:
        refuse_to_replace(path, set(), overwrite)
    upscale(SAMPLE, raster, overwrite=overwrite, progress=progress)
    with staged(picture) as draft:
        _before_and_after().save(draft)
    evaluate(SAMPLE, report=report, overwrite=overwrite, progress=progress)
    return paths


def _before_and_after() -> Image.Image:
    with session():
        scene, settings = open_scene(SAMPLE), Settings(ready_model(None, None, None, "auto"), scale=4)
        (crop,) = enlargements(Plan(settings, scene, Calibrator()(scene)), 1).crops
    sheet = Image.new("RGB", (2 * SIDE + GAP, SIDE), "white")
    for left, label, name in [(0, "bicubic", "bicubic"), (SIDE + GAP, "msan", "faithful")]:
        sheet.paste(crop.pictures[name], (left, 0))
        font = ImageFont.load_default(22)
        ImageDraw.Draw(sheet).text((left + 10, 6), label, "white", font, stroke_width=2, stroke_fill="black")
    return sheet
