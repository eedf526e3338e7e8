"""Self-exemplars: imagery one level down, paired with itself as the reference."""

import io
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from msan.sensor import AVERAGING, POINT_SAMPLING, Sensor, bicubic, contrast_of
from msan.training.augmentation import other_ground
from msan.training.rectification import rectified

MIN_CONTRAST = 0.004  # keeps flat patches from ruling a loss that is relative to contrast
MIN_ERROR = 0.2  # of the contrast: the same for smooth patches, which bicubic gets nearly right


class Family(NamedTuple):
    """Sensors of one kind: how often it is drawn, and the range of each setting."""

    share: float
    blur: tuple[float, float] = 0, 0
    aliasing: tuple[float, float] = 0, 0
    sharpening: tuple[float, float] = 0, 0


FAMILIES = {
    "bicubic reduction": Family(0.27),
    "soft optics": Family(0.23, blur=(0.05, 0.6)),
    "very soft optics": Family(0.02, blur=(0.6, 1)),
    "optics and an averaging detector": Family(0.2, blur=(0.15, 0.55), aliasing=(0.2, AVERAGING)),
    "resampled": Family(0.06, blur=(0.1, 0.4), aliasing=(0, AVERAGING), sharpening=(-0.6, 0)),
    "sharpened": Family(0.1, blur=(0.1, 0.6), aliasing=(0, AVERAGING), sharpening=(0.2, 2)),
    "averaged overview": Family(0.05, aliasing=(AVERAGING, AVERAGING)),
    "partly aliased": Family(0.03, aliasing=(0.1, 0.9)),
    "nearest-neighbour overview": Family(0.04, aliasing=(POINT_SAMPLING, POINT_SAMPLING)),
}
BAND_COUNTS = {1: 0.1, 2: 0.03, 3: 0.25, 4: 0.62}  # how often a pass holds so many. The last one repeats to fill it


class Pair(NamedTuple):
    fine: Tensor
    valid: Tensor
    coarse: Tensor
    sensor: Sensor
    contrast: Tensor  # as the model is told it
    unit: Tensor  # by which errors are weighed


