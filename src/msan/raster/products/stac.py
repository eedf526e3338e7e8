"""A STAC item. Sentinel-2's and Landsat's assets are known by their names, and others by what the item says."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urljoin, urlsplit

from msan.errors import MsanError
from msan.raster.gdal import RETRIES, RETRY_SECONDS
from msan.raster.products import landsat, missions
from msan.raster.products.product import Clouds, Kind, Product, ProductBand
from msan.raster.products.sentinel2 import msi_bands

if TYPE_CHECKING:
    from pystac import Asset, Item

RASTER = re.compile(r"tiff|jp2|\.tif$", re.IGNORECASE)  # in a media type or a name
PICTURES = {"thumbnail", "overview", "visual", "metadata"}
REMOTE_SCHEMES = "http", "https", "s3", "gs", "az"
BUSY = 429, 500, 502, 503, 504
CLOUD = re.compile(r"(?!.*(\bno|\bnon|free|clear|confidence)).*(cloud|cirrus)", re.IGNORECASE)
THERMAL_MICRONS = 3


def read_item(address: str) -> Product:
    item = _fetched(address)
    assets = {key: asset for key, asset in item.assets.items() if _is_data(asset)}
    described = [band for key, asset in assets.items() for band in _bands(key, asset, _located(asset.href, address))]
    if not described:
        raise MsanError(f"{address} has no GeoTIFF or JPEG 2000 asset with data in it. Name another item.")
    tags = {"STAC_ITEM": item.id} | ({"DATETIME": item.datetime.isoformat()} if item.datetime else {})
    if not (known := _of_known_mission(item, [band.address for band in described])):
        return Product("STAC item", _named_apart(described), units="what the item says", tags=tags)

    # Earth Search took the offset out of some items' pixels, and still lists it.
    has_offset = not item.properties.get("earthsearch:boa_offset_applied")
    by_address, bands, units = {band.address: band for band in described}, [], known.units
    for band in known.bands:
        own = by_address[band.address]
        if own.scale is not None:
            band = replace(band, scale=own.scale, offset=own.offset, unit=own.unit or band.unit)
            units = "what the item says"
        bands.append(replace(band, aliases=(*band.aliases, *own.aliases[:1]), offset=band.offset * has_offset))
    addresses = {band.address for band in bands}
    others = [band.as_extra() for band in described if band.address not in addresses]
    title = f"STAC item of {known.title}"
    return replace(known, title=title, bands=_named_apart(bands + others), units=units, tags={**known.tags, **tags})


def _fetched(address: str) -> "Item":
    from pystac import Item
    from pystac.stac_io import RetryStacIO
    from urllib3 import Retry

    reader = RetryStacIO(retry=Retry(RETRIES, backoff_factor=RETRY_SECONDS, status_forcelist=BUSY))
    try:
        text = Path(address).read_text("utf-8-sig") if os.access(address, os.F_OK) else reader.read_text(address)
        return Item.from_dict(reader.json_loads(text))
    except Exception as error:  # pystac raises bare ones, whose text may hold the URL's query
        cause = "could not be fetched" if "read uri" in str(error) else "is not a STAC item"
        raise MsanError(f"{address} {cause}. Name one item's JSON, not a catalogue, a search or an area.") from None


def _located(href: str, item: str) -> str:
    if os.access(item, os.F_OK):
        return href if urlsplit(href).scheme in (*REMOTE_SCHEMES, "file") else str(Path(item).parent / href)
    if urlsplit(address := urljoin(item, href)).scheme not in REMOTE_SCHEMES:
        raise MsanError(f"{item} has an asset that is not on the web, {href}. Download the item if you trust it.")
    return address


def _is_data(asset: "Asset") -> bool:
    is_raster = RASTER.search(asset.media_type or asset.href.split("?")[0])
    return bool(is_raster) and ("data" in (asset.roles or []) or not PICTURES.intersection(asset.roles or []))


def _of_known_mission(item: "Item", addresses: list[str]) -> Product | None:
    product = None
    if names := [match["product"] for at in addresses if (match := landsat.FILE.search(at.split("?")[0]))]:
        product = landsat.landsat_product(names[0], addresses)
    elif str(item.properties.get("platform")).lower().startswith("sentinel-2"):
        baseline = item.properties.get("s2:processing_baseline") or item.properties.get("processing:version") or ""
        offset = missions.MSI_OFFSET if str(baseline).zfill(5) >= missions.MSI_OFFSET_BASELINE else 0
        bands = msi_bands(addresses, missions.MSI_QUANTIFICATION, {band.name: offset for band in missions.MSI_BANDS})
        product = Product("Sentinel-2", bands, missions.MSI)
    return product if product and any(band.role == "imagery" for band in product.bands) else None


def _bands(key: str, asset: "Asset", address: str) -> Iterator[ProductBand]:
    """STAC 1.0 has a list for each extension. In 1.1 there is one, and what its bands share may stand above it."""
    fields = asset.extra_fields
    lists = [fields[name] for name in ("eo:bands", "raster:bands", "bands") if fields.get(name)]
    count = max(map(len, lists), default=1)
    for number in range(count):
        entries = [fields, *(each[number] for each in lists if number < len(each) and isinstance(each[number], dict))]
        facts = {name.rpartition(":")[2]: value for entry in entries for name, value in entry.items()}
        own_key = key if count == 1 else f"{key}_{number + 1}"
        yield ProductBand(
            name=facts.get("name") or own_key,
            metres=facts.get("spatial_resolution") or facts.get("gsd"),
            aliases=(own_key, *filter(None, [facts.get("common_name")])),
            kind=_kind(facts),
            nodata=None if facts.get("nodata") is None else float(facts["nodata"]),
            scale=facts.get("scale", 1 if "offset" in facts else None),
            offset=facts.get("offset", 0),
            unit=facts.get("unit"),
            clouds=_clouds(facts),
            address=address,
            number=number,
        )


def _kind(facts: dict[str, Any]) -> Kind:
    if facts.keys() & {"classes", "bitfields"}:
        return "classes"
    common_name = facts.get("common_name") or ""
    if common_name == "pan":
        return "panchromatic"
    is_thermal = common_name.startswith("lwir") or (facts.get("center_wavelength") or 0) > THERMAL_MICRONS
    return "reflective" if (common_name or facts.get("center_wavelength")) and not is_thermal else "other"


def _clouds(facts: dict[str, Any]) -> Clouds | None:
    def cloudy(key: str) -> list[dict[str, Any]]:
        return [x for x in facts.get(key, []) if CLOUD.match(x.get("name") or x.get("description") or "")]

    codes = tuple(each["value"] for each in cloudy("classes"))
    bits = tuple(1 << each["offset"] for each in cloudy("bitfields") if each["length"] == 1)
    return Clouds(codes, bits) if codes or bits else None


def _named_apart(bands: list[ProductBand]) -> list[ProductBand]:
    """Of several with one name, the finest keeps it. The others go by their assets' keys."""
    by_size = sorted(bands, key=lambda band: band.metres or 0)
    finest = {band.name: band for band in reversed(by_size) if band.kind != "other"}
    return [
        band if finest.get(band.name, band) is band else replace(band.as_extra(), name=band.aliases[0], aliases=())
        for band in bands
    ]
