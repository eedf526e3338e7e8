"""What is asked of every scene in a call."""

from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version

from msan.calibration import Calibrator
from msan.errors import MsanError
from msan.model import Model
from msan.options import Reading

MIN_TILE, MAX_TILE = 8, 4096


@dataclass(frozen=True)
class Request:
    model: Model
    scale: int
    reading: Reading
    with_error: bool = False
    tile: int | None = None  # input pixels a side

    def __post_init__(self) -> None:
        if self.tile is not None and not MIN_TILE <= self.tile <= MAX_TILE:
            raise MsanError(f"--tile is from {MIN_TILE} to {MAX_TILE} input pixels, not {self.tile}.")
        if self.with_error and not self.model.has_uncertainty:
            raise MsanError("A model from the paper's recipe has no uncertainty. Leave out --uncertainty.")

    def calibrator(self) -> Calibrator:
        return Calibrator(self.reading, estimate=self.model.uses_sensor)

    @cached_property
    def tags(self) -> dict[str, str]:
        """What a result says of where it came from."""
        sharp = self.model.card.look == "sharp"
        return {
            "MSAN_VERSION": version("msan"),
            "MSAN_MODEL": self.model.identity,
            "MSAN_SCALE": str(self.scale),
            "MSAN_LOOK": "sharp: fine texture is synthesised" if sharp else "faithful",
        }
