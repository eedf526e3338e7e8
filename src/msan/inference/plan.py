"""One scene's enlargement, as independent tasks."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from msan.calibration import BandCalibration, findings
from msan.inference.request import Request
from msan.inference.tile import Enlarger, groups_with_outputs, repeat
from msan.model import Precision, ready_model
from msan.raster import Box, Layer, Pixels, Scene, Storage
from msan.raster.write import BLOCK

# Output pixels a side, by scale: about 350 input pixels, and a whole number of the file's blocks.
# Larger ones are a few percent quicker, but take two cores past 1.5 GB.
TILES = {2: 768, 3: 1024, 4: 1280}
GPU_TILES = 3  # a GPU takes this many a side at once, which fills it as a batch would and wastes less on halos
TILE_BYTES = 2**26  # of input, so that hundreds of bands get smaller tiles


class Result(NamedTuple):
    """Some bands of one tile of the output."""

    box: Box
    bands: list[int]
    pixels: Pixels
    error: np.ndarray | None = None
    mask: np.ndarray | None = None


Task = Callable[[], Result]


@dataclass(frozen=True)
class Plan:
    request: Request
    scene: Scene
    calibration: dict[int, BandCalibration]

    @property
    def scale(self) -> int:
        return self.request.scale

    @property
    def decisions(self) -> list[str]:
        return self.scene.notes + findings(self.scene, self.calibration, self.scale, self.request.reading)

    def placed(self, device: str | None, precision: Precision) -> "Plan":
        """With its model on a device of this machine."""
        return replace(
            self, request=replace(self.request, model=ready_model(self.request.model, None, device, precision))
        )

    @property
    def tile_side(self) -> int:
        """In output pixels."""
        if self.request.tile:
            return self.request.tile * self.scale
        storage = Storage(self.scene.bands)
        side = math.isqrt(TILE_BYTES // (len(storage.bands) * storage.dtype.itemsize))
        usual = TILES[self.scale] * (1 if self.request.model.device.type == "cpu" else GPU_TILES)
        return min(usual, math.ceil(side * self.scale / BLOCK) * BLOCK)

    @property
    def halo(self) -> int:
        return max((enlarger.halo for layer in self._enlargers for enlarger, *_ in layer), default=0)

    def tasks(self, box: Box, with_mask: bool = False) -> Iterator[Task]:
        """For a box of the output. Reading happens here, so the tasks touch no file and can run on any thread."""
        for tile in box.tiles(self.tile_side):
            for layer, enlargers in zip(self.scene.layers, self._enlargers, strict=True):
                yield from self._layer_tasks(tile, layer, enlargers, with_mask)

    def preview(self, box: Box, bands: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """Some imagery bands over a small box of the output, and their expected error. NaN where there is none."""
        planes = np.full((2, len(bands), *box.shape), np.nan)
        for layer, enlargers in zip(self.scene.layers, self._enlargers, strict=True):
            needed = [entry for entry in enlargers if any(layer.positions[n] in bands for n in entry[1][entry[2]])]
            for task in self._layer_tasks(box, layer, needed, with_mask=False):
                _, done, (values, valid), error, _ = task()
                for slot, n in ((slot, done.index(band)) for slot, band in enumerate(bands) if band in done):
                    planes[0, slot] = np.where(valid[n], values[n], np.nan)
                    planes[1, slot] = np.nan if error is None else error[n]
        return planes[0], planes[1]

    def bicubic(self) -> "Plan":
        """The same, without the model."""
        plain = {position: band.model_copy(update={"strength": 0}) for position, band in self.calibration.items()}
        return replace(self, calibration=plain)

    @cached_property
    def _enlargers(self) -> list[list[tuple[Enlarger, list[int], slice]]]:
        request = self.request

        def enlarger(layer: Layer, group: list[int]) -> Enlarger:
            bands = [self.calibration[layer.positions[band]] for band in group]
            return Enlarger(request.model, bands, self.scale * layer.ratio, request.reading, request.with_error)

        return [
            [(enlarger(layer, group), group, new) for group, new in groups_with_outputs(layer.raster.imagery)]
            for layer in self.scene.layers
        ]

    def _layer_tasks(
        self, box: Box, layer: Layer, enlargers: list[tuple[Enlarger, list[int], slice]], with_mask: bool
    ) -> Iterator[Task]:
        raster, factor = layer.raster, self.scale * layer.ratio
        wanted = box.shifted(layer.area.top * self.scale, layer.area.left * self.scale)
        held = wanted.reduced(factor).grown(self.halo) & raster.box
        values, valid = raster.read(held, range(len(raster.bands)))

        def enlarge(enlarger: Enlarger, group: list[int], new: slice) -> Result:
            whole, error = enlarger(Pixels(values[group], valid[group]), held, wanted)
            pixels = Pixels(whole.values[new], whole.valid[new])
            error = None if error is None else np.where(pixels.valid, error[new], np.nan)
            return Result(box, [layer.positions[band] for band in group[new]], pixels, error)

        def copy(bands: list[int]) -> Result:
            pixels = Pixels(*(repeat(array[bands], held, wanted, factor) for array in (values, valid)))
            result = Result(box, [layer.positions[band] for band in bands], pixels)
            if not with_mask:
                return result
            shown = np.max(valid[[band.role != "alpha" for band in raster.bands]], axis=0)
            return result._replace(mask=repeat(shown, held, wanted, factor))

        yield from (partial(enlarge, *arguments) for arguments in enlargers)
        if (others := sorted(set(range(len(values))) - set(raster.imagery))) or with_mask:
            yield partial(copy, others)
