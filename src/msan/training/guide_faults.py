"""What is wrong with real guides, and never with reduced ones. Each change takes (guide, row, column) planes."""

import numpy as np
import torch
from torch import Tensor

from msan.sensor import bicubic, contrast_of
from msan.sensor.registration import shifted
from msan.training.augmentation import Change, changed_at_random


def with_faults(guides: Tensor, rng: np.random.Generator) -> Tensor:
    return changed_at_random(guides, FAULTS, rng)


def _some(guides: Tensor, rng: np.random.Generator) -> Tensor:
    return guides[rng.permutation(len(guides))[: rng.integers(1, len(guides) + 1)].tolist()]


def _shifted(guides: Tensor, rng: np.random.Generator) -> Tensor:
    return shifted(guides[None], *rng.normal(0, 0.5, 2))[0]


def _shifted_apart(guides: Tensor, rng: np.random.Generator) -> Tensor:
    return torch.cat([shifted(guide[None, None], *rng.normal(0, 0.15, 2))[0] for guide in guides])


def _parallax(guides: Tensor, rng: np.random.Generator) -> Tensor:
    return guides.lerp(shifted(guides[None], *rng.normal(0, 1.5, 2))[0], _regions(guides, rng, sharpness=2))


def _other_date(guides: Tensor, rng: np.random.Generator) -> Tensor:
    return guides.lerp(guides.flip(1, 2), rng.uniform(0.4, 1) * _regions(guides, rng, sharpness=20))


def _cloud(guides: Tensor, rng: np.random.Generator) -> Tensor:
    top = guides.amax((1, 2), keepdim=True) * rng.uniform(1, 3) + rng.uniform(0, 1) * guides.flip(1, 2)
    return guides.lerp(top, _regions(guides, rng, sharpness=rng.uniform(1, 10)))


def _noisy(guides: Tensor, rng: np.random.Generator) -> Tensor:
    level = np.exp(rng.uniform(np.log(0.02), np.log(0.5))) * contrast_of(guides)[:, None, None]
    return guides + level * torch.tensor(rng.standard_normal(guides.shape)).to(guides)


def _regions(guides: Tensor, rng: np.random.Generator, sharpness: float) -> Tensor:
    """1 in some blobs, and 0 between them."""
    step, (rows, columns) = int(rng.choice([12, 24, 48])), guides.shape[1:]
    seeds = torch.tensor(rng.standard_normal((1, 1, rows // step + 1, columns // step + 1))).to(guides)
    return (sharpness * (bicubic(seeds, step)[0, :, :rows, :columns] - rng.uniform(0, 1.2))).clamp(0, 1)


# In the order that they are applied.
FAULTS: dict[Change, float] = {
    _some: 0.15,
    _other_date: 0.08,
    _cloud: 0.05,
    _parallax: 0.05,
    _shifted: 0.15,
    _shifted_apart: 0.08,
    _noisy: 0.2,
}
