"""How far results can be trusted: the uncertainty against the true errors, and NDVI and spectra against true ones."""

import tempfile
from pathlib import Path

import numpy as np
from common import bicubic, cropped, header, inner, parser, read, row
from degradations import soft
from methods import by_msan
from scipy.stats import spearmanr


def rank_correlation(predicted, errors):
    return np.mean([spearmanr(p.ravel(), e.ravel()).statistic for p, e in zip(predicted, errors, strict=True)])


def ndvi(bands, red, infrared):
    red, infrared = inner(bands[red - 1], 4), inner(bands[infrared - 1], 4)
    return (infrared - red) / np.maximum(infrared + red, 1e-9)


def angle(bands, truth):
    """The mean spectral angle, in degrees."""
    ours, theirs = (x / np.linalg.norm(x, axis=0).clip(1e-9) for x in (inner(bands, 4), inner(truth, 4)))
    return np.degrees(np.arccos((ours * theirs).sum(0).clip(-1, 1))).mean()


def main():
    arguments = parser(__doc__, "the scenes")
    arguments.add_argument("--ndvi", nargs=3, action="append", default=[], metavar=("SCENE", "RED", "INFRARED"))
    args = arguments.parse_args()
    results = {}

    header("Scene", "Expected over true error", "Rank correlation", "That of the gradient")
    for path in sorted(args.folder.glob("*.tif")):
        coarse = soft(0.3)(truth := cropped(read(path), 4), 4)
        with tempfile.TemporaryDirectory() as folder:
            result = by_msan(coarse, 4, model=args.model, uncertainty=Path(folder, "error.tif"))
            expected = read(Path(folder, "error.tif"))
        results[path.stem] = truth, bicubic(coarse, 4), result
        errors, gradient = np.abs(result - truth.astype(float)), np.hypot(*np.gradient(result / 1, axis=(1, 2)))
        row(path.stem, expected.mean() / errors.mean(), *(rank_correlation(x, errors) for x in (expected, gradient)))

    header("Scene", "NDVI error, bicubic", "msan", "Darkest 5% in infrared, bicubic", "msan", "Angle, bicubic", "msan")
    for name, *numbers in args.ndvi:
        red, infrared = map(int, numbers)
        truth, *restored = results[name]
        brightness = inner(truth[infrared - 1], 4)
        errors = [np.abs(ndvi(x, red, infrared) - ndvi(truth, red, infrared)) for x in restored]
        dark = brightness <= np.quantile(brightness, 0.05)
        angles = [angle(x, truth) for x in restored]
        row(name, *(e.mean() for e in errors), *(e[dark].mean() for e in errors), *angles, digits=4)


if __name__ == "__main__":
    main()
