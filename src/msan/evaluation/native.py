"""Checks on the real result. It has no truth, but it shows what a reduced copy cannot: whether the blur is right."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from msan.calibration import standardised
from msan.inference import Plan
from msan.raster import Box, Guides, Layer, Pixels, Scene
from msan.sensor.filters import dilate, erode

WINDOW, WINDOWS = 48, 4  # input pixels a side, and how many of the fullest are enlarged
CANDIDATES = 16
MIN_WINDOW = 16
SHIFT_HALVINGS = 6  # which find a shift to 1/64 of an input pixel
MAX_BANDS = 16  # of each side, in a mixture
MIN_EXPLAINED = 0.7  # of a finer band's variance. With less, it shows other things than these bands


def overshoots(plan: Plan, layer: Layer) -> dict[int, float]:
    """For each unguided band: how far results leave the range of their 3 x 3 inputs, as a share of it, on average.

    A guided band has none, since its guides show real detail beyond that range.
    """
    positions = [position for position in layer.imagery if not plan.calibration[position].is_guided]
    if not positions:
        return {}
    alone, bands = _alone(plan, layer, plan.scale), _own(layer, positions)
    beyond, ranges = torch.zeros(2, len(bands), dtype=torch.float64)
    for box in _fullest(layer, layer.area):
        values, valid = map(torch.from_numpy, _in_floats(layer.read(box, positions)))
        fine = torch.from_numpy(alone.read(box.enlarged(plan.scale), bands).pixels.values)
        blocks = fine.unfold(1, plan.scale, plan.scale).unfold(2, plan.scale, plan.scale).flatten(3)
        most, least, whole = dilate(values[None])[0], erode(values[None])[0], erode(valid[None].float())[0] > 0
        excess = torch.maximum(blocks.amax(3) - most, least - blocks.amin(3)).clamp(min=0)
        beyond += excess.where(whole, 0)[:, 1:-1, 1:-1].sum((1, 2))
        ranges += (most - least).where(whole, 0)[:, 1:-1, 1:-1].sum((1, 2))
    return {position: float(beyond[n] / ranges[n]) for n, position in enumerate(positions) if ranges[n]}


def agreement(plan: Plan, layer: Layer) -> float | None:
    """By how many dB a mixture of the layer's bands is closer to a finer band than bicubic's is, if there is one.

    They are enlarged without guides, or they would be compared with what they had copied.
    """
    gains = (_gain_against(guides, plan, layer) for guides in plan.scene.finer_than(layer))
    return next((gain for gain in gains if gain is not None), None)


def _gain_against(guides: Guides, plan: Plan, layer: Layer) -> float | None:
    ratio, area = guides.ratio, guides.area & layer.area
    alone, bands = _alone(plan, layer, ratio), _own(layer, layer.imagery[:MAX_BANDS])
    windows = []
    for box in _fullest(layer, area) if min(area.shape) >= MIN_WINDOW else []:
        finer = guides.reader.read(box.enlarged(ratio), range(len(guides.reader.bands))[:MAX_BANDS])
        windows.append([*(each.read(box.enlarged(ratio), bands).pixels for each in (alone, alone.bicubic())), finer])
    if not windows:
        return None
    stacks = [_in_floats(Pixels.stacked(each)) for each in zip(*windows, strict=True)]
    result, bicubic, fine = stacks[0].values, stacks[1].values, standardised(stacks[2]).values.double().numpy()
    # Away from edges and gaps, which a shift would bring in.
    valid = torch.from_numpy(np.concatenate([pixels.valid for pixels in stacks], 1).all(1, keepdims=True))
    counted = np.pad(erode(valid.float(), ratio)[:, 0, ratio:-ratio, ratio:-ratio] > 0, [(0, 0), *[(ratio, ratio)] * 2])
    if counted.sum() < (MIN_WINDOW * ratio) ** 2:
        return None

    def columns(planes: np.ndarray) -> np.ndarray:
        pixels = [window[:, where].T for window, where in zip(planes, counted, strict=True) if where.any()]
        return np.concatenate([each - each.mean(0) for each in pixels])

    # The finer band and its shift are chosen on bicubic, so that they cannot favour the model.
    of_result, of_bicubic = (np.linalg.qr(columns(planes)).Q for planes in (result, bicubic))
    band = fine[:, [_unexplained(of_bicubic, columns(fine)).argmin()]]
    target = columns(_registered(band, lambda moved: _unexplained(of_bicubic, columns(moved)).item(), ratio))
    misfit, plain_misfit = (_unexplained(basis, target).item() for basis in (of_result, of_bicubic))
    return 10 * math.log10(plain_misfit / misfit) if 0 < plain_misfit < 1 - MIN_EXPLAINED and misfit > 0 else None


def _registered(planes: np.ndarray, misfit: Callable[[np.ndarray], float], reach: int) -> np.ndarray:
    """Moved by under `reach` pixels to where the misfit is least. By Fourier, since interpolation would blur them."""
    height, width = planes.shape[-2:]
    spectrum = np.fft.rfft2(np.pad(planes, [(0, 0), (0, 0), (0, height), (0, width)], "symmetric"))
    down, across = np.fft.fftfreq(2 * height)[:, None], np.fft.rfftfreq(2 * width)

    def moved(shift: np.ndarray) -> np.ndarray:
        return np.fft.irfft2(spectrum * np.exp(-2j * np.pi * (shift[0] * down + shift[1] * across)))[
            ..., :height, :width
        ]

    shift = np.zeros(2)
    for step in reach / 2 ** np.arange(1, SHIFT_HALVINGS + 1):
        for along in step * np.eye(2):
            shift = min((shift, shift - along, shift + along), key=lambda shift: misfit(moved(shift)))
    return moved(shift)


def _unexplained(basis: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The share of each target's variance that no mixture of an orthonormal basis has. For a flat one, all."""
    variances = np.square(targets).sum(0)
    return 1 - np.square(basis.T @ targets).sum(0) / np.where(variances > 0, variances, np.inf)


def _alone(plan: Plan, layer: Layer, scale: int) -> Plan:
    """For one layer, on its own grid and without guides, with the rest of the real run's calibration."""
    unguided = [plan.calibration[position].model_copy(update={"guidance": None}) for position in layer.imagery]
    settings = replace(plan.settings, model=plan.settings.model_for(scale), scale=scale, tile=WINDOW)
    calibration = dict(zip(_own(layer, layer.imagery), unguided, strict=True))
    return Plan(settings, Scene.of(layer.reader, plan.scene.source.path), calibration)


def _own(layer: Layer, positions: list[int]) -> list[int]:
    return [layer.positions.index(position) for position in positions]


def _fullest(layer: Layer, area: Box) -> list[Box]:
    """Windows with few gaps, spread over an area."""
    shares = {box: layer.read(box, layer.imagery[:MAX_BANDS]).valid.mean() for box in area.sample(WINDOW, CANDIDATES)}
    ranked = sorted(shares, key=shares.__getitem__, reverse=True)
    full = ranked[: max(WINDOWS, sum(share == 1 for share in shares.values()))]
    return [full[n] for n in np.unique(np.linspace(0, len(full) - 1, WINDOWS).astype(int))]


def _in_floats(pixels: Pixels) -> Pixels:
    return Pixels(np.where(pixels.valid, pixels.values, 0).astype(float), pixels.valid)
