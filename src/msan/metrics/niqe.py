"""NIQE (Mittal, Soundararajan and Bovik, 2013): how far local statistics are from those of pristine photographs.

`niqe.safetensors` holds the authors' pristine model; see NOTICE.
"""

from functools import cache
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor

from msan.sensor import bicubic_reduction, smooth

BLOCK = 96


def niqe_features(gray: Tensor, valid: Tensor) -> Tensor:
    """36 for each whole, valid block of a (row, column) image that runs from 0 to 255."""
    rows, columns = (side // BLOCK * BLOCK for side in gray.shape)
    if not (rows and columns):
        return torch.empty(0, 36, dtype=torch.float64)
    image = gray[None, None, :rows, :columns].double()
    features = torch.cat([_at_one_scale(image, BLOCK), _at_one_scale(bicubic_reduction(image, 2), BLOCK // 2)], 1)
    return features[_blocks(valid[:rows, :columns], BLOCK).flatten(1).all(1) & features.isfinite().all(1)]


def niqe(features: Tensor) -> float | None:
    """Lower is more natural. It takes at least two blocks."""
    if len(features) < 2:
        return None
    pristine = load_file(Path(__file__).with_name("niqe.safetensors"))
    gap = pristine["mean"] - features.mean(0)
    return float((gap @ torch.linalg.pinv((pristine["covariance"] + features.T.cov()) / 2) @ gap).sqrt())


def _at_one_scale(image: Tensor, block: int) -> Tensor:
    padded = F.pad(image, (3, 3, 3, 3), mode="replicate")
    mean, square = (smooth(x, 7, 7 / 6)[0, 0, 3:-3, 3:-3] for x in (padded, padded**2))
    # Rounding noise must not give flat ground a sign.
    detail = (image[0, 0] - mean).round(decimals=9)
    blocks = _blocks(detail / ((square - mean**2).abs().sqrt() + 1), block)
    shape, _, left, right = _asymmetric_gaussian(blocks)
    neighbours = (blocks * blocks.roll(shift, (1, 2)) for shift in [(0, 1), (1, 0), (1, 1), (1, -1)])
    return torch.stack([shape, (left + right) / 2, *(v for p in neighbours for v in _asymmetric_gaussian(p))], 1)


def _blocks(image: Tensor, size: int) -> Tensor:
    return image.unfold(0, size, size).unfold(1, size, size).flatten(0, 1)


def _asymmetric_gaussian(blocks: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Shape, mean, and left and right scale of the generalised Gaussian with each block's moments."""
    values = blocks.flatten(1)
    left, right = (((values**2 * side).sum(1) / side.sum(1)).sqrt() for side in (values < 0, values > 0))
    skew = left / right
    ratio = values.abs().mean(1) ** 2 / values.square().mean(1) * (skew**3 + 1) * (skew + 1) / (skew**2 + 1) ** 2
    shapes, ratios = _shape_table()
    shape = shapes[(ratios - ratio[:, None]).abs().argmin(1)]
    left, right = (deviation * _gamma_ratio(shape, 1, 3).sqrt() for deviation in (left, right))
    return shape, (right - left) * _gamma_ratio(shape, 2, 1), left, right


@cache
def _shape_table() -> tuple[Tensor, Tensor]:
    shapes = torch.arange(200, 10_001, dtype=torch.float64) / 1000
    return shapes, _gamma_ratio(shapes, 2, 1) * _gamma_ratio(shapes, 2, 3)


def _gamma_ratio(shape: Tensor, above: int, below: int) -> Tensor:
    return ((above / shape).lgamma() - (below / shape).lgamma()).exp()
