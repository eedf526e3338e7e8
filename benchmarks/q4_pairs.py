"""Q4: a coarse raster enlarged x2, against a finer band of the same acquisition."""

import numpy as np
from common import bicubic, header, inner, parser, read, row, upscaled
from scipy.ndimage import fourier_shift
from scipy.optimize import minimize

BORDER = 16


def shifted(band, shift):
    return np.fft.ifft2(fourier_shift(np.fft.fft2(band.astype(float)), shift)).real


def residual(bands, fine):
    """The mean squared error of the best linear mixture of the bands."""
    design = np.c_[inner(bands, BORDER).reshape(len(bands), -1).T, np.ones(inner(fine, BORDER).size)]
    target = inner(fine, BORDER).ravel()
    return np.mean((design @ np.linalg.lstsq(design, target)[0] - target) ** 2)


def aligned(fine, plain):
    """The shift is fitted on bicubic, so that it cannot favour msan."""
    options = {"initial_simplex": [[0, 0], [0.4, 0], [0, 0.4]], "xatol": 0.005, "fatol": np.inf}
    shift = minimize(lambda s: residual(plain, shifted(fine, s)), [0, 0], method="Nelder-Mead", options=options).x
    return shifted(fine, shift), shift


def main():
    arguments = parser(__doc__, "holds a folder for each pair, with coarse.tif and fine.tif")
    arguments.add_argument("--blur", nargs="+", default=["auto"], help="one column for each value")
    args = arguments.parse_args()

    header("Pair", "Shift", "Bicubic's RMS residual", *(f"Gain, blur {blur}" for blur in args.blur))
    for pair in sorted(path for path in args.folder.iterdir() if path.is_dir()):
        coarse = read(pair / "coarse.tif")
        fine, shift = aligned(read(pair / "fine.tif")[0], plain := bicubic(coarse, 2))
        base = residual(plain, fine)
        ours = [residual(upscaled(coarse, scale=2, blur=blur, model=args.model), fine) for blur in args.blur]
        row(
            pair.name,
            "{:.2f}, {:.2f}".format(*shift),
            f"{base**0.5:.3g}",
            *(f"{10 * np.log10(base / x):+.2f}" for x in ours),
        )


if __name__ == "__main__":
    main()
