"""A scene's calibration: measured once, or read from a file."""

from collections import defaultdict
from pathlib import Path

from pydantic import BaseModel, PositiveFloat

from msan.calibration.band import BandCalibration
from msan.calibration.measure import measure
from msan.errors import MsanError, validating
from msan.options import Reading
from msan.raster import Scene


class Calibration(BaseModel):
    """One entry for each band of a scene, None unless it is imagery. `msan info --json` holds one."""

    calibration: list[BandCalibration | None]
    pixel_metres: PositiveFloat | None = None

    @classmethod
    def load(cls, path: Path) -> "Calibration":
        try:
            with validating(f"{path} is not a calibration from `msan info --json`"):
                return cls.model_validate_json(path.read_text("utf-8-sig"))
        except (OSError, UnicodeError) as error:
            raise MsanError(f"Cannot read the calibration {path} as UTF-8 text: {error}.") from error


class Calibrator:
    """Calibrates each scene once, and the tiles of a mosaic as one. Without `estimate`, blur and noise stay zero."""

    def __init__(self, reading: Reading, estimate: bool = True) -> None:
        self.reading, self._estimate = reading, estimate
        self._known: dict[object, dict[int, BandCalibration]] = {}

    def __call__(self, scene: Scene) -> dict[int, BandCalibration]:
        """By position, for the scene's imagery bands."""
        if path := self.reading.get("calibration"):
            return _load(Path(path), scene)
        key = "mosaic" if self.reading.get("mosaic") else scene.source
        if key not in self._known:
            self._known[key] = {
                layer.positions[band]: entry
                for layer in scene.layers
                for band, entry in measure(layer.raster, self._estimate).items()
            }
        return self._known[key]


def findings(scene: Scene, calibration: dict[int, BandCalibration], scale: int, reading: Reading) -> list[str]:
    """What the calibration decides, in sentences."""
    blurs = sorted(band.blur_to_undo(scale, reading) for band in calibration.values() if band.strength)
    lines = []
    if blurs and reading.get("blur", "auto") == "auto":
        amount = " to ".join(dict.fromkeys(f"{blur:z.2f}" for blur in (blurs[0], blurs[-1])))
        lines.append(f"blur to undo: {amount} px{', where below 0 is aliasing' * (blurs[0] < -0.005)} (--blur)")
    bands, said = scene.bands, defaultdict(list)
    for position, band in sorted(calibration.items()):
        if band.caution:
            said[f"{1 - band.strength:.0%} bicubic, because {band.caution}"].append(position)
        if bands[position].dtype.kind != "u" and not band.negative and reading.get("negatives", "auto") == "auto":
            said["no negative value found, so none is made (--negatives)"].append(position)
    return lines + [f"band {', '.join(str(p + 1) for p in those)}: {line}" for line, those in said.items()]


def _load(path: Path, scene: Scene) -> dict[int, BandCalibration]:
    entries = Calibration.load(path).calibration
    if [entry is not None for entry in entries] != [band.role == "imagery" for band in scene.bands]:
        raise MsanError(
            f"{path} is for other bands than those of {scene.source.path}. "
            "Give `msan info` the same --bands, --role and --stack."
        )
    return {position: entry for position, entry in enumerate(entries) if entry}
