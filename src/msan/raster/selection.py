"""The files behind a source, and which of their bands are written, guide, or mark clouds."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath

import numpy as np
import shapely

from msan.errors import MsanError, without_secrets
from msan.options import Reading
from msan.raster.area import Area
from msan.raster.discover import Source
from msan.raster.gdal import opened
from msan.raster.grid import Grid, Placement
from msan.raster.masks import Inside, Marked, Mask
from msan.raster.polygons import Polygons
from msan.raster.products import Product, ProductBand, product_bands_of
from msan.raster.products.missions import CLOUDS_BY_NAME
from msan.raster.readers.file import FileReader
from msan.raster.readers.stack import StackedBand
from msan.raster.tags import Tags, with_tags

NATIVE_SIZE = 0.01  # how far a product's pixels may be from their nominal size


@dataclass(frozen=True)
class Selection:
    files: list[FileReader]
    chosen: list[StackedBand]
    left_out: list[StackedBand]  # of which the finer ones guide
    clouds: list[Mask]  # with --mask-clouds
    tags: Tags
    notes: list[str]
    instrument: str | None = None


def select(source: Source, reading: Reading, area: Area | None) -> Selection:
    members = source.members or [source]
    if not (products := [member.product for member in members if member.product]):
        return _of_files(source, reading, area if area and area.outline else None)
    if len(members) > 1:
        raise MsanError(f"{source.path}: a product is a stack already, and cannot be part of one. Leave out --stack.")
    return _of_product(source, products[0](), reading, area)


def _of_files(source: Source, reading: Reading, area: Area | None) -> Selection:
    members = [member for file in source.members or [source] for member in _subdatasets(file) or [file]]
    files: list[FileReader] = []
    bands: list[StackedBand] = []
    for member in members:
        roles = {number - 1 - len(bands): role for number, role in reading.roles.items()}
        files.append(file := FileReader(member, reading.nodata, roles, area, product_bands_of(member.address)))
        for n, band in enumerate(file.bands):
            if len(members) > 1 and not band.description:
                band = replace(band, description=member.name.name + (f"_{n + 1}" if len(file.bands) > 1 else ""))
            bands.append(StackedBand(file, n, band))

    names = [[member.band.description or ""] for member in bands]
    wanted = reading.bands or range(1, len(bands) + 1)
    numbers = [each if isinstance(each, int) else _position(each, names, source) + 1 for each in wanted]
    if (highest := max(*numbers, *reading.roles, 0)) > len(bands):
        raise MsanError(f"{source.path} has no band {highest}: it has {len(bands)}.")
    chosen = [bands[number - 1] for number in numbers]
    used = [file for file in dict.fromkeys(member.reader for member in chosen) if isinstance(file, FileReader)]
    notes = [f"{PurePath(file.name).name}: {note}" if len(used) > 1 else note for file in used for note in file.notes]
    left_out = [member for number, member in enumerate(bands, 1) if number not in numbers]
    clouds: list[Mask] = [
        Marked(file, member.number, rule.among)
        for file in files
        for member in bands
        for name, rule in CLOUDS_BY_NAME.items()
        if reading.mask_clouds and member.reader is file and _has_word(member.band.description or "", name)
    ]
    if reading.mask_clouds and not clouds:
        raise _no_cloud_classes(source)
    return Selection(files, chosen, left_out, clouds, _common_tags(used), notes)


def _of_product(source: Source, product: Product, reading: Reading, area: Area | None) -> Selection:
    """Only the files that are needed are opened."""
    names = [[band.name, *band.aliases] for band in product.bands]
    chosen = [_position(each, names, source) for each in reading.bands] if reading.bands else product.default_bands
    if (highest := max(reading.roles, default=0)) > len(chosen):
        raise MsanError(f"--role counts the {len(chosen)} bands that are written, and there is no band {highest}.")
    guides = [] if reading.guide == "none" else product.guides_of(chosen)
    cloudy = product.cloud_bands if reading.mask_clouds else []
    given_roles = {chosen[number - 1]: role for number, role in reading.roles.items()}

    by_address: dict[str, dict[int, ProductBand]] = defaultdict(dict)
    for n in dict.fromkeys([*chosen, *guides, *cloudy]):
        by_address[product.bands[n].address][n] = product.bands[n]
    files: dict[int, FileReader] = {}
    for address, own in by_address.items():
        roles = {band.number: given_roles[n] for n, band in own.items() if n in given_roles}
        all_its_bands = [band for band in product.bands if band.address == address]
        file = FileReader(Source(address, source.name), reading.nodata, roles, area, all_its_bands)
        if max(band.number for band in own.values()) >= len(file.bands):
            raise MsanError(f"{file.name} has fewer bands than its product says. Fetch it again.")
        files |= dict.fromkeys(own, file)

    def stacked(n: int) -> StackedBand:
        return StackedBand(files[n], product.bands[n].number, files[n].bands[product.bands[n].number])

    clouds: list[Mask] = [
        Marked(files[n], band.number, band.clouds.among) for n in cloudy if (band := product.bands[n]).clouds
    ]
    if reading.mask_clouds and not clouds:
        if product.cloud_outlines is None:
            raise _no_cloud_classes(source)
        shapes = np.array([shapely.Polygon(ring) for ring in product.cloud_outlines], object)
        clouds = [Inside(Polygons(shapes, files[chosen[0]].grid.crs, "the clouds"))]

    imagery = [n for n in chosen if product.bands[n].kind != "classes"]
    is_native = all(_is_native(product.bands[n], files[n].grid) for n in imagery)
    tags = with_tags(_common_tags([files[n] for n in chosen]), dict(product.tags))
    listing = ", ".join(product.bands[n].name for n in chosen)
    notes = [f"{product.title} with {listing} (choose others with --bands)", f"scale and offset give {product.units}"]
    distinct = list(dict.fromkeys(files.values()))
    instrument = product.instrument if is_native else None
    return Selection(distinct, [*map(stacked, chosen)], [*map(stacked, guides)], clouds, tags, notes, instrument)


def _is_native(band: ProductBand, grid: Grid) -> bool:
    """Whether its pixels are those that the instrument's optics are known for."""
    return bool(band.role and band.metres and abs((grid.pixel_metres or 0) / band.metres - 1) < NATIVE_SIZE)


