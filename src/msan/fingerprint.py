"""What a result depends on. Folder reruns, parts and checkpoints all ask this whether earlier work still stands."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from typing import Any, NamedTuple

from pydantic import BaseModel

DIGITS = 16
VERSION = version("msan")


def digest(*facts: Any) -> str:
    """Stands for values that JSON can hold, and pydantic models."""
    return hashlib.sha256(json.dumps(facts, default=BaseModel.model_dump).encode()).hexdigest()[:DIGITS]


class Fingerprint(NamedTuple):
    sources: str  # which files were read, and when each last changed
    options: str  # every option that shapes the result, with the contents of the model and of a saved calibration
    version: str

    @classmethod
    def of(cls, signatures: Iterable[str], *options: Any) -> "Fingerprint":
        """`signatures` are those of the scenes that are read."""
        return cls(digest(*signatures), digest(*options), VERSION)

    @classmethod
    def from_tags(cls, tags: Mapping[str, str]) -> "Fingerprint | None":
        """None for a raster that msan did not write."""
        return cls(*(tags.get(f"MSAN_{name.upper()}", "") for name in cls._fields)) if "MSAN_VERSION" in tags else None

    @property
    def tags(self) -> dict[str, str]:
        return {f"MSAN_{name.upper()}": value for name, value in self._asdict().items()}

    def difference(self, earlier: "Fingerprint") -> str:
        """How the earlier result was made, for a message."""
        if earlier.version != self.version:
            return f"by msan {earlier.version}"
        return "with other options" if earlier.options != self.options else "from another source, or one since changed"
