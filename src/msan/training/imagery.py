"""Imagery of any size as cells that are read when needed. Some are kept aside to judge the model."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
from torch import Tensor

from msan.calibration import BandCalibration, Calibrator, as_tensors, levels, normalise
from msan.errors import MsanError
from msan.model import band_groups
from msan.raster import Box, Layer, Scene
from msan.training.recipe import MIN_PATCH

log = logging.getLogger(__name__)

POOL = 96  # cells in memory
KEPT_ASIDE, KEEP_ONE_IN = 32, 10  # so many cells, or a tenth if that is fewer
MIN_VALID = 0.25
SURVEY = 2_000  # cells to look through for valid ones
DRAW_TRIES = 200
MIN_CELLS = 8  # that small imagery is cut into
SMALL_IMAGES = 0.25  # the share of the imagery that may be smaller than a patch, and is padded


class Chunk(NamedTuple):
    """One group of bands of a cell, as networks take them."""

    pixels: Tensor
    valid: Tensor
    bands: list[BandCalibration]
    guides: Tensor | None = None  # finer planes of the same ground


@dataclass(frozen=True, eq=False)
class Image:
    scene: Scene
    layer: Layer

    @property
    def box(self) -> Box:
        return self.layer.area


class Imagery:
    """What `draw` returns depends on its seed alone, so an interrupted run can repeat it."""

    CELL = 256  # pixels a side

    def __init__(
        self, scenes: Sequence[Scene], calibrator: Calibrator, group_size: int, patch: int, keep_aside: bool = True
    ) -> None:
        """`group_size` is how many bands the network takes."""
        self.calibrator, self.group_size = calibrator, group_size
        images = [Image(scene, layer) for scene in scenes for layer in scene.layers if layer.imagery]
        self._images = [image for image in self._wanted(images) if min(image.box.shape) >= MIN_PATCH]
        if not self._images:
            raise _too_little()
        self._lay_cells(patch, keep_aside)
        self._excluded: set[int] = set()
        self._read = lru_cache(POOL)(self._read_cell)
        self.draw = lru_cache(POOL)(self._draw)

        count = min(KEPT_ASIDE, math.ceil(self._ends[-1] / KEEP_ONE_IN)) if keep_aside else 0
        usable = self._survey(count + 1)
        if len(usable) <= keep_aside:
            raise _too_little()
        aside = usable[: count if len(usable) > count else math.ceil(len(usable) / KEEP_ONE_IN)]
        self.kept_aside = [chunk for _, chunk in aside]
        self._spare = usable[-1][1]  # for imagery so sparse that a draw finds nothing
        self._excluded.update(cell for cell, _ in aside)

    def _wanted(self, images: list[Image]) -> list[Image]:
        return images

    def _lay_cells(self, patch: int, keep_aside: bool) -> None:
        areas = np.array([image.box.area for image in self._images])
        sides = [min(image.box.shape) for image in self._images]
        # Small imagery gets small cells and patches, so that there is still something to keep aside.
        room = max(MIN_PATCH, math.isqrt(areas.sum() // MIN_CELLS)) if keep_aside else max(patch, self.CELL)
        self.side = min(int(np.quantile(sides, SMALL_IMAGES, weights=areas, method="inverted_cdf")), room)
        cell = min(max(self.CELL, patch), room)
        self._shapes = [[max(1, side // cell) for side in image.box.shape] for image in self._images]
        counts = np.prod(self._shapes, axis=1)
        self._ends = counts.cumsum()
        # A folder's share grows with the root of its size, so a small one of another kind still counts.
        folders = [PurePath(image.scene.source.path).parent for image in self._images]
        totals: Counter[PurePath] = Counter()
        for folder, count in zip(folders, counts, strict=True):
            totals[folder] += count
        weights = counts / np.sqrt([totals[folder] for folder in folders])
        self._shares = weights / weights.sum()

    def _survey(self, count: int) -> list[tuple[int, Chunk]]:
        """Usable cells from all over, the same whatever the run's seed."""
        rng = np.random.default_rng(0)
        usable = []
        for cell in rng.choice(self._ends[-1], min(SURVEY, self._ends[-1]), replace=False).tolist():
            if chunk := self._chunk(cell, rng, False):
                usable.append((cell, chunk))
                if len(usable) == count:
                    break
        return usable

    def _draw(self, seed: int, number: int, any_bands: bool) -> Chunk:
        rng = np.random.default_rng([seed, number])
        for _ in range(DRAW_TRIES):
            image = rng.choice(len(self._images), p=self._shares)
            cell = int(self._ends[image] - 1 - rng.integers(math.prod(self._shapes[image])))
            if chunk := self._chunk(cell, rng, any_bands):
                return chunk
        return self._spare

    def _chunk(self, cell: int, rng: np.random.Generator, any_bands: bool) -> Chunk | None:
        bands = self._locate(cell)[0].layer.imagery
        groups = band_groups(bands, self.group_size)
        group = groups[rng.integers(len(groups))].inputs
        if any_bands and len(bands) > self.group_size:
            group = sorted(rng.choice(bands, self.group_size, replace=False).tolist())
        return None if cell in self._excluded else self._read(cell, tuple(group))

    def _locate(self, cell: int) -> tuple[Image, Box]:
        index = int(np.searchsorted(self._ends, cell, side="right"))
        image, (rows, columns) = self._images[index], self._shapes[index]
        row, column = divmod(int(self._ends[index]) - 1 - cell, columns)
        height, width = image.box.shape
        corners = [(height * (row + n) // rows, width * (column + n) // columns) for n in (0, 1)]
        return image, Box(*corners[0], *corners[1]).shifted(image.box.top, image.box.left)

    def _read_cell(self, cell: int, group: tuple[int, ...]) -> Chunk | None:
        image, box = self._locate(cell)
        try:
            pixels = image.layer.read(box, group)
            calibration = self.calibrator(image.scene)
        except MsanError as error:
            log.warning("%s Training goes on without that part.", error)
            self._excluded.add(cell)
            return None
        varies = any(np.ptp(values[valid]) for values, valid in zip(*pixels, strict=True) if valid.any())
        if pixels.valid.mean() < MIN_VALID or not varies:
            return None
        bands, (values, valid) = [calibration[position] for position in group], as_tensors(pixels)
        return Chunk(normalise(values, valid, *levels([bands]))[0], valid[0], bands)


def _too_little() -> MsanError:
    return MsanError(
        f"There is too little valid imagery to learn from. It takes at least two areas of {MIN_PATCH} x {MIN_PATCH} "
        "pixels that are not flat, and far more to do any good. Add imagery, or use the bundled model as it is."
    )
