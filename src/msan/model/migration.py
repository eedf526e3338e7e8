"""Models of earlier formats, as the current one."""

from typing import Any

import torch
from torch import Tensor

FORMAT_1_BANDS = 3
FORMAT_1_BUNDLED = "72ff0360528113a7"  # the identity of the faithful model that came with it
FORMAT_1_NAMES = {
    "doubt.": "uncertainty.evidence.",
    "doubt_weights.": "uncertainty.log_weights.",
    "slope_weights.": "uncertainty.log_slope_weights.",
}


def card_from_format_1(card: dict[str, Any], identity: str) -> dict[str, Any]:
    """The identity follows the weights, so the one by which results and checkpoints knew it is kept beside."""
    provenance = card.get("provenance", {}) | {"identity_in_format_1": identity}
    return card | {"format": 2, "bands": FORMAT_1_BANDS, "provenance": provenance}


def weights_from_format_1(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """A consistent network was told the blur and undid it itself. Now its input is equalised, so it is told of none."""
    if "gains.0.weight" not in weights:  # the published network has not changed
        return weights
    weights = {_renamed(name): tensor.clone() for name, tensor in weights.items()}
    weights["gains.0.weight"] = conditions_from_format_1(weights["gains.0.weight"])
    weights["generator.head.weight"][:, FORMAT_1_BANDS : 2 * FORMAT_1_BANDS] = 0  # what equalising changed
    return weights


def conditions_from_format_1(matrix: Tensor) -> Tensor:
    """Its columns were for blur, noise and scale. Those for blur, and the new ones for aliasing, become zero."""
    blur, noise_and_scale = matrix.tensor_split([FORMAT_1_BANDS], 1)
    return torch.cat([torch.zeros_like(blur), torch.zeros_like(blur), noise_and_scale], 1)


def _renamed(name: str) -> str:
    return next((new + name.removeprefix(old) for old, new in FORMAT_1_NAMES.items() if name.startswith(old)), name)
