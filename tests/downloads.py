"""Small products, laid out as their makers deliver them."""

import json
from pathlib import Path

import numpy as np
import rasterio.shutil
from affine import Affine
from helpers import PLACE, imagery, write

SIDE = 72  # pixels of 10 m
MSI = {"B01": 60, "B02": 10, "B03": 10, "B04": 10, "B05": 20, "B08": 10, "B8A": 20, "B11": 20}
SCL = np.full((1, SIDE // 2, SIDE // 2), 4, "uint8")
SCL[0, :12] = np.arange(SIDE // 2) // 3  # every class


def grid(metres):
    return PLACE["transform"] @ Affine.scale(metres / 10)


def counts(name, metres):
    step = metres // 10
    fine = imagery(SIDE, SIDE, len(MSI))[list(MSI).index(name)] // 4
    return fine.reshape(1, SIDE // step, step, SIDE // step, step).mean((2, 4)).astype("uint16")


def jp2(path, values, metres):
    write(path, values, driver="JP2OpenJPEG", transform=grid(metres), reversible=True, quality=100)


def safe(level="2A", baseline="05.00", folder=".", change=lambda name, values: values):
    root = Path(
        folder, f"S2A_MSIL{level}_20230601T100031_N{baseline.replace('.', '')}_R122_T33SWV_20230601T140000.SAFE"
    )
    granule, files = f"GRANULE/L{level}_T33SWV_A041000_20230601T100031", {}
    for name, metres in [*MSI.items(), *([("B01", 20), ("B04", 20), ("SCL", 20)] if level == "2A" else [])]:
        stem = f"T33SWV_20230601T100031_{name}"
        file = f"{granule}/IMG_DATA/" + (f"R{metres}m/{stem}_{metres}m" if level == "2A" else stem)
        files[file] = jp2(root / f"{file}.jp2", change(name, SCL if name == "SCL" else counts(name, metres)), metres)
    write(root / "HTML/banner_1.png", imagery(dtype="uint8"), driver="PNG")
    if baseline >= "04.00":
        masks = np.zeros((3, SIDE // 6, SIDE // 6), "uint8")
        masks[0, :2, :3] = masks[1, :2, 3:6] = masks[2, 6:] = 1
        jp2(root / granule / "QI_DATA/MSK_CLASSI_B00.jp2", masks, 60)
    else:
        ring = "500000 4000000 500360 4000000 500360 3999880 500000 3999880 500000 4000000"
        (root / granule / "QI_DATA").mkdir()
        (root / granule / "QI_DATA/MSK_CLOUDS_B00.gml").write_text(
            f'<eop:Mask><gml:exterior><gml:LinearRing><gml:posList srsDimension="2">{ring}</gml:posList>'
            "</gml:LinearRing></gml:exterior></eop:Mask>"
        )

    tag = "BOA_ADD_OFFSET" if level == "2A" else "RADIO_ADD_OFFSET"
    offsets = "".join(f'<{tag} band_id="{n}">{-1000 - n}</{tag}>' for n in range(13)) if baseline >= "04.00" else ""
    quantification = "<QUANTIFICATION_VALUE>10000</QUANTIFICATION_VALUE>"
    if level == "2A":
        quantification = (
            f"<QUANTIFICATION_VALUES_LIST>{quantification.replace('QUA', 'BOA_QUA')}</QUANTIFICATION_VALUES_LIST>"
        )
    (root / f"MTD_MSIL{level}.xml").write_text(
        f'<?xml version="1.0" encoding="UTF-8"?>\n<n1:Level-{level}_User_Product '
        f'xmlns:n1="https://psd-14.sentinel2.eo.esa.int/PSD/User_Product_Level-{level}.xsd"><n1:General_Info>'
        f"<Product_Info><PROCESSING_LEVEL>Level-{level}</PROCESSING_LEVEL>"
        f"<PROCESSING_BASELINE>{baseline}</PROCESSING_BASELINE>"
        "<Query_Options><PRODUCT_FORMAT>SAFE_COMPACT</PRODUCT_FORMAT></Query_Options>"
        f"<Product_Organisation><Granule_List><Granule>{''.join(f'<IMAGE_FILE>{x}</IMAGE_FILE>' for x in files)}"
        "</Granule></Granule_List></Product_Organisation></Product_Info>"
        f"<Product_Image_Characteristics>{quantification}<Offsets>{offsets}</Offsets></Product_Image_Characteristics>"
        f"</n1:General_Info></n1:Level-{level}_User_Product>"
    )
    return root


def landsat(name, bands, quality, folder=None, dtype="uint16"):
    """`quality` is its band's name and values. The panchromatic band is centred on the others' corner pixels."""
    root = Path(folder or name)
    for n, band in enumerate(bands):
        if band == "B8":
            write(root / f"{name}_B8.TIF", imagery(47, 47, 1, dtype), transform=grid(15) @ Affine.translation(0.5, 0.5))
        else:
            write(root / f"{name}_{band}.TIF", imagery(24, 24, len(bands), dtype)[[n]], transform=grid(30))
    write(root / f"{name}_{quality[0]}.TIF", np.resize(np.uint16(quality[1]), (1, 24, 24)), transform=grid(30))
    write(root / f"{name}_thumb_small.jpeg", imagery(dtype="uint8"), driver="JPEG")
    terms = [f"REFLECTANCE_MULT_BAND_{n} = {n}.0000E-05\nREFLECTANCE_ADD_BAND_{n} = -0.0{n}0000" for n in range(1, 10)]
    (root / f"{name}_MTL.txt").write_text(
        "\n".join(["GROUP = A", "SUN_ELEVATION = 30.0", *terms, "END_GROUP = A", "END"])
    )
    return root


def item(path, assets, **properties):
    assets = {key: {"type": "image/tiff; application=geotiff", "roles": ["data"]} | x for key, x in assets.items()}
    facts = {"type": "Feature", "stac_version": "1.0.0", "id": "one", "geometry": None, "links": [], "assets": assets}
    Path(path).write_text(json.dumps(facts | {"properties": {"datetime": "2023-06-01T10:00:00Z"} | properties}))
    return path


def cog(path, values, metres=10, **options):
    Path(path).parent.mkdir(exist_ok=True)
    rasterio.shutil.copy(write(f"{path}.tmp", values, transform=grid(metres)), path, driver="COG", **options)
    Path(f"{path}.tmp").unlink()
