"""One scene's enlargement, as independent tasks."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from msan.calibration import BandCalibration
from msan.inference import local
from msan.inference.tile import Enlarger, groups_with_outputs, repeat
from msan.model import Model
from msan.options import Reading
from msan.raster import Box, Layer, Output, Pixels, Scene, with_tags
from msan.raster.write import BLOCK

# Output pixels a side, by scale: about 400 input pixels, and a whole number of the file's blocks.
TILES = {2: 768, 3: 1280, 4: 1536}
TILE_BYTES = 2**26  # of input, so that hundreds of bands get smaller tiles


class Part(NamedTuple):
    """Some bands of one tile of the output, as they are stored."""

    box: Box
    bands: list[int]
    values: np.ndarray
    error: np.ndarray | None = None
    mask: np.ndarray | None = None


@dataclass(frozen=True)
class Job:
    scene: Scene
    model: Model
    scale: int
    calibration: dict[int, BandCalibration]
    reading: Reading
    output: Output
    error_path: Path | None = None

    def tagged(self, tags: dict[str, str]) -> "Job":
        """With these tags in the output, and in each band how it was treated."""
        bands = list(self.output.bands)
        for position, entry in self.calibration.items():
            used = {
                "MSAN_BLUR": f"{entry.blur_to_undo(self.scale, self.reading):.3f}",
                "MSAN_NOISE": f"{entry.noise_in_data_units:.4g}",
                "MSAN_STRENGTH": f"{entry.strength:.2f}",
            }
            bands[position] = replace(bands[position], tags=with_tags(bands[position].tags, used))
        return replace(self, output=replace(self.output, bands=bands, tags=with_tags(self.output.tags, tags)))

    def check_space(self) -> None:
        for output in filter(None, (self.output, self._errors)):
            output.check_space(fmean(band.valid_share for band in self.calibration.values()))

    def run(self, tile: int | None, advance: Callable[[float], None]) -> None:
        whole = self.output.grid.box
        size = tile * self.scale if tile else self._default_tile
        error_band = {position: n for n, position in enumerate(sorted(self.calibration))}
        with ExitStack() as stack:
            writer = stack.enter_context(self.output.writing())
            errors = self._errors and stack.enter_context(self._errors.writing())
            tiles = whole.reduced(size).area
            done = 0
            for part in stack.enter_context(closing(local.run(self._tasks(size), tiles))):
                if part.bands:
                    writer.write(part.box, part.bands, part.values)
                if part.mask is not None:
                    writer.write_mask(part.box, part.mask)
                if errors and part.error is not None:
                    errors.write(part.box, [error_band[position] for position in part.bands], part.error)
                done += part.values.size
                advance(done / (whole.area * len(self.output.bands)))

    @property
    def _default_tile(self) -> int:
        side = math.isqrt(TILE_BYTES // (len(self.output.bands) * self.output.dtype.itemsize))
        return min(TILES[self.scale], math.ceil(side * self.scale / BLOCK) * BLOCK)

    @cached_property
    def _errors(self) -> Output | None:
        bands = [self.output.bands[position].as_error() for position in sorted(self.calibration)]
        return replace(self.output, path=self.error_path, bands=bands, options={}) if self.error_path else None

    def _tasks(self, size: int) -> Iterator[Callable[[], Part]]:
        """Reading happens here, so the tasks themselves touch no file and can run on any thread."""
        for box in self.output.grid.box.tiles(size):
            for layer, enlargers in zip(self.scene.layers, self._enlargers, strict=True):
                yield from self._layer_tasks(box, layer, enlargers)

    @cached_property
    def _enlargers(self) -> list[list[tuple[Enlarger, list[int], slice]]]:
        def enlarger(layer: Layer, group: list[int]) -> Enlarger:
            bands = [self.calibration[layer.positions[band]] for band in group]
            return Enlarger(self.model, bands, self.scale * layer.ratio, self.reading, bool(self.error_path))

        return [
            [(enlarger(layer, group), group, new) for group, new in groups_with_outputs(layer.raster.imagery)]
            for layer in self.scene.layers
        ]

    def _layer_tasks(
        self, box: Box, layer: Layer, enlargers: list[tuple[Enlarger, list[int], slice]]
    ) -> Iterator[Callable[[], Part]]:
        raster, factor = layer.raster, self.scale * layer.ratio
        wanted = box.shifted(layer.area.top * self.scale, layer.area.left * self.scale)
        held = wanted.reduced(factor).grown(max((enlarger.halo for enlarger, *_ in enlargers), default=0)) & raster.box
        values, valid = raster.read(held, range(len(raster.bands)))

        def enlarge(enlarger: Enlarger, group: list[int], new: slice) -> Part:
            pixels, error = enlarger(Pixels(values[group], valid[group]), held, wanted)
            stored = self.output.encode(Pixels(pixels.values[new], pixels.valid[new]))
            error = None if error is None else np.where(pixels.valid[new], error[new], np.nan)
            return Part(box, [layer.positions[band] for band in group[new]], stored, error)

        def copy(bands: list[int]) -> Part:
            pixels = Pixels(*(repeat(array[bands], held, wanted, factor) for array in (values, valid)))
            part = Part(box, [layer.positions[band] for band in bands], self.output.encode(pixels))
            if not self.output.has_mask:
                return part
            shown = np.max(valid[[band.role != "alpha" for band in raster.bands]], axis=0)
            return part._replace(mask=repeat(shown, held, wanted, factor))

        yield from (partial(enlarge, *arguments) for arguments in enlargers)
        if (others := sorted(set(range(len(values))) - set(raster.imagery))) or self.output.has_mask:
            yield partial(copy, others)
