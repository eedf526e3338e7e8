"""From one grid to a parallel one, whose pixels may be offset by a fraction or of another size."""

import math
from typing import NamedTuple

import numpy as np

from msan.raster.grid import ALIGNMENT, Box, Grid, Placement

LANCZOS_RADIUS = 4
ROWS_AT_ONCE = 64
TIE = 1e-6  # a centre on the edge between two pixels takes the same one in every tile


class Resampling(NamedTuple):
    """Where a destination grid lies on a source grid, in the source's pixels."""

    top: float = 0
    left: float = 0
    row_step: float = 1
    column_step: float = 1

    @classmethod
    def between(cls, src: Grid, dst: Grid) -> "Resampling | None":
        """None unless they are parallel. Grids without a transform are taken to show the same ground."""
        if not (src.transform or dst.transform):
            return cls(0, 0, src.height / dst.height, src.width / dst.width)
        if not (measured := src.offsets_and_sizes(dst)):
            return None
        return cls(*measured)

    @classmethod
    def to_output(cls, placement: Placement, factor: int, scale: int) -> "Resampling":
        """From a layer enlarged `factor` times, to its scene's grid enlarged `scale` times."""
        height, width = placement.pixel_size
        corner = -placement.top * factor / height, -placement.left * factor / width
        return cls(*corner, factor / (height * scale), factor / (width * scale))

    @property
    def is_whole(self) -> bool:
        """Whether the pixels coincide, so that they need only be cut out."""
        return self[2:] == (1, 1) and all(abs(edge - round(edge)) <= ALIGNMENT for edge in self[:2])

    def src_window(self, dst_window: Box) -> Box:
        """All that the values of `dst_window` depend on."""
        if self.is_whole:
            return dst_window.shifted(round(self.top), round(self.left))
        rows, columns = self._centres(dst_window)
        radius = math.ceil(LANCZOS_RADIUS * max(1, *self[2:])) + 1
        return Box(*map(math.floor, (rows[0], columns[0], rows[-1] + 1, columns[-1] + 1))).grown(radius)

    def nearest(self, array: np.ndarray, src_window: Box, dst_window: Box) -> np.ndarray:
        """`array` covers `src_window`. Beyond that its edge is repeated."""
        if self.is_whole and (window := self.src_window(dst_window)) & src_window == window:
            return array[window.within(src_window)]
        for axis, centres, start in zip((-2, -1), self._centres(dst_window), src_window, strict=False):
            array = array.take(np.floor(centres + TIE).astype(int) - start, axis, mode="clip")
        return array

    def lanczos(self, array: np.ndarray, src_window: Box, dst_window: Box) -> np.ndarray:
        """The same for floats, antialiased where the destination is coarser."""
        if self.is_whole:
            return self.nearest(array, src_window, dst_window)
        for centres, start, step in zip(self._centres(dst_window), src_window, self[2:], strict=False):
            array = _along_rows(array, centres - start - 0.5, max(1, step)).mT
        return np.ascontiguousarray(array)

    def within_range(self, array: np.ndarray, src_window: Box, dst_window: Box) -> np.ndarray:
        """Lanczos, held within the range of the 3 x 3 nearest values so that it cannot ring."""
        if self.is_whole:
            return self.nearest(array, src_window, dst_window)
        limits = (self.nearest(among_3x3(pick, array), src_window, dst_window) for pick in (np.minimum, np.maximum))
        return self.lanczos(array, src_window, dst_window).clip(*limits)

    def _centres(self, dst_window: Box) -> list[np.ndarray]:
        axes = zip(self[:2], self[2:], dst_window.ranges, strict=True)
        return [corner + step * (np.arange(*ends) + 0.5) for corner, step, ends in axes]


def among_3x3(pick: np.ufunc, array: np.ndarray) -> np.ndarray:
    padded = np.pad(array, [(0, 0)] * (array.ndim - 2) + [(1, 1)] * 2, "edge")
    rows = pick(pick(padded[..., :-2, :], padded[..., 2:, :]), padded[..., 1:-1, :])
    return pick(pick(rows[..., :-2], rows[..., 2:]), rows[..., 1:-1])


def _along_rows(array: np.ndarray, positions: np.ndarray, width: float) -> np.ndarray:
    """`positions` count from the first row's centre, and the kernel is `width` times its usual size."""
    last, radius, blocks = array.shape[-2] - 1, LANCZOS_RADIUS * width, []
    for start in range(0, len(positions), ROWS_AT_ONCE):
        some = positions[start : start + ROWS_AT_ONCE].clip(0, last)
        first, end = max(0, math.ceil(some[0] - radius)), min(last, math.floor(some[-1] + radius)) + 1
        distance = (np.arange(first, end) - some[:, None]) / width
        weights = np.sinc(distance) * np.sinc(distance / LANCZOS_RADIUS) * (np.abs(distance) < LANCZOS_RADIUS)
        blocks.append((weights / weights.sum(1, keepdims=True)).astype(array.dtype) @ array[..., first:end, :])
    return np.concatenate(blocks, -2)
