"""Find the rasters and products among a user's files and folders."""

import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple, TypeAlias

from natsort import natsorted, ns
from rasterio._io import DatasetReaderBase
from rasterio.errors import RasterioIOError
from rasterio.io import DatasetReader

from msan.errors import MsanError, without_secrets
from msan.files import StrPath
from msan.raster.gdal import open_dataset
from msan.raster.products import Found, Product, products_among, products_at

log = logging.getLogger(__name__)

# A file with such a suffix counts even if it does not open, so that damage is reported, not skipped.
RASTERS = {".tif", ".tiff", ".gtif", ".jp2", ".png", ".jpg", ".jpeg", ".webp", ".vrt", ".nc", ".img", ".hdf"}
# GDAL would open some of these as rasters of their own.
COMPANIONS = {".ovr", ".msk", ".aux", ".rrd", ".hdr", ".xml", ".json", ".csv", ".txt"}
ZARR_MARKERS = ".zgroup", ".zarray", "zarr.json"

Sources: TypeAlias = StrPath | DatasetReader | Sequence[StrPath | DatasetReader]


class Source(NamedTuple):
    """What becomes one scene."""

    address: str  # for GDAL alone. As text: a URL or a path inside a zip does not survive being made a `Path`
    name: PurePath  # without suffix, below the folder it was found in
    from_folder: bool = False
    dataset: DatasetReader | None = None  # if the caller opened it
    members: Sequence["Source"] = ()  # the files of a stack
    product: Callable[[], Product] | None = None  # reads its metadata, if it is one

    @property
    def path(self) -> str:
        """What may be shown and recorded."""
        return without_secrets(self.address)


def discover(
    sources: Sources, stack: bool = False, exclude: Sequence[Path] = (), for_workers: bool = False
) -> list[Source]:
    """Files in argument order, and each folder's in natural order. With `stack`, they are one source.

    Output folders go in `exclude`. `for_workers` gives names that hold in other processes and working folders.
    """
    given = [sources] if isinstance(sources, str | os.PathLike | DatasetReaderBase) else list(sources)
    if not given:
        raise MsanError("No source was given. Name a raster or a folder.")
    found = []
    for source in given:
        if isinstance(source, DatasetReaderBase):
            found.append(_from_dataset(source, for_workers))
        else:
            absolute = for_workers and os.access(source, os.F_OK)
            found += _from_name(str(Path(source).absolute()) if absolute else os.fspath(source), exclude)
    return [Source(found[0].address, found[0].name, members=found)] if stack else found


def _from_dataset(dataset: DatasetReader, for_workers: bool) -> Source:
    if dataset.closed or dataset.mode == "w":
        raise MsanError(f"{dataset.name} is not open for reading. Pass an open dataset, or its path.")
    if for_workers:
        raise MsanError(f"An open dataset cannot be sent to a scheduler's workers. Pass the path of {dataset.name}.")
    return Source(dataset.name, _stem(dataset.name), dataset=dataset)


def _from_name(name: str, exclude: Sequence[Path]) -> list[Source]:
    if products := products_at(name):
        return [
            Source(found.address, PurePath(found.name), len(products) > 1, product=found.read) for found in products
        ]
    if os.path.isfile(name) or _is_zarr(name):  # noqa: PTH113, since a Path raises for a long URL
        return [Source(name, PurePath(Path(name).stem))]
    if os.path.isdir(name):  # noqa: PTH112
        if not (sources := list(_walk(Path(name), PurePath(), {path.resolve() for path in exclude}))):
            raise MsanError(f"{name} holds no rasters.")
        return [sources[0]._replace(from_folder=False)] if Path(sources[0].address) == Path(name) else sources
    if not re.match(r"/vsi|\w[\w+]+:", name):
        raise MsanError(f"{name} does not exist. Check the name.")
    return [Source(name, _stem(name))]


def _stem(name: str) -> PurePath:
    """A URL's query is no part of its name, nor what leads into a zip or a container."""
    return PurePath(PurePath(re.split(r"[!:]", without_secrets(name))[-1]).stem)


def _walk(folder: Path, below: PurePath, exclude: set[Path]) -> Iterator[Source]:
    """`below` is where the folder lies in the one that the user named."""
    products, others = products_among(natsorted(folder.iterdir(), key=lambda path: path.stem, alg=ns.IGNORECASE))
    yield from (_product(found, folder, below) for found in products)
    skipped = []
    for path in others:
        if path.name.startswith(".") or path.name.lower().endswith(".vrt.parts"):
            skipped.append(path.name)
        elif path.is_dir() and not _is_zarr(path):
            if path.resolve() not in exclude and not folder.resolve().is_relative_to(path.resolve()):
                yield from _walk(path, below / path.name, exclude)
        elif (path.is_dir() or _is_raster(path)) and not (products and path.resolve() in exclude):
            yield Source(str(path), below / path.stem, from_folder=True)
        else:
            skipped.append(path.name)
    if skipped and not products:
        log.info("Skipped in %s: %s", folder, ", ".join(skipped))


def _product(found: Found, folder: Path, below: PurePath) -> Source:
    """A product that is a whole folder takes that folder's place."""
    place = below.parent if Path(found.address) == folder else below
    return Source(found.address, place / found.name, from_folder=True, product=found.read)


def _is_zarr(path: StrPath) -> bool:
    return any(os.access(Path(path, marker), os.F_OK) for marker in ZARR_MARKERS)


def _is_raster(path: Path) -> bool:
    if path.suffix.lower() in RASTERS or path.suffix.lower() in COMPANIONS:
        return path.suffix.lower() in RASTERS
    try:
        with open_dataset(path):
            return True
    except RasterioIOError:
        return False
