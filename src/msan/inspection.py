"""`msan.info`: what msan makes of a raster, or what a model is."""

import os
from collections.abc import Mapping
from typing import Any

import torch

from msan.calibration import BandCalibration, Calibrator, findings
from msan.errors import MsanError
from msan.files import StrPath
from msan.model import is_model_file, load_model
from msan.options import Bands, Blur, Bounds, Guide, Negatives, Nodata, Overrides, Reading, Role
from msan.raster import Band, Sources, discover, open_scenes, session
from msan.sensor import SCALES

NYQUIST = 0.5  # cycles per pixel


def info(
    sources: Sources,
    *,
    bands: Bands | None = None,
    bounds: Bounds | None = None,
    geographic: bool = False,
    aoi: StrPath | None = None,
    mask: StrPath | None = None,
    mask_clouds: bool = False,
    nodata: Nodata = None,
    roles: Mapping[int, Role] | None = None,
    stack: bool = False,
    mosaic: bool = False,
    guide: Guide = None,
    blur: Blur = "auto",
    negatives: Negatives = "auto",
    calibration: StrPath | None = None,
) -> dict[str, Any]:
    """Describe a raster as msan reads and measures it, or a model file.

    Args:
        sources: One raster, as a path, URL or open rasterio dataset; those of a stack or mosaic; or a model file.
        bands, bounds, geographic, aoi, mask, mask_clouds, nodata, roles, stack, mosaic, guide:
            How to read the raster, as in `upscale`.
        blur, negatives, calibration: What to use in place of measuring, as in `upscale`.

    Returns:
        Plain values. A raster has `grid`, `decisions`, `bands` and `calibration`; saved as JSON, they serve as
        `calibration` for other rasters. A model has its identity, its number of parameters and its card.

    Raises:
        MsanError: For a bad input or option.

    Example:
        >>> msan.info("scene.tif")["bands"][0]["blur"]
    """
    reading = Reading.checked(bands, bounds, nodata, roles, stack, mosaic, guide, geographic, aoi, mask, mask_clouds)
    overrides = Overrides.checked(blur, negatives, calibration)
    if path := _model_file(sources):
        if reading != Reading() or overrides != Overrides():
            raise MsanError(f"{path} is a model, so options about reading rasters do not apply.")
        model = load_model(path)
        card = model.card.model_dump(mode="json") | {"size": model.card.size._asdict()}
        return {"model": model.identity, "parameters": sum(p.numel() for p in model.parameters())} | card

    with session():
        if len(found := discover(sources, stack)) > 1 and not mosaic:
            raise MsanError(f"These are {len(found)} rasters. Name one, or pass --stack or --mosaic.")
        scene = open_scenes(found, reading, with_surroundings=True)[0]
        calibrated = Calibrator(overrides)(scene)
    blurs = {position: band.blur_to_undo(max(SCALES)) for position, band in calibrated.items() if band.strength}
    entries = [calibrated.get(position) for position in range(len(scene.bands))]
    return {
        "raster": scene.source.path,
        "grid": str(scene.grid),
        "pixel_metres": scene.grid.pixel_metres,
        "decisions": [*scene.notes, *findings(scene.bands, calibrated, blurs)],
        "bands": [_band(band, entry) for band, entry in zip(scene.bands, entries, strict=True)],
        "calibration": [entry and entry.model_dump() for entry in entries],
    }


def _model_file(sources: Sources) -> str | None:
    only = sources[0] if isinstance(sources, list | tuple) and len(sources) == 1 else sources
    return os.fspath(only) if isinstance(only, str | os.PathLike) and is_model_file(os.fspath(only)) else None


def _band(band: Band, entry: BandCalibration | None) -> dict[str, Any]:
    nodata = None if band.nodata is None else f"{band.nodata:g}"  # as text, since JSON has no NaN
    facts = {"description": band.description, "role": band.role, "dtype": str(band.dtype), "nodata": nodata}
    if not entry:
        return facts
    return facts | {
        "blur": entry.blur,
        "mtf_at_nyquist": entry.optics.sensor.transfer(torch.tensor([NYQUIST])).item(),
        "noise": entry.noise_in_data_units,
        "strength": entry.strength,
    }
