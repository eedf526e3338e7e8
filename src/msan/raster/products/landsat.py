"""A Landsat 4 to 9 product, of level 1 or 2."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from msan.errors import MsanError
from msan.raster.products import missions
from msan.raster.products.package import Package
from msan.raster.products.product import Product, ProductBand

# The product's name, and then the file's own part.
FILE = re.compile(
    r"(?:^|/)(?P<product>L[COTEM]0[4-9]_L[12][A-Z]{2}_\d{6}_\d{8}_\d{8}_0[12]_(?:T[12]|RT))_(?P<part>\w+)"
    r"\.(?P<suffix>(?i:tiff?|txt|xml|json))$"
)


def read_landsat(package: Package, name: str) -> Product:
    parts = {file: match["part"] for file in package.names if (match := FILE.search(file)) and match["product"] == name}
    metadata = next((package.text(file) for file, part in parts.items() if part == "MTL"), "")
    product = landsat_product(name, [package.address(file) for file in parts], metadata)
    if not product.bands:
        raise MsanError(f"{package.path} has the metadata of {name}, but none of its bands. Fetch them too.")
    return product


def landsat_product(name: str, addresses: Sequence[str], metadata: str = "") -> Product:
    """`metadata` is the MTL file, as text, XML or JSON."""
    mission, level = int(name[2:4]), name[6]
    instrument = missions.OLI if mission >= 8 else missions.LANDSAT_INSTRUMENTS[name[1]]
    table = missions.LANDSAT_LEVEL_1[instrument]
    if level == "2":
        bands, units = [_at_surface(band) for band in table] + missions.SURFACE_TEMPERATURE, "reflectance"
    elif sun_elevation := max(_number(metadata, "SUN_ELEVATION") or 0, 0):
        bands, units = [_rescaled(band, metadata, sun_elevation) for band in table], "reflectance"
    elif instrument == missions.OLI:
        scale, offset = missions.OLI_RESCALING
        bands = [replace(band, scale=scale, offset=offset) if band.role else band for band in table]
        units = "reflectance without the correction for the sun's elevation, since the MTL file is missing"
    else:
        bands, units = table, "only counts, since the MTL file is missing"

    files = {match["part"]: address for address in addresses if (match := FILE.search(address.split("?")[0]))}
    present = [replace(x, address=files[x.name]) for x in bands + missions.LANDSAT_QUALITY if x.name in files]
    return Product(f"Landsat {mission} Level-{level}", present, instrument, units, {"LANDSAT_PRODUCT_ID": name})


def _at_surface(band: ProductBand) -> ProductBand:
    """Level 2 has no value for saturation: QA_RADSAT flags it."""
    scale, offset = missions.SURFACE_REFLECTANCE
    aliases = (*band.aliases, band.name)
    return replace(band, name=f"SR_{band.name}", aliases=aliases, saturation=None, scale=scale, offset=offset)


def _rescaled(band: ProductBand, metadata: str, sun_elevation: float) -> ProductBand:
    """To reflectance at the top of the atmosphere, or for a thermal band to radiance."""
    quantity, sun = ("REFLECTANCE", math.sin(math.radians(sun_elevation))) if band.role else ("RADIANCE", 1)
    scale, offset = (_number(metadata, f"{quantity}_{term}_BAND_{band.name[1:]}") for term in ("MULT", "ADD"))
    if scale is None or offset is None:
        return band
    return replace(band, scale=scale / sun, offset=offset / sun, unit=None if band.role else "W/(m2 sr um)")


def _number(metadata: str, key: str) -> float | None:
    match = re.search(rf'\b{key}["\s=:>]+([-+]?\d+\.?\d*(?:[eE][-+]?\d+)?)', metadata)
    return float(match[1]) if match else None
