"""The options that every verb shares, checked once and turned into two small values."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, PositiveInt

from msan.errors import MsanError, validating
from msan.files import StrPath

Role = Literal["imagery", "classes", "alpha"]
Bounds = tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
Nodata = Literal["none"] | float | None
Blur = Literal["auto"] | float
Bands = Sequence[int | str]  # numbers from 1, or names
Guide = StrPath | Sequence[StrPath] | None  # or "none"
Negatives = Literal["auto", "allow", "clip"]

MAX_BLUR = 1.0

_BandName = Annotated[str, Field(pattern=r"[^\d\s.+-]")]
_Band = Annotated[PositiveInt | _BandName, Field(union_mode="left_to_right")]


class Reading(BaseModel):
    """Which pixels make a scene, and what they mean. `msan.raster` acts on it."""

    model_config = ConfigDict(frozen=True)

    bands: Annotated[list[_Band], Field(min_length=1)] | None = None
    bounds: Bounds | None = None
    nodata: Nodata = None
    roles: dict[PositiveInt, Role] = {}
    stack: bool = False
    mosaic: bool = False
    guide: Literal["none"] | list[str] | None = None
    geographic: bool = False
    aoi: str | None = None
    mask: str | None = None
    mask_clouds: bool = False

    @classmethod
    def checked(
        cls,
        bands: Bands | None,
        bounds: Bounds | None,
        nodata: Nodata,
        roles: Mapping[int, Role] | None,
        stack: bool,
        mosaic: bool,
        guide: Guide = None,
        geographic: bool = False,
        aoi: StrPath | None = None,
        mask: StrPath | None = None,
        mask_clouds: bool = False,
    ) -> Self:
        with validating("Bad option"):
            reading = cls.model_validate(
                {"bands": bands, "bounds": bounds, "nodata": nodata, "roles": roles or {}}
                | {"stack": stack, "mosaic": mosaic, "guide": _guide_names(guide)}
                | {"geographic": geographic, "aoi": _name(aoi), "mask": _name(mask), "mask_clouds": mask_clouds}
            )
        if reading.bounds:
            west, south, east, north = reading.bounds
            if not (west < east and south < north):
                raise MsanError("--bounds takes west, south, east, north, with west below east and south below north.")
            if geographic and max(abs(south), abs(north)) > 90:
                raise MsanError("With --geographic, --bounds takes degrees: longitude, latitude, longitude, latitude.")
        elif geographic:
            raise MsanError("--geographic says what --bounds holds. Give --bounds too, or leave it out.")
        return reading


def _name(path: StrPath | None) -> str | None:
    return os.fspath(path) if isinstance(path, os.PathLike) else path


def _guide_names(guide: Guide) -> str | list[str] | None:
    given: list[Any] = [] if guide is None else list(guide) if isinstance(guide, list | tuple) else [guide]
    if not all(isinstance(name, str | os.PathLike) for name in given):
        raise MsanError("The guide of a file is a path or a list of paths, and that of an array is an array.")
    if "none" not in (names := [os.fspath(name) for name in given]):
        return names or None
    if len(names) > 1:
        raise MsanError("--guide none turns guiding off, so it does not combine with another --guide.")
    return "none"


class Overrides(BaseModel):
    """What the user gives in place of a measurement. `msan.calibration` acts on it."""

    model_config = ConfigDict(frozen=True)

    blur: Blur = "auto"
    negatives: Negatives = "auto"
    calibration: Path | None = None

    @classmethod
    def checked(cls, blur: Blur, negatives: Negatives, calibration: StrPath | None) -> Self:
        with validating("Bad option"):
            overrides = cls.model_validate({"blur": blur, "negatives": negatives, "calibration": calibration or None})
        if overrides.blur != "auto" and not 0 <= overrides.blur <= MAX_BLUR:
            raise MsanError(f"--blur is 'auto' or a sigma from 0 to {MAX_BLUR:g} input pixels, not {blur}.")
        return overrides
