"""A reader with some of its ground hidden."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from msan.raster.grid import Box
from msan.raster.masks import Mask
from msan.raster.reader import Pixels, Reader


class MaskedReader(Reader):
    def __init__(self, source: Reader, masks: Sequence[Mask], label: str | None = None) -> None:
        """With a `label`, its bands declare a mask of that name. They need one unless a nodata value marks gaps."""
        self.grid, self._source, self._masks, self._label = source.grid, source, masks, label
        self.bands = [replace(band, mask=f"{band.mask or ''}{label}") if label else band for band in source.bands]

    @property
    def extent(self) -> Box:
        return self._source.extent

    def read(self, window: Box, bands: Sequence[int]) -> Pixels:
        hidden = np.any([mask.hides(self.grid, window) for mask in self._masks], axis=0)
        pixels = Pixels.blank(len(bands), window, self.dtype)
        if not hidden.all():  # only the box around what is shown is read
            rows, columns = (np.flatnonzero(~hidden.all(axis)).tolist() for axis in (1, 0))
            shown = Box(rows[0], columns[0], rows[-1] + 1, columns[-1] + 1).shifted(window.top, window.left)
            pixels.paste(shown.within(window), self._source.read(shown, bands))
        return pixels.hiding(hidden)

    def narrowed(self, window: Box) -> "MaskedReader":
        return MaskedReader(self._source.narrowed(window), self._masks, self._label)
