"""One scene's enlargement, as independent tasks."""

import math
import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import NamedTuple

import numpy as np

from msan import threads
from msan.calibration import Calibration, findings
from msan.inference.enlarger import Enlarged, Enlarger, factor_for
from msan.inference.guided_enlarger import GuidedEnlarger
from msan.inference.settings import Settings
from msan.model import BandGroup, band_groups
from msan.raster import Box, Layer, Pixels, Resampling, Scene, Storage
from msan.raster.write import BLOCK

# Output pixels a side, by scale: about 400 input pixels, and a whole number of the file's blocks.
TILES = {1: 768, 2: 768, 3: 1280, 4: 1536}
PASS_VALUES = 3 * 1536**2  # that one pass may make. More would take two cores past 1.5 GB
GUIDED_TILE = 512  # the guides' pixels a side, for the same reason
GUIDED_BANDS = 8  # of a task, which prepares its guides once for them all
GPU_TILES = 3  # a GPU takes this many a side at once, which fills it as a batch would and wastes less on halos
GPU_WORKERS = 3  # enough to keep it fed
FULL_TILES = 2  # more workers than this share the memory of so many tiles,
MIN_TILE = 256  # down to this many input pixels a side, under which the halo would take over
TILE_BYTES = 2**26  # of input, so that hundreds of bands get smaller tiles


class Result(NamedTuple):
    """Some bands of one tile of the output."""

    box: Box
    bands: list[int]
    pixels: Pixels
    uncertainty: np.ndarray | None = None
    mask: np.ndarray | None = None

    def hiding(self, hidden: np.ndarray) -> "Result":
        uncertainty = None if self.uncertainty is None else np.where(hidden, np.nan, self.uncertainty)
        mask = None if self.mask is None else self.mask & ~hidden
        return self._replace(pixels=self.pixels.hiding(hidden), uncertainty=uncertainty, mask=mask)


Task = Callable[[], Result]


class Pass(NamedTuple):
    """One trip through the network for each tile."""

    layer: Layer
    group: BandGroup
    enlarger: Enlarger | GuidedEnlarger


