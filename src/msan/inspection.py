"""`msan.info`: what msan makes of a raster, or what a model is."""

from typing import Any, Unpack

import torch

from msan.calibration import BandCalibration, Calibrator, findings
from msan.errors import MsanError
from msan.model import is_model_file, load_model
from msan.options import Reading, Sources, checked, listed
from msan.raster import Band, discover, open_scenes, session
from msan.sensor import SCALES, Sensor


def info(sources: Sources, **reading: Unpack[Reading]) -> dict[str, Any]:
    """Plain values. Saved as JSON, those of a raster serve as `calibration` for other rasters."""
    names, reading = listed(sources), checked(reading)
    if len(names) == 1 and is_model_file(names[0]):
        model = load_model(names[0])
        card = model.card.model_dump(mode="json") | {"size": model.card.size._asdict()}
        return {"model": model.identity, "parameters": sum(p.numel() for p in model.parameters())} | card

    with session():
        found = discover(names)
        if len(found) > 1 and not (reading.get("stack") or reading.get("mosaic")):
            raise MsanError(f"These are {len(found)} rasters. Name one, or pass --stack or --mosaic.")
        scene = next(open_scenes(found, reading))
        calibration = Calibrator(reading)(scene)
    entries = [calibration.get(position) for position in range(len(scene.bands))]
    return {
        "raster": scene.source.path,
        "grid": str(scene.grid),
        "pixel_metres": scene.grid.pixel_metres,
        "decisions": scene.notes + findings(scene, calibration, max(SCALES), reading),
        "bands": [_band(band, entry) for band, entry in zip(scene.bands, entries, strict=True)],
        "calibration": [entry and entry.model_dump() for entry in entries],
    }


def _band(band: Band, entry: BandCalibration | None) -> dict[str, Any]:
    nodata = None if band.nodata is None else f"{band.nodata:g}"  # as text, since JSON has no NaN
    facts = {"description": band.description, "role": band.role, "dtype": str(band.dtype), "nodata": nodata}
    if not entry:
        return facts
    mtf = Sensor.uniform(max(SCALES), entry.blur).transfer(torch.tensor([0.5])).item()
    return facts | {
        "blur": entry.blur,
        "mtf_at_nyquist": mtf,
        "noise": entry.noise_in_data_units,
        "strength": entry.strength,
    }
