"""An output written as separate GeoTIFFs, by any processes in any order, and then made one raster."""

import math
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import rasterio

from msan.files import staged
from msan.raster.gdal import close_files, explaining, opened
from msan.raster.grid import Box
from msan.raster.write import BLOCK, SIDECARS, Output


@dataclass(frozen=True)
class Parts:
    whole: Output
    key: str  # stands for all that shapes the pixels, so that parts of another job are never taken for these

    @property
    def folder(self) -> Path:
        """A VRT keeps its parts, so they are in plain view."""
        path = self.whole.path
        return path.with_name(f"{'' if self.whole.driver == 'VRT' else '.'}{path.name}.parts") / self.key

    def of(self, box: Box) -> Output:
        options = self.whole.options if self.whole.driver == "VRT" else {}
        path = self.folder / f"{box.top}_{box.left}.tif"
        return replace(self.whole, path=path, grid=self.whole.grid.cropped(box), cog=False, options=options)

    def join(self, boxes: Sequence[Box]) -> None:
        if self.whole.driver == "VRT":
            self._index(boxes)
        else:
            self._merge(boxes)
            close_files()
            shutil.rmtree(self.folder)
        for replaced in set(self.folder.parent.glob("[0-9a-f]" * len(self.key))) - {self.folder}:
            shutil.rmtree(replaced)
        with suppress(OSError):  # unless it is empty
            self.folder.parent.rmdir()

    def _merge(self, boxes: Sequence[Box]) -> None:
        bands = range(len(self.whole.bands))
        with self.whole.writing() as writer:
            for box in boxes:
                part = opened(str(self.of(box).path))
                for tile in box.tiles(BLOCK * max(1, 8 // math.isqrt(len(bands)))):
                    with explaining(f"Cannot read {part.name}", "Delete it, and repeat the command."):
                        values = part.read(window=(window := tile.relative_to(box).window))
                        mask = part.read_masks(1, window=window) > 0 if self.whole.has_mask else None
                    writer.write(tile, bands, values)
                    if mask is not None:
                        writer.write_mask(tile, mask)

    def _index(self, boxes: Sequence[Box]) -> None:
        """GDAL describes the raster, and the parts are then added as its sources."""
        whole, header = self.whole, self.whole.header
        if whole.dtype.kind == "f" and whole.nodata is None:  # a part declares NaN only if it holds some
            declared = (opened(str(self.of(box).path)).nodata for box in boxes)
            header["nodata"] = next((value for value in declared if value is not None), None)
        with staged(whole.path, SIDECARS) as draft, explaining(f"Cannot write {whole.path}", "Is the disk full?"):
            with rasterio.open(draft, "w", driver="VRT", **header) as dataset:
                whole.describe(dataset)
            root = ElementTree.parse(draft).getroot()
            bands = {str(number): band for number, band in enumerate(root.findall("VRTRasterBand"), 1)}
            if whole.grid.gcps:  # they hold the CRS, and rasterio sets it beside them too
                root[:] = [element for element in root if element.tag != "SRS"]
            if whole.has_mask:
                bands["mask,1"] = SubElement(SubElement(root, "MaskBand"), "VRTRasterBand", dataType="Byte")
            for name, band in bands.items():
                band.extend(self._source(box, name) for box in boxes)
            ElementTree.indent(root)
            draft.write_bytes(ElementTree.tostring(root, "utf-8"))

    def _source(self, box: Box, band: str) -> Element:
        source, path = Element("SimpleSource"), self.of(box).path.relative_to(self.whole.path.parent)
        SubElement(source, "SourceFilename", relativeToVRT="1").text = path.as_posix()
        SubElement(source, "SourceBand").text = band
        size = {"xSize": str(box.shape[1]), "ySize": str(box.shape[0])}
        SubElement(source, "SrcRect", size, xOff="0", yOff="0")
        SubElement(source, "DstRect", size, xOff=str(box.left), yOff=str(box.top))
        return source
