"""Which files and folders are products."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from msan.errors import MsanError
from msan.raster.gdal import opened
from msan.raster.products import landsat, sentinel2
from msan.raster.products.package import ARCHIVES, Package
from msan.raster.products.product import Product, ProductBand
from msan.raster.products.stac import read_item

ITEM_URL = re.compile(r"https?://[^?]*(\.(geo)?json|/items/[^/?]+)(\?.*)?", re.IGNORECASE)
ITEM_SUFFIXES = ".json", ".geojson"
SAFE_DEPTH = 5  # folders from a band's file up to its product's metadata


class Found(NamedTuple):
    """Reading waits until it is opened, so that one bad product does not stop a batch."""

    address: str
    name: str
    read: Callable[[], Product]


def products_at(name: str) -> list[Found]:
    """Those that a user's file or URL stands for: an archive, a metadata file, or a STAC item."""
    if ITEM_URL.fullmatch(name):
        return [
            Found(name, re.sub(r"\.(geo)?json$", "", name.split("?")[0].rpartition("/")[2]), partial(read_item, name))
        ]
    if not os.access(name, os.F_OK) or not (path := Path(name)).is_file():
        return []
    if sentinel2.METADATA.fullmatch(path.name):
        return [_safe(path)]
    if (match := landsat.FILE.search(path.name)) and match["part"] == "MTL":
        return [Found(name, match["product"], partial(landsat.read_landsat, Package(path.parent), match["product"]))]
    if path.suffix.lower() in ITEM_SUFFIXES:
        return [Found(name, path.stem, partial(read_item, name))]
    return _in_archive(path) if path.name.lower().endswith(ARCHIVES) else []


def products_among(paths: Sequence[Path]) -> tuple[list[Found], list[Path]]:
    """The products among all that one folder holds, and the paths that belong to none."""
    if safes := [_safe(path) for path in paths if sentinel2.METADATA.fullmatch(path.name)]:
        return safes, []
    found, taken = [], set()
    for name in _landsat_products([path.name for path in paths]):
        folder = paths[0].parent
        read = partial(landsat.read_landsat, Package(folder), name)
        if folder.resolve().name == name:
            return [Found(str(folder), name, read)], []
        found.append(Found(str(folder / name), name, read))
        taken |= {path for path in paths if path.name.startswith(name)}
    for path in paths:
        if path not in taken and not path.name.startswith(".") and (products := _in_file(path, paths)):
            found += products
            taken |= {path, *_assets_beside(path)}
    return found, [path for path in paths if path not in taken]


def product_bands_of(name: str) -> list[ProductBand]:
    """What a product says of one of its files that was named by itself. Nothing for any other file."""
    if not os.access(name, os.F_OK):
        return []
    path, product = Path(name).absolute(), None
    with suppress(MsanError):
        if match := landsat.FILE.search(path.name):
            product = landsat.read_landsat(Package(path.parent), match["product"])
        elif "IMG_DATA" in path.parts:
            metadata = next((x for folder in path.parents[:SAFE_DEPTH] for x in folder.glob("MTD_MSIL??.xml")), None)
            product = _safe(metadata).read() if metadata else None
    if not product or not opened(name).dtypes[0].startswith("uint") or opened(name).scales[0] != 1:
        return []  # it was converted, and only kept its name
    return [band for band in product.bands if Path(band.address) == path]


def _safe(metadata: Path) -> Found:
    folder = metadata.parent
    read = partial(sentinel2.read_safe, Package(folder, sentinel2.GRANULE_FILES), metadata.name)
    return Found(str(folder), folder.resolve().name.removesuffix(".SAFE"), read)


def _landsat_products(names: Sequence[str]) -> list[str]:
    """One band's file alone is just a raster."""
    parts = defaultdict(set)
    for match in filter(None, map(landsat.FILE.search, names)):
        if match["part"] == "MTL" or match["suffix"].lower().startswith("tif"):
            parts[match["product"]].add(match["part"])
    return [name for name, own in parts.items() if len(own) > 1]


def _in_archive(path: Path) -> list[Found]:
    stem = re.sub(r"(\.SAFE)?(\.zip|\.tar|\.tar\.gz|\.tgz)$", "", path.name, flags=re.IGNORECASE)
    try:
        package = Package(path)
    except MsanError as error:
        return [Found(str(path), stem, partial(_fail, error))]
    safes = [name for name in package.names if sentinel2.METADATA.fullmatch(name)]
    reads = {PurePosixPath(name).parent.stem: partial(sentinel2.read_safe, package, name) for name in safes}
    reads |= {name: partial(landsat.read_landsat, package, name) for name in _landsat_products(package.names)}
    return [Found(str(path), stem if len(reads) == 1 else name, read) for name, read in reads.items()]


def _fail(error: MsanError) -> Product:
    raise error


def _in_file(path: Path, neighbours: Sequence[Path]) -> list[Found]:
    """An item that only describes one raster beside it is a sidecar, and so is one with other files around it."""
    if path.suffix.lower() not in ITEM_SUFFIXES:
        return products_at(str(path)) if path.name.lower().endswith(ARCHIVES) else []
    among_items = all(other.suffix.lower() in ITEM_SUFFIXES or other.name.startswith(".") for other in neighbours)
    assets = _assets(path)
    return products_at(str(path)) if (assets and among_items) or len(_assets_beside(path)) > 1 else []


def _assets(path: Path) -> list[str]:
    if path.suffix.lower() in ITEM_SUFFIXES and path.is_file() and b'"stac_version"' in path.read_bytes():
        with suppress(MsanError):
            return [band.address for band in read_item(str(path)).bands]
    return []


def _assets_beside(item: Path) -> set[Path]:
    """The files and folders, in an item's own folder, that hold its assets."""
    local = [Path(address) for address in _assets(item) if os.access(address, os.F_OK)]
    inside = [path.relative_to(item.parent) for path in local if path.is_relative_to(item.parent)]
    return {item.parent / path.parts[0] for path in inside}
