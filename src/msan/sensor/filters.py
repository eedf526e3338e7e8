"""Linear filters on (image, band, row, column) tensors. Edges are mirrored throughout.

Taps lie on the fine grid, centred on a coarse pixel, with one set for all bands or one for each.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

# Resampling multiplies by a banded matrix, so many coarse rows or columns at a time. On a CPU that is several times
# faster than a one-channel convolution, forwards and backwards. Fewer waste less on its zeros, and copy more.
ROWS, COLUMNS = 8, 16

FILL_RADIUS = 12
BICUBIC_RADIUS = 2

FREQUENCIES = torch.linspace(0, 0.5, 17)  # cycles per coarse pixel, at which filters are designed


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


def reduce(fine: Tensor, taps: Tensor, scale: int, taps_across: Tensor | None = None) -> Tensor:
    """Filter along both axes and keep one value for each `scale` x `scale` block."""
    reach = taps.shape[-1] // scale // 2

    def matrix(taps: Tensor, block: int) -> Tensor:
        centres = torch.arange(block, device=fine.device) * scale
        return _lookup(taps, torch.arange((block + 2 * reach) * scale, device=fine.device) - centres[:, None])

    rows = _multiply_rows(matrix(taps, ROWS), fine, ROWS * scale)
    return _multiply_columns(matrix(taps if taps_across is None else taps_across, COLUMNS), rows, COLUMNS * scale)


def enlarge(coarse: Tensor, taps: Tensor, scale: int) -> Tensor:
    """Spread each value over the fine grid: the adjoint of `reduce`."""
    reach = taps.shape[-1] // scale // 2

    def matrix(block: int) -> Tensor:
        centres = (torch.arange(block + 2 * reach, device=coarse.device) - 2 * reach) * scale
        return _lookup(taps, torch.arange(block * scale, device=coarse.device)[:, None] - centres)

    return _multiply_rows(matrix(ROWS), _multiply_columns(matrix(COLUMNS), coarse, COLUMNS), ROWS)


def cubic_taps(scale: int) -> Tensor:
    return cubic(offsets(scale, BICUBIC_RADIUS))


def bicubic(coarse: Tensor, scale: int) -> Tensor:
    return enlarge(coarse, cubic_taps(scale).to(coarse), scale)


def bicubic_reduction(fine: Tensor, scale: int) -> Tensor:
    return reduce(fine, cubic_taps(scale).to(fine) / scale, scale)


def mirror(image: Tensor, margin: int) -> Tensor:
    """With `margin` more pixels a side, as these filters see them."""
    for axis in (-2, -1):
        length = image.shape[axis]
        image = image.index_select(axis, _mirrored(torch.arange(-margin, length + margin, device=image.device), length))
    return image


def by_rows(fine: Tensor, scale: int) -> Tensor:
    """(image, band, coarse row, row within that, column): a view that broadcasts with `spread`."""
    return fine.unflatten(2, (-1, scale))


def spread(coarse: Tensor, scale: int) -> Tensor:
    """Each value for all its fine pixels, in the shape of `by_rows`. Only columns are copied, which is the quickest."""
    return torch.stack([coarse] * scale, -1).flatten(-2)[:, :, :, None]


def block_means(fine: Tensor, scale: int) -> Tensor:
    """Several times quicker than average pooling."""
    rows = by_rows(fine, scale).sum(3)
    return sum((rows[..., n::scale] for n in range(1, scale)), rows[..., ::scale]) / scale**2


def kernel_with(spectrum: Tensor, radius: int) -> Tensor:
    """The symmetric square kernel nearest a spectrum over `FREQUENCIES` on both axes. It leaves brightness alone."""
    fit = torch.tensor(_spectrum_to_taps(radius)).to(spectrum)
    kernel = fit @ spectrum @ fit.T
    return kernel / kernel.sum((-2, -1), keepdim=True)


@cache
def _spectrum_to_taps(radius: int) -> np.ndarray:
    """Least squares, weighted as ground is: most of it lies at low frequencies, and smooth ground all of it."""
    frequencies, lags = np.linspace(0, 0.5, len(FREQUENCIES)), np.arange(-radius, radius + 1)
    weights = 1 / (frequencies + 1e-4)
    return np.linalg.pinv(weights[:, None] * np.cos(2 * math.pi * frequencies[:, None] * lags)) * weights


def convolve(image: Tensor, kernels: Tensor) -> Tensor:
    """Apply a symmetric square kernel of odd size."""
    count, bands, height, width = image.shape
    size = kernels.shape[-1]
    image = mirror(image, size // 2)
    weight = kernels.expand(count, bands, size, size).reshape(-1, 1, size, size)
    planes = image.flatten(0, 1)[None].contiguous(memory_format=torch.channels_last)
    return F.conv2d(planes, weight, groups=count * bands).contiguous().view(count, bands, height, width)


def smooth(image: Tensor, size: int, sigma: float) -> Tensor:
    """A `size` x `size` Gaussian."""
    return reduce(image, gaussian(offsets(1, size // 2).to(image), sigma), 1)


def high_pass(image: Tensor) -> Tensor:
    """Each pixel less its smoothed 3 x 3 surroundings."""
    return image - smooth(image, 3, 1.0)


def dilate(image: Tensor, radius: int = 1) -> Tensor:
    """The greatest value within `radius` pixels a side. On a CPU, max pooling takes several times as long."""
    return _running(torch.maximum, image, radius)


def erode(image: Tensor, radius: int = 1) -> Tensor:
    """The least value within `radius` pixels a side."""
    return _running(torch.minimum, image, radius)


def fill_gaps(image: Tensor, valid: Tensor, background: float = 0.5) -> Tensor:
    """Grow valid pixels `FILL_RADIUS` pixels into the gaps, so that filters meet no false edge there."""
    if valid.all():
        return image
    image, known = image.where(valid, 0), valid.to(image.dtype)
    for _ in range(FILL_RADIUS):
        neighbours = _sum_3x3(known)
        image = image + (1 - known) * _sum_3x3(image) / neighbours.clamp(min=1)
        known = neighbours.clamp(max=1)
    return image + (1 - known) * background


def _running(extreme: Callable[[Tensor, Tensor], Tensor], image: Tensor, radius: int) -> Tensor:
    image, covered = F.pad(image, (radius,) * 4, "replicate"), 1
    while step := min(covered, 2 * radius + 1 - covered):  # the window doubles each time
        image = extreme(image[..., :-step, :], image[..., step:, :])
        image = extreme(image[..., :-step], image[..., step:])
        covered += step
    return image


def _sum_3x3(image: Tensor) -> Tensor:
    padded = F.pad(image, (1, 1, 1, 1))
    rows = padded[..., :-2, :] + padded[..., 1:-1, :] + padded[..., 2:, :]
    return rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]


def _lookup(taps: Tensor, index: Tensor) -> Tensor:
    """`taps[..., index]`, and zero outside them."""
    return F.pad(taps, (1, 1))[..., (index + 1).clamp(0, taps.shape[-1] + 1)]


def _mirrored(index: Tensor, length: int) -> Tensor:
    period = index.new_full((), 2 * length)
    index = index % period
    return torch.minimum(index, period - 1 - index)


def _windows(image: Tensor, axis: int, span: int, step: int) -> Tensor:
    """Split `axis` in two: a window for every `step` pixels, and the `span` pixels centred on those."""
    length = image.shape[axis]
    blocks = (length + step - 1) // step
    starts = torch.arange(blocks, device=image.device) * step - (span - step) // 2
    index = _mirrored(starts[:, None] + torch.arange(span, device=image.device), length).flatten()
    # Each is several times faster than the other along its own axis.
    taken = image.gather(-1, index.expand(*image.shape[:-1], -1)) if axis == -1 else image.index_select(axis, index)
    return taken.unflatten(axis, (blocks, span))


def _multiply_rows(matrix: Tensor, image: Tensor, step: int) -> Tensor:
    """Slide `matrix` down the image, `step` rows at a time."""
    produced, span = matrix.shape[-2:]
    result = matrix.unsqueeze(-3) @ _windows(image, -2, span, step)
    return result.flatten(-3, -2).narrow(-2, 0, image.shape[-2] * produced // step)


def _multiply_columns(matrix: Tensor, image: Tensor, step: int) -> Tensor:
    """The same across the image."""
    produced, span = matrix.shape[-2:]
    result = _windows(image, -1, span, step).flatten(-3, -2) @ matrix.mT
    return result.reshape(*image.shape[:-1], -1).narrow(-1, 0, image.shape[-1] * produced // step)
