"""Seconds for each feature through its own interface, start-up included, on a small and a large raster."""

import json
import tempfile
import time
from functools import cache
from pathlib import Path
from unittest.mock import patch

import shapely
from affine import Affine
from common import header, read, resized, row, stored, write
from rasterio.warp import transform_geom
from timing import mirrored, msan, parser, timed

ARRAY = "import sys, msan, rasterio; msan.upscale(rasterio.open(sys.argv[1]).read())"
LAZY = "import sys, msan, rioxarray; msan.upscale(rioxarray.open_rasterio(sys.argv[1], chunks=1024)).compute()"
JPEG_2000 = {"driver": "JP2OpenJPEG", "reversible": True, "quality": 100}

PRODUCT = "LC08_L1TP_041027_20150604_20170226_01_T1"
CRS, CORNER = "EPSG:32618", Affine.translation(400_000, 4_200_000)


def landsat(scene, folder, side):
    """Four bands of 30 m, and their mean at 15 m as the panchromatic band. It returns the last two paths."""
    folder.mkdir()
    fine = read(mirrored(scene, folder.with_suffix(".tif"), 2 * side, 4))
    bands = {f"B{n}": (band, 30) for n, band in enumerate(resized(fine, 1 / 2), 2)} | {"B8": (fine.mean(0), 15)}
    paths = [folder / f"{PRODUCT}_{name}.TIF" for name in bands]
    for path, (band, metres) in zip(paths, bands.values(), strict=True):
        write(path, stored(band[None], fine.dtype), crs=CRS, transform=CORNER @ Affine.scale(metres, -metres))
    return paths[-2:]


@cache
def whole_tile(scene, folder):
    """One band, stored as Sentinel-2's are."""
    options = {"blockxsize": 1024, "blockysize": 1024, "crs": CRS, "transform": CORNER @ Affine.scale(10, -10)}
    return mirrored(scene, folder / "tile.jp2", 10980, 1, **JPEG_2000, **options)


def square(folder, side):
    """A GeoJSON file for so many pixels a side, from the middle of that tile."""
    corners = (CORNER @ (10 * pixel, -10 * pixel) for pixel in (5000, 5000 + side))
    outline = transform_geom(CRS, "EPSG:4326", shapely.MultiPoint([*corners]).envelope)
    (path := folder / "area.geojson").write_text(json.dumps(outline))
    return path


def features(scene, folder, side):
    def source(name, **options):
        return mirrored(scene, folder / name, side, **options)

    def upscale(path, *options):
        return msan("upscale", path, "-o", folder / "out.tif", *options)

    tiled = source("tiled.tif", tiled=True, compress="deflate")
    yield "Tiled source", upscale(tiled)
    yield "Striped source", upscale(source("striped.tif", compress="deflate"))
    yield "JPEG 2000 source", upscale(source("in.jp2", **JPEG_2000))
    for bands in (1, 4, 13):
        yield f"{bands} band{'s' * (bands > 1)}", upscale(source("bands.tif", bands=bands, tiled=True))
    for options in (["--scale", "2"], ["--cog"], ["--look", "sharp"], ["--precision", "float32"]):
        yield f"`{' '.join(options)}`", upscale(tiled, *options)
    yield "`--uncertainty`", upscale(tiled, "--uncertainty", folder / "error.tif")
    coarse, fine = landsat(scene, folder / f"landsat{side}", side)
    yield "A Landsat product, `--scale 2`", upscale(fine.parent, "--scale", "2")
    yield "`--guide`, `--scale 2`", upscale(coarse, "--guide", fine, "--scale", "2")
    yield "`--aoi` on 10,980 px of JPEG 2000", upscale(whole_tile(scene, folder), "--aoi", square(folder, side))
    yield "NumPy array", timed("-c", ARRAY, tiled)
    yield "Lazy xarray", timed("-c", LAZY, tiled)
    yield "`evaluate`", msan("evaluate", tiled)
    yield "`evaluate --report`", msan("evaluate", tiled, "--report", folder / "report.html")


def training(source, folder, steps=200):
    """Steps a second, and the share of that time spent reading and cutting patches."""
    from msan import train
    from msan.training.learner import Learner

    spent = {"learn": 0, "_step": 0}

    def clocked(name):
        method = getattr(Learner, name)

        def call(*arguments):
            started = time.perf_counter()
            result = method(*arguments)
            spent[name] += time.perf_counter() - started
            return result

        return patch.object(Learner, name, call)

    with clocked("learn"), clocked("_step"):
        train(source, folder / "model", steps=steps, overwrite=True)
    return f"{steps / spent['learn']:.1f}", f"{spent['_step'] / spent['learn']:.0%}"


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--sides", type=int, nargs="+", default=[512, 2048])
    args = arguments.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        header("Seconds", *(f"{side} px" for side in args.sides))
        columns = [dict(features(args.scene, folder, side)) for side in args.sides]
        for feature in columns[0]:
            row(feature, *(column[feature][0] for column in columns), digits=1)
        runs = [training(mirrored(args.scene, folder / "train.tif", side, tiled=True), folder) for side in args.sides]
        row("`train`, steps a second", *(rate for rate, _ in runs))
        row("`train`, waiting for data", *(share for _, share in runs))


if __name__ == "__main__":
    main()
