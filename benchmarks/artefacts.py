"""Spikes, rims and false water in native imagery, enlarged as it is."""

import tempfile
from pathlib import Path

import numpy as np
import rasterio
from common import bicubic, header, read, row
from methods import comparing, methods_of
from scipy.ndimage import label, maximum_filter, minimum_filter

import msan

SUFFIXES = {".tif", ".tiff", ".gtif", ".jp2", ".jpg", ".nc", ".bsq"}
SQUARE = 16  # input pixels a side around a bad one


def repeated(bands, scale):
    return bands.repeat(scale, -1).repeat(scale, -2)


def beyond(coarse, fine):
    """How far each pixel of a result leaves the range of its 5 x 5 valid inputs, as a share of that range."""
    scale, values = fine.shape[-1] // coarse.shape[-1], coarse.astype(float)
    least = minimum_filter(values.filled(np.inf), 5, axes=(-2, -1), mode="nearest")
    most = maximum_filter(values.filled(-np.inf), 5, axes=(-2, -1), mode="nearest")
    least, most, gaps = (repeated(x, scale) for x in (least, most, np.ma.getmaskarray(coarse)))
    rounding = 1e-6 * np.abs(values).max() * (coarse.dtype.kind == "f")
    excess = np.ma.maximum(fine - most, least - fine) - rounding
    return np.ma.masked_where(gaps, excess) / np.maximum(most - least, 1e-30)


def overshoot(coarse, fine):
    return max(0.0, beyond(coarse, fine).filled(0).max())


def dark_share(coarse, fine):
    """Of pixels that are under half the least of their 3 x 3 inputs."""
    return np.mean(fine < repeated(minimum_filter(coarse, 3, axes=(1, 2)), fine.shape[1] // coarse.shape[1]) / 2)


def drift(coarse, fine):
    """How far any band's mean moves, as a share of its range."""
    before, after = (bands.astype(float).reshape(len(bands), -1) for bands in (coarse, fine))
    return np.ma.filled(np.abs(after.mean(1) - before.mean(1)) / np.ma.ptp(before, 1), 0).max()


def masked(path):
    with rasterio.open(path) as file:
        if file.subdatasets:
            return np.ma.concatenate([masked(name) for name in file.subdatasets])
        return np.ma.masked_invalid(file.read(masked=True))


def spikes(folder, model):
    header("Scale", "Files", "Refused", "Greatest overshoot", "In", "Files over a half", "Drift of a mean", "In")
    paths = [path for kind in ("faults", "formats") for path in sorted((folder / kind).rglob("*"))]
    for scale in (2, 4):
        shares, drifts, refused = {}, {}, 0
        for path in (path for path in paths if path.suffix.lower() in SUFFIXES):
            with tempfile.TemporaryDirectory() as work:
                try:
                    msan.upscale(path, Path(work, "out.tif"), scale=scale, model=model)
                    pair = masked(path), masked(Path(work, "out.tif"))
                    shares[path.name], drifts[path.name] = overshoot(*pair), drift(*pair)
                except msan.MsanError:
                    refused += 1
        worst = max(shares, key=shares.get)
        over, furthest = sum(share > 0.5 for share in shares.values()), max(drifts, key=drifts.get)
        typical = f"median {np.median([*drifts.values()]):.4%}, at most {drifts[furthest]:.3%}"
        row(scale, len(shares), refused, shares[worst], worst, over, typical, furthest)


def bad_pixels(ground, methods):
    header(
        "Bad pixel", "Scale", "Method", "Overshoot", "Move of the mean around it, over bicubic's", "Other bands, RMS"
    )
    middle = np.array(ground.shape[1:]) // 2
    for value, scale in [(65535, 2), (65535, 4), (0, 2), (0, 4)]:
        spoilt = ground.copy()
        spoilt[0, *middle] = value
        around = ..., *(slice((n - SQUARE // 2) * scale, (n + SQUARE // 2) * scale) for n in middle)
        plain = (bicubic(spoilt, scale) - bicubic(ground, scale).astype(float))[around]
        for name, method in methods.items():
            moved = ((result := method(spoilt, scale)) - method(ground, scale).astype(float))[around]
            share = overshoot(*(np.ma.masked_invalid(x) for x in (spoilt, result)))
            row(value, scale, name, share, f"{moved[0].mean() / plain[0].mean():.3f}", np.mean(moved[1:] ** 2) ** 0.5)


def rims(scenes, methods):
    """Scenes are Sentinel-2's B2, B3, B4 and B8."""
    header("x4", "Method", "Dark pixels in 1,000", "Patches where B8 is under B4")
    for place, coarse in scenes.items():
        row(place, "the input", None, label(coarse[3] < coarse[2])[1])
        for name, method in ({"bicubic": bicubic} | methods).items():
            fine = method(coarse, 4)
            row(place, name, 1000 * dark_share(coarse, fine), label(fine[3] < fine[2])[1])


def main():
    arguments = comparing(__doc__, "holds faults, formats and multires/test")
    arguments.add_argument("--tables", nargs="+", default=["rims", "pixels", "spikes"])
    args = arguments.parse_args()
    methods = methods_of(args)
    scenes = {"file_per_band": np.concatenate([read(args.folder / f"formats/file_per_band/B{n}.tif") for n in "2348"])}
    scenes |= {path.parent.name: read(path) for path in sorted(args.folder.glob("multires/test/*/10m.tif"))}
    if "rims" in args.tables:
        rims(scenes, methods)
    if "pixels" in args.tables:
        bad_pixels(scenes["file_per_band"][:, :256, :256], methods)
    if "spikes" in args.tables and args.msan:
        spikes(args.folder, args.model)


if __name__ == "__main__":
    main()
