"""How to read the input: the options that every verb shares."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, FiniteFloat, PositiveInt, TypeAdapter, with_config
from typing_extensions import TypedDict

from msan.errors import MsanError, validating
from msan.files import StrPath

Role = Literal["imagery", "classes", "alpha"]
Sources = StrPath | Sequence[StrPath]

MAX_BLUR = 1.0


@with_config(ConfigDict(extra="forbid"))
class Reading(TypedDict, total=False):
    bands: Annotated[Sequence[PositiveInt], Field(min_length=1)] | None
    bounds: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat] | None
    nodata: Literal["none"] | float | None
    roles: Mapping[PositiveInt, Role] | None
    negatives: Literal["auto", "allow", "clip"]
    stack: bool
    mosaic: bool
    blur: Literal["auto"] | float
    calibration: Path | str | None


def checked(reading: Reading) -> Reading:
    with validating("Bad option"):
        reading = TypeAdapter(Reading).validate_python(reading)
    if (blur := reading.get("blur", "auto")) != "auto" and not 0 <= blur <= MAX_BLUR:
        raise MsanError(f"--blur is 'auto' or a sigma from 0 to {MAX_BLUR:g} input pixels, not {blur}.")
    if (bounds := reading.get("bounds")) and not (bounds[0] < bounds[2] and bounds[1] < bounds[3]):
        raise MsanError("--bounds takes west, south, east, north, with west below east and south below north.")
    if reading.get("stack") and reading.get("mosaic"):
        raise MsanError("--stack and --mosaic do not combine. Stack each tile's bands into a VRT first.")
    return reading


def asked(reading: Reading) -> list[tuple[str, str]]:
    """The options that are not at their defaults, alike from the command and from Python."""
    defaults: tuple[object, ...] = None, "auto", {}
    return sorted((key, str(value)) for key, value in reading.items() if value is not False and value not in defaults)


def listed(sources: Sources) -> list[str]:
    """Sources stay text: a URL or a path inside a zip does not survive being made a `Path`."""
    names = [os.fspath(s) for s in ([sources] if isinstance(sources, str | os.PathLike) else sources)]
    if not names:
        raise MsanError("No source was given. Name a raster or a folder.")
    return names
