"""Inputs on which networks tend to lose to bicubic, reduced and restored. Gains over bicubic in dB."""

import tempfile
from pathlib import Path

import degradations as made
import numpy as np
import rasterio
from affine import Affine
from common import cropped, gain, header, read, row, signed, write
from methods import comparing, methods_of

import msan

ALLOWED = -0.1
SLOPES = 1.3, 1.6, 2, 2.5  # of fractal terrain, from rough to smooth


def through(degrade, prepare=lambda scene: scene):
    """A case: from a scene and a scale to the truth and the input."""

    def case(scene, scale):
        truth = cropped(prepare(scene), 2 * scale)
        return truth, degrade(truth, scale)

    return case


CASES = {
    "Blur 0": through(made.soft(0)),
    "Blur 0.5": through(made.soft(0.5)),
    "Averaged": through(made.averaged),
    "Nearest neighbour": through(made.nearest),
    "Nearest neighbour, soft imagery": through(made.nearest, made.softened),
    "JPEG, quality 75": through(made.jpeg, made.as_rgb),
    "Speckle": through(made.plain, made.speckled),
    "Already enlarged": through(made.plain, made.already_enlarged),
    "Mostly sea": through(made.plain, made.mostly_sea),
    "A small tile": through(made.soft(0), lambda scene: scene[:, :256, :256]),
    "Unsharp mask, sigma 1": through(made.unsharp_masked(1, 1)),
    "Unsharp mask, sigma 2": through(made.unsharp_masked(2, 0.6)),
    "Warped by nearest neighbour": lambda scene, scale: made.warped(cropped(scene, scale), scale),
    "Repeated on a finer grid": through(made.repeated),
}


def valid_part(path):
    """The largest square without a gap, to within 16 px."""
    with rasterio.open(path) as file:
        values, valid = file.read(), file.read_masks().all(0)
    for side in range(min(valid.shape) // 16 * 16, 0, -16):
        for top, left in np.ndindex(*((np.array(valid.shape) - side) // 16 + 1)):
            window = slice(16 * top, 16 * top + side), slice(16 * left, 16 * left + side)
            if valid[window].all():
                return values[:, *window]
    raise SystemExit(f"{path} has no part without gaps.")


def sharp_tile_in_soft_mosaic(scene, scale, model):
    """One of four tiles is sharp, and only that one is scored."""
    truth = cropped(scene, 2 * scale)
    sharp, soft = made.plain(truth, scale), made.soft(0.6)(truth, scale)
    height, width = np.array(sharp.shape[1:]) // 2
    with tempfile.TemporaryDirectory() as name:
        tiles, results = Path(name, "tiles"), Path(name, "results")
        tiles.mkdir()
        for top, left in [(0, 0), (0, width), (height, 0), (height, width)]:
            values = (soft if top or left else sharp)[:, top : top + height, left : left + width]
            write(tiles / f"{top}_{left}.tif", values, transform=Affine(10, 0, 10 * left, 0, -10, -10 * top))
        msan.upscale(tiles, results, scale=scale, mosaic=True, nodata="none", model=model)
        return gain(read(results / "0_0.tif"), sharp[:, :height, :width], truth[:, : height * scale, : width * scale])


def main():
    arguments = comparing(__doc__, "the scenes")
    arguments.add_argument("--bands", nargs="*", type=Path, default=[], help="more rasters for nearest neighbour")
    arguments.add_argument("--smooth", nargs="*", type=Path, default=[], help="soft imagery and elevation")
    arguments.add_argument("--scales", nargs="+", type=int, default=[2, 4])
    arguments.add_argument("--only", default="", help="the cases whose name holds this")
    args = arguments.parse_args()
    scenes = {path.stem: read(path) for path in sorted(args.folder.glob("*.tif"))}
    rows = [(name, case, scenes) for name, case in CASES.items()]
    rows += [
        ("Nearest neighbour, single bands", through(made.nearest), {path.stem: read(path) for path in args.bands}),
        ("Smooth rasters", through(made.plain), {path.stem: valid_part(path) for path in args.smooth}),
        ("Smooth rasters, averaged", through(made.averaged), {path.stem: valid_part(path) for path in args.smooth}),
        ("Fractal terrain", through(made.plain), {f"slope {slope}": made.fractal_terrain(slope) for slope in SLOPES}),
    ]

    def report(name, scale, method, gains):
        worst, losses = min(gains, key=gains.get), sum(value < ALLOWED for value in gains.values())
        row(name, scale, method, *signed(np.mean([*gains.values()]), gains[worst]), worst, f"{losses} of {len(gains)}")

    header("Input", "Scale", "Method", "Mean", "Worst", "Which", f"Under {ALLOWED}")
    methods = methods_of(args)
    for name, case, rasters in rows:
        for scale in args.scales if rasters and args.only in name else []:
            pairs = {key: case(raster, scale) for key, raster in rasters.items()}
            for label, method in methods.items():
                report(name, scale, label, {key: gain(method(y, scale), y, x) for key, (x, y) in pairs.items()})
    name = "A sharp tile in a soft mosaic"
    for scale in args.scales if args.msan and args.only in name else []:
        report(name, scale, "msan", {key: sharp_tile_in_soft_mosaic(x, scale, args.model) for key, x in scenes.items()})


if __name__ == "__main__":
    main()
