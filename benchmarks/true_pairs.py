"""Coarse bands enlarged without a guide, against a finer band of the same acquisition. Gains over bicubic in dB."""

from pathlib import Path

import numpy as np
import rasterio
from common import bicubic, header, inner, read, row, signed
from methods import comparing, methods_of
from scipy.ndimage import fourier_shift
from scipy.optimize import minimize

BORDER = 16
RED_EDGE, INFRARED = ["B06", "B07", "B8A"], ["B08"]  # Sentinel-2's 20 m bands nearest its 10 m B08


def named(path, names):
    with rasterio.open(path) as file:
        return file.read([file.descriptions.index(name) + 1 for name in names])


def pairs_in(folder):
    for place in sorted(folder.iterdir()):
        if (place / "coarse.tif").exists():
            yield place.name, read(place / "coarse.tif"), read(place / "fine.tif")[0]
        elif (place / "20m.tif").exists():
            yield place.name, named(place / "20m.tif", RED_EDGE), named(place / "10m.tif", INFRARED)[0]


def misfit(bands):
    """A function of a fine band: the mean squared error of the best linear mixture of `bands`."""
    columns = inner(bands, BORDER).reshape(len(bands), -1).T
    basis = np.linalg.qr(np.c_[columns, np.ones(len(columns))]).Q

    def of(fine):
        target = inner(fine, BORDER).ravel()
        return np.mean((basis @ (target @ basis) - target) ** 2)

    return of


def registered(fine, plain):
    """The shift is fitted on bicubic, so that it cannot favour another method."""
    spectrum, error = np.fft.rfft2(fine.astype(float)), misfit(plain)

    def shifted(shift):
        return np.fft.irfft2(fourier_shift(spectrum, shift, fine.shape[1]), fine.shape)

    options = {"initial_simplex": [[0, 0], [0.4, 0], [0, 0.4]], "xatol": 0.005, "fatol": np.inf}
    return shifted(minimize(lambda shift: error(shifted(shift)), [0, 0], method="Nelder-Mead", options=options).x)


def scorer(coarse, fine):
    """A function from an enlargement of `coarse` to its gain."""
    fine = registered(fine, plain := bicubic(coarse, len(fine) // coarse.shape[1]))
    baseline = misfit(plain)(fine)
    return lambda result: 10 * np.log10(baseline / misfit(result)(fine))


def main():
    arguments = comparing(
        __doc__, "a folder for each pair: coarse.tif and fine.tif, or Sentinel-2's 20m.tif and 10m.tif"
    )
    arguments.add_argument("more", nargs="*", type=Path, help="other such")
    args = arguments.parse_args()
    methods = methods_of(args)

    header("Pair", "Scale", *methods)
    for name, coarse, fine in (pair for folder in (args.folder, *args.more) for pair in pairs_in(folder)):
        scale, score = len(fine) // coarse.shape[1], scorer(coarse, fine)
        row(name, scale, *signed(*(score(method(coarse, scale)) for method in methods.values())))


if __name__ == "__main__":
    main()
