"""Each band is treated as what it is, and keeps what is said about it."""

from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from helpers import files, imagery, read, refusal, repeated, run, upscale, upscaled, validity, write
from PIL import Image
from rasterio.enums import ColorInterp
from scipy.ndimage import gaussian_filter

import msan

RGB = [ColorInterp.red, ColorInterp.green, ColorInterp.blue]
ORIENTATION = 274  # its number in EXIF
FLAGS = np.random.default_rng(0).choice([0, 1, 64, 21824], (1, 40, 48)).astype("uint16")


def test_near_infrared_tagged_as_alpha_is_imagery_and_loses_the_tag():
    values = imagery(bands=4, dtype="uint8")
    expected = upscaled(values)
    write("in.tif", values, describe={"colorinterp": [*RGB, ColorInterp.alpha]})
    with rasterio.open(upscale("in.tif")) as result:
        assert list(result.colorinterp) == [*RGB, ColorInterp.undefined]
        np.testing.assert_array_equal(result.read(), expected)
    np.testing.assert_array_equal(read(upscale("in.tif", roles={4: "alpha"}))[3], repeated(values[3], 4))


@pytest.mark.parametrize("cog", [False, True])
def test_four_bands_do_not_become_rgba(cog):
    with rasterio.open(upscale(write("in.tif", imagery(bands=4, dtype="uint8")), cog=cog)) as result:
        assert ColorInterp.alpha not in result.colorinterp


@pytest.mark.parametrize("name", ["QA_PIXEL", "Band quality", "cloudMask", "flags", "SCL", "QA60"])
def test_flags_are_repeated(name):
    write("in.tif", np.concatenate([imagery(), FLAGS]), describe={"descriptions": ["a", "b", "c", name]})
    np.testing.assert_array_equal(read(upscale("in.tif"))[3:], repeated(FLAGS, 4))
    assert len(np.unique(read(upscale("in.tif", roles={4: "imagery"}))[3])) > 100


@pytest.mark.parametrize(
    ("name", "step"), [("Qatar", 1000), ("masked red", 500), ("thermal", 250), ("B4 high quality", 1), ("mask", 40)]
)
def test_imagery_is_not_taken_for_classes(name, step):
    values = imagery(bands=1) // step * step
    result = read(upscale(write("in.tif", values, describe={"descriptions": [name]}), scale=2))
    assert np.mean(result != repeated(values, 2)) > 0.2


def patches(codes):
    """Each code wins where its own smooth field is highest."""
    fields = gaussian_filter(np.random.default_rng(1).random((len(codes), 40, 48)), (0, 3, 3))
    return np.array(codes)[fields.argmax(0)][None]


@pytest.mark.parametrize(
    ("codes", "dtype", "name"),
    [
        ([25, 50, 200], "uint8", None),
        (range(1, 18), "uint8", None),
        (range(10, 101, 10), "float32", None),
        ([21824, 21888, 22280, 23888, 55052], "float32", None),
        (range(100, 400), "uint16", "LC_Type1"),
    ],
)
def test_classes_are_known_by_their_values(codes, dtype, name):
    classes = patches(codes).astype(dtype)
    write("in.tif", np.concatenate([imagery(dtype=dtype), classes]), describe={"descriptions": [*"abc", name]})
    np.testing.assert_array_equal(read(upscale("in.tif", scale=2))[3:], repeated(classes, 2))


