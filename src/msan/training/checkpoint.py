"""Where a run stands, saved so that the same command goes on from there."""

import io
import pickle
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from msan.errors import MsanError
from msan.files import staged
from msan.model.migration import FORMAT_1_BANDS, conditions_from_format_1, weights_from_format_1

FORMAT = 2

# Where a recipe's defaults differed in release 0.1. A run that it started is finished with those.
_PAPER_WEIGHTS = {"pcc1": 1, "pcc2": 1}
DEFAULTS_IN_FORMAT_1: dict[str, dict[str, Any]] = {
    "faithful": {"stages": {"content": {"adaptation": 0.1}}},
    "paper": {
        "stages": {
            "perceptual": {"losses": _PAPER_WEIGHTS},
            "adversarial": {"losses": _PAPER_WEIGHTS | {"pdc": 0.005, "total_variation": 0.01}},
        }
    },
}


@dataclass
class State:
    fingerprint: str  # `RunIdentity.key`
    bands: int = FORMAT_1_BANDS  # of the network
    step: int = 0
    seconds: float = 0
    first_gain: float = 0

    stage: int = 0
    stage_start: float = 0  # in the budget's unit
    stage_gain: float = 0  # at its start
    checks: int = 0
    setbacks: int = 0
    learner: dict[str, Any] = field(default_factory=dict)  # empty until the stage has begun

    kept: dict[str, Tensor] = field(default_factory=dict)  # the weights that the run would end with
    kept_gain: float = 0

    def save(self, path: Path) -> None:
        torch.save({"format": FORMAT, "state": vars(self)}, content := io.BytesIO())
        with staged(path) as draft:  # written from memory, since PyTorch hides the cause of a failed write
            draft.write_bytes(content.getbuffer())

    @classmethod
    def load(cls, path: Path) -> "State":
        try:
            with zipfile.ZipFile(path) as archive:
                if archive.testzip():
                    raise zipfile.BadZipFile
            content = torch.load(path, map_location="cpu", weights_only=True)
            if content["format"] > FORMAT:
                raise MsanError(f"{path} was made by a newer msan. Upgrade msan to resume it.")
            state = cls(**content["state"])
            return _from_format_1(state) if content["format"] == 1 else state
        except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, KeyError, TypeError) as error:
            raise MsanError(f"{path} is damaged, or is not an msan checkpoint. Delete it to start afresh.") from error


def _from_format_1(state: State) -> State:
    """Its weights change as a model's do, and Adam's moments with the one matrix whose shape changes."""
    if state.learner:
        before = state.learner["model"].get("gains.0.weight")
        state.learner["model"] = weights_from_format_1(state.learner["model"])
        for moments in state.learner["adam"]["state"].values():
            if before is not None and moments["exp_avg"].shape == before.shape:
                moments |= {name: conditions_from_format_1(moments[name]) for name in ("exp_avg", "exp_avg_sq")}
    state.kept = weights_from_format_1(state.kept)
    return state
