"""Coarse bands guided by finer ones, beside DSen2 and GDAL's pan-sharpening. Gains over bicubic in dB.

sentinel2   Wald's protocol: the 10 m and 20 m bands are reduced, and the 20 m bands restored
pan         the same for bands and a panchromatic guide
forgone     what `pan` would gain without the limit on each pixel, and with its result sharpened
true        nothing is reduced: B06, B07 and B8A are guided by B02, B03 and B04, and scored against B08
faults      `sentinel2` with guides that are spoilt, beside the unguided result
artefacts   spikes, rims and the effect of one bad pixel, in native stacks
"""

import tempfile
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import rasterio
from affine import Affine
from artefacts import SQUARE, beyond, dark_share
from common import bicubic, blurred, cropped, header, inner, parser, read, row, signed, stored, write
from methods import onnx_session
from scipy.ndimage import convolve1d, gaussian_filter, shift
from true_pairs import INFRARED, RED_EDGE, misfit, named, registered

import msan

BORDER = 6
SENTINEL2_SIGMAS = {"DSen2's kernel": 0.5, "the sensor's": 0.85}  # fine pixels
PAN_SIGMA = 0.425  # coarse pixels
SHARPENING = -0.25, 1.5, -0.25  # doubles the finest detail
VISIBLE = ["B02", "B03", "B04"]


