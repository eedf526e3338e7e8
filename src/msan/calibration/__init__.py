"""Everything that a result takes from a raster as a whole. Given that, each pixel depends on its halo alone."""

from msan.calibration.band import BandCalibration, conditions, normalise
from msan.calibration.scene import Calibrator, findings

__all__ = ["BandCalibration", "Calibrator", "conditions", "findings", "normalise"]
