"""A calibration as a file: what `msan info --json` prints."""

import json
import logging
from collections import Counter
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, PositiveFloat

from msan.calibration.band import BandCalibration
from msan.errors import MsanError, validating

log = logging.getLogger(__name__)

# What `msan.info` shows beside each band, worked out from its calibration. The command's JSON leaves these out,
# so that each setting stands in it once. Files that were saved from Python, or by msan 0.1, have them.
READOUTS = ("blur", "mtf_at_nyquist", "noise", "strength")


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class DescribedBand(Strict):
    description: str | None = None
    role: str | None = None
    dtype: str | None = None
    nodata: str | None = None
    blur: float | None = None
    mtf_at_nyquist: float | None = None
    noise: float | None = None
    strength: float | None = None


class SavedCalibration(Strict):
    """`calibration` has an entry for each band, None unless it is imagery. The rest describes where it was measured."""

    calibration: list[BandCalibration | None]
    raster: str | None = None
    grid: str | None = None
    pixel_metres: PositiveFloat | None = None
    decisions: list[str] = []
    bands: list[DescribedBand] = []

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            content = json.loads(path.read_text("utf-8-sig"), object_pairs_hook=_without_repeats)
        except (OSError, ValueError) as error:
            raise MsanError(f"Cannot read the calibration {path} as JSON in UTF-8: {error}.") from error
        with validating(f"{path} is not a calibration from `msan info --json`"):
            saved = cls.model_validate(content)
        if outvoted := saved._outvoted_readouts():
            log.warning("In %s only the `calibration` list counts, and not %s.", path, ", ".join(outvoted))
        return saved

    def dtype_of(self, position: int) -> str | None:
        return self.bands[position].dtype if position < len(self.bands) else None

    def _outvoted_readouts(self) -> list[str]:
        return [
            f"bands.{position}.{name}"
            for position, (band, entry) in enumerate(zip(self.bands, self.calibration, strict=False))
            if entry
            for name, value in {
                "blur": entry.blur,
                "noise": entry.noise_in_data_units,
                "strength": entry.strength,
            }.items()
            if getattr(band, name) not in (None, value)
        ]


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Python's parser would keep the last of two values, and say nothing."""
    if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise ValueError(f"the key {repeated[0]!r} stands twice in one object")
    return dict(pairs)
