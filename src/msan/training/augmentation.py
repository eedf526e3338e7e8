"""Other ground than the imagery has, for a model that must suit any. Each change takes one patch and returns one."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from msan.sensor import smooth

Change = Callable[[Tensor, np.random.Generator], Tensor]


def other_ground(patch: Tensor, rng: np.random.Generator) -> Tensor:
    return changed_at_random(patch, CHANGES, rng)


def changed_at_random(patch: Tensor, probabilities: dict[Change, float], rng: np.random.Generator) -> Tensor:
    for change, probability in probabilities.items():
        if rng.random() < probability:
            patch = change(patch, rng)
    return patch


def _infrared(patch: Tensor, rng: np.random.Generator) -> Tensor:
    """The last band becomes bright where the others differ, as near-infrared is over vegetation."""
    weights = rng.normal(0, 1, len(patch) - 1)
    mixture = torch.tensor(weights - weights.mean() + rng.normal(0, 0.15)).to(patch)
    centred = patch[:-1] - patch[:-1].mean((1, 2), keepdim=True)
    return torch.cat([patch[:-1], 0.5 + 2 * torch.einsum("b,bhw->hw", mixture, centred)[None]])


def _unrelated_band(patch: Tensor, rng: np.random.Generator) -> Tensor:
    return torch.cat([patch[:-1], patch[-1:].mT])


def _misregistered(patch: Tensor, rng: np.random.Generator) -> Tensor:
    """Real bands lie tenths of a pixel apart, and reduction would shrink that away."""
    side, padded = patch.shape[-1], F.pad(patch, (1, 1, 1, 1), "reflect")
    corners = rng.choice(3, (len(patch), 2), p=[0.15, 0.7, 0.15])
    return torch.stack([band[y : y + side, x : x + side] for band, (y, x) in zip(padded, corners, strict=True)])


def _shuffled(patch: Tensor, rng: np.random.Generator) -> Tensor:
    return patch[rng.permutation(len(patch)).tolist()]


def _terrain(patch: Tensor, rng: np.random.Generator) -> Tensor:
    """A fractal surface, with no edge anywhere. Half have ridges, as eroded ground does."""
    side = patch.shape[-1]
    frequency = np.hypot(np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side)) + 0.5 / side
    spectrum = np.fft.rfft2(rng.standard_normal((side, side))) / frequency ** rng.uniform(1.1, 2.6)
    surface = np.fft.irfft2(spectrum, (side, side))
    surface = (surface - surface.mean()) / surface.std()
    return torch.tensor(0.5 + 0.2 * (np.abs(surface) if rng.random() < 0.5 else surface)).to(patch).expand_as(patch)


def _soft(patch: Tensor, rng: np.random.Generator) -> Tensor:
    """Imagery with more pixels than its optics resolve."""
    return smooth(patch[None], 19, float(np.exp(rng.uniform(np.log(0.6), np.log(3)))))[0]


def _saturated(patch: Tensor, rng: np.random.Generator) -> Tensor:
    return patch.clamp(max=float(patch.mean() + rng.uniform(0, 1) * patch.std()))


def _calm_water(patch: Tensor, rng: np.random.Generator) -> Tensor:
    """Flat and dark beside a shore, where ringing shows first."""
    height = _terrain(patch[:1], rng)
    land = smooth((height > height.median()).to(patch)[None], 5, 0.7)[0]
    return patch.amin((1, 2), keepdim=True).lerp(patch, land)


def _speckled(patch: Tensor, rng: np.random.Generator) -> Tensor:
    return patch + rng.uniform(0.3, 1.5) * patch.std() * torch.tensor(rng.standard_normal(patch.shape)).to(patch)


def _hot_spots(patch: Tensor, rng: np.random.Generator) -> Tensor:
    """Fires and glints, which only one band sees."""
    spots = torch.zeros_like(patch)
    spots[int(rng.integers(len(patch))), *torch.from_numpy(rng.integers(patch.shape[1], size=(2, 6)))] = 1
    return patch + rng.uniform(20, 400) * patch.std() * smooth(spots[None], 7, rng.uniform(0.5, 1.5))[0]


def _inverted(patch: Tensor, rng: np.random.Generator) -> Tensor:
    return 1 - patch


# In the order that they are applied.
CHANGES: dict[Change, float] = {
    _infrared: 0.25,
    _unrelated_band: 0.03,
    _misregistered: 0.2,
    _shuffled: 0.35,
    _calm_water: 0.04,
    _terrain: 0.025,
    _soft: 0.05,
    _saturated: 0.03,
    _speckled: 0.015,
    _hot_spots: 0.03,
    _inverted: 0.05,
}
