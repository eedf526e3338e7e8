"""Put finer readers on a coarser one's grid, subdivided a whole number of times."""

import operator
from collections import defaultdict
from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

from msan.raster.grid import Box, Grid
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
    area: Box  # the layer's pixels that they all cover


def guides_for(grid: Grid, readers: Iterable[Reader]) -> list[Guides]:
    """From those readers that are finer than `grid` and reach it: one set for each ratio, finest first."""
    by_ratio: dict[int, list[Guides]] = defaultdict(list)
    for reader in readers:
        if placed := subdividing(grid, reader, Resampling.between(reader.grid, grid)):
            by_ratio[placed.ratio].append(placed)
    return [_stacked(by_ratio[ratio]) for ratio in sorted(by_ratio, reverse=True)]


def _stacked(alike: list[Guides]) -> Guides:
    bands = [StackedBand(each.reader, n, band) for each in alike for n, band in enumerate(each.reader.bands)]
    reader = StackReader.aligned(alike[0].reader.grid, [member for member in bands if member.band.role == "imagery"])
    return Guides(reader, alike[0].ratio, reduce(operator.and_, (each.area for each in alike)))


def subdividing(grid: Grid, reader: Reader, coarse: Resampling | None) -> Guides | None:
    """`coarse` says where `grid` lies on the reader. None unless that is finer imagery of the same ground."""
    if not coarse or all(band.role != "imagery" for band in reader.bands):
        return None
    top, left, row_step, column_step = coarse
    if not (ratio := max((r for r in RATIOS if r * (1 - SHORTFALL) <= min(row_step, column_step)), default=0)):
        return None
    fine = Resampling(top, left, row_step / ratio, column_step / ratio)
    placed = ResampledReader(reader, grid.cropped(grid.box, ratio), fine)
    area = placed.extent.filled(ratio) & grid.box
    return Guides(placed, ratio, area) if area.area else None
