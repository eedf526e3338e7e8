"""Seconds for each feature through its own interface, start-up included, on a small and a large raster."""

import tempfile
import time
from pathlib import Path
from unittest.mock import patch

from common import header, row
from timing import mirrored, msan, parser, timed

ARRAY = "import sys, msan, rasterio; msan.upscale(rasterio.open(sys.argv[1]).read())"
LAZY = "import sys, msan, rioxarray; msan.upscale(rioxarray.open_rasterio(sys.argv[1], chunks=1024)).compute()"
JPEG_2000 = {"driver": "JP2OpenJPEG", "reversible": True, "quality": 100}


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
