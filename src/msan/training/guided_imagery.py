"""Imagery whose cells come with the finer bands of the same ground."""

from collections.abc import Sequence

import numpy as np

from msan.calibration import Calibrator, standardised
from msan.errors import MsanError
from msan.raster import Guides, Scene
from msan.sensor import SCALES
from msan.training.imagery import Chunk, Image, Imagery

WITH_GUIDES = 0.55  # the share of draws from bands that have finer ones, when others are drawn too


class GuidedImagery(Imagery):
    CELL = 192

    def __init__(self, scenes: Sequence[Scene], calibrator: Calibrator, group_size: int, any_layer: bool) -> None:
        """With `any_layer`, bands without finer ones are drawn too, to guide one another."""
        self._any_layer = any_layer
        super().__init__(scenes, calibrator, group_size, self.CELL)
        has_guides = np.array([_guides_of(image) is not None for image in self._images])
        if not has_guides.all():
            self._shares[has_guides] *= WITH_GUIDES / self._shares[has_guides].sum()
            self._shares[~has_guides] *= (1 - WITH_GUIDES) / self._shares[~has_guides].sum()

    def _wanted(self, images: list[Image]) -> list[Image]:
        if not (guided := [image for image in images if _guides_of(image)]):
            raise MsanError(
                "The guided recipe learns from bands that have others two to four times finer. "
                "Give a product, or pass --stack or --guide."
            )
        return [x for x in images if x in guided or (self._any_layer and len(x.layer.imagery) > 1)]

    def _read_cell(self, cell: int, group: tuple[int, ...]) -> Chunk | None:
        image, box = self._locate(cell)
        if not (chunk := super()._read_cell(cell, group)) or not (guides := _guides_of(image)):
            return chunk
        pixels = guides.reader.read(box.enlarged(guides.ratio), range(len(guides.reader.bands)))
        covered = pixels.valid[:, :: guides.ratio, :: guides.ratio].all(0)
        planes = standardised(pixels.cut(None)).values[0]
        return chunk._replace(guides=planes, valid=chunk.valid & chunk.valid.new_tensor(covered))


def _guides_of(image: Image) -> Guides | None:
    return next((each for each in image.scene.finer_than(image.layer) if each.ratio in SCALES), None)
