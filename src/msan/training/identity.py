"""Whether a checkpoint belongs to the run that finds it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from msan.calibration import Calibrator
from msan.fingerprint import Fingerprint
from msan.options import Reading
from msan.raster import Scene
from msan.training.recipe import Budget


@dataclass(frozen=True)
class RunIdentity:
    provenance: dict[str, Any]  # the recipe with every setting, the seed, and the model that the run starts from
    budget: Budget
    scenes: Sequence[Scene]  # the imagery, then the references
    reading: Reading
    calibrator: Calibrator

    @cached_property
    def key(self) -> str:
        """The fingerprint without the version, since a run may be finished after an upgrade."""
        signatures = (scene.signature for scene in self.scenes)
        fingerprint = Fingerprint.of(signatures, self.provenance, self.budget, self.reading, self.calibrator.signature)
        return f"{fingerprint.sources}-{fingerprint.options}"

    @property
    def key_in_format_1(self) -> str:
        """What msan 0.1 stored for the same command. It knew imagery only by name and grid."""
        scenes = [(scene.source.name, str(scene.grid)) for scene in self.scenes]
        options = self.reading.model_dump(exclude_defaults=True) | self.calibrator.overrides.model_dump(
            exclude_defaults=True
        )
        given = sorted((name, str(value)) for name, value in options.items())
        return hashlib.sha256(repr((self.provenance, self.budget, scenes, given)).encode()).hexdigest()
