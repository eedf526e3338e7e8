"""Write a raster tile by tile. It gets its name only once it is complete."""

import math
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import rasterio.shutil
from rasterio.enums import ColorInterp
from rasterio.errors import RasterioIOError
from rasterio.io import DatasetWriter

from msan.errors import MsanError
from msan.files import staged
from msan.raster.gdal import explaining, open_dataset, strictly
from msan.raster.grid import Box, Grid
from msan.raster.storage import Storage
from msan.raster.tags import XMP, Tags, write_tags

BLOCK = 256
DRIVERS = {
    ".tif": "GTiff",
    ".tiff": "GTiff",
    ".gtif": "GTiff",
    ".vrt": "VRT",
    ".png": "PNG",
    ".jpg": "JPEG",
    ".jpeg": "JPEG",
}
SIDECARS = (".aux.xml", ".ovr", ".msk")
RGB = [ColorInterp.red, ColorInterp.green, ColorInterp.blue]

# Enlarged imagery is smooth, but rarely compresses below this share of its size.
BEST_COMPRESSION = 0.25
EMPTY_COMPRESSION = 0.001


@dataclass(frozen=True)
class Output(Storage):
    """A raster to be written."""

    path: Path
    grid: Grid
    tags: Tags
    cog: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def size(self) -> int:
        """In bytes, before compression."""
        return self.grid.box.area * len(self.bands) * self.dtype.itemsize

    @property
    def driver(self) -> str:
        return "COG" if self.cog else DRIVERS[self.path.suffix.lower()]

    def __post_init__(self) -> None:
        """Refuse a format that cannot hold the data."""
        if (driver := DRIVERS.get(self.path.suffix.lower())) is None or (self.cog and driver != "GTiff"):
            raise MsanError(f"Cannot write {self.path}: name it .tif{'' if self.cog else ', .vrt, .png or .jpg'}.")
        plain = len(self.bands) in (1, 3)
        if driver == "PNG" and not (self.dtype in ("uint8", "uint16") and (plain or self._ends_in_alpha)):
            holds = "one or three unsigned bands of 8 or 16 bits, and alpha"
        elif driver == "JPEG" and not (self.dtype == "uint8" and plain and self.nodata is None):
            holds = "one or three 8-bit bands without a nodata value"
        else:
            return
        raise MsanError(
            f"{driver} holds {holds}, and this is {len(self.bands)} bands of {self.dtype}. "
            "Name the output .tif, or choose --bands."
        )

    def check_options(self) -> None:
        """GDAL only warns of a creation option that it does not know, and writes something else."""
        if self.options:
            with TemporaryDirectory() as folder, strictly("Bad --co"):
                name = "part.tif" if self.driver == "VRT" else self.path.name
                trial = replace(self, path=Path(folder, name), grid=Grid(1, 1))
                with trial.writing("Check --co against GDAL's page for the format.") as writer:
                    if trial.has_mask:
                        writer.write_mask(trial.grid.box, np.ones(trial.grid.box.shape, bool))

    def check_space(self, valid_share: float) -> None:
        folder = next(parent for parent in self.path.absolute().parents if parent.exists())
        copies = 1 if self.driver in ("GTiff", "VRT") else 2
        needed = self.size * max(valid_share * BEST_COMPRESSION, EMPTY_COMPRESSION) * copies
        if needed > (free := shutil.disk_usage(folder).free):
            raise MsanError(
                f"{self.path} needs at least {needed / 1e9:.3g} GB, and its disk has {free / 1e9:.3g} GB free. "
                "Write it elsewhere, or take a part with --bounds or --bands."
            )

    def is_written(self) -> bool:
        """Whether this GeoTIFF is there, with all its blocks."""
        try:
            self._verify(self.path)
        except (OSError, MsanError):
            return False
        return True

    @contextmanager
    def writing(self, remedy: str = "Is the disk full?") -> Iterator["Writer"]:
        with (
            staged(self.path, SIDECARS) as draft,
            explaining(f"Cannot write {self.path.name}", remedy),
        ):
            # Other drivers would hold the whole raster in memory, so they copy from a tiled file.
            tiled = draft if self.driver == "GTiff" else draft.parent.with_name("tiled.tif")
            with open_dataset(tiled, "w", **self._profile()) as dataset:
                self.describe(dataset)
                yield (writer := Writer(dataset))
            self._verify(tiled)
            if writer.wrote_nan and self.nodata is None:
                # Declared any sooner, it would be what GDAL puts in blocks of zeros.
                with open_dataset(tiled, "r+") as dataset:
                    dataset.nodata = math.nan
            if tiled != draft:
                rasterio.shutil.copy(tiled, draft, driver=self.driver, **self._copy_options())
            if self.cog:
                self._verify(draft)

    def _profile(self) -> dict[str, Any]:
        options = {
            "tiled": True,
            "blockxsize": BLOCK,
            "blockysize": BLOCK,
            "interleave": "band",
            "compress": "deflate",
            "zlevel": 1,
            "predictor": 3 if self.dtype.kind == "f" else 2,
            "bigtiff": "if_safer",  # the default never triggers with compression
            "num_threads": self._threads,
            # Left to itself, GDAL makes the fourth of four bands alpha.
            "photometric": "rgb" if [band.colour for band in self.bands[:3]] == RGB else "minisblack",
        }
        if self.driver == "GTiff":
            options |= self._given_options
            if str(options["compress"]).lower() not in ("deflate", "lzw", "zstd"):
                del options["predictor"]
        return options | {"driver": "GTiff"} | self.header

    @property
    def header(self) -> dict[str, Any]:
        """What any driver is told on creation. `describe` adds the rest."""
        return {"count": len(self.bands), "dtype": self.dtype, "nodata": self.nodata} | self.grid.profile

    def _copy_options(self) -> dict[str, Any]:
        cog = {
            "compress": "deflate",
            "level": 1,
            "predictor": "yes",
            "bigtiff": "if_safer",
            "num_threads": self._threads,
        }
        cog["overview_resampling"] = "nearest" if any(band.role == "classes" for band in self.bands) else "average"
        by_driver: dict[str, dict[str, Any]] = {"COG": cog, "JPEG": {"quality": 95}, "PNG": {}}
        xmp = {"copy_src_mdd": "yes"} if self.cog and self.tags.get(XMP) else {}
        return by_driver[self.driver] | xmp | self._given_options

    @property
    def _threads(self) -> str:
        """GDAL's threads print an error for each block of a mask, although they write it."""
        return "1" if self.has_mask else "all_cpus"

    @property
    def _given_options(self) -> dict[str, Any]:
        return {name.lower(): value for name, value in self.options.items()}

    def describe(self, dataset: DatasetWriter) -> None:
        dataset.colorinterp = [band.colour for band in self.bands]
        dataset.descriptions = [band.description for band in self.bands]
        dataset.scales = [band.scale for band in self.bands]
        dataset.offsets = [band.offset for band in self.bands]
        dataset.units = [band.unit for band in self.bands]
        own = self.tags.get("", {})
        if self.grid.gcps:  # with this tag, GCPs read back a pixel off
            own = {key: value for key, value in own.items() if key != "AREA_OR_POINT"}
        for index, tags in enumerate([self.tags | {"": own}, *(band.tags for band in self.bands)]):
            write_tags(dataset, index, tags)

    def _verify(self, path: Path) -> None:
        """GDAL does not raise for blocks that it fails to write in the background or while closing."""
        may_be_sparse = str(self._given_options.get("sparse_ok")).lower() in ("true", "yes", "on")
        end = path.stat().st_size
        for image in [str(path), f"GTIFF_DIR:2:{path}"] if self.has_mask else [str(path)]:
            with open_dataset(image) as dataset:
                for (row, column), _ in dataset.block_windows(1):
                    for band in dataset.indexes:
                        keys = (f"BLOCK_{item}_{column}_{row}" for item in ("OFFSET", "SIZE"))
                        start, size = (int(dataset.get_tag_item(key, "TIFF", bidx=band) or 0) for key in keys)
                        if start + size > end or not ((start and size) or may_be_sparse):
                            raise MsanError(f"Cannot write {self.path}: some blocks were lost. Is the disk full?")


class Writer:
    def __init__(self, dataset: DatasetWriter) -> None:
        self._dataset = dataset
        self.wrote_nan = False

    def write(self, box: Box, bands: Sequence[int], stored: np.ndarray) -> None:
        self.wrote_nan = self.wrote_nan or (stored.dtype.kind == "f" and bool(np.isnan(stored).any()))
        self._dataset.write(stored, [band + 1 for band in bands], window=box.ranges)

    def write_mask(self, box: Box, valid: np.ndarray) -> None:
        self._dataset.write_mask(valid, window=box.ranges)


def tags_of(path: Path) -> dict[str, str]:
    """Those of an earlier output, and none if there is no raster."""
    if path.is_file():
        with suppress(RasterioIOError), open_dataset(path) as dataset:
            return dataset.tags()
    return {}
