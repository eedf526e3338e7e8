"""One GDAL dataset as a reader."""

import hashlib
import math
import os
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import groupby
from pathlib import Path

import numpy as np
from rasterio.enums import MaskFlags
from rasterio.io import DatasetReader

from msan.errors import MsanError
from msan.fingerprint import digest
from msan.options import Nodata, Role
from msan.raster.area import Area
from msan.raster.bands import Band
from msan.raster.discover import Source
from msan.raster.gdal import explaining, make_room, opened
from msan.raster.grid import Box, Grid
from msan.raster.products import ProductBand
from msan.raster.reader import sample_size
from msan.raster.readers.stored import StoredReader
from msan.raster.tags import lasting_tags

ARCHIVE_MEMBER = re.compile(r"/vsi(zip|tar)/\{(?P<archive>.+)\}/")  # as products name theirs

MAX_SIDE = 1_000_000
MAX_BANDS = 2_000
MAX_VALUES = 10**12
MAX_BLOCK_BYTES = 2**30

# A dataset that the caller opened cannot be opened again for each thread, so threads take turns at it.
_CALLERS_DATASETS = threading.Lock()


class FileReader(StoredReader):
    def __init__(
        self,
        source: Source,
        nodata: Nodata,
        roles: Mapping[int, Role],
        area: Area | None = None,
        in_product: Sequence[ProductBand] = (),
    ) -> None:
        """Decisions rest on the surroundings of `area`, and on what a product says of the file's bands."""
        self.source = source
        with self._dataset() as dataset:
            _refuse_unusable(dataset, source.path)
            grid, declared = Grid.of(dataset), _declared_bands(dataset, source.path)
            self.tags = lasting_tags(dataset)
            self.paths = _files_behind(dataset)
            self._block_bytes = _block_bytes(dataset, dataset.count)
        known = {band.number: band for band in in_product}
        declared = [known[n].describing(band) if n in known else band for n, band in enumerate(declared)]
        roles = {n: band.role for n, band in known.items() if band.role} | dict(roles)
        super().__init__(source.path, grid, declared, nodata, roles, area.surroundings_on(grid) if area else None)

    @cached_property
    def signature(self) -> str:
        """Differs for another file, and for this one once it has changed."""
        on_disk = [Path(path).resolve() for path in self.paths if os.path.isfile(path)]  # noqa: PTH113
        stamps = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in on_disk]
        units = [(band.scale, band.offset) for band in self.bands]  # which a product's metadata may give
        subdataset = "" if os.access(self.name, os.F_OK) else self.name
        if self.paths and len(on_disk) == len(self.paths) and not self.source.dataset:
            return digest(subdataset, stamps, units)
        # A URL, a member of an archive, a Zarr store or a warped dataset has no time of its own: its pixels tell.
        pixels = hashlib.sha256(self._sample_values(sample_size(len(self.bands))).tobytes()).hexdigest()
        return digest(self.name, stamps, units, str(self.grid), repr(self.bands[0].nodata), pixels)

    @contextmanager
    def _dataset(self) -> Iterator[DatasetReader]:
        if self.source.dataset:
            with _CALLERS_DATASETS:
                yield self.source.dataset
        else:
            yield opened(self.source.address)

    def _values(self, window: Box, bands: Sequence[int]) -> np.ndarray:
        remedy = "The file is truncated or damaged: fetch it again."
        with self._dataset() as dataset, explaining(f"Cannot read {self.name}", remedy):
            make_room(self.name, self._block_bytes)
            runs = groupby(bands, key=lambda n: self.bands[n].dtype)  # rasterio reads one type at a time
            return np.concatenate([dataset.read([n + 1 for n in run], window=window.ranges) for _, run in runs])

    def _mask(self, window: Box, band: int) -> np.ndarray:
        remedy = "It is truncated or damaged: fetch it again."
        with self._dataset() as dataset, explaining(f"Cannot read the mask of {self.name}", remedy):
            return dataset.read_masks(band + 1, window=window.ranges) > 0


def _declared_bands(dataset: DatasetReader, name: str) -> list[Band]:
    # Masks that GDAL only derives, from nodata or from a band tagged as alpha, do not count.
    derived = [MaskFlags.all_valid], [MaskFlags.nodata]
    return [
        Band(
            dtype=np.dtype(dataset.dtypes[n]),
            nodata=dataset.nodatavals[n],
            mask=None if flags in derived or MaskFlags.alpha in flags else name,
            description=dataset.descriptions[n],
            colour=dataset.colorinterp[n],
            scale=dataset.scales[n],
            offset=dataset.offsets[n],
            unit=dataset.units[n],
            tags=lasting_tags(dataset, n + 1),
        )
        for n, flags in enumerate(dataset.mask_flag_enums)
    ]


def _files_behind(dataset: DatasetReader) -> list[str]:
    """With sidecars and a VRT's members. GDAL does not list those of a VRT within a VRT."""
    if member := ARCHIVE_MEMBER.match(dataset.name):
        return [member["archive"]]
    paths: list[str] = list(dataset.files)
    for path in paths:  # which grows as members are found
        if path != dataset.name and path.lower().endswith(".vrt") and Path(path).is_file():
            known = {os.path.realpath(other) for other in paths}
            paths += [member for member in opened(path).files if os.path.realpath(member) not in known]
    return paths


def _block_bytes(dataset: DatasetReader, bands: int) -> int:
    return math.prod(dataset.block_shapes[0]) * bands * np.dtype(dataset.dtypes[0]).itemsize


def _refuse_unusable(dataset: DatasetReader, name: str) -> None:
    count, (height, width) = dataset.count, dataset.shape
    if not count:
        raise MsanError(f"{name} has no raster bands.")
    if max(height, width) > MAX_SIDE or count > MAX_BANDS or height * width * count > MAX_VALUES:
        raise MsanError(
            f"{name} claims {width} x {height} pixels in {count} bands. The limits are {MAX_SIDE:,} pixels a side, "
            f"{MAX_BANDS:,} bands and {MAX_VALUES:.0e} values in all. Split it, if it is not damaged."
        )
    if any(dtype.startswith("complex") for dtype in dataset.dtypes):
        raise MsanError(f"{name} holds complex numbers. Convert it to amplitude or decibels first.")
    together = count if dataset.profile.get("interleave") == "pixel" else 1
    if _block_bytes(dataset, together) > MAX_BLOCK_BYTES:
        raise MsanError(f"{name} is stored in blocks of over 1 GB. Rewrite it with gdal_translate -co TILED=YES.")
    if dataset.transform.is_degenerate:
        raise MsanError(f"{name} has pixels of size zero. Mend its geotransform.")
