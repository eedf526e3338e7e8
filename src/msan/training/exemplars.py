"""Self-exemplars: imagery one level down, paired with itself as the reference."""

import io
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from msan.model import GROUP
from msan.sensor import Sensor, contrast_of, smooth
from msan.sensor.estimator import blur_of, softness

MIN_CONTRAST = 0.004  # keeps flat patches from ruling a loss that is relative to contrast
AVERAGING = -0.2  # the blur that comes closest to a block mean


class Pair(NamedTuple):
    fine: Tensor
    valid: Tensor
    coarse: Tensor
    sensor: Sensor
    contrast: Tensor  # as the model is told it
    unit: Tensor  # the true contrast, by which errors are weighed


def observed(fine: Tensor, valid: Tensor, sensor: Sensor, rng: np.random.Generator) -> Pair:
    """`fine` through a known sensor."""
    rows, columns = (side // sensor.scale * sensor.scale for side in fine.shape[2:])
    fine, valid = fine[..., :rows, :columns], valid[..., :rows, :columns]
    clean = sensor.reduce(fine)
    contrast = contrast_of(clean).clamp(min=MIN_CONTRAST)
    noise = _tensor(rng.standard_normal(clean.shape), fine) * (sensor.noise * contrast)[..., None, None]
    return Pair(fine, valid, clean + noise, sensor, contrast, contrast[..., None, None])


def varied(fine: Tensor, valid: Tensor, scale: int, rng: np.random.Generator, points: float = 0.06) -> Pair:
    """Other ground through another sensor each time, for a model that must suit them all.

    `points` is the share of sensors that take point samples.
    """
    count, whole = len(fine), valid.flatten(1).all(1)
    fine = torch.stack([_other_ground(patch, rng) if ok else patch for patch, ok in zip(fine, whole, strict=True)])
    drawn = np.array([_blur(rng, GROUP) if rng.random() < 0.1 else _blur(rng, 1).repeat(GROUP) for _ in range(count)])
    pair = observed(fine, valid, Sensor(scale, _tensor(drawn, fine), fine.new_zeros(1, 1)), rng)

    # Overviews, as GDAL makes them, are not quite of the sensor model's family.
    clean, blur = pair.coarse, pair.sensor.blur
    for n, kind in enumerate(rng.random(count)):
        if kind < points:
            row, column = rng.integers((scale - 1) // 2, scale // 2 + 1, 2)
            clean[n], blur[n] = pair.fine[n, :, row::scale, column::scale], -1
        elif kind < points + 0.04:
            clean[n], blur[n] = F.avg_pool2d(pair.fine[n], scale), AVERAGING

    loudest = rng.choice([0.12, 0.5], (count, 1), p=[0.93, 0.07])
    level = np.exp(rng.uniform(np.log(0.004), np.log(loudest)) + rng.normal(0, 0.2, (count, GROUP)))
    noise = _tensor(rng.standard_normal(clean.shape) * level[..., None, None], fine) * pair.unit
    stored = torch.stack([_stored(*patch, rng) for patch in zip(clean + noise, pair.contrast, strict=True)])
    error = (stored - clean).square().mean((2, 3)).sqrt()
    return pair._replace(coarse=stored, sensor=Sensor(scale, blur, error / pair.contrast))


def misjudged(pair: Pair, rng: np.random.Generator) -> Pair:
    """With the errors of a calibration, which is estimated, and for a whole raster rather than for one patch."""
    count, blur = len(pair.fine), pair.sensor.blur

    def jitter(of_image: float, of_band: float) -> Tensor:
        return _tensor(rng.normal(0, of_image, (count, 1)) + rng.normal(0, of_band, (count, GROUP)), blur)

    estimated = _tensor(rng.random((count, 1)), blur) < torch.where(blur == 0, 0.4, 0.8)
    told = blur_of(softness(blur) + estimated * jitter(0.02, 0.008) * torch.where(blur < 0, 2, 1))
    # Now and then one band is far rougher or flatter in a patch than it is elsewhere, as at a fire or a shore.
    unusual = (rng.random((count, GROUP)) < 0.05) * rng.uniform(-3, 1.5, (count, GROUP))
    contrast = pair.contrast * (jitter(0.3, 0.15) + _tensor(unusual, blur)).exp()
    noise = pair.sensor.noise * pair.contrast / contrast * jitter(0.3, 0.15).exp()
    return pair._replace(sensor=Sensor(pair.sensor.scale, told, noise), contrast=contrast)


def _blur(rng: np.random.Generator, count: int) -> np.ndarray:
    kinds = [
        rng.uniform(-0.7, 0, count),
        np.zeros(count),
        rng.uniform(0.05, 0.65, count),
        rng.uniform(0.65, 1, count),
    ]
    return np.choose(rng.choice(4, count, p=[0.03, 0.33, 0.6, 0.04]), kinds)


def _other_ground(patch: Tensor, rng: np.random.Generator) -> Tensor:
    """Bands that agree less than red, green and blue do, lone bands, saturation, speckle and hot spots."""
    if rng.random() < 0.4:
        patch = patch[rng.permutation(GROUP).tolist()]
    kind = rng.random()
    if kind < 0.1:
        patch = patch[[0, 0, 0] if kind < 0.08 else [0, 1, 1]]
    elif kind < 0.2:  # like near-infrared, which is bright where the visible bands are dark
        centred = patch - patch.mean((1, 2), keepdim=True)
        mixture = _tensor(rng.normal(0, 1, GROUP), patch)
        mixture = mixture - mixture.mean() + rng.normal(0, 0.08)
        band, patch = int(rng.integers(GROUP)), patch.clone()
        patch[band] = 0.5 + 2 * torch.einsum("b,bhw->hw", mixture, centred)
    elif kind < 0.23:
        patch = patch.clamp(max=float(patch.mean() + rng.uniform(0, 1) * patch.std()))
    elif kind < 0.25:
        patch = patch + rng.uniform(0.3, 1.5) * patch.std() * _tensor(rng.standard_normal(patch.shape), patch)
    elif kind < 0.31:  # a band of another kind altogether
        patch = torch.stack([patch[0], patch[1], patch[2].mT])[rng.permutation(GROUP).tolist()]
    elif kind < 0.37:  # fires and glints, which only one band sees
        spots = torch.zeros_like(patch)
        spots[int(rng.integers(GROUP)), *torch.from_numpy(rng.integers(patch.shape[1], size=(2, 6)))] = 1
        patch = patch + rng.uniform(20, 400) * patch.std() * smooth(spots[None], 7, rng.uniform(0.5, 1.5))[0]
    return 1 - patch if rng.random() < 0.1 else patch


def _stored(coarse: Tensor, contrast: Tensor, rng: np.random.Generator) -> Tensor:
    """As files keep it: mostly exact, sometimes coarsely rounded, sometimes as JPEG."""
    kind = rng.random()
    if kind < 0.05:
        step = contrast[:, None, None] * rng.uniform(0.05, 0.8)
        return (coarse / step).round() * step
    if kind < 0.15 and coarse.min() >= 0 and coarse.max() <= 1:
        image = Image.fromarray((coarse * 255).round().byte().permute(1, 2, 0).cpu().numpy())
        image.save(
            file := io.BytesIO(),
            "JPEG",
            quality=int(rng.integers(60, 96)),
            subsampling=int(rng.choice([0, 2])),
        )
        return _tensor(np.array(Image.open(file)), coarse).permute(2, 0, 1) / 255
    return coarse


def _tensor(array: np.ndarray, like: Tensor) -> Tensor:
    return torch.tensor(array, dtype=like.dtype, device=like.device)
