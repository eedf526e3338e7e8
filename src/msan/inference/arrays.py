"""Arrays to arrays, by the same plan as files. A Dask array stays lazy."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from uuid import uuid4

import numpy as np

from msan import threads
from msan.calibration import Calibrator
from msan.errors import MsanError
from msan.inference.array_guide import ArrayGuide
from msan.inference.plan import Plan, Task
from msan.inference.settings import Settings
from msan.options import Reading
from msan.progress import OnProgress, share
from msan.raster import Array, ArrayReader, Band, Box, Scene, Storage

log = logging.getLogger(__name__)

FEW_BANDS = 16  # a last axis as short as this, after two longer ones, is surely the bands


@dataclass(frozen=True)
class Arrays:
    reading: Reading
    calibrator: Calibrator
    settings: Settings
    progress: OnProgress
    guide: ArrayGuide | None = None

    def plain(self, array: Array) -> Array:
        """Axes are ([date,] [band,] row, column)."""
        if not 2 <= array.ndim <= 4:
            raise MsanError(f"An array is ([date,] [band,] row, column), so it cannot have the shape {array.shape}.")
        if array.ndim > 2 and array.shape[-1] <= FEW_BANDS < min(array.shape[-3:-1]):
            raise MsanError(f"The shape {array.shape} looks like bands last. Move them: np.moveaxis(array, -1, -3).")
        cube = array[(None,) * (4 - array.ndim)]
        result, _ = self.enlarged(cube, [Band(array.dtype)] * cube.shape[1])
        result = result[(0,) * (4 - array.ndim)]
        if np.ma.isMaskedArray(array):
            result.fill_value = array.fill_value
        return result

    def enlarged(self, array: Array, declared: Sequence[Band]) -> tuple[Array, list[Band]]:
        """A (date, band, row, column) array, with one calibration for all dates, and what its bands were taken for."""
        if not array.size:
            raise MsanError(f"The array is empty: its shape is {array.shape}.")
        reader = ArrayReader(array, declared, self.reading)
        if self.guide:
            self.guide.check(array)
        scene = _scene(reader, self.guide)
        plan = Plan(self.settings, scene, self.calibrator(scene))
        for decision in plan.decisions:
            log.info("%s", decision)
        if not isinstance(array, np.ndarray):
            return self._lazily(array, reader, plan), reader.bands

        plan, box = plan.placed(), reader.grid.box
        result = _blank(array, box.enlarged(plan.scale))
        for date, block in enumerate(array):
            advance = share(self.progress, "upscaling", date, len(array), "")
            scene = _scene(reader.holding(block, box), self.guide and self.guide.of_date(date))
            for fraction in _fill(result[date], plan, scene, box, in_threads=True):
                advance(fraction)
        return result, reader.bands

    def _lazily(self, array: Array, reader: ArrayReader, plan: Plan) -> Array:
        from dask import delayed
        from dask.array import map_blocks
        from dask.array.overlap import ensure_minimum_chunksize, overlap

        # A tile to a chunk, since results are up to 16 times larger.
        side, halos = plan.full_tile_side // plan.scale, [min(plan.halo, length) for length in array.shape[2:]]
        chunks = array.rechunk((1, -1, side, side)).chunks
        chunks = (*chunks[:2], *map(ensure_minimum_chunksize, halos, chunks[2:]))
        padded = overlap(array.rechunk(chunks), {2: halos[0], 3: halos[1]}, "none")
        empty = reader.holding(np.empty(0), reader.grid.box)
        guide = self.guide and self.guide.holding(np.empty(0), self.guide.reader.grid.box)
        block = _Block(replace(plan, scene=_scene(empty, guide)), empty, guide, chunks)
        guides = [self.guide.blocks(chunks[2:], plan.halo)] if self.guide else []
        fine = (*chunks[:2], *(tuple(length * plan.scale for length in axis) for axis in chunks[2:]))
        name = f"msan-{uuid4().hex}"
        # As a task of its own, the model reaches each worker once, and not with every chunk.
        shared = delayed(block, name=f"plan-{name}", traverse=False)
        return map_blocks(_enlarge_chunk, padded, shared, *guides, chunks=fine, meta=padded._meta, name=name)


@dataclass(frozen=True, eq=False)
class _Block:
    """Enlarges one chunk, which comes with its halo."""

    plan: Plan
    reader: ArrayReader
    guide: ArrayGuide | None
    chunks: tuple[tuple[int, ...], ...]

    def __call__(self, values: np.ndarray, *guides: np.ndarray, block_id: Any) -> np.ndarray:
        places = list(zip(self.chunks[2:], block_id[2:], strict=True))
        box = Box(*(sum(lengths[: n + end]) for end in (0, 1) for lengths, n in places))
        reader = self.reader.holding(values[0], box.grown(self.plan.halo) & self.reader.extent)
        result = _blank(values, box.enlarged(self.plan.scale))
        guide = self.guide and self.guide.holding(guides[0][0], self.guide.window(box.grown(self.plan.halo)))
        list(_fill(result[0], self.plan.placed(), _scene(reader, guide), box, in_threads=False))
        return result


def _enlarge_chunk(values: np.ndarray, block: _Block, *guides: np.ndarray, block_id: Any = None) -> np.ndarray:
    return block(values, *guides, block_id=block_id)


def _scene(reader: ArrayReader, guide: ArrayGuide | None) -> Scene:
    return replace(Scene.of(reader, reader.name, reader.notes), guides=[guide.on(reader.grid)] if guide else [])


def _blank(like: np.ndarray, box: Box) -> np.ndarray:
    """With the same dates, bands and type, over `box`."""
    values = np.empty((*like.shape[:2], *box.shape), like.dtype)
    return np.ma.masked_array(values, np.zeros(values.shape, bool)) if np.ma.isMaskedArray(like) else values


def _fill(result: np.ndarray, plan: Plan, scene: Scene, box: Box, in_threads: bool) -> Iterator[float]:
    """Put the enlargement of `box` into `result`, yielding the fraction done."""
    plan, whole, done = replace(plan, scene=scene), box.enlarged(plan.scale), 0

    def store(task: Task) -> int:
        tile, bands, pixels, *_ = task()
        # Band by band, since unlike a file's they need not share a type or a nodata value.
        for plane, band in enumerate(bands):
            stored, shown = Storage([scene.bands[band]]).store(pixels.cut([plane]), [0]).cut(0)
            if np.ma.isMaskedArray(result):
                stored = np.ma.masked_array(stored, ~shown)
            elif scene.bands[band].mask and result.dtype.kind == "f":
                stored = np.where(shown, stored, np.nan)
            result[band][tile.within(whole)] = stored
        return pixels.values.size

    tasks = (partial(store, task) for task in plan.tasks(whole))
    for size in threads.run(tasks, plan.tiles_at_once(whole) if in_threads else 1):
        done += size
        yield done / result.size
