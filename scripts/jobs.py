"""Run the examples of docs/jobs.md on real imagery, then renew its pictures and what it shows them to print."""

import argparse
import contextlib
import io
import re
import shlex
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import rasterio
from click.testing import CliRunner
from PIL import Image, ImageDraw, ImageFont
from rasterio.windows import Window

from msan.cli import main as command

PAGE = Path(__file__).resolve().parents[1] / "docs/jobs.md"
EXAMPLE_AND_OUTPUT = re.compile(r"(```(sh|python)\n([^`]*)```\n\n```text\n)[^`]*")
LANDSAT = "LC08_L1TP_041027_20150604_20170226_01_T1"
COPIES = {
    "colours.tif": "pairs/validation/pamplona_x2/coarse.tif",
    "pan.tif": "pairs/validation/pamplona_x2/fine.tif",
    "orthophoto.tif": "formats/nir_tagged_alpha/m_4208701_ne_16_060_20200902.tif",
}
PANEL, GAP = 448, 8  # pixels


class Picture(NamedTuple):
    name: str
    sources: list[tuple[str, int]]  # the file and the band for each of red, green and blue
    result: str
    result_bands: list[int]
    window: Window  # of the source
    labels: tuple[str, str]


PICTURES = [
    Picture(
        "sentinel2",
        [(f"bands/{band}.tif", 1) for band in ("B12", "B8A", "B05")],
        "10m.tif",
        [10, 8, 4],
        Window(60, 90, 112, 112),
        ("20 m, bicubic", "msan, 10 m"),
    ),
    Picture(
        "landsat",
        [("colours.tif", band) for band in (1, 2, 3)],
        "pansharpened.tif",
        [1, 2, 3],
        Window(170, 100, 112, 112),
        ("30 m, bicubic", "msan, 15 m"),
    ),
    Picture(
        "orthophoto",
        [("orthophoto.tif", band) for band in (1, 2, 3)],
        "15cm.tif",
        [1, 2, 3],
        Window(24, 4, 112, 112),
        ("60 cm, bicubic", "msan, 15 cm"),
    ),
    Picture(
        "cube",
        [("second.tif", band) for band in (1, 2, 3)],
        "second_x4.tif",
        [1, 2, 3],
        Window(290, 50, 112, 112),
        ("10 m, bicubic", "msan, 2.5 m"),
    ),
]


def copy_bands(source, bands, path):
    with rasterio.open(source) as src, rasterio.open(path, "w", **src.profile | {"count": len(bands)}) as dst:
        dst.write(src.read(bands))


def lay_out(data):
    """The inputs, under the names that the page gives them."""
    Path("bands").mkdir()
    for metres in (10, 20):
        with rasterio.open(source := data / f"multires/test/sentinel2_malmo/{metres}m.tif") as src:
            for band, name in enumerate(src.descriptions, 1):
                copy_bands(source, [band], f"bands/{name}.tif")
    shutil.copytree(data / "products" / LANDSAT, LANDSAT, copy_function=shutil.copyfile)
    for name, source in COPIES.items():
        shutil.copyfile(data / source, name)
    for name, bands in {"first.tif": [1, 2, 3, 4], "second.tif": [5, 6, 7, 8]}.items():
        copy_bands(data / "scenes/train/sentinel2_austria/scene.tif", bands, name)


def printed_by(language, code):
    if language == "python":
        with contextlib.redirect_stdout(io.StringIO()) as output:
            exec(code, {})
        return output.getvalue()
    result = CliRunner().invoke(command, shlex.split(code)[1:], catch_exceptions=False)
    if result.exit_code:
        raise SystemExit(result.output)
    # A terminal shows a bar in place of the lines about progress.
    lines = [line.rstrip() for line in result.output.splitlines() if not re.match(r"\w+ \d+%: ", line)]
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip("\n") + "\n"


def bicubic(path, band, window, side):
    with rasterio.open(path) as src:
        whole = Image.fromarray(src.read(band, out_dtype="float32"))
    (top, bottom), (left, right) = window.toranges()
    return whole.resize((side, side), Image.Resampling.BICUBIC, (left, top, right, bottom))


def draw(picture):
    """Both panels have the result's pixel size, and one stretch."""
    with rasterio.open(picture.sources[0][0]) as src, rasterio.open(picture.result) as result:
        window = result.window(*src.window_bounds(picture.window)).round_offsets().round_lengths()
        ours = result.read(picture.result_bands, window=window)
    plain = np.stack([bicubic(*source, picture.window, ours.shape[-1]) for source in picture.sources])
    low, high = np.quantile([plain, ours], [0.005, 0.995], axis=(0, 2, 3))[..., None, None]

    sheet, font = Image.new("RGB", (2 * PANEL + GAP, PANEL), "white"), ImageFont.load_default(20)
    for n, (values, label) in enumerate(zip([plain, ours], picture.labels, strict=True)):
        shades = 255 * ((values - low) / (high - low)).clip(0, 1) ** (1 if ours.dtype == np.uint8 else 0.75)
        panel = Image.fromarray(shades.round().astype(np.uint8).transpose(1, 2, 0))
        sheet.paste(panel.resize((PANEL, PANEL), Image.Resampling.NEAREST), (left := n * (PANEL + GAP), 0))
        ImageDraw.Draw(sheet).text((left + 10, 6), label, "white", font, stroke_width=2, stroke_fill="black")
    sheet.save(PAGE.with_name(f"{picture.name}.jpg"), quality=80, subsampling=0, optimize=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds multires, products, pairs, formats and scenes")
    data = parser.parse_args().data.resolve()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        lay_out(data)
        text = EXAMPLE_AND_OUTPUT.sub(lambda found: found[1] + printed_by(found[2], found[3]), PAGE.read_text("utf-8"))
        for picture in PICTURES:
            draw(picture)
    PAGE.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
