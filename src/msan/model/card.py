"""What a model file says about itself."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from msan.errors import MsanError
from msan.model.generator import Size

FORMAT = 2

Look = Literal["faithful", "sharp"]
Network = Literal["consistent", "published", "guided"]
BANDS: dict[Network, int] = {"consistent": 4, "published": 3, "guided": 1}  # of a new model
Scales = Annotated[tuple[Literal[2, 3, 4], ...], Field(min_length=1)]


class Card(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    format: int = FORMAT
    network: Network
    size: Size
    scales: Scales
    bands: int = Field(ge=1, le=4)  # that go through the network in one pass
    look: Look = "faithful"
    provenance: dict[str, Any] = {}

    def scale_for(self, wanted: int | None) -> int:
        if self.network == "guided":
            raise MsanError("A guided model works only beside finer bands. Give it to `msan upscale` or `evaluate`.")
        if wanted is None:
            return max(self.scales)
        if wanted not in self.scales:
            known = ", ".join(map(str, self.scales))
            raise MsanError(f"This model enlarges by {known}, not by {wanted}. Change --scale or the model.")
        return wanted
