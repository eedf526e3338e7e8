"""Self-exemplars with guides: bands and their guides one level down, with the bands as their own reference.

A cell is registered and injected whole, as a scene would be, and then gives patches for many steps.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from msan.calibration import TileCalibration
from msan.model import Model
from msan.model.guided import SHARPENED_RATIO
from msan.sensor import AVERAGING, Sensor, bicubic, contrast_of, smooth
from msan.sensor.injection import WELL_EXPLAINED, Injections, LocalRegression, inject
from msan.sensor.registration import MAX_SHIFT, register, shared_components
from msan.training.exemplars import MIN_CONTRAST, Family, Pair, observed, random_sensors
from msan.training.guide_faults import with_faults
from msan.training.guided_imagery import GuidedImagery
from msan.training.imagery import Chunk
from msan.training.recipe import Recipe
from msan.training.rectification import rectified

POOL, STEPS_PER_CELL = 128, 2  # each cell has one sensor, and a network that meets few learns them by heart
COARSE_SIDE = 32  # of a patch, at most
BORDER = 2  # coarse pixels of a patch that are not scored
DARKEST = 0.002  # the quantile that counts as black
MIN_ERROR = 0.02  # of the contrast, so that patches without any do not rule the loss

FAMILIES = {
    "optics and an averaging detector": Family(0.72, blur=(0.18, 0.5), aliasing=(AVERAGING, AVERAGING)),
    "resampled": Family(0.14, blur=(0.1, 0.45), aliasing=(0, AVERAGING), sharpening=(-0.2, 0.1)),
    "bicubic reduction": Family(0.06),
    "averaged overview": Family(0.04, aliasing=(AVERAGING, AVERAGING)),
    "sharpened": Family(0.04, blur=(0.2, 0.5), aliasing=(0, AVERAGING), sharpening=(0.2, 1.5)),
}
ALONG_TRACK = {"before resampling softens it": Family(1, blur=(0.1, 0.35), aliasing=(AVERAGING, AVERAGING))}
RECTIFIED, TRACK = 0.35, (3, 13)  # the share of cells that are recorded so, and their degrees from north
SHARPENING = 0.1, 0.9  # at the sharpened ratio
NATIVE_BLUR = 0.22, 0.42  # of real imagery on its own grid, with an averaging detector
SMOOTHING_VARIANCE = 0.55  # of a 3 x 3 Gaussian with a sigma of 1
PANCHROMATIC = 0.45  # the share of cells without finer bands whose guide is a mixture of their bands
WIDE_BAND = 0.2  # and of cells with them, whose guides are mixed into one


class Exemplar(NamedTuple):
    """Each band is an image of its own, in units of its contrast."""

    fine: Tensor
    valid: Tensor
    injections: Injections
    optics: Tensor  # (image, 3), as measured


@dataclass(eq=False)
class GuidedExemplars:
    imagery: GuidedImagery
    unguided: Model
    recipe: Recipe

    def __post_init__(self) -> None:
        self._drawn = lru_cache(3 * POOL // 2)(self._draw)

    def for_step(self, count: int, scale: int, seed: int, step: int) -> list[Exemplar]:
        """From a pool that slides along an endless, seeded sequence of cells, which take turns among the scales."""
        scales, first = self.recipe.scales, step // STEPS_PER_CELL
        numbers = [n for n in range(first, first + max(POOL, len(scales))) if scales[n % len(scales)] == scale]
        return [self._drawn(seed, int(n)) for n in np.random.default_rng([seed, step, 0]).choice(numbers, count)]

    def _draw(self, seed: int, number: int) -> Exemplar:
        scale = self.recipe.scales[number % len(self.recipe.scales)]
        return self.of(self.imagery.draw(seed, number, True), scale, np.random.default_rng([seed, number, 2]))

    @torch.no_grad()
    def of(self, chunk: Chunk, scale: int, rng: np.random.Generator) -> Exemplar:
        device, is_varied = self.unguided.device, self.recipe.sensors == "varied"
        if chunk.guides is None and rng.random() < PANCHROMATIC:
            chunk = _with_panchromatic(chunk, rng)
        chunk = _turned(_cropped(chunk, scale, rng), rng)
        fine, valid = chunk.pixels[None], chunk.valid[None]
        track = rng.uniform(*TRACK) if is_varied and rng.random() < RECTIFIED else 0
        families = ALONG_TRACK if track else FAMILIES
        sensor = random_sensors(fine[:, :1], scale, rng, families) if is_varied else _measured_sensor(chunk, scale)
        if chunk.guides is not None:
            to_bands_grid = replace(sensor, scale=chunk.guides.shape[-1] // fine.shape[-1])
            guides = rectified(chunk.guides[None], to_bands_grid, track)[0]
            guides = _mixed(guides, rng) if is_varied and rng.random() < WIDE_BAND else guides
        else:
            fine, guides = _guiding_one_another(chunk.pixels, sensor, rng)
            valid = valid.all(1, keepdim=True).expand_as(fine)
        if is_varied and scale == SHARPENED_RATIO:
            fine = Sensor.uniform(1, sharpening=rng.uniform(*SHARPENING)).reduce(fine)
        guides = _from_black(with_faults(guides, rng) if is_varied else guides)[None]

        noise = np.exp(rng.uniform(np.log(0.002), np.log(0.05))) if is_varied else 0
        pair = observed(_from_black(fine[0])[None], valid, replace(sensor, noise=sensor.noise + noise), rng, track)
        fine, coarse = pair.fine / pair.unit, pair.coarse / pair.unit
        guides = guides / contrast_of(guides).clamp(min=MIN_CONTRAST)[..., None, None]
        registrations = [
            each if max(map(abs, each.shift)) <= MAX_SHIFT else each._replace(shift=(0, 0))
            for each in register(coarse, guides, valid[..., ::scale, ::scale])
        ]
        measured = Sensor.uniform(scale, *registrations[0].optics)
        regression = LocalRegression(shared_components(registrations, guides, scale), measured)
        is_needed = min(each.explained for each in registrations) < WELL_EXPLAINED
        unguided = self._unguided(pair, rng) / pair.unit if is_needed else torch.zeros_like(fine)
        bands = []
        for each, band, alone in zip(registrations, coarse.split(1, 1), unguided.split(1, 1), strict=True):
            fit = each.explained, each.certainty
            bands.append(inject(band, each.likeness(guides, scale), regression, measured, fit)._replace(unguided=alone))
        return Exemplar(
            fine.transpose(0, 1).to(device),
            valid.transpose(0, 1).to(device),
            Injections(*(torch.cat(planes).to(device) for planes in zip(*bands, strict=True))),
            torch.tensor([registration.optics for registration in registrations], device=device),
        )

    def _unguided(self, pair: Pair, rng: np.random.Generator) -> Tensor:
        """With less blur undone than there is, as a cautious calibration has it."""
        model, sensor, count = self.unguided, pair.sensor, pair.coarse.shape[1]
        blur, aliasing = float(sensor.blur) * rng.uniform(0.3, 1), float(sensor.aliasing) * (rng.random() < 0.3)
        told = Sensor.uniform(sensor.scale, blur, aliasing, float(sensor.sharpening), float(sensor.noise), model.device)
        told = Sensor(
            told.scale, *(x.expand(1, model.bands) for x in (told.blur, told.aliasing, told.sharpening, told.noise))
        )
        group = [min(n, count - 1) for n in range(model.bands)]
        coarse, contrast = (x[:, group].to(model.device) for x in (pair.coarse, pair.contrast))
        return model(coarse, told, contrast, outputs=slice(count)).fine.cpu()


def cut_patches(exemplars: Sequence[Exemplar], side: int, rng: np.random.Generator) -> tuple[Pair, Injections]:
    """One band of each, over at most `side` fine pixels."""
    scale = exemplars[0].fine.shape[-1] // exemplars[0].injections.band.shape[-1]
    side = min(side // scale, COARSE_SIDE, *(length for x in exemplars for length in x.injections.band.shape[2:]))

    def cut(exemplar: Exemplar) -> list[Tensor]:
        count, _, rows, columns = exemplar.injections.band.shape
        band, top, left = (int(rng.integers(end)) for end in (count, rows - side + 1, columns - side + 1))

        def patch(planes: Tensor) -> Tensor:
            k = planes.shape[-1] // columns  # 0 for a single value
            return planes[band, :, k * top : k * (top + side), k * left : k * (left + side)] if k else planes[band]

        planes = exemplar.fine, exemplar.valid, *exemplar.injections
        return [exemplar.optics[band], *(patch(each) for each in planes if each is not None)]

    optics, fine, valid, *planes = map(torch.stack, zip(*map(cut, exemplars), strict=True))
    injections, edge = Injections(*planes), min(BORDER, side // 4) * scale
    scored = torch.zeros_like(valid)
    scored[..., edge : -edge or None, edge : -edge or None] = True
    blur, aliasing, sharpening = optics.split(1, 1)
    sensor = Sensor(scale, blur, aliasing, sharpening, noise=torch.zeros_like(blur))
    # Relative to bicubic's error, so that the loss is the gain over that, whatever the ground.
    unit = (bicubic(injections.band, scale) - fine).square().mean((2, 3), keepdim=True).sqrt().clamp(min=MIN_ERROR)
    return Pair(fine, valid & scored, injections.band, sensor, torch.ones_like(sensor.noise), unit), injections


def _measured_sensor(chunk: Chunk, scale: int) -> Sensor:
    if measured := next((band.guidance for band in chunk.bands if band.guidance), None):
        return measured.sensor(scale)
    return TileCalibration.of([chunk.bands[:1]], scale, torch.device("cpu")).sensor


def _cropped(chunk: Chunk, scale: int, rng: np.random.Generator) -> Chunk:
    """To its distinct bands, and at most a cell's side that the scale divides."""
    sides = [min(length, GuidedImagery.CELL) // scale * scale for length in chunk.pixels.shape[1:]]
    top, left = (int(rng.integers(n - side + 1)) for n, side in zip(chunk.pixels.shape[1:], sides, strict=True))
    count = 1 + sum(not band.equal(before) for before, band in zip(chunk.pixels, chunk.pixels[1:], strict=False))

    def window(planes: Tensor) -> Tensor:
        k = planes.shape[-1] // chunk.pixels.shape[-1]
        return planes[:, k * top : k * (top + sides[0]), k * left : k * (left + sides[1])]

    guides = None if chunk.guides is None else window(chunk.guides)
    return Chunk(window(chunk.pixels[:count]), window(chunk.valid[:count]), chunk.bands[:count], guides)


def _turned(chunk: Chunk, rng: np.random.Generator) -> Chunk:
    flips, transpose = [axis for axis in (1, 2) if rng.random() < 0.5], rng.random() < 0.5

    def turn(planes: Tensor) -> Tensor:
        return (planes.mT if transpose else planes).flip(flips).contiguous()

    return Chunk(
        turn(chunk.pixels), turn(chunk.valid), chunk.bands, None if chunk.guides is None else turn(chunk.guides)
    )


def _with_panchromatic(chunk: Chunk, rng: np.random.Generator) -> Chunk:
    """As a product with a panchromatic band would have it: that on this grid, and the bands on one twice as coarse."""
    rows, columns = (side // 2 * 2 for side in chunk.pixels.shape[1:])
    pixels, valid = (planes[:, :rows, :columns] for planes in (chunk.pixels, chunk.valid))
    sensor = Sensor.uniform(2, rng.uniform(*NATIVE_BLUR), rng.uniform(0, AVERAGING))
    return Chunk(sensor.reduce(pixels[None])[0], valid[:, ::2, ::2], chunk.bands, _mixed(pixels, rng))


def _guiding_one_another(bands: Tensor, sensor: Sensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Bands to restore and their guides. These keep their real noise and misregistration, which reduction removes."""
    # Most often the last, near-infrared, which is the least like the others.
    chosen = len(bands) - 1 if rng.random() < 0.7 else int(rng.integers(len(bands)))
    fine, guides = (
        bands[chosen : chosen + 1],
        torch.cat([bands[:chosen], bands[chosen + 1 :]]) if len(bands) > 1 else bands,
    )
    # The guides of a softer sensor than the one that recorded these bands would be softer too.
    softer = max(0, float(sensor.softness) - rng.uniform(*NATIVE_BLUR) ** 2)
    return fine[None], guides.lerp(smooth(guides[None], 3, 1.0)[0], softer / SMOOTHING_VARIANCE)


def _mixed(bands: Tensor, rng: np.random.Generator) -> Tensor:
    """A panchromatic band. Often it leaves out the last one."""
    weights = rng.dirichlet(np.full(len(bands), 2.0))
    weights[-1] *= 1 if len(bands) == 1 or rng.random() < 0.6 else 0
    return torch.einsum("b,bhw->hw", torch.tensor(weights / weights.sum()).to(bands), bands)[None]


def _from_black(planes: Tensor) -> Tensor:
    return planes - planes[:, ::2, ::2].flatten(1).quantile(DARKEST, 1)[:, None, None]
