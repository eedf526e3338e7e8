"""Linear filters on (image, band, row, column) tensors. Edges are mirrored throughout.

Taps lie on the fine grid, centred on a coarse pixel, with one set for all bands or one for each.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

# Resampling multiplies by a banded matrix, this many coarse rows at a time. On a CPU that is
# several times faster than a one-channel convolution, forwards and backwards.
BLOCK = 16

FILL_REACH = 12


def offsets(scale: int, reach: int) -> Tensor:
    """Where the taps lie, in coarse pixels from the centre, when they cover `reach` neighbours a side."""
    count = (2 * reach + 1) * scale
    return (torch.arange(count) - (count - 1) / 2) / scale


def cubic(distance: Tensor) -> Tensor:
    """Keys' kernel with a = -0.5, as in Pillow and GDAL."""
    d = distance.abs()
    inner = (1.5 * d - 2.5) * d * d + 1
    outer = ((2.5 - 0.5 * d) * d - 4) * d + 2
    return torch.where(d < 1, inner, torch.where(d < 2, outer, 0))


def gaussian(distance: Tensor, sigma: Tensor | float) -> Tensor:
    """A Gaussian that sums to one along the last axis."""
    return torch.softmax(-0.5 * (distance / sigma) ** 2, dim=-1)


def reduce(fine: Tensor, taps: Tensor, scale: int) -> Tensor:
    """Filter along both axes and keep one value for each `scale` x `scale` block."""
    reach = taps.shape[-1] // scale // 2
    centres = torch.arange(BLOCK, device=fine.device) * scale
    positions = torch.arange((BLOCK + 2 * reach) * scale, device=fine.device)
    matrix = _lookup(taps, positions - centres[:, None])
    rows = _multiply_rows(matrix, fine, BLOCK * scale)
    return _multiply_rows(matrix, rows.mT, BLOCK * scale).mT


def enlarge(coarse: Tensor, taps: Tensor, scale: int) -> Tensor:
    """Spread each value over the fine grid: the adjoint of `reduce`."""
    reach = taps.shape[-1] // scale // 2
    centres = (torch.arange(BLOCK + 2 * reach, device=coarse.device) - 2 * reach) * scale
    positions = torch.arange(BLOCK * scale, device=coarse.device)
    matrix = _lookup(taps, positions[:, None] - centres)
    columns = _multiply_rows(matrix, coarse.mT, BLOCK)
    return _multiply_rows(matrix, columns.mT, BLOCK)


def bicubic(coarse: Tensor, scale: int) -> Tensor:
    return enlarge(coarse, cubic(offsets(scale, 2)).to(coarse), scale)


def convolve(image: Tensor, kernels: Tensor) -> Tensor:
    """Apply a symmetric square kernel of odd size."""
    count, bands, height, width = image.shape
    size = kernels.shape[-1]
    for axis, length in ((2, height), (3, width)):
        image = image.index_select(axis, _mirrored(-(size // 2), length + size // 2, length, image.device))
    weight = kernels.expand(count, bands, size, size).reshape(-1, 1, size, size)
    planes = image.flatten(0, 1)[None]
    return F.conv2d(planes, weight, groups=count * bands).reshape(count, bands, height, width)


def smooth(image: Tensor, size: int, sigma: float) -> Tensor:
    """A `size` x `size` Gaussian."""
    return reduce(image, gaussian(offsets(1, size // 2).to(image), sigma), 1)


def fill_gaps(image: Tensor, valid: Tensor, background: float = 0.5) -> Tensor:
    """Grow valid pixels `FILL_REACH` pixels into the gaps, so that filters meet no false edge there."""
    if valid.all():
        return image
    image, known = image.where(valid, 0), valid.to(image.dtype)
    for _ in range(FILL_REACH):
        neighbours = _sum_3x3(known)
        image = image + (1 - known) * _sum_3x3(image) / neighbours.clamp(min=1)
        known = neighbours.clamp(max=1)
    return image + (1 - known) * background


def _sum_3x3(image: Tensor) -> Tensor:
    padded = F.pad(image, (1, 1, 1, 1))
    rows = padded[..., :-2, :] + padded[..., 1:-1, :] + padded[..., 2:, :]
    return rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]


def _lookup(taps: Tensor, index: Tensor) -> Tensor:
    """`taps[..., index]`, and zero outside them."""
    return F.pad(taps, (1, 1))[..., (index + 1).clamp(0, taps.shape[-1] + 1)]


def _mirrored(start: int, stop: int, length: int, device: torch.device) -> Tensor:
    index = torch.arange(start, stop, device=device) % (2 * length)
    return torch.minimum(index, 2 * length - 1 - index)


def _multiply_rows(matrix: Tensor, image: Tensor, step: int) -> Tensor:
    """Slide `matrix` down the image, `step` rows at a time."""
    produced, span = matrix.shape[-2:]
    height, margin = image.shape[-2], (span - step) // 2
    blocks = -(-height // step)
    rows = _mirrored(-margin, blocks * step + margin, height, image.device).unfold(0, span, step)
    windows = image.contiguous().index_select(-2, rows.flatten()).unflatten(-2, (blocks, span))
    return (matrix.unsqueeze(-3) @ windows).flatten(-3, -2)[..., : height * produced // step, :]
