"""An array that guides another: where it lies on that, and the part of it that each lazy block needs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from msan.errors import MsanError
from msan.options import Reading
from msan.raster import Array, ArrayReader, Band, Box, Grid, Reader, Resampling, subdividing


@dataclass(frozen=True)
class ArrayGuide:
    cube: Array  # (date, band, row, column). A single date serves all
    reader: ArrayReader
    resampling: Resampling  # of the guided array, on this one

    @classmethod
    def of(cls, cube: Array, resampling: Resampling, nodata: float | None, reading: Reading) -> "ArrayGuide":
        own = Reading(nodata=reading.nodata if reading.nodata == "none" else None)
        return cls(cube, ArrayReader(cube, [Band(cube.dtype, nodata=nodata)] * cube.shape[1], own), resampling)

    @classmethod
    def plain(cls, guide: Any, shape: Sequence[int], reading: Reading) -> "ArrayGuide":
        """It shows just the ground of an array of that shape."""
        if not hasattr(guide, "__array_function__") or not 2 <= guide.ndim <= 4 or not guide.size:
            raise MsanError("The guide of an array is an array of the same kind: ([date,] [band,] row, column).")
        steps = (fine / coarse for fine, coarse in zip(guide.shape[-2:], shape[-2:], strict=True))
        return cls.of(guide[(None,) * (4 - guide.ndim)], Resampling(0, 0, *steps), None, reading)

    def check(self, array: Array) -> None:
        if len(self.cube) not in (1, len(array)):
            raise MsanError(
                f"The guide has {len(self.cube)} dates and the array has {len(array)}. Give it one, or as many."
            )
        self.on(Grid(*array.shape[2:]))

    def on(self, grid: Grid) -> Reader:
        if not (placed := subdividing(grid, self.reader, self.resampling)):
            raise MsanError("The guide must be imagery of the array's ground, with pixels of half the size or less.")
        return placed.reader

    def holding(self, block: np.ndarray, window: Box) -> "ArrayGuide":
        """With one date's pixels over a window of its own, and no tie to the rest."""
        return replace(self, cube=None, reader=self.reader.holding(block, window))

    def of_date(self, date: int) -> "ArrayGuide":
        return self.holding(self.cube[date % len(self.cube)], self.reader.grid.box)

    def window(self, box: Box) -> Box:
        """Its pixels that a box of the guided array may need. Where it does not reach, one at its edge."""
        top, left, bottom, right = self.resampling.src_window(box)
        (height, width) = self.reader.grid.box.shape
        top, left = min(max(top, 0), height - 1), min(max(left, 0), width - 1)
        return Box(top, left, min(max(bottom, top + 1), height), min(max(right, left + 1), width))

    def blocks(self, chunks: Sequence[Sequence[int]], halo: int) -> Array:
        """A Dask array with a chunk for each of the guided array's rows and columns of chunks, and its halo."""
        import dask.array

        cube = dask.array.asanyarray(self.cube)
        for axis, lengths in enumerate(chunks):
            edges = np.cumsum([0, *lengths]).tolist()
            boxes = [Box(start, start, end, end).grown(halo) for start, end in pairwise(edges)]
            parts = [cube[(slice(None),) * (2 + axis) + (slice(*self.window(box).ranges[axis]),)] for box in boxes]
            cube = dask.array.concatenate([part.rechunk({2 + axis: -1}) for part in parts], 2 + axis)
        return cube.rechunk({0: 1, 1: -1})
