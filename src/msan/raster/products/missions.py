"""What the bands of Sentinel-2, and of Landsat's collections 1 and 2, mean."""

from dataclasses import replace

from msan.raster.products.product import Clouds, ProductBand


def _reflective(saturation: int, **bands: tuple[int, str]) -> list[ProductBand]:
    return [
        ProductBand(name, metres, (common,), "panchromatic" if common == "pan" else "reflective", 0, saturation)
        for name, (metres, common) in bands.items()
    ]


def _classes(name: str, metres: int, clouds: Clouds | None = None, nodata: int | None = None) -> ProductBand:
    return ProductBand(name, metres, kind="classes", nodata=nodata, clouds=clouds)


def _thermal(*names: str) -> list[ProductBand]:
    return [ProductBand(name, 30, kind="other", nodata=0) for name in names]


MSI = "Sentinel-2 MSI"
# In the order of the metadata's band_id.
MSI_BANDS = _reflective(
    65535,
    B01=(60, "coastal"),
    B02=(10, "blue"),
    B03=(10, "green"),
    B04=(10, "red"),
    B05=(20, "rededge1"),
    B06=(20, "rededge2"),
    B07=(20, "rededge3"),
    B08=(10, "nir"),
    B8A=(20, "nir08"),
    B09=(60, "nir09"),
    B10=(60, "cirrus"),
    B11=(20, "swir16"),
    B12=(20, "swir22"),
)
MSI_QUANTIFICATION = 10_000
MSI_OFFSET, MSI_OFFSET_BASELINE = -1000, "04.00"
MSI_LEVEL_2 = [
    # Cloud shadow, cloud of medium and of high probability, and thin cirrus.
    _classes("SCL", 20, Clouds(codes=(3, 8, 9, 10)), nodata=0),
    ProductBand("AOT", 20, kind="other", nodata=0, scale=0.001),
    ProductBand("WVP", 20, kind="other", nodata=0, scale=0.001, unit="cm"),
]
# The bands of a Level-1C product's MSK_CLASSI_B00.jp2, since baseline 04.00.
MSI_LEVEL_1_MASKS = [
    replace(_classes("OPAQUE_CLOUDS", 60, Clouds(codes=(1,))), number=0),
    replace(_classes("CIRRUS_CLOUDS", 60, Clouds(codes=(1,))), number=1),
    replace(_classes("SNOW_ICE", 60), number=2),
]

OLI = "Landsat OLI"
_TM = _reflective(
    255, B1=(30, "blue"), B2=(30, "green"), B3=(30, "red"), B4=(30, "nir"), B5=(30, "swir16"), B7=(30, "swir22")
)
_OLI = _reflective(
    65535,
    B1=(30, "coastal"),
    B2=(30, "blue"),
    B3=(30, "green"),
    B4=(30, "red"),
    B5=(30, "nir"),
    B6=(30, "swir16"),
    B7=(30, "swir22"),
    B8=(15, "pan"),
    B9=(30, "cirrus"),
)
LANDSAT_LEVEL_1 = {
    "Landsat MSS": _reflective(255, B1=(60, "green"), B2=(60, "red"), B3=(60, "nir08"), B4=(60, "nir09")),
    "Landsat TM": [*_TM, *_thermal("B6")],
    "Landsat ETM+": [*_TM, *_reflective(255, B8=(15, "pan")), *_thermal("B6_VCID_1", "B6_VCID_2")],
    OLI: [*_OLI, *_thermal("B10", "B11")],
}
# By the second letter of a product's name. Landsat 8 and 9 use T for their thermal instrument alone.
LANDSAT_INSTRUMENTS = {"M": "Landsat MSS", "T": "Landsat TM", "E": "Landsat ETM+", "C": OLI, "O": OLI}
OLI_RESCALING = 2e-5, -0.1  # the same in every Level-1 product
SURFACE_REFLECTANCE = 2.75e-5, -0.2
SURFACE_TEMPERATURE = [
    ProductBand(name, 30, ("lwir",), "other", 0, scale=0.00341802, offset=149, unit="K") for name in ("ST_B6", "ST_B10")
]
# Pixel quality is never 0, since even fill has a bit. So it can share the imagery's nodata value.
LANDSAT_QUALITY = [
    # Dilated cloud, cirrus, cloud, and cloud shadow.
    _classes("QA_PIXEL", 30, Clouds(bits=(1 << 1, 1 << 2, 1 << 3, 1 << 4)), nodata=0),
    # Collection 1: cloud, and high confidence of cloud shadow and of cirrus.
    _classes("BQA", 30, Clouds(bits=(1 << 4, 0b11 << 7, 0b11 << 11)), nodata=0),
    *(_classes(name, 30) for name in ("QA_RADSAT", "SR_QA_AEROSOL", "SR_CLOUD_QA")),
]

CLOUDS_BY_NAME = {band.name: band.clouds for band in MSI_LEVEL_2 + LANDSAT_QUALITY if band.clouds}
