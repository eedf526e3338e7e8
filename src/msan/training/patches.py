"""Cut batches of patches from imagery. A batch is a function of the seed and the step."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from msan.calibration import TileCalibration
from msan.sensor import Sensor, fill_gaps
from msan.training.imagery import POOL, Chunk, Imagery

PATCHES_PER_CELL = 24  # on average, before the pool lets go of it
PATCH_TRIES, MOSTLY_VALID = 8, 0.5  # the last try is taken as it is


class Batch(NamedTuple):
    pixels: Tensor
    valid: Tensor
    sensor: Sensor  # that each patch's calibration gives
    contrast: Tensor


def draw_chunks(imagery: Imagery, count: int, seed: int, step: int, any_bands: bool = False) -> list[Chunk]:
    """From a pool that slides along an endless, seeded sequence of cells."""
    first = step * count // PATCHES_PER_CELL
    numbers = first + np.random.default_rng([seed, step, 0]).integers(POOL * 2 // 3, size=count)
    return [imagery.draw(seed, int(number), any_bands) for number in numbers]


def cut_batch(chunks: Sequence[Chunk], side: int, scale: int, rng: np.random.Generator, device: torch.device) -> Batch:
    """One patch from each chunk, flipped and turned at random."""
    pixels, valid = (
        torch.stack(planes).to(device) for planes in zip(*(_cut(c, side, rng) for c in chunks), strict=True)
    )
    calibration = TileCalibration.of([chunk.bands for chunk in chunks], scale, device)
    return Batch(pixels, valid, calibration.sensor, calibration.contrast)


def _cut(chunk: Chunk, side: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    pixels, valid = chunk.pixels, chunk.valid
    if min(pixels.shape[1:]) < side:
        padding = (0, max(0, side - pixels.shape[2]), 0, max(0, side - pixels.shape[1]))
        valid = F.pad(valid, padding)
        pixels = fill_gaps(F.pad(pixels, padding), valid)
    for _ in range(PATCH_TRIES):
        top, left = (int(rng.integers(length - side + 1)) for length in pixels.shape[1:])
        window = (..., slice(top, top + side), slice(left, left + side))
        if valid[window].numpy().mean() >= MOSTLY_VALID:
            break
    flips, transpose = [axis for axis in (1, 2) if rng.random() < 0.5], rng.random() < 0.5
    pixels, valid = pixels[window].flip(flips), valid[window].flip(flips)
    return (pixels.mT, valid.mT) if transpose else (pixels, valid)