@pytest.mark.parametrize("name", ["land_cover", "LC_Type1", "cloud_mask", "x_SCL_clip"])
def test_a_files_name_tells_classes_whose_values_could_be_imagery(name):
    sources = write("red.tif", imagery(bands=1)), write(f"{name}.tif", ordered := imagery(bands=1) // 1000)
    np.testing.assert_array_equal(read(upscale(sources, stack=True, scale=2))[1:], repeated(ordered, 2))


def test_cf_flags_are_classes_whatever_they_hold():
    with rasterio.open(write("in.tif", imagery(bands=2)), "r+") as file:
        file.update_tags(2, flag_masks="1 2 4")
    assert [band["role"] for band in msan.info("in.tif")["bands"]] == ["imagery", "classes"]


def test_dark_imagery_stays_imagery_beside_a_collar_or_when_it_was_repeated():
    dark = (imagery(bands=1) // 200).astype("uint8")
    for values in np.where(np.arange(48) < 30, 0, dark), repeated(dark, 3):
        assert msan.info(write("in.tif", values))["bands"][0]["role"] == "imagery"


def test_a_mask_keeps_both_its_values_beside_imagery_with_nodata():
    values, mask = imagery(bands=1, dtype="uint8"), patches([0, 255]).astype("uint8")
    values[:, :5] = 0
    result = upscale([write("red.tif", values, nodata=0), write("b.tif", mask)], stack=True, scale=2)
    np.testing.assert_array_equal(read(result)[1:], repeated(mask, 2))
    np.testing.assert_array_equal(validity(result), repeated(np.concatenate([values > 0, mask >= 0]), 2))


def test_a_file_of_masks_is_skipped_in_a_folder():
    write("scene/image.tif", imagery())
    write("scene/extra.tif", np.concatenate([patches([0, 1]), patches([0]), patches([70, 95])]).astype("uint8"))
    result = run("upscale", "scene", "-o", "out", "--scale", 2)
    assert result.exit_code == 0 and "extra.tif" in result.stderr and files("out") == ["image.tif"]


def test_an_empty_fourth_band_hides_nothing():
    values = np.concatenate([imagery(dtype="uint8"), np.zeros((1, 40, 48), "uint8")])
    result = upscale(write("in.tif", values, describe={"colorinterp": [*RGB, ColorInterp.alpha]}), scale=2)
    assert validity(result).all()
    np.testing.assert_allclose(read(result).mean((1, 2)), values.mean((1, 2)), atol=0.5)


def test_a_class_map_alone_is_refused():
    write("T30UVD_SCL_20m.tif", FLAGS)
    assert "only classes" in refusal("upscale", "T30UVD_SCL_20m.tif", "-o", "out.tif")
    with rasterio.open(write("map.tif", imagery(bands=1, dtype="uint8")), "r+") as file:
        file.write_colormap(1, {0: (0, 0, 0, 255), 1: (0, 99, 0, 255)})
    assert "--role 1=imagery" in refusal("upscale", "map.tif", "-o", "out.tif")


@pytest.mark.parametrize(("dtype", "constant"), [("uint8", 77), ("float32", 0.1), ("float64", -1e-7), ("int16", 0)])
def test_a_constant_band_stays_constant(dtype, constant):
    values = imagery(dtype=dtype)
    values[1] = constant
    assert (upscaled(values)[1] == values[1, 0, 0]).all()


def test_only_bands_with_negative_values_get_any():
    ground = (imagery(bands=1, dtype="float32")[0] - 8000) / 5000
    values = np.stack([np.abs(ground), ground])
    positive, signed = upscaled(values, blur=0.4)
    assert positive.min() == 0 and signed.min() < 0
    assert upscaled(values, blur=0.4, negatives="allow")[0].min() < 0
    assert upscaled(values, negatives="clip").min() == 0


def test_a_negative_value_that_the_sample_missed_survives(monkeypatch):
    monkeypatch.setattr("msan.raster.reader.SAMPLE_SIDE", 16)
    monkeypatch.setattr("msan.raster.reader.SAMPLE_WINDOWS", 4)
    values = imagery(60, 60, bands=1, dtype="float32")
    values[0, 28:32, 28:32] = -500
    assert upscaled(values, scale=2)[0, 58:62, 58:62].mean() < 0


def test_metadata_carries_over_unless_it_is_stale():
    facts = {
        "descriptions": ("näh <b>", "b", None),
        "colorinterp": tuple(RGB[::-1]),
        "scales": (1e-4, 1, 2),
        "offsets": (-0.1, 0, 3),
        "units": ("K", None, "m"),
    }
    with rasterio.open(write("in.tif", imagery() // 8, describe=facts, nbits=12), "r+") as file:
        file.update_tags(SENSOR="OLI", TIFFTAG_XRESOLUTION="72", SPATIAL_RESOLUTION="30", NROWS="40")
        file.update_tags(2, WAVELENGTH="560", STATISTICS_MEAN="1")
        file.update_tags(2, "IMAGERY", CENTRAL_WAVELENGTH_UM="0.56")
    with rasterio.open(upscale("in.tif")) as result:
        assert {name: getattr(result, name) for name in facts} == facts
        assert result.tags()["SENSOR"] == "OLI"
        assert result.tags(2)["WAVELENGTH"] == "560"
        assert result.tags(2, "IMAGERY") == {"CENTRAL_WAVELENGTH_UM": "0.56"}
        everything = result.tags() | result.tags(2) | result.tags(1, "IMAGE_STRUCTURE")
        assert not {"TIFFTAG_XRESOLUTION", "SPATIAL_RESOLUTION", "NROWS", "STATISTICS_MEAN", "NBITS"} & set(everything)
    assert files() == ["in.tif", "out.tif"]


def test_envis_band_widths_follow_their_bands():
    write("in.bsq", imagery(), driver="ENVI")
    with Path("in.hdr").open("a") as header:
        header.write("wavelength = {450, 550, 650}\nfwhm = {9.5,\n 10.5, 11.5}\n")
    with rasterio.open(upscale("in.bsq", scale=2, bands=[3, 2])) as result:
        assert [(result.tags(n)["wavelength"], result.tags(n)["fwhm"]) for n in (1, 2)] == [
            ("650", "11.5"),
            ("550", "10.5"),
        ]


@pytest.mark.parametrize(("name", "cog"), [("out.tif", False), ("out.tif", True), ("out.jpg", False)])
def test_a_photographs_orientation_and_xmp_are_kept(name, cog):
    exif, xmp = Image.Exif(), b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF><a Yaw="12"/></rdf:RDF></x:xmpmeta>'
    exif[ORIENTATION] = 6
    Image.fromarray(imagery(dtype="uint8").transpose(1, 2, 0)).save("in.jpg", exif=exif, xmp=xmp)
    msan.upscale("in.jpg", name, scale=2, cog=cog)
    with Image.open(name) as picture, rasterio.open(name) as result:
        assert picture.getexif()[ORIENTATION] == 6 and 'Yaw="12"' in result.tags(ns="xml:XMP")["xml:XMP"]


def test_bands_are_chosen_by_name():
    write("in.tif", imagery(), describe={"descriptions": ["T33_B02_10m", "B8A", "near infrared"]})
    run("upscale", "in.tif", "-o", "two.tif", "--scale", 1, "--bands", "Near Infrared,b2")
    np.testing.assert_array_equal(read("two.tif"), imagery()[[2, 0]])
    assert "B8A" in refusal("upscale", "in.tif", "-o", "x.tif", "--bands", "B8")


def test_bands_are_chosen_and_reordered():
    values = imagery(bands=5)
    expected = upscaled(values[[4, 0]])
    run("upscale", write("in.tif", values), "-o", "two.tif", "--bands", "5, 1")
    np.testing.assert_array_equal(read("two.tif"), expected)


def test_a_dry_run_prints_the_grid_and_each_decision_and_writes_nothing():
    values = np.concatenate([imagery(), FLAGS])
    values[:3, :8] = 0
    write("in.tif", values, describe={"descriptions": ["a", "b", "c", "[bold]QA"]})
    printed = run("upscale", "in.tif", "-o", "new/out.tif", "--dry-run").stdout
    for fact in ["192 x 160 px of 2.5 x 2.5", "EPSG:32633", "4 x uint16", "0.2 MB", "'[bold]QA'", "collar", "blur"]:
        assert fact in printed
    assert files() == ["in.tif"]


def test_flags_stay_as_they_are_beside_an_undeclared_collar():
    values = np.concatenate([imagery(), FLAGS])
    values[:3, :8] = 0
    result = upscale(write("in.tif", values, describe={"descriptions": ["a", "b", "c", "QA"]}))
    assert validity(result).all() and not read(result)[:3, :32].any()
    np.testing.assert_array_equal(read(result)[3:], repeated(FLAGS, 4))
