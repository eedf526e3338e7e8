"""Part of a reader, so that samples stay within that part."""

from collections.abc import Sequence

from msan.raster.grid import Box
from msan.raster.reader import Pixels, Reader


class WindowReader(Reader):
    def __init__(self, source: Reader, box: Box) -> None:
        self.grid, self.bands, self._source, self._box = source.grid.cropped(box), source.bands, source, box

    @property
    def extent(self) -> Box:
        return self._source.extent.relative_to(self._box)

    def read(self, window: Box, bands: Sequence[int]) -> Pixels:
        return self._source.read(self._in_source(window), bands)

    def narrowed(self, window: Box) -> "WindowReader":
        return WindowReader(self._source.narrowed(self._in_source(window)), self._box)

    def _in_source(self, window: Box) -> Box:
        return window.shifted(self._box.top, self._box.left)