def _no_cloud_classes(source: Source) -> MsanError:
    names = ", ".join(CLOUDS_BY_NAME)
    return MsanError(f"{source.path} has no cloud classes, such as {names}. Give a cloud mask with --mask FILE.")


def _position(wanted: int | str, names: Sequence[Sequence[str]], source: Source) -> int:
    """Of the band with that name, or else of the only one with it as a word of its name. B4 is B04."""
    if isinstance(wanted, str):
        for rank in range(max(map(len, names))):  # a band's own name before another's alias
            if same := [n for n, own in enumerate(names) if _words(wanted) in map(_words, own[rank : rank + 1])]:
                return same[0]
        if len(partly := [n for n, own in enumerate(names) if _has_word(own[0], wanted)]) == 1:
            return partly[0]
    listing = ", ".join(own[0] for own in names if own[0])
    remedy = f"Name any of {listing}." if listing else "Its bands have no names, so give band numbers."
    raise MsanError(f"{source.path} has no band named {wanted}. {remedy}")


def _words(name: str) -> str:
    return " ".join(re.sub(r"\bb0(?=\d)", "b", re.sub(r"[\W_]+", " ", name.casefold())).split())


def _has_word(name: str, word: str) -> bool:
    return f" {_words(word)} " in f" {_words(name)} "


def _subdatasets(source: Source) -> list[Source]:
    """Those that are a container's bands."""
    dataset = source.dataset or opened(source.address)
    if dataset.count or not dataset.subdatasets:
        return []
    paths = [path for key, path in dataset.tags(ns="SUBDATASETS").items() if key.endswith("_NAME")]
    if dataset.driver == "Zarr":  # which lists its coordinates too
        paths = [path for path in paths if opened(path).height > 1] or paths
    grids = [Grid.of(opened(path)) for path in paths]
    if any(grids[0].locate(grid) != Placement() or grid.box != grids[0].box for grid in grids):
        listing = "".join(f"\n  {path}  ({grid})" for path, grid in zip(paths, grids, strict=True))
        raise MsanError(f"The subdatasets of {source.path} do not share a grid. Name one as the source:{listing}")
    return [Source(path, PurePath(without_secrets(path).rsplit(":", 1)[-1])) for path in paths]


def _common_tags(files: Sequence[FileReader]) -> Tags:
    """Those of the first file that no other contradicts."""
    return {
        namespace: {k: v for k, v in tags.items() if all(file.tags[namespace].get(k, v) == v for file in files)}
        for namespace, tags in files[0].tags.items()
    }
