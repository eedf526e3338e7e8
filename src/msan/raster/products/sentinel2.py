"""A Sentinel-2 SAFE product, of level 1C or 2A."""

import re
from collections.abc import Mapping
from dataclasses import replace
from xml.etree import ElementTree

from msan.errors import MsanError
from msan.raster.gdal import opened
from msan.raster.products.missions import MSI, MSI_BANDS, MSI_LEVEL_1_MASKS, MSI_LEVEL_2, MSI_QUANTIFICATION
from msan.raster.products.package import Package
from msan.raster.products.product import Product, ProductBand, Ring

METADATA = re.compile(r"(.*/)?MTD_MSIL(1C|2A)\.xml")
IMAGE = re.compile(r"(?:^|[_/])(B[01]\d|B8A|SCL|AOT|WVP)(?:_(\d0)m)?\.(?:jp2|tiff?)$", re.IGNORECASE)
GRANULE_FILES = "GRANULE/**/*.*"


def read_safe(package: Package, metadata: str) -> Product:
    dataset = opened(package.address(metadata))
    tags, root = dataset.tags(), ElementTree.fromstring(dataset.tags(ns="xml:SENTINEL2")["xml:SENTINEL2"])
    quantification = float(tags.get("BOA_QUANTIFICATION_VALUE") or tags.get("QUANTIFICATION_VALUE", MSI_QUANTIFICATION))
    offsets = {
        MSI_BANDS[int(element.attrib["band_id"])].name: float(element.text or 0)
        for tag in ("RADIO_ADD_OFFSET", "BOA_ADD_OFFSET")
        for element in root.iter(tag)
    }
    granule = [name for name in package.names if name.startswith(f"{metadata.rpartition('MTD_')[0]}GRANULE/")]
    images = [name for name in granule if "/IMG_DATA/" in name and "/." not in name]
    if not (bands := msi_bands([package.address(name) for name in images], quantification, offsets)):
        raise MsanError(f"{package.path} has Sentinel-2 metadata, but no bands in IMG_DATA. Fetch the whole product.")

    outlines = None
    if not any(band.clouds for band in bands):
        for name in granule:
            if name.endswith("/MSK_CLASSI_B00.jp2"):
                bands += [replace(mask, address=package.address(name)) for mask in MSI_LEVEL_1_MASKS]
            elif name.endswith("/MSK_CLOUDS_B00.gml"):
                outlines = _outlines(package.text(name))
    title = f"Sentinel-2 {tags.get('PROCESSING_LEVEL')} of baseline {tags.get('PROCESSING_BASELINE')}"
    return Product(title, bands, MSI, tags=tags, cloud_outlines=outlines)


def msi_bands(addresses: list[str], quantification: float, offsets: Mapping[str, float]) -> list[ProductBand]:
    """Each band from its file at the native resolution. Resampled copies follow, under names such as B02_20m."""
    files = [(match, address) for address in addresses if (match := IMAGE.search(address.split("?")[0]))]
    natives, copies = [], []
    for band in MSI_BANDS + MSI_LEVEL_2:
        if band.kind == "reflective":
            band = replace(band, scale=1 / quantification, offset=offsets.get(band.name, 0) / quantification)
        sizes = {int(match[2] or band.metres or 0): at for match, at in files if match[1].upper() == band.name}
        for rank, metres in enumerate(sorted(sizes, key=lambda metres: (metres != band.metres, metres))):
            own = replace(band, address=sizes[metres])
            if rank:
                copies.append(replace(own.as_extra(), name=f"{band.name}_{metres}m", aliases=()))
            else:
                natives.append(own)
    return natives + copies


def _outlines(gml: str) -> list[Ring]:
    """The outer rings of the clouds, which is how products before baseline 04.00 have them."""
    rings = []
    for positions in re.findall(r"<gml:exterior>.*?<gml:posList[^>]*>([^<]*)", gml, re.DOTALL):
        numbers = [float(number) for number in positions.split()]
        rings.append(list(zip(numbers[::2], numbers[1::2], strict=True)))
    return rings
