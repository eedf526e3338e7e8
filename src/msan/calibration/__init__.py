"""Everything that a result takes from a raster as a whole. Given that, each pixel depends on its halo alone."""

from msan.calibration.band import BandCalibration, blur_to_undo, conditions, normalise
from msan.calibration.scene import Calibration, Calibrator, findings

__all__ = ["BandCalibration", "Calibration", "Calibrator", "blur_to_undo", "conditions", "findings", "normalise"]
