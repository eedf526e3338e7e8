"""Q3: real scenes, reduced by sensors that msan is not told about. Gains over bicubic in dB."""

import numpy as np
from common import blurred, cropped, gain, header, parser, read, resized, row, stored, through_jpeg, upscaled
from PIL import Image

import msan


def soft(sigma):
    def degrade(truth, scale):
        coarse = resized(blurred(truth, sigma * scale), 1 / scale)
        noise = np.random.default_rng(0).normal(0, 0.02, coarse.shape) * truth.std((1, 2), keepdims=True)
        return stored(coarse + noise, truth.dtype)

    return degrade


def resampled(method):
    return lambda truth, scale: stored(resized(truth, 1 / scale, method), truth.dtype)


plain = resampled(Image.Resampling.BICUBIC)


def unchanged(scene):
    return scene


def as_rgb(scene):
    scene = scene[np.arange(3) % len(scene)]
    if scene.dtype == np.uint8:
        return scene
    low, high = np.quantile(scene, [0.001, 0.999], axis=(1, 2), keepdims=True)
    return stored(255 * (scene - low) / (high - low), np.uint8)


def speckled(scene):
    """As in radar intensity with four looks."""
    return (scene * np.random.default_rng(0).gamma(4, 1 / 4, scene.shape)).astype(np.float32)


def already_enlarged(scene):
    return stored(resized(cropped(scene, 2)[:, ::2, ::2], 2), scene.dtype)


def mostly_sea(scene):
    sea = np.quantile(scene, 0.01, axis=(1, 2), keepdims=True) + np.zeros(scene.shape)
    sea += np.random.default_rng(0).normal(0, 0.02, scene.shape) * scene.std((1, 2), keepdims=True)
    return np.where(np.arange(scene.shape[2]) < scene.shape[2] // 8, scene, stored(sea, scene.dtype))


# How the truth is made from a scene, how it is degraded, the scales, and options.
HEADLINE = {
    "blur 0": (unchanged, soft(0), [4], {}),
    "blur 0.3": (unchanged, soft(0.3), [4], {}),
    "blur 0.5": (unchanged, soft(0.5), [4], {}),
    "no blur or noise, `--blur 0`": (unchanged, plain, [4], {"blur": 0}),
}
HARD = {
    "blur 0": (unchanged, soft(0), [2, 3], {}),
    "blur 0.5": (unchanged, soft(0.5), [2, 3], {}),
    "averaged": (unchanged, resampled(Image.Resampling.BOX), [2, 3, 4], {}),
    "nearest neighbour": (unchanged, resampled(Image.Resampling.NEAREST), [2, 3, 4], {}),
    "JPEG 75": (as_rgb, lambda truth, scale: through_jpeg(plain(truth, scale), 75), [2, 4], {}),
    "speckle": (speckled, plain, [2, 4], {}),
    "already enlarged": (already_enlarged, plain, [2, 4], {}),
    "mostly sea": (mostly_sea, plain, [2, 4], {}),
    "64 px tile": (lambda scene: scene[:, :256, :256], soft(0), [4], {}),
}


def main():
    arguments = parser(__doc__, "the scenes")
    arguments.add_argument("--hard", action="store_true", help="the inputs on which it must not lose to bicubic")
    args = arguments.parse_args()
    model = msan.load_model(args.model)
    scenes = {path.stem: read(path) for path in sorted(args.folder.glob("*.tif"))}

    header("Input", "Scale", *scenes, "Mean")
    for name, (prepare, degrade, scales, options) in (HARD if args.hard else HEADLINE).items():
        for scale in scales:
            gains = []
            for scene in scenes.values():
                truth = cropped(prepare(scene), scale)
                coarse = degrade(truth, scale)
                gains.append(gain(upscaled(coarse, scale=scale, model=model, **options), coarse, truth))
            row(name, scale, *(f"{value:+.2f}" for value in [*gains, np.mean(gains)]))


if __name__ == "__main__":
    main()