@dataclass(frozen=True)
class Plan:
    settings: Settings
    scene: Scene
    calibration: Calibration
    is_baseline: bool = False  # plain bicubic, without the model or the limits

    def tasks(self, box: Box, bands: Collection[int] | None = None, with_mask: bool = False) -> Iterator[Task]:
        """For a box of the output. Reading happens here, so the tasks touch no file and can run on any thread."""
        chosen = set(range(len(self.scene.bands)) if bands is None else bands)
        for tile in box.tiles(self.tile_side):
            for layer in self.scene.layers:
                if chosen.intersection(layer.positions):
                    yield from self._layer_tasks(tile, layer, chosen, with_mask)

    def _layer_tasks(self, tile: Box, layer: Layer, bands: set[int], with_mask: bool) -> Iterator[Task]:
        def windows(factor: int) -> tuple[Resampling, Box]:
            """From the layer enlarged by `factor` to the output, and the window of that which the tile needs."""
            resampling = Resampling.to_output(layer.placement, factor, self.scale)
            return resampling, resampling.src_window(tile) & layer.reader.extent.enlarged(factor)

        passes = [each for each in self._passes if each.layer is layer and bands.intersection(each.group.outputs)]
        needed = [windows(x.factor)[1].reduced(x.factor).grown(x.halo) for _, _, x in passes]
        src_window = (
            reduce(operator.or_, needed, layer.placement.covering(tile.reduced(self.scale))) & layer.reader.extent
        )
        source = layer.read(src_window, layer.positions)

        guided = [x for _, _, x in passes if isinstance(x, GuidedEnlarger)]
        if guided:
            guide_window = reduce(operator.or_, (x.guide_window(windows(x.factor)[1]) for x in guided)) & src_window
            reader, ratio, _ = next(each for each in self.scene.finer_than(layer) if each.ratio == guided[0].ratio)
            guides = reader.read(guide_window.enlarged(ratio), range(len(reader.bands)))

        def pixels_of(positions: Sequence[int]) -> Pixels:
            return source.cut([layer.positions.index(position) for position in positions])

        def nearest(array: np.ndarray) -> np.ndarray:
            return windows(1)[0].nearest(array, src_window, tile)

        def enlarge(group: BandGroup, enlarger: Enlarger | GuidedEnlarger) -> Result:
            resampling, window = windows(enlarger.factor)
            if isinstance(enlarger, GuidedEnlarger):
                (values, valid), uncertainty = enlarger(
                    pixels_of(group.inputs), src_window, window, guides, guide_window
                )
            else:
                (values, valid), uncertainty = enlarger(pixels_of(group.inputs), src_window, window)
            pixels = Pixels(resampling.within_range(values, window, tile), resampling.nearest(valid, window, tile))
            if any(layer.bands[position].special_values for position in group.outputs):  # gaps keep their values
                np.copyto(pixels.values, nearest(pixels_of(group.outputs).values), "unsafe", where=~pixels.valid)
            uncertainty = None if uncertainty is None else resampling.nearest(uncertainty, window, tile)
            return Result(tile, group.outputs, pixels, uncertainty)

        def repeat(positions: list[int]) -> Result:
            pixels = Pixels(*map(nearest, pixels_of(positions)))
            if not with_mask:
                return Result(tile, positions, pixels)
            shown = source.shown(layer.reader.bands)[[band.role != "alpha" for band in layer.reader.bands]].max(0)
            return Result(tile, positions, pixels, mask=nearest(shown))

        yield from (partial(enlarge, group, enlarger) for _, group, enlarger in passes)
        if (classes_and_alpha := sorted(bands.intersection(layer.positions) - set(layer.imagery))) or with_mask:
            yield partial(repeat, classes_and_alpha)

    def read(self, box: Box, bands: Sequence[int]) -> Enlarged:
        """Some bands over a box of the output, in memory and not rounded."""
        distinct = sorted(set(bands))
        dtype = np.result_type(Storage(self.scene.bands).dtype, np.float32)
        pixels = Pixels.blank(len(distinct), box, dtype)
        uncertainty = np.full(pixels.valid.shape, np.nan, np.float32) if self.settings.with_uncertainty else None
        for result in threads.run(self.tasks(box, distinct), self.tiles_at_once(box)):
            for plane, band in enumerate(result.bands):
                if band in distinct:
                    index = distinct.index(band), *result.box.within(box)
                    pixels.paste(index, result.pixels.cut(plane))
                    if uncertainty is not None and result.uncertainty is not None:
                        uncertainty[index] = result.uncertainty[plane]
        order = [distinct.index(band) for band in bands]
        return Enlarged(pixels.cut(order), None if uncertainty is None else uncertainty[order])

    @cached_property
    def _passes(self) -> list[Pass]:
        return [each for layer in self.scene.layers for each in self._passes_of(layer)]

    def _passes_of(self, layer: Layer) -> Iterator[Pass]:
        factor, guided = self.scale * layer.placement.ratio, []
        for group in band_groups(layer.imagery, self.settings.model.bands):
            if factor > 1 and not self.is_baseline and any(self.calibration[n].is_guided for n in group.outputs):
                guided += group.outputs
            else:
                yield Pass(layer, group, self._enlarger(group, factor))
        for _, positions in band_groups(guided, GUIDED_BANDS):
            enlarger = GuidedEnlarger.of(self.settings, [self.calibration[n] for n in positions], factor)
            yield Pass(layer, BandGroup(positions, positions), enlarger)

    def _enlarger(self, group: BandGroup, factor: int) -> Enlarger:
        settings, bands, outputs = self.settings, [self.calibration[n] for n in group.inputs], group.output_planes
        factor = factor_for(settings.model, factor)
        return Enlarger(settings.model, bands, factor, outputs, settings.with_uncertainty, self.is_baseline)

    @property
    def scale(self) -> int:
        return self.settings.scale

    @cached_property
    def halo(self) -> int:
        return max((each.enlarger.halo for each in self._passes), default=0)

    @cached_property
    def tile_side(self) -> int:
        """In output pixels."""
        if self.settings.tile or self._is_on_gpu:
            return self.full_tile_side
        shared = self.full_tile_side * math.sqrt(FULL_TILES / threads.available_workers()) // BLOCK * BLOCK
        return min(self.full_tile_side, _whole_blocks(max(shared, MIN_TILE * self.scale)))

    @cached_property
    def full_tile_side(self) -> int:
        """The same, however many cores there are."""
        if self.settings.tile:
            return self.settings.tile * self.scale
        storage = Storage(self.scene.bands)
        side = math.isqrt(TILE_BYTES // (len(storage.bands) * storage.dtype.itemsize))
        guided = [
            _whole_blocks(GUIDED_TILE / x.ratio * self.scale * layer.placement.ratio)
            for layer, _, x in self._passes
            if isinstance(x, GuidedEnlarger)
        ]
        planes = max((len(each.group.outputs) for each in self._passes), default=1)
        fitting = math.isqrt(PASS_VALUES // (planes * (1 + self.settings.with_uncertainty))) // BLOCK * BLOCK
        usual = min([TILES[self.scale], fitting, *guided]) * (GPU_TILES if self._is_on_gpu else 1)
        return min(usual, _whole_blocks(side * self.scale))

    def tiles_at_once(self, box: Box) -> int:
        """The most that are worth a worker each."""
        tiles = box.relative_to(box).reduced(self.tile_side).area
        return min(tiles, GPU_WORKERS) if self._is_on_gpu else tiles

    @property
    def _is_on_gpu(self) -> bool:
        return self.settings.model.device.type != "cpu"

    @property
    def undone_blurs(self) -> dict[int, float]:
        """For the bands that have any undone: the blur that the network is told, at the scale that it runs them."""
        return {
            position: self.calibration[position].blur_to_undo(enlarger.network_scale)
            for _, group, enlarger in self._passes
            for position in group.outputs
            if self.settings.model.uses_sensor and self.calibration[position].strength and enlarger.factor > 1
        }

    @property
    def enlarged_bands(self) -> Calibration:
        """That of the imagery which is not just copied."""
        copied = [n for _, group, enlarger in self._passes if enlarger.factor == 1 for n in group.outputs]
        return {position: band for position, band in self.calibration.items() if position not in copied}

    @property
    def decisions(self) -> list[str]:
        enlarged = self.enlarged_bands
        notes = [*self.scene.notes, *findings(self.scene.bands, enlarged, self.undone_blurs)]
        if not enlarged and any(band.is_guided for band in self.calibration.values()):
            notes.append("at scale 1 every band is copied. A larger scale would take detail from the guide (--scale)")
        return notes

    @property
    def guided_bands(self) -> list[int]:
        return [position for position, band in self.enlarged_bands.items() if band.is_guided]

    def placed(self) -> "Plan":
        return replace(self, settings=self.settings.placed())

    def bicubic(self) -> "Plan":
        return replace(self, is_baseline=True)


def _whole_blocks(side: float) -> int:
    return math.ceil(side / BLOCK) * BLOCK
