"""A download becomes one output, with named bands, reflectance and clouds as its specification has them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio
from downloads import SCL, cog, counts, item, landsat, safe
from helpers import files, imagery, read, refusal, repeated, run, upscale, validity, write

import msan

OLI_1 = "LC09_L1TP_188034_20230601_20230602_02_T1"
OLI_2 = "LC08_L2SP_188034_20230601_20230602_02_T1"
ETM = "LE07_L1TP_188034_20010601_20170602_01_T1"
# From the USGS's tables: fill, clear, water and snow; then dilated cloud, cirrus, cloud and shadow.
QA_PIXEL = "QA_PIXEL", [1, 21824, 21952, 30048, 21826, 54596, 22280, 23888]
BQA = "BQA", [1, 672, 704, 1696, 752, 928, 2800, 6816]
IS_CLEAR = np.resize([True] * 4 + [False] * 4, (24, 24))


def facts(path):
    with rasterio.open(path) as file:
        return file.descriptions, file.scales, file.offsets, file.nodata


def test_a_level_2a_product_in_each_form():
    folder = safe()
    result = run("upscale", folder, "--scale", 1, "-o", "folder.tif")
    assert result.exit_code == 0 and result.stderr.count(folder.name) == 1 and "banner" not in result.stderr
    names, scales, offsets, nodata = facts("folder.tif")
    assert names == ("B02", "B03", "B04", "B05", "B08", "B8A", "B11", "SCL")
    assert (scales, nodata) == ((1e-4,) * 7 + (1,), 0)
    assert offsets == pytest.approx([-0.1001, -0.1002, -0.1003, -0.1004, -0.1007, -0.1008, -0.1011, 0])
    values = read("folder.tif")
    np.testing.assert_array_equal(values[[2, 4, 7]], [*counts("B04", 10), *counts("B08", 10), *repeated(SCL, 2)])

    for source in shutil.make_archive("renamed", "zip", ".", folder), folder / "MTD_MSIL2A.xml":
        np.testing.assert_array_equal(read(upscale(source, scale=1)), values)
        assert facts("out.tif") == facts("folder.tif")


def test_clouds_come_from_the_scene_classes_and_leave_no_mark():
    cloudy = np.isin(SCL, [3, 8, 9, 10])

    def bright(name, values):
        return values if name in ("SCL", "B01") else np.where(repeated(cloudy, len(values[0]) // 36), 9000, values)

    options = {"scale": 2, "bands": ["red", "B11"], "mask_clouds": True}
    expected = read(upscale(safe(), **options))
    np.testing.assert_array_equal(read(upscale(safe(folder="bright", change=bright), **options)), expected)
    assert (validity("out.tif") == repeated(~cloudy, 4)).all()


@pytest.mark.parametrize(("baseline", "offset"), [("02.06", 0), ("04.00", -0.1003)])
def test_level_1c_before_and_after_the_offset(baseline, offset):
    result = upscale(safe("1C", baseline), scale=1, bands=["b4"], mask_clouds=True)
    assert facts(result) == (("B04",), (1e-4,), (pytest.approx(offset),), 0)
    clear = np.ones((72, 72), bool)
    clear[:12, :36] = False
    np.testing.assert_array_equal(validity(result)[0], clear)


def test_fill_and_saturation_keep_their_codes_and_do_not_bleed():
    def coded(name, values):
        if name == "B04":
            values[:, :5], values[:, 30:34, 30:34] = 0, 65535
        return values

    result, source = read(upscale(safe(change=coded), scale=2, bands=["B04"])), coded("B04", counts("B04", 10))
    for code in 0, 65535:
        np.testing.assert_array_equal(result == code, repeated(source == code, 2))
    assert result[result < 65535].max() < 1.5 * source[source < 65535].max()


def test_a_band_comes_from_its_native_resolution_and_the_instrument_is_known():
    described = msan.info(safe(), bands=["B01"], guide="none")
    assert described["pixel_metres"] == 60
    assert any("known for this instrument" in line for line in msan.info(safe(folder="b"), bands=["B04"])["decisions"])


def test_files_named_one_by_one_keep_their_products_reflectance():
    sources = [next(safe(folder=name).rglob(f"*_{name}_10m.jp2")) for name in ("B04", "B08")]
    assert facts(upscale(sources, stack=True, scale=1)) == (("B04", "B08"), (1e-4, 1e-4), (-0.1003, -0.1007), 0)


def test_a_converted_file_that_kept_its_name_gets_no_scale():
    assert facts(upscale(write(f"{OLI_2}_SR_B4.TIF", imagery(bands=1, dtype="float32")), scale=1))[1:3] == ((1,), (0,))


def test_landsat_level_2_in_each_form():
    folder = landsat(OLI_2, ["SR_B2", "SR_B4", "SR_B5", "ST_B10"], QA_PIXEL)
    expected = read(upscale(folder, scale=2))
    assert facts("out.tif") == (("SR_B2", "SR_B4", "SR_B5", "QA_PIXEL"), (2.75e-5,) * 3 + (1,), (-0.2,) * 3 + (0,), 0)
    np.testing.assert_array_equal(expected[3], repeated(np.resize(QA_PIXEL[1], (24, 24)), 2))
    archives = [shutil.make_archive("scene", form, folder) for form in ("tar", "gztar")]
    for source in *archives, folder / f"{OLI_2}_MTL.txt":
        np.testing.assert_array_equal(read(upscale(source, scale=2)), expected)
    assert [name for name in files() if "/" not in name] == ["out.tif", "scene.tar", "scene.tar.gz"]
    assert facts(upscale(folder, scale=1, bands=["ST_B10", "nir"]))[1:3] == ((0.00341802, 2.75e-5), (149, -0.2))


@pytest.mark.parametrize(("name", "quality", "dtype"), [(OLI_1, QA_PIXEL, "uint16"), (ETM, BQA, "uint8")])
def test_landsat_level_1_gives_reflectance_for_the_suns_elevation(name, quality, dtype):
    folder = landsat(name, ["B3", "B4", "B8", "B10", "B6_VCID_1"], quality, dtype=dtype)
    names, scales, offsets, _ = facts(upscale(folder, scale=2, mask_clouds=True))
    assert names == ("B3", "B4", quality[0])
    assert (*scales, *offsets) == pytest.approx([6e-5, 8e-5, 1, -0.06, -0.08, 0])
    assert (validity("out.tif") == repeated(IS_CLEAR, 2)).all()


def test_a_folder_of_products_is_a_batch_that_survives_a_broken_one():
    landsat(OLI_2, ["SR_B4"], QA_PIXEL, f"all/{OLI_2}")
    for name, quality in (OLI_1, QA_PIXEL), (ETM, BQA):
        landsat(name, ["B3", "B4"], quality, "all/flat")
    whole = Path(shutil.make_archive("all/s2", "zip", ".", safe("1C"))).read_bytes()
    Path("all/cut.zip").write_bytes(whole[:5000])
    result = run("upscale", "all", "-o", "out", "--scale", 1, "--bands", "red")
    assert (
        result.exit_code == 1 and "cut.zip is not a whole archive" in result.stderr and "Skipped" not in result.stderr
    )
    assert files("out") == [f"{OLI_2}.tif", f"flat/{OLI_1}.tif", f"flat/{ETM}.tif", "s2.tif"]
    assert run("upscale", "all", "-o", "out", "--scale", 1, "--bands", "red").stderr.count("already done") == 4


def test_a_stac_item_says_what_its_assets_are():
    cog("scene/fine.tif", imagery(48, 48, 2))
    cog("scene/coarse.tif", imagery(24, 24, 1), 20)
    cog("scene/aerosol.tif", imagery(8, 8, 1), 60)
    cog("scene/classes.tif", np.resize(np.uint8([1, 1, 1, 1, 2, 2, 3, 3]), (1, 24, 24)), 20)
    units = {"nodata": 0, "scale": 0.001, "offset": -1}
    classes = [{"value": n, "name": name} for n, name in enumerate(["no_cloud", "cloud", "cloud_shadow"], 1)]
    assets = {
        "fine": {
            "gsd": 10,
            "eo:bands": [{"name": x, "common_name": x} for x in ("red", "nir")],
            "raster:bands": [units] * 2,
        },
        "coarse": {"gsd": 20, "bands": [{"name": "swir", "eo:center_wavelength": 1.6}], "raster:scale": 0.01},
        "aerosol": {"gsd": 60, "eo:bands": [{"name": "coastal", "common_name": "coastal"}]},
        "classes": {"gsd": 20, "raster:bands": [{"nodata": 0, "classification:classes": classes}]},
        "visual": {"roles": ["visual"]},
    }
    item("scene/item.json", {key: {"href": f"./{key}.tif"} | asset for key, asset in assets.items()})
    for source in "scene/item.json", "scene":
        result = upscale(source, scale=1, mask_clouds=True)
        assert facts(result) == (("red", "nir", "swir", "classes"), (0.001, 0.001, 0.01, 1), (-1, -1, 0, 0), 0)
        assert (validity(result) == repeated(IS_CLEAR, 2)).all()


@pytest.mark.parametrize(
    ("properties", "raster", "offset"),
    [
        ({"s2:processing_baseline": "03.01"}, {}, 0),
        ({"s2:processing_baseline": "05.09"}, {}, -0.1),
        ({}, {"scale": 1e-4, "offset": -0.1}, -0.1),
        ({"earthsearch:boa_offset_applied": True}, {"scale": 1e-4, "offset": -0.1}, 0),
    ],
)
def test_a_sentinel_2_item_has_the_offset_of_its_catalogue(properties, raster, offset):
    cog("B04.tif", counts("B04", 10))
    item("item.json", {"red": {"href": "B04.tif", "raster:bands": [raster]}}, platform="Sentinel-2B", **properties)
    assert facts(upscale("item.json", scale=1)) == (("B04",), (1e-4,), (offset,), 0)


def test_mistakes_about_products_name_their_cause():
    folder = landsat(OLI_1, ["B3", "B4"], ("QA_RADSAT", [0]))
    Path("field.json").write_text('{"type": "Polygon", "coordinates": []}')
    for arguments, cause in [
        ([folder, "--bands", "B5"], "Name any of B3, B4, QA_RADSAT"),
        ([folder, "--bands", "4,3"], "Name any of B3, B4, QA_RADSAT"),
        ([folder, "--mask-clouds"], "no cloud classes"),
        ([folder, folder / f"{OLI_1}_B3.TIF", "--stack"], "a stack already"),
        (["field.json"], "not a STAC item"),
    ]:
        assert cause in refusal("upscale", *arguments, "-o", "out.tif")
    shutil.rmtree((empty := safe()) / "GRANULE")
    assert "no bands" in refusal("upscale", empty, "-o", "out.tif")
