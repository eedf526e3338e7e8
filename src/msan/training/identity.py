"""Whether a checkpoint belongs to the run that finds it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from msan.calibration import Calibrator
from msan.fingerprint import Fingerprint
from msan.model import Model
from msan.model.migration import FORMAT_1_BUNDLED
from msan.options import Reading
from msan.raster import Scene
from msan.training.checkpoint import State
from msan.training.recipe import Budget


@dataclass(frozen=True)
class RunIdentity:
    provenance: dict[str, Any]  # the recipe with every setting, the seed, and the model that the run starts from
    budget: Budget
    scenes: Sequence[Scene]  # the imagery, then the references
    reading: Reading
    calibrator: Calibrator
    start: Model | None  # the one that the user named

    def owns(self, state: State) -> bool:
        return state.fingerprint in (self.key, self.key_in_format_1)

    @cached_property
    def key(self) -> str:
        """The fingerprint without the version or the bundled weights, since a run may be finished after an upgrade."""
        signatures = (scene.signature for scene in self.scenes)
        provenance = self.provenance if self.start else self._starting_from("the bundled model")
        fingerprint = Fingerprint.of(signatures, provenance, self.budget, self.reading, self.calibrator.signature)
        return f"{fingerprint.sources}-{fingerprint.options}"

    @property
    def key_in_format_1(self) -> str:
        """What msan 0.1 stored for the same command. It knew imagery only by name and grid."""
        scenes = [(scene.source.name, str(scene.grid)) for scene in self.scenes]
        options = self.reading.model_dump(exclude_defaults=True) | self.calibrator.overrides.model_dump(
            exclude_defaults=True
        )
        given = sorted((name, str(value)) for name, value in options.items())
        start = self.start.card.provenance.get("identity_in_format_1") if self.start else FORMAT_1_BUNDLED
        return hashlib.sha256(repr((self._starting_from(start), self.budget, scenes, given)).encode()).hexdigest()

    def _starting_from(self, name: str | None) -> dict[str, Any]:
        return self.provenance | {"start": self.provenance["start"] and name}
