"""Whatever GDAL reads comes in, and GeoTIFF, COG, PNG or JPEG goes out."""

import re
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from helpers import PLACE, files, imagery, read, refusal, repeated, rms, run, upscale, upscaled, validity, write
from rio_cogeo import cog_validate

import msan
from msan.raster import Box, Grid, Output, open_scene, session


@pytest.fixture
def expected():
    return upscaled(imagery(dtype="uint8"), scale=2)


@pytest.mark.parametrize(
    ("name", "driver", "options"),
    [
        ("a.jp2", "JP2OpenJPEG", {"reversible": True, "quality": 100}),
        ("a.vrt", "VRT", {}),
        ("a.nc", "netCDF", {}),
        ("a.bsq", "ENVI", {}),
        ("a.png", "PNG", {}),
        ("Zürich été #2 (1).GTIF", "GTiff", {}),
    ],
)
def test_other_formats_give_the_same_result(expected, name, driver, options):
    rasterio.shutil.copy("in.tif", name, driver=driver, **options)
    with rasterio.open(upscale(name, scale=2)) as result:
        np.testing.assert_array_equal(result.read(), expected)
        assert result.bounds == (500_000, 3_999_600, 500_480, 4_000_000)


@pytest.mark.parametrize("form", ["/vsizip/{}/data.zip/inner/a.tif", "zip://{}/data.zip!inner/a.tif"])
def test_a_path_inside_a_zip(expected, form):
    with zipfile.ZipFile("data.zip", "w") as archive:
        archive.write("in.tif", "inner/a.tif")
    msan.upscale(form.format(Path.cwd()), "results/", scale=2)
    np.testing.assert_array_equal(read("results/a.tif"), expected)


@pytest.mark.parametrize("bands", [1, 3])
def test_a_zarr_store_is_one_raster_also_in_a_folder(bands):
    expected = upscaled(imagery(bands=bands), scale=2)
    Path("stores").mkdir()
    rasterio.shutil.copy("in.tif", "stores/a.zarr", driver="Zarr")
    np.testing.assert_array_equal(read(upscale("stores/a.zarr", scale=2)), expected)
    assert [result.path for result in msan.upscale("stores", "out", scale=2)] == [Path("out/a.tif")]


def test_hdf4_is_named_with_a_way_to_convert_it():
    Path("MOD09.hdf").write_bytes(b"\x0e\x03\x13\x01" + bytes(100))
    assert re.search("is HDF4.*gdal_translate", refusal("info", "MOD09.hdf"))


def test_a_strip_larger_than_the_cache_is_decoded_once(monkeypatch):
    monkeypatch.setattr("msan.raster.gdal.CACHE_BYTES", 2**20)
    monkeypatch.setattr("msan.raster.gdal.LARGE_BLOCK_BYTES", 2**17)
    write("in.tif", imagery(1500, 1500), blockysize=1500, compress="deflate", zlevel=1)

    def seconds(task):
        start = time.thread_time()
        task()
        return time.thread_time() - start

    with session():
        assert seconds(lambda: open_scene("in.tif").layers[0].sample([0, 1, 2])) < 20 * seconds(lambda: read("in.tif"))


def test_a_container_with_several_grids_lists_them():
    for table, side in [("BIG", 40), ("SMALL", 20)]:
        options = {"driver": "GPKG", "raster_table": table, "append_subdataset": "yes"}
        rasterio.shutil.copy(write("in.tif", imagery(side, side, 1, "float32")), "both.gpkg", **options)
    message = refusal("upscale", "both.gpkg", "-o", "out.tif")
    assert "GPKG:both.gpkg:BIG" in message and "GPKG:both.gpkg:SMALL" in message
    assert read(upscale("GPKG:both.gpkg:SMALL", scale=2)).shape == (1, 40, 40)