def observed(fine: Tensor, valid: Tensor, sensor: Sensor, rng: np.random.Generator, track: float = 0) -> Pair:
    """`fine` through a known sensor, whose grid is turned by `track` degrees."""
    rows, columns = (side // sensor.scale * sensor.scale for side in fine.shape[2:])
    fine, valid = fine[..., :rows, :columns], valid[..., :rows, :columns]
    clean = rectified(fine, sensor, track)
    contrast = contrast_of(clean).clamp(min=MIN_CONTRAST)
    noise = _tensor(rng.standard_normal(clean.shape), fine) * (sensor.noise * contrast)[..., None, None]
    return Pair(fine, valid, clean + noise, sensor, contrast, contrast[..., None, None])


def varied(fine: Tensor, valid: Tensor, scale: int, rng: np.random.Generator) -> Pair:
    """Other ground through another sensor each time, for a model that must suit them all."""
    whole = valid.flatten(1).all(1)
    fine = torch.stack([other_ground(patch, rng) if ok else patch for patch, ok in zip(fine, whole, strict=True)])
    pair = recorded(fine, valid, random_sensors(fine, scale, rng), rng)
    pair = _with_fewer_bands(pair, rng)
    # Relative to bicubic's error, so that the loss is the gain over bicubic, whatever the ground.
    error = (bicubic(pair.coarse, scale) - pair.fine).square().mean((2, 3), keepdim=True).sqrt()
    return pair._replace(unit=2 * error.maximum(MIN_ERROR * pair.unit))


def random_sensors(
    patches: Tensor, scale: int, rng: np.random.Generator, families: dict[str, Family] = FAMILIES
) -> Sensor:
    """One for each patch, without noise. Its bands share it, but for a little blur."""
    count, bands = patches.shape[:2]
    shares = np.array([family.share for family in families.values()])
    ranges = np.array([family[1:] for family in families.values()])[
        rng.choice(len(shares), count, p=shares / sum(shares))
    ]
    blur, aliasing, sharpening = rng.uniform(ranges[..., 0], ranges[..., 1]).T[..., None].repeat(bands, -1)
    blur = (blur * rng.normal(1, rng.choice([0, 0.15], (count, 1), p=[0.8, 0.2]), (count, bands))).clip(0, 1)
    return Sensor(scale, *(_tensor(x, patches) for x in (blur, aliasing, sharpening, 0 * blur)))


def recorded(fine: Tensor, valid: Tensor, sensor: Sensor, rng: np.random.Generator) -> Pair:
    """Through a sensor, with random noise, and then as a file might keep it."""
    pair, scale = observed(fine, valid, sensor, rng), sensor.scale
    clean = pair.coarse
    for n in (sensor.aliasing[:, 0] == POINT_SAMPLING).nonzero()[:, 0]:
        row, column = rng.integers((scale - 1) // 2, scale // 2 + 1, 2)
        clean[n] = pair.fine[n, :, row::scale, column::scale]

    loudest = rng.choice([0.15, 0.5], (len(fine), 1), p=[0.93, 0.07])
    level = np.exp(rng.uniform(np.log(0.004), np.log(loudest)) + rng.normal(0, 0.2, clean.shape[:2]))
    noise = _tensor(rng.standard_normal(clean.shape) * level[..., None, None], fine) * pair.unit
    stored = torch.stack([_stored(*patch, rng) for patch in zip(clean + noise, pair.contrast, strict=True)])
    error = (stored - clean).square().mean((2, 3)).sqrt()
    return pair._replace(coarse=stored, sensor=replace(sensor, noise=error / pair.contrast))


def misjudged(pair: Pair, rng: np.random.Generator) -> Pair:
    """With the errors of a calibration, which is estimated, and for a whole raster rather than for one patch."""
    sensor, count = pair.sensor, len(pair.fine)
    # A repeated band has its original's calibration.
    original = (pair.coarse[:, :, None, 0] == pair.coarse[:, None, :, 0]).all(-1).byte().argmax(-1)

    def of_image(values: np.ndarray) -> Tensor:
        return _tensor(values, sensor.blur)[:, None]

    def of_band(values: np.ndarray) -> Tensor:
        return _tensor(values, sensor.blur).gather(1, original)

    def factor() -> Tensor:
        return (of_image(rng.normal(0, 0.3, count)) + of_band(rng.normal(0, 0.15, original.shape))).exp()

    # Blurs add as squares, and estimates of them err low.
    estimated = of_image(rng.random(count)) < torch.where(sensor.blur == 0, 0.25, 0.7)
    variance = sensor.blur**2 * (1 - estimated * of_image(rng.uniform(0, 0.3, count)))
    blur = (variance + estimated * of_image(rng.normal(0, 0.02, count))).clamp(min=0).sqrt()
    # Behind soft optics aliasing is hard to see, and a sensor without it but with less blur looks the same.
    unseen = estimated & (sensor.blur > 0.25) & (of_image(rng.random(count)) < 0.5)
    blur = (blur**2 - unseen * 0.1 * sensor.aliasing).clamp(min=0).sqrt()

    # Now and then one band is far rougher or flatter in a patch than it is elsewhere, as at a fire or a shore.
    unusual = of_band((rng.random(original.shape) < 0.05) * rng.uniform(-2, 1.5, original.shape))
    contrast = pair.contrast * factor() * unusual.exp()
    noise = sensor.noise * pair.contrast / contrast * factor()
    told = replace(sensor, blur=blur, aliasing=sensor.aliasing * ~unseen, noise=noise)
    return pair._replace(sensor=told, contrast=contrast)


def _with_fewer_bands(pair: Pair, rng: np.random.Generator) -> Pair:
    count, bands = pair.fine.shape[:2]
    distinct = rng.choice(list(BAND_COUNTS), (count, 1), p=list(BAND_COUNTS.values()))
    chosen = torch.arange(count)[:, None], torch.from_numpy(np.minimum(np.arange(bands), distinct - 1))
    sensor = pair.sensor
    return Pair(
        pair.fine[chosen],
        pair.valid[chosen],
        pair.coarse[chosen],
        replace(sensor, blur=sensor.blur[chosen], noise=sensor.noise[chosen]),
        pair.contrast[chosen],
        pair.unit[chosen],
    )


def _stored(coarse: Tensor, contrast: Tensor, rng: np.random.Generator) -> Tensor:
    """As files keep it: mostly exact, sometimes coarsely rounded, sometimes as JPEG."""
    kind = rng.choice(["exact", "rounded", "JPEG"], p=[0.87, 0.05, 0.08])
    if kind == "rounded":
        step = contrast[:, None, None] * rng.uniform(0.05, 0.8)
        return (coarse / step).round() * step
    shown = coarse[: 3 if len(coarse) >= 3 else 1]
    if kind == "JPEG" and shown.min() >= 0 and shown.max() <= 1:
        image = Image.fromarray((shown * 255).round().byte().permute(1, 2, 0).squeeze(-1).cpu().numpy())
        image.save(file := io.BytesIO(), "JPEG", quality=int(rng.integers(60, 96)), subsampling=int(rng.choice([0, 2])))
        decoded = _tensor(np.atleast_3d(np.array(Image.open(file))), coarse).permute(2, 0, 1) / 255
        return torch.cat([decoded, coarse[len(shown) :]])
    return coarse


def _tensor(array: np.ndarray, like: Tensor) -> Tensor:
    return torch.tensor(array, dtype=like.dtype, device=like.device)