def reduced(bands, sigma, ratio):
    """A Gaussian, and then the mean of each block."""
    soft = blurred(cropped(bands, ratio), sigma)
    return stored(soft.reshape(len(soft), -1, ratio, soft.shape[2] // ratio, ratio).mean((2, 4)), bands.dtype)


def gain(result, coarse, truth):
    plain = bicubic(coarse, truth.shape[1] // coarse.shape[1])
    errors = [np.mean((inner(x, BORDER) - inner(truth, BORDER)) ** 2, (1, 2)) for x in (plain, result)]
    return np.mean(10 * np.log10(errors[0] / errors[1]))


def written(folder, coarse, fine, **profile):
    ratio, paths = fine.shape[1] // coarse.shape[1], [Path(folder, name) for name in ("coarse.tif", "fine.tif")]
    write(paths[0], coarse, crs="EPSG:32633", transform=Affine.scale(2 * ratio, -2 * ratio))
    write(paths[1], fine, crs="EPSG:32633", transform=Affine.scale(2, -2), **profile)
    return paths


def by_msan(coarse, fine, model, how, **profile):
    """Through files, as users run it. `how` is "stack", "guide" or "none"."""
    with tempfile.TemporaryDirectory() as folder:
        sources, output = written(folder, coarse, fine, **profile), Path(folder, "out.tif")
        options = {"model": model, "nodata": None if profile else "none"}
        if how == "stack":
            msan.upscale(sources, output, stack=True, scale=1, **options)
        else:
            guide = sources[1] if how == "guide" else "none"
            msan.upscale(sources[0], output, guide=guide, scale=fine.shape[1] // coarse.shape[1], **options)
        return read(output)[: len(coarse)]


def by_dsen2(path, coarse, fine):
    inputs = {"fine": fine[None].astype(np.float32), "coarse": coarse[None].astype(np.float32)}
    return stored(onnx_session(path).run(None, inputs)[0][0], coarse.dtype)


def by_gdal(coarse, pan):
    """The dataset that gdal_pansharpen.py builds with its defaults: equal weights and cubic resampling."""
    with tempfile.TemporaryDirectory() as folder:
        bands, guide = written(folder, coarse, pan)
        spectral = "".join(
            f'<SpectralBand dstBand="{n}"><SourceFilename>{bands}</SourceFilename><SourceBand>{n}</SourceBand>'
            "</SpectralBand>"
            for n in range(1, len(coarse) + 1)
        )
        return read(
            '<VRTDataset subClass="VRTPansharpenedDataset"><PansharpeningOptions><PanchroBand>'
            f"<SourceFilename>{guide}</SourceFilename><SourceBand>1</SourceBand></PanchroBand>{spectral}"
            "</PansharpeningOptions></VRTDataset>"
        )


def fitted(result, truth):
    """GDAL keeps no band's radiometry, so it is given the best line from each of its bands to the truth."""
    return np.stack(
        [np.polyval(np.polyfit(x.ravel(), y.ravel(), 1), x) for x, y in zip(result * 1.0, truth * 1.0, strict=True)]
    )


def sentinel2_places(folder):
    for place in sorted(folder.iterdir()):
        if (place / "20m.tif").exists():
            truth = cropped(read(place / "20m.tif"), 2)
            yield place, truth, read(place / "10m.tif")[:, : 2 * truth.shape[1], : 2 * truth.shape[2]]


def pan_pairs(folders):
    """With the panchromatic band moved onto the bands' grid, where the two are offset."""
    for place in (place for folder in folders for place in sorted(folder.iterdir())):
        with rasterio.open(place / "coarse.tif") as coarse, rasterio.open(place / "fine.tif") as fine:
            ratio, bands, pan = round(coarse.res[0] / fine.res[0]), coarse.read(), fine.read()
            left, top = ~fine.transform @ (coarse.transform @ (0, 0))
        if len(bands) > 1:
            moved = shift(pan[0].astype(float), (-top, -left), mode="reflect")[None]
            yield place.name, ratio, bands, stored(moved, pan.dtype)


def table(title, names, rows):
    header(title, *names)
    gains = []
    for name, values in rows:
        row(name, *signed(*values))
        gains.append(values)
    return np.mean(gains, 0)


def sentinel2(args):
    def rows(sigma):
        for place, truth, guides in sentinel2_places(args.folder):
            coarse, fine = reduced(truth, sigma, 2), reduced(guides, sigma, 2)
            results = [by_dsen2(args.dsen2, coarse, fine)] if args.dsen2 else []
            results += [by_msan(coarse, fine, args.model, how) for how in ("none", "stack")]
            yield place.name, [gain(result, coarse, truth) for result in results]

    for title, sigma in SENTINEL2_SIGMAS.items():
        row("mean", *signed(*table(title, [*["DSen2"] * bool(args.dsen2), "unguided", "guided"], rows(sigma))))


def reduced_pan_pairs(args):
    for name, ratio, truth, guide in pan_pairs([args.folder, *args.more]):
        yield name, truth, *(reduced(x, PAN_SIGMA * ratio, ratio) for x in (truth, guide))


def pan(args):
    def rows():
        for name, truth, coarse, fine in reduced_pan_pairs(args):
            results = [
                fitted(by_gdal(coarse, fine), truth),
                *(by_msan(coarse, fine, args.model, how) for how in ("none", "guide")),
            ]
            yield name, [gain(result, coarse, truth) for result in results]

    table("Pair", ["GDAL", "unguided", "guided"], rows())


def forgone(args):
    def rows():
        for name, truth, coarse, fine in reduced_pan_pairs(args):
            result = by_msan(coarse, fine, args.model, "guide")
            with patch("msan.sensor.limits.spilled", lambda fine, *bounds: fine):
                unlimited = by_msan(coarse, fine, args.model, "guide")
            sharpened = convolve1d(convolve1d(result * 1.0, SHARPENING, 1), SHARPENING, 2)
            yield name, [gain(x, coarse, truth) - gain(result, coarse, truth) for x in (unlimited, sharpened)]

    table("Pair", ["without the limit", "sharpened"], rows())


def true(args):
    def rows():
        for place, _, _ in sentinel2_places(args.folder):
            coarse, guides = named(place / "20m.tif", RED_EDGE), named(place / "10m.tif", VISIBLE)
            reference = registered(named(place / "10m.tif", INFRARED)[0], plain := bicubic(coarse, 2))
            errors = [misfit(by_msan(coarse, guides, args.model, how))(reference) for how in ("none", "guide")]
            yield place.name, 10 * np.log10(misfit(plain)(reference) / np.array(errors))

    row("mean", *signed(*table("Place", ["unguided", "guided"], rows())))


def faults(args):
    _, truth, guides = list(sentinel2_places(args.folder))[args.place]
    coarse, fine = (reduced(x, SENTINEL2_SIGMAS["the sensor's"], 2) for x in (truth, guides))
    rng = np.random.default_rng(0)
    blobs = gaussian_filter(rng.standard_normal(fine.shape[1:]), 12)
    patches, noise = blobs > np.quantile(blobs, 0.7), np.diff(fine * 1.0).std() * rng.standard_normal(fine.shape)
    cloud = gaussian_filter(patches * 1.0, 2)
    spoilt = {
        "as they are": (fine, None),
        "gaps": (np.where(patches, 0, fine), patches),
        "clouds": (fine * (1 - cloud) + cloud * (8000 + fine[:, ::-1]), patches),
        "other ground in patches": (np.where(patches, fine[:, ::-1, ::-1], fine), patches),
        "unrelated": (fine[:, ::-1, ::-1], None),
        "noise as strong as the detail": ((fine + noise).clip(1), None),
        **{f"shifted by {n} px": (np.roll(fine, n, 2), None) for n in (1, 2, 3, 5, 12)},
    }
    unguided = by_msan(coarse, fine, args.model, "none")
    header("Guides", "gain over unguided", "in the spoilt patches")
    for name, (planes, where) in spoilt.items():
        result = by_msan(coarse, stored(planes, fine.dtype), args.model, "guide", nodata=0)
        errors = [(x * 1.0 - truth) ** 2 for x in (unguided, result)]
        areas = (
            [inner(x, 2 * BORDER).mean((1, 2)) for x in errors],
            [] if where is None else [x[:, where].mean(1) for x in errors],
        )
        row(name, *signed(*(np.mean(10 * np.log10(area[0] / area[1])) for area in areas if area)))


def native_stacks(folders):
    for folder in folders:
        if any(folder.glob("*/20m.tif")):
            yield from ((place.name, bands, guides) for place, bands, guides in sentinel2_places(folder))
        else:
            for name, ratio, bands, guide in pan_pairs([folder]):
                yield name, bands, guide[:, : ratio * bands.shape[1], : ratio * bands.shape[2]]


def artefacts(args):
    header("Native", "Spikes in a million", "Greatest overshoot", "Dark pixels in 1,000", "Drift")
    stacks = list(native_stacks([args.folder, *args.more]))
    for name, coarse, guides in stacks:
        fine = by_msan(coarse, guides, args.model, "guide")
        shares = beyond(*map(np.ma.masked_invalid, (coarse, fine))).filled(0)
        drift = np.abs(fine.mean((1, 2), float) / coarse.mean((1, 2), float) - 1).max()  # of the worst band's mean
        row(name, f"{1e6 * np.mean(shares > 0.5):.1f}", shares.max(), 1000 * dark_share(coarse, fine), f"{drift:.2%}")
    bad_pixels(*stacks[args.place][1:], args.model)


def bad_pixels(coarse, guides, model):
    """Changes count in the RMS step between the first band's neighbouring pixels."""
    ratio, middle = guides.shape[1] // coarse.shape[1], 4 * SQUARE
    coarse, guides = coarse[:, : 2 * middle, : 2 * middle], guides[:, : 2 * ratio * middle, : 2 * ratio * middle]
    clean, step = by_msan(coarse, guides, model, "guide") * 1.0, np.diff(coarse[0] * 1.0).std()
    around = 0, *[slice(ratio * (middle - SQUARE // 2), ratio * (middle + SQUARE // 2))] * 2
    itself = 0, *[slice(ratio * middle, ratio * (middle + 1))] * 2
    header("Bad pixel", "In", "Move of the mean around it, over bicubic's", "Greatest change beside it")
    for value, where in product((65535, 0), ("a band", "a guide")):
        spoilt = [coarse.copy(), guides.copy()]
        bands = spoilt[where == "a guide"]
        bands[0, bands.shape[1] // 2, bands.shape[2] // 2] = value
        moved = by_msan(*spoilt, model, "guide") - clean
        plain = (bicubic(spoilt[0], ratio) * 1.0 - bicubic(coarse, ratio))[around].mean()
        share = f"{moved[around].mean() / plain:.3f}" if plain else None
        moved[itself] = 0
        row(value, where, share, np.abs(moved[around]).max() / step)


def main():
    protocols = {protocol.__name__: protocol for protocol in (sentinel2, pan, forgone, true, faults, artefacts)}
    arguments = parser(__doc__, "a folder for each place: 10m.tif and 20m.tif, or for `pan` coarse.tif and fine.tif")
    arguments.add_argument("more", nargs="*", type=Path, help="other such, for `pan` and `artefacts`")
    arguments.add_argument("--protocol", choices=protocols, action="append", required=True)
    arguments.add_argument("--dsen2", metavar="FILE", help="DSen2 as ONNX, with the inputs `fine` and `coarse`")
    arguments.add_argument("--place", type=int, default=1, help="the place for `faults` and bad pixels, counted from 0")
    args = arguments.parse_args()
    for name in args.protocol:
        protocols[name](args)


if __name__ == "__main__":
    main()
