"""How every scene of a call is enlarged: the model, the scale and the tile."""

import copy
import threading
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

from msan.calibration import Calibrator
from msan.errors import MsanError
from msan.files import StrPath
from msan.fingerprint import VERSION, digest
from msan.inference.worker import worker_rank
from msan.model import GUIDED, Look, Model, Precision, choose_for_inference, load_model, ready_model
from msan.options import Overrides

MIN_TILE, MAX_TILE = 8, 4096

_placing = threading.Lock()


def chosen_model(model: StrPath | Model | None, look: Look | None, device: str | None, precision: Precision) -> Model:
    """The model that a verb's options ask for, on its device."""
    if isinstance(model, Model) and look not in (None, model.card.look):
        raise MsanError(f"This model has the {model.card.look} look. Leave out `look`, which chooses a bundled model.")
    return ready_model(model, look, device, precision)


def _beside(model: Model, path: StrPath | None) -> Model:
    """Another model, on the same device and in the same precision."""
    return load_model(path).placed(model.device, model.precision, model.may_use_int8)


@dataclass(frozen=True)
class Settings:
    model: Model
    scale: int
    with_uncertainty: bool = False
    tile: int | None = None  # input pixels a side
    device: str | None = None  # as asked for, since workers and lazy blocks resolve these where they run
    precision: Precision = "auto"
    own_guided_model: Model | None = None  # in place of the bundled one

    @classmethod
    def of(
        cls,
        model: Model,
        scale: int | None,
        with_uncertainty: bool = False,
        tile: int | None = None,
        device: str | None = None,
        precision: Precision = "auto",
    ) -> "Settings":
        """A model that takes guides does only that, and the bundled one does the rest."""
        guided, model = (model, _beside(model, None)) if model.takes_guides else (None, model)
        scale = 1 if scale == 1 else model.card.scale_for(scale)
        return cls(model, scale, with_uncertainty, tile, device, precision, guided)

    def __post_init__(self) -> None:
        if self.tile is not None and not MIN_TILE <= self.tile <= MAX_TILE:
            raise MsanError(f"--tile is from {MIN_TILE} to {MAX_TILE} input pixels, not {self.tile}.")
        if self.with_uncertainty and not self.model.has_uncertainty:
            raise MsanError("A model from the paper's recipe has no uncertainty. Leave out --uncertainty.")

    def calibrator(self, overrides: Overrides) -> Calibrator:
        """One that measures what this model needs."""
        if overrides.blur not in ("auto", 0) and not self.model.uses_sensor:
            raise MsanError("A model from the paper's recipe undoes no blur. Leave out --blur.")
        return Calibrator(overrides, estimate=self.model.uses_sensor, copies_finest=self.scale == 1)

    @cached_property
    def guided_model(self) -> Model:
        return self.own_guided_model or _beside(self.model, GUIDED)

    def model_for(self, factor: int) -> Model:
        """The bundled model stands in for one that cannot enlarge by just this factor."""
        return self.model if any(factor % scale == 0 for scale in self.model.card.scales) else self._bundled_model

    @cached_property
    def _bundled_model(self) -> Model:
        return _beside(self.model, None)

    def placed(self) -> "Settings":
        """With the models on their device on this machine. All the chunks of an array share that one copy."""
        with _placing:
            return self._placed

    @cached_property
    def _placed(self) -> "Settings":
        place = choose_for_inference(self.device, self.precision, worker_rank())
        guided = self.own_guided_model and copy.deepcopy(self.own_guided_model).placed(*place)
        return replace(self, model=copy.deepcopy(self.model).placed(*place), own_guided_model=guided)

    def __getstate__(self) -> dict[str, Any]:
        """What is cached may lie on a GPU, so it stays in this process."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def signature(self) -> str:
        """Changes with whatever shapes a result. The tile and the device change it only within rounding."""
        return digest(self.model.identity, self.model.card, self.guided_model.identity, self.scale, self.precision)

    @cached_property
    def tags(self) -> dict[str, str]:
        """What a result says of how it was made."""
        sharp = self.model.card.look == "sharp"
        return {
            "MSAN_VERSION": VERSION,
            "MSAN_MODEL": self.model.identity,
            "MSAN_SCALE": str(self.scale),
            "MSAN_LOOK": "sharp: fine texture is synthesised" if sharp else "faithful",
        }
