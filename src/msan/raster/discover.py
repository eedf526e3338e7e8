"""Find the rasters among a user's files and folders."""

import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

import rasterio
from natsort import natsorted, ns
from rasterio.errors import RasterioIOError

from msan.errors import MsanError

log = logging.getLogger(__name__)

# A file with such a suffix counts even if it does not open, so that damage is reported, not skipped.
RASTERS = {".tif", ".tiff", ".gtif", ".jp2", ".png", ".jpg", ".jpeg", ".webp", ".vrt", ".nc", ".img"}
# GDAL would open some of these as rasters of their own.
COMPANIONS = {".ovr", ".msk", ".aux", ".rrd", ".hdr", ".xml", ".json", ".csv", ".txt"}


class Source(NamedTuple):
    path: str
    name: PurePath  # without suffix, below the folder it was found in


def discover(sources: Sequence[str], exclude: Sequence[Path] = ()) -> list[Source]:
    """Files in argument order, and each folder's in natural order. Output folders go in `exclude`."""
    found = []
    for source in sources:
        if Path(source).is_file():
            found.append(Source(source, PurePath(Path(source).stem)))
        elif not Path(source).is_dir():
            if not re.match(r"/vsi|\w[\w+]+:", source):
                raise MsanError(f"{source} does not exist. Check the name.")
            # A URL's query is no part of its name, nor what leads into a zip or a container.
            last = re.split(r"[!:]", source.split("?")[0])[-1]
            found.append(Source(source, PurePath(PurePath(last).stem)))
        elif rasters := list(_walk(Path(source), {path.resolve() for path in exclude})):
            found += [Source(str(path), path.relative_to(source).with_suffix("")) for path in rasters]
        else:
            raise MsanError(f"{source} holds no rasters.")
    return found


def _walk(folder: Path, exclude: set[Path]) -> Iterator[Path]:
    skipped = []
    for path in natsorted(folder.iterdir(), key=lambda path: path.stem, alg=ns.IGNORECASE):
        if path.name.startswith(".") or path.name.lower().endswith(".vrt.parts"):
            skipped.append(path.name)
        elif path.is_dir():
            if path.resolve() not in exclude and not folder.resolve().is_relative_to(path.resolve()):
                yield from _walk(path, exclude)
        elif _is_raster(path):
            yield path
        else:
            skipped.append(path.name)
    if skipped:
        log.info("Skipped in %s: %s", folder, ", ".join(skipped))


def _is_raster(path: Path) -> bool:
    if path.suffix.lower() in RASTERS or path.suffix.lower() in COMPANIONS:
        return path.suffix.lower() in RASTERS
    try:
        with rasterio.open(path):
            return True
    except RasterioIOError:
        return False
