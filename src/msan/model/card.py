"""What a model file says about itself."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from msan.errors import MsanError
from msan.model.generator import Size

FORMAT = 1
GROUP = 3  # bands that pass through a network together

Look = Literal["faithful", "sharp"]
Network = Literal["consistent", "published"]
Scales = Annotated[tuple[Literal[2, 3, 4], ...], Field(min_length=1)]


class Card(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    format: int = FORMAT
    network: Network
    size: Size
    scales: Scales
    look: Look = "faithful"
    provenance: dict[str, Any] = {}

    def scale_for(self, wanted: int | None) -> int:
        if wanted is None:
            return max(self.scales)
        if wanted not in self.scales:
            known = ", ".join(map(str, self.scales))
            raise MsanError(f"This model enlarges by {known}, not by {wanted}. Change --scale or the model.")
        return wanted


def band_groups(bands: Sequence[int]) -> list[list[int]]:
    """Neighbouring bands in threes. The last group reaches back to be full, and a lone band repeats."""
    starts = [max(0, min(start, len(bands) - GROUP)) for start in range(0, len(bands), GROUP)]
    return [[bands[min(start + n, len(bands) - 1)] for n in range(GROUP)] for start in starts]
