"""The optics of instruments that products name, for bands that have no finer one to be measured against."""

from msan.calibration.band import Optics

# Each is `msan info --stack` of native products, measured between their resolutions. An instrument's detectors
# are made to match its pixel sizes, so the finest bands are taken to be like the others.
INSTRUMENTS = {
    "Sentinel-2 MSI": Optics(blur=0.31),
    "Landsat OLI": Optics(blur=0.26),
}
