"""Which of a file's metadata stays true on a finer grid, and how it is written again."""

import re

from rasterio.io import DatasetReader, DatasetWriter

Tags = dict[str, dict[str, str]]  # by GDAL's namespace; the default one is ""

XMP = "xml:XMP"
NAMESPACES = "", "IMAGERY", XMP
STALE_TAGS = re.compile(
    r"STATISTICS_.*|TIFFTAG_.*(RESOLUTION.*|SAMPLEVALUE)|(.*#)?(GeoTransform|_FillValue|missing_value|actual_range)"
    r"|NODATA_VALUES|OVR_RESAMPLING_ALG|NETCDF_DIM_EXTRA|MSAN_.*"
    r"|SPATIAL_RESOLUTION|NROWS|NCOLS|UL[XY]|EXIF_(Pixel[XY]Dimension|Image(Width|Length)|FocalPlane[XY]Resolution)",
    re.IGNORECASE,
)
ENVI_BAND_LISTS = "fwhm", "bbl"  # GDAL itself hands out only the wavelengths

EMPTY_XMP = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/">'
    '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"></rdf:RDF></x:xmpmeta>'
)
XMP_ORIENTATION = '<rdf:Description rdf:about="" xmlns:tiff="http://ns.adobe.com/tiff/1.0/" tiff:Orientation="{}"/>'


def with_tags(tags: Tags, more: dict[str, str]) -> Tags:
    return tags | {"": tags.get("", {}) | more}


def lasting_tags(dataset: DatasetReader, index: int = 0) -> Tags:
    """A band's tags, or with index 0 the file's, less those about the old pixels."""
    tags = {
        namespace: {k: v for k, v in dataset.tags(index, ns=namespace or None).items() if not STALE_TAGS.fullmatch(k)}
        for namespace in NAMESPACES
    }
    return with_tags(tags, _from_envi_header(dataset, index)) if index else _with_orientation_in_xmp(tags)


def write_tags(dataset: DatasetWriter, index: int, tags: Tags) -> None:
    for namespace, items in tags.items():
        if namespace == XMP:  # a document, which rasterio can only pass on as one key=value
            items = dict(document.split("=", 1) for document in items.values() if "=" in document)
        # GDAL ignores the case of keys, and two lower-case ones are arguments of this call.
        items = {key.upper() if key in ("bidx", "ns") else key: value for key, value in items.items()}
        if items:
            dataset.update_tags(index, namespace or None, **items)


def _from_envi_header(dataset: DatasetReader, index: int) -> dict[str, str]:
    lists = {key: (dataset.get_tag_item(key, "ENVI") or "").strip("{ }").split(",") for key in ENVI_BAND_LISTS}
    return {
        key: values[index - 1].strip() for key, values in lists.items() if len(values) == dataset.count and values[0]
    }


def _with_orientation_in_xmp(tags: Tags) -> Tags:
    """GDAL writes EXIF only into a JPEG. In a TIFF, XMP is the place where viewers find it."""
    orientation, document = tags[""].get("EXIF_Orientation", "1"), tags[XMP].get(XMP, EMPTY_XMP)
    if orientation == "1" or not orientation.isdigit() or "tiff:Orientation" in document:
        return tags
    return tags | {XMP: {XMP: document.replace("</rdf:RDF>", f"{XMP_ORIENTATION.format(orientation)}</rdf:RDF>")}}
