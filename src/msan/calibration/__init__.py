"""Everything that a result takes from a raster as a whole. Given that, each pixel depends on its halo alone."""

from msan.calibration.band import BandCalibration, Calibration, Optics, kept_at, sensor_to_undo
from msan.calibration.calibrator import Calibrator
from msan.calibration.findings import findings
from msan.calibration.guidance import Guidance
from msan.calibration.saved import READOUTS, SavedCalibration
from msan.calibration.standardising import standardised
from msan.calibration.tensors import TileCalibration, as_tensors, levels, normalise

__all__ = [
    "READOUTS",
    "BandCalibration",
    "Calibration",
    "Calibrator",
    "Guidance",
    "Optics",
    "SavedCalibration",
    "TileCalibration",
    "as_tensors",
    "findings",
    "kept_at",
    "levels",
    "normalise",
    "sensor_to_undo",
    "standardised",
]
