"""How any number of bands goes through a network that takes a fixed number."""

from collections.abc import Sequence
from typing import NamedTuple


class BandGroup(NamedTuple):
    inputs: list[int]  # the bands of one pass
    outputs: list[int]  # those among them that no earlier group gives

    @property
    def output_planes(self) -> slice:
        """Where the outputs are among the inputs."""
        first = self.inputs.index(self.outputs[0])
        return slice(first, first + len(self.outputs))


def band_groups(bands: Sequence[int], size: int) -> list[BandGroup]:
    """Neighbouring bands, `size` at a time. The last group reaches back to be full, or else repeats its last band."""
    groups = []
    for start in range(0, len(bands), size):
        first = max(0, min(start, len(bands) - size))
        inputs = [bands[min(first + n, len(bands) - 1)] for n in range(size)]
        groups.append(BandGroup(inputs, list(bands[start : start + size])))
    return groups
