"""The VRT that makes GeoTIFF parts one raster."""

from collections.abc import Mapping
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from msan.raster.gdal import explaining, open_dataset
from msan.raster.grid import Box
from msan.raster.write import Output


def write_vrt(path: Path, whole: Output, parts: Mapping[Box, Path], folder: Path) -> None:
    """GDAL describes the raster, and the parts are added as its sources. They will lie in `folder`, beside it."""
    header = whole.header
    with explaining(f"Cannot write {whole.path}", "Is the disk full?"):
        if whole.dtype.kind == "f" and whole.nodata is None:  # a part declares NaN only if it holds some
            header["nodata"] = next((value for value in map(_nodata, parts.values()) if value is not None), None)
        with open_dataset(path, "w", driver="VRT", **header) as dataset:
            whole.describe(dataset)
    root = ElementTree.parse(path).getroot()
    bands = {str(number): band for number, band in enumerate(root.findall("VRTRasterBand"), 1)}
    if whole.grid.gcps:  # they hold the CRS, and rasterio sets it beside them too
        root[:] = [element for element in root if element.tag != "SRS"]
    if whole.has_mask:
        bands["mask,1"] = SubElement(SubElement(root, "MaskBand"), "VRTRasterBand", dataType="Byte")
    for name, band in bands.items():
        band.extend(_source(folder / part.name, name, box) for box, part in parts.items())
    ElementTree.indent(root)
    path.write_bytes(ElementTree.tostring(root, "utf-8"))


def folders_read_by(vrt: Path) -> set[Path]:
    """Those that hold its sources, resolved. Empty if there is no such VRT."""
    try:
        sources = ElementTree.parse(vrt).iter("SourceFilename")
    except (OSError, ElementTree.ParseError):
        return set()
    return {folder.resolve() for folder in {(vrt.parent / (source.text or "")).parent for source in sources}}


def _nodata(part: Path) -> float | None:
    with open_dataset(part) as dataset:
        return dataset.nodata


def _source(path: Path, band: str, box: Box) -> Element:
    source = Element("SimpleSource")
    SubElement(source, "SourceFilename", relativeToVRT="1").text = path.as_posix()
    SubElement(source, "SourceBand").text = band
    size = {"xSize": str(box.shape[1]), "ySize": str(box.shape[0])}
    SubElement(source, "SrcRect", size, xOff="0", yOff="0")
    SubElement(source, "DstRect", size, xOff=str(box.left), yOff=str(box.top))
    return source
