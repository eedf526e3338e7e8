"""An output written as separate GeoTIFFs, by any processes in any order, and then made one raster.

Parts wait in a hidden folder, where a rerun of the same job finds them. A VRT takes them into a folder of its
own, and from then on no run reuses them and only replacing that VRT deletes them.
"""

import math
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from uuid import uuid4

from msan.errors import MsanError
from msan.files import claimed, staged
from msan.raster.gdal import explaining, open_dataset
from msan.raster.grid import Box
from msan.raster.vrt import folders_read_by, write_vrt
from msan.raster.write import BLOCK, SIDECARS, Output

MERGE_BLOCKS = 8  # a side, of one band, that are copied at once


@dataclass(frozen=True)
class Parts:
    whole: Output
    key: str  # stands for all that shapes the pixels, so that parts of another job are never taken for these

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other runs out, from before the first part until after the join."""
        with claimed(self._waiting, self.whole.path):
            try:
                yield
            finally:
                if not any(self._waiting.glob("*/*.tif")):
                    shutil.rmtree(self._waiting, ignore_errors=True)

    def of(self, box: Box) -> Output:
        options = self.whole.options if self.whole.driver == "VRT" else {}
        path = self._waiting / self.key / f"{box.top}_{box.left}.tif"
        return replace(self.whole, path=path, grid=self.whole.grid.cropped(box), cog=False, options=options)

    def join(self, boxes: Sequence[Box]) -> None:
        if missing := [path for box in boxes if not (path := self.of(box).path).exists()]:
            raise MsanError(f"The part {missing[0]} was deleted during the run. Repeat the command.")
        if self.whole.driver == "VRT":
            self._index(boxes)
        else:
            self._merge(boxes)
        for folder in self._waiting.glob("*/"):  # with those of abandoned jobs
            shutil.rmtree(folder)

    @property
    def _waiting(self) -> Path:
        return self.whole.path.with_name(f".{self.whole.path.name}.parts")

    def _merge(self, boxes: Sequence[Box]) -> None:
        bands = range(len(self.whole.bands))
        side = BLOCK * max(1, MERGE_BLOCKS // math.isqrt(len(bands)))
        with self.whole.writing() as writer:
            for box in boxes:
                for tile in box.tiles(side):
                    path, window = self.of(box).path, tile.relative_to(box).ranges
                    remedy = "Delete it, and repeat the command."
                    with explaining(f"Cannot read {path}", remedy), open_dataset(path) as part:
                        values = part.read(window=window)
                        mask = part.read_masks(1, window=window) > 0 if self.whole.has_mask else None
                    writer.write(tile, bands, values)
                    if mask is not None:
                        writer.write_mask(tile, mask)

    def _index(self, boxes: Sequence[Box]) -> None:
        vrt = self.whole.path
        home = vrt.with_name(f"{vrt.name}.parts")
        folder = home / uuid4().hex[:12]
        replaced = folders_read_by(vrt) & {earlier.resolve() for earlier in home.glob("*/")}
        with staged(vrt, SIDECARS) as draft:
            write_vrt(draft, self.whole, {box: self.of(box).path for box in boxes}, folder.relative_to(vrt.parent))
            home.mkdir(exist_ok=True)
            (self._waiting / self.key).rename(folder)
        if replaced:
            # A copy of the replaced VRT still needs its parts.
            needed = {path for other in vrt.parent.glob("*.[vV][rR][tT]*") for path in folders_read_by(other)}
            for old in replaced - needed:
                shutil.rmtree(old, ignore_errors=True)