def test_a_folder_keeps_its_layout_and_lists_what_it_skips():
    values = imagery(20, 20, dtype="uint8")
    write("data/a.v2.TIF", values)
    write("data/sub/b.bsq", values, driver="ENVI")
    write("data/c.jpg", values, driver="JPEG")
    for name in ["._a.tif", "notes.docx", "a.v2.TIF.ovr"]:
        Path("data", name).write_bytes(b"not a raster")
    for _ in range(2):  # the second run must not take the first one's results for sources
        result = run("upscale", "data", "-o", "data/finer")
        assert result.exit_code == 0
        assert files("data/finer") == ["a.v2.tif", "c.tif", "sub/b.tif"]
    assert all(name in result.stderr for name in ["._a.tif", "notes.docx", "a.v2.TIF.ovr", "b.hdr"])


@pytest.mark.parametrize("shape", [(1, 1), (1, 50), (50, 1)])
def test_tiny_rasters(shape):
    values = imagery(*shape)
    result = upscaled(values)
    assert rms(result - repeated(values, 4).astype(float)) <= 0.5 * values.std((1, 2)).max()


def test_two_hundred_bands():
    values = imagery(20, 20, bands=200)
    np.testing.assert_allclose(upscaled(values, scale=2).mean((1, 2)), values.mean((1, 2)), atol=1)


@pytest.mark.parametrize("masked", [False, True])
def test_a_cog_is_valid_and_holds_the_same(masked):
    values = imagery(140, 150, dtype="uint16")
    write("in.tif", values, mask=values[0] > 7700 if masked else None, describe={"descriptions": ["a", "b", "c"]})
    plain, valid = read(upscale("in.tif")), validity("out.tif")
    assert cog_validate(upscale("in.tif", cog=True), strict=True, quiet=True) == (True, [], [])
    with rasterio.open("out.tif") as result:
        assert result.overviews(1) and result.descriptions == ("a", "b", "c")
    np.testing.assert_array_equal(read("out.tif"), plain)
    np.testing.assert_array_equal(validity("out.tif"), valid)
    assert files() == ["in.tif", "out.tif"]


@pytest.mark.parametrize(("name", "driver", "error"), [("x.png", "PNG", 0), ("x.JPG", "JPEG", 6)])
def test_png_and_jpeg_keep_their_place(expected, name, driver, error):
    msan.upscale("in.tif", name, scale=2)
    with rasterio.open(name) as result:
        assert (result.driver, result.crs, result.res) == (driver, PLACE["crs"], (5, 5))
        assert rms(result.read() - expected.astype(float)) <= error


@pytest.mark.parametrize(
    ("name", "bands", "dtype"), [("x.png", 4, "uint8"), ("x.png", 1, "float32"), ("x.jpg", 3, "uint16")]
)
def test_a_format_that_cannot_hold_the_data_is_refused(name, bands, dtype):
    assert "Name the output .tif" in refusal("upscale", write("in.tif", imagery(bands=bands, dtype=dtype)), "-o", name)


def test_creation_options(expected):
    run("upscale", "in.tif", "-o", "x.tif", "--scale", 2, "--co", "COMPRESS=ZSTD", "--co", "INTERLEAVE=PIXEL")
    with rasterio.open("x.tif") as result:
        assert (result.compression.name, result.interleaving.name) == ("zstd", "pixel")
        np.testing.assert_array_equal(result.read(), expected)


@pytest.mark.parametrize("cog", [False, True])
def test_creation_options_on_a_raster_with_a_mask(cog):
    shown = imagery()[0] > 7700
    result = upscale(write("in.tif", imagery(), mask=shown), scale=2, cog=cog, co={"compress": "zstd"})
    assert (validity(result) == repeated(shown, 2)).all()


@pytest.mark.parametrize("option", ["COMPRES=ZSTD", "COMPRESS=BEST"])
def test_a_misspelt_creation_option_is_refused(expected, option):
    assert "COMPRES" in refusal("upscale", "in.tif", "-o", "x.tif", "--co", option)


def test_an_output_that_may_pass_4_gb_is_a_bigtiff():
    with session():
        bands = open_scene(write("in.tif", imagery(bands=1, dtype="float64"))).bands
        with Output(bands, Path("big.tif"), Grid(24_000, 24_000, None, None), {}).writing() as writer:
            writer.write(Box(0, 0, 1, 1), [0], np.ones((1, 1, 1)))
    assert Path("big.tif").read_bytes()[:4] == b"II+\0"
