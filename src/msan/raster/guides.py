"""Put finer readers on a coarser one's grid, subdivided a whole number of times."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from msan.raster.grid import Grid
from msan.raster.reader import Reader
from msan.raster.readers.resampled import ResampledReader
from msan.raster.readers.stack import StackedBand, StackReader
from msan.raster.resampling import Resampling

RATIOS = (2, 3, 4, 6)
# A guide takes the largest ratio that it falls short of by no more than this share.
SHORTFALL = 0.15


class Guides(NamedTuple):
    """Imagery bands on a layer's grid, `ratio` times finer. The reader reads any window."""

    reader: Reader
    ratio: int


def guides_for(grid: Grid, readers: Iterable[Reader]) -> list[Guides]:
    """From those readers that are finer than `grid` and reach it: one set for each ratio, finest first."""
    members: dict[int, list[StackedBand]] = defaultdict(list)
    for reader in readers:
        if placed := _subdividing(grid, reader):
            imagery = [(n, band) for n, band in enumerate(placed.reader.bands) if band.role == "imagery"]
            members[placed.ratio] += [StackedBand(placed.reader, n, band) for n, band in imagery]
    return [
        Guides(StackReader.aligned(grid.cropped(grid.box, ratio), members[ratio]), ratio)
        for ratio in sorted(members, reverse=True)
        if members[ratio]
    ]


def _subdividing(grid: Grid, reader: Reader) -> Guides | None:
    if not (coarse := Resampling.between(reader.grid, grid)):
        return None
    top, left, row_step, column_step = coarse
    if not (ratio := max((r for r in RATIOS if r * (1 - SHORTFALL) <= min(row_step, column_step)), default=0)):
        return None
    fine = Resampling(top, left, row_step / ratio, column_step / ratio)
    placed = ResampledReader(reader, grid.cropped(grid.box, ratio), fine)
    return Guides(placed, ratio) if (placed.covered & placed.grid.box).area else None
