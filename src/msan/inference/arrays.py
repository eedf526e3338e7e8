"""Arrays to arrays, by the same plan as files. A Dask array stays lazy."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from uuid import uuid4

import numpy as np

from msan.errors import MsanError
from msan.inference import local
from msan.inference.plan import Plan, Task
from msan.inference.request import Request
from msan.memory import reusing_memory
from msan.model import Precision
from msan.progress import OnProgress, share
from msan.raster import Array, Band, Box, Cube, Label, Pixels, Storage

log = logging.getLogger(__name__)

FEW_BANDS = 16


@dataclass(frozen=True)
class Arrays:
    request: Request
    device: str | None  # each block finds these where it is computed
    precision: Precision
    progress: OnProgress

    def __post_init__(self) -> None:
        for option in ("bands", "bounds", "stack", "mosaic"):
            if self.request.reading.get(option):
                raise MsanError(f"`{option}` is for files. Index or join the array instead.")

    def plain(self, array: Array) -> Array:
        """Axes are ([date,] [band,] row, column)."""
        if not 2 <= array.ndim <= 4:
            raise MsanError(f"An array is ([date,] [band,] row, column), so it cannot have the shape {array.shape}.")
        if array.ndim > 2 and array.shape[-1] <= FEW_BANDS < min(array.shape[-3:-1]):
            raise MsanError(f"The shape {array.shape} looks like bands last. Move them: np.moveaxis(array, -1, -3).")
        cube = array[(None,) * (4 - array.ndim)]
        result, _ = self.enlarged(cube, [Label(array.dtype)] * cube.shape[1])
        result = result[(0,) * (4 - array.ndim)]
        if np.ma.isMaskedArray(array):
            result.fill_value = array.fill_value
        return result

    def enlarged(self, array: Array, labels: Sequence[Label]) -> tuple[Array, list[Band]]:
        """A (date, band, row, column) array, with one calibration for all dates, and what its bands were taken for."""
        if not array.size:
            raise MsanError(f"The array is empty: its shape is {array.shape}.")
        cube = Cube(array, labels, self.request.reading)
        plan = Plan(self.request, cube.scene, self.request.calibrator()(cube.scene))
        for decision in plan.decisions:
            log.info("%s", decision)
        if not isinstance(array, np.ndarray):
            return self._lazily(array, cube, plan), cube.bands

        plan, box = plan.placed(self.device, self.precision), cube.grid.box
        result = _blank(array, (*array.shape[:2], *box.enlarged(plan.scale).shape))
        with reusing_memory():
            for date, block in enumerate(array):
                advance = share(self.progress, "upscaling", date, len(array), "")
                for fraction in _fill(result[date], plan, cube.holding(block, box), box, in_threads=True):
                    advance(fraction)
        return result, cube.bands

    def _lazily(self, array: Array, cube: Cube, plan: Plan) -> Array:
        from dask.array.overlap import ensure_minimum_chunksize, overlap

        # A tile to a chunk, since results are up to 16 times larger.
        side, halos = plan.tile_side // plan.scale, [min(plan.halo, length) for length in array.shape[2:]]
        chunks = array.rechunk((1, -1, side, side)).chunks
        chunks = (*chunks[:2], *map(ensure_minimum_chunksize, halos, chunks[2:]))
        padded = overlap(array.rechunk(chunks), {2: halos[0], 3: halos[1]}, "none")
        light = cube.holding(np.empty(0), cube.grid.box)
        block = _Block(replace(plan, scene=light.scene), light, chunks, plan.halo, self.device, self.precision)
        fine = (*chunks[:2], *(tuple(length * plan.scale for length in axis) for axis in chunks[2:]))
        return padded.map_blocks(block, chunks=fine, meta=padded._meta, name=f"msan-{uuid4().hex}")


@dataclass(frozen=True, eq=False)
class _Block:
    """Enlarges one chunk, which comes with its halo."""

    plan: Plan
    cube: Cube
    chunks: tuple[tuple[int, ...], ...]
    halo: int
    device: str | None
    precision: Precision

    def __call__(self, values: np.ndarray, block_id: Any = None) -> np.ndarray:
        places = list(zip(self.chunks[2:], block_id[2:], strict=True))
        box = Box(*(sum(lengths[: n + end]) for end in (0, 1) for lengths, n in places))
        cube = self.cube.holding(values[0], box.grown(self.halo) & self.cube.grid.box)
        result = _blank(values, (*values.shape[:2], *box.enlarged(self.plan.scale).shape))
        with reusing_memory():
            list(_fill(result[0], self.plan.placed(self.device, self.precision), cube, box, in_threads=False))
        return result


def _blank(like: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    values = np.empty(shape, like.dtype)
    return np.ma.masked_array(values, np.zeros(shape, bool)) if np.ma.isMaskedArray(like) else values


def _fill(result: np.ndarray, plan: Plan, cube: Cube, box: Box, in_threads: bool) -> Iterator[float]:
    """Put the enlargement of `box` into `result`, yielding the fraction done."""
    plan, whole, done = replace(plan, scene=cube.scene), box.enlarged(plan.scale), 0

    def store(task: Task) -> int:
        tile, bands, pixels, *_ = task()
        for band, values, valid in zip(bands, *pixels, strict=True):
            # Band by band, since unlike a file's they need not share a type or a nodata value.
            stored = Storage([cube.bands[band]]).encode(Pixels(values, valid))
            result[band][tile.within(whole)] = (
                np.ma.masked_array(stored, ~valid) if np.ma.isMaskedArray(result) else stored
            )
        return pixels.values.size

    tiles = whole.reduced(plan.tile_side).area if in_threads else 1
    for size in local.run((partial(store, task) for task in plan.tasks(whole)), tiles):
        done += size
        yield done / result.size
