"""Bands on one grid, wherever they are stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from msan.raster.bands import Band
from msan.raster.file import File, Pixels, sample_boxes
from msan.raster.grid import Box


class Piece(NamedTuple):
    file: File
    box: Box  # where the file lies in the raster
    bands: dict[int, int]  # the raster's band to the file's
    lends: bool = False  # a neighbour in a mosaic, whose gaps hide nothing beneath them


@dataclass(frozen=True, eq=False)
class Raster:
    """Later pieces lie on top of earlier ones."""

    box: Box
    bands: list[Band]
    pieces: list[Piece]

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(*{band.dtype for band in self.bands})

    @property
    def imagery(self) -> list[int]:
        return [n for n, band in enumerate(self.bands) if band.role == "imagery"]

    def read(self, box: Box, bands: Sequence[int]) -> Pixels:
        values = np.zeros((len(bands), *box.shape), self.dtype)
        valid = np.zeros(values.shape, bool)
        for piece in self.pieces:
            part = box & piece.box
            if not part.area or not (planes := [n for n, band in enumerate(bands) if band in piece.bands]):
                continue
            pixels = piece.file.read(part.relative_to(piece.box), [piece.bands[bands[n]] for n in planes])
            for plane, new_values, new_valid in zip(planes, *pixels, strict=True):
                where = new_valid if piece.lends else True
                np.copyto(values[plane][part.within(box)], new_values, where=where)
                np.copyto(valid[plane][part.within(box)], new_valid, where=where)
        return Pixels(values, valid)

    def sample(self, bands: Sequence[int]) -> Pixels:
        """A fixed, bounded sample of the whole raster, as (window, band, row, column) arrays."""
        return Pixels.stacked(self.read(box, bands) for box in sample_boxes(self.box, len(bands)))
