"""The optics of instruments that products name, for bands that have no finer one to be measured against."""

from msan.calibration.band import Optics

# Each did best on true pairs of that instrument, at x2. Its optics are made to match its pixel sizes,
# so the finest bands are taken to be like the others.
INSTRUMENTS = {
    "Sentinel-2 MSI": Optics(blur=0.28),
    "Landsat OLI": Optics(blur=0.21),
}
