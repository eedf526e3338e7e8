"""`msan.demo`, on a crop of Sentinel-2 over Virginia's Eastern Shore. Contains modified Copernicus Sentinel data."""

from dataclasses import replace
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from msan.calibration import Calibrator
from msan.evaluation import evaluate
from msan.evaluation.pictures import Stretch
from msan.files import StrPath, refuse_to_replace, staged
from msan.inference import Plan, Settings, upscale
from msan.model import ready_model
from msan.options import Reading
from msan.progress import OnProgress, silent
from msan.raster import Box, discover, open_scenes, session

SAMPLE = [Path(__file__).with_name(f"virginia_{metres}m.tif") for metres in (10, 20, 60)]
SCALE = 4
SHOWN_BANDS = "B12", "B8A", "B05"  # all of 20 m, as red, green and blue
SHOWN_AREA = Box(56, 64, 184, 192)  # in 10 m pixels
GAP = 8


def demo(folder: StrPath = "msan-demo", *, overwrite: bool = False, progress: OnProgress = silent) -> list[Path]:
    """Upscale the bundled sample: twelve Sentinel-2 bands of 10, 20 and 60 m, all to 2.5 m.

    Args:
        folder: Where to write.
        overwrite: Replace the files of an earlier demo.
        progress: Called with a `Progress` as the work goes on.

    Returns:
        The paths of the GeoTIFF, a before-and-after picture and a report.
    """
    paths = raster, picture, report = [Path(folder, n) for n in ("virginia_x4.tif", "before_after.png", "report.html")]
    for path in paths:
        refuse_to_replace(path, set(), overwrite)
    upscale(SAMPLE, raster, stack=True, scale=SCALE, overwrite=overwrite, progress=progress)
    with staged(picture) as draft:
        _before_and_after().save(draft)
    evaluate(SAMPLE[:2], stack=True, scale=2, report=report, overwrite=overwrite, progress=progress)
    return paths


def _before_and_after() -> Image.Image:
    with session():
        (scene,) = open_scenes(discover(SAMPLE[:2], stack=True), Reading(stack=True))
        settings, calibrator = Settings(ready_model(None, None, None, "auto"), SCALE), Calibrator()
        guided, alone = (Plan(settings, x, calibrator(x)) for x in (scene, replace(scene, is_guided=False)))
        plans = {"20 m bands, bicubic": alone.bicubic(), "msan, single image": alone, "msan, guided by 10 m": guided}
        shown = [[band.description for band in scene.bands].index(name) for name in SHOWN_BANDS]
        panels = {label: plan.read(SHOWN_AREA.enlarged(SCALE), shown).pixels.values for label, plan in plans.items()}
    stretch = Stretch.of(list(panels.values()), [scene.bands[position] for position in shown])
    height, width = SHOWN_AREA.enlarged(SCALE).shape
    sheet, font = Image.new("RGB", (len(panels) * (width + GAP) - GAP, height), "white"), ImageFont.load_default(22)
    for n, (label, values) in enumerate(panels.items()):
        sheet.paste(stretch(values), (left := n * (width + GAP), 0))
        ImageDraw.Draw(sheet).text((left + 10, 6), label, "white", font, stroke_width=2, stroke_fill="black")
    return sheet
