"""Each band is treated as what it is, and keeps what is said about it."""

import numpy as np
import pytest
import rasterio
from helpers import files, imagery, read, refusal, repeated, run, upscale, upscaled, validity, write
from rasterio.enums import ColorInterp

RGB = [ColorInterp.red, ColorInterp.green, ColorInterp.blue]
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
    spots = np.full((40, 48), 0.001, "float32")
    spots[::7, ::7] = 1
    values = np.stack([spots, 10 * np.log10(spots)])
    reflectance, decibels = upscaled(values)
    assert reflectance.min() >= 0
    assert decibels.min() < values[1].min()
    assert upscaled(values, negatives="allow")[0].min() < 0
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
        file.update_tags(SENSOR="OLI", TIFFTAG_XRESOLUTION="72")
        file.update_tags(2, WAVELENGTH="560", STATISTICS_MEAN="1")
        file.update_tags(2, "IMAGERY", CENTRAL_WAVELENGTH_UM="0.56")
    with rasterio.open(upscale("in.tif")) as result:
        assert {name: getattr(result, name) for name in facts} == facts
        assert result.tags()["SENSOR"] == "OLI"
        assert result.tags(2)["WAVELENGTH"] == "560"
        assert result.tags(2, "IMAGERY") == {"CENTRAL_WAVELENGTH_UM": "0.56"}
        everything = result.tags() | result.tags(2) | result.tags(1, "IMAGE_STRUCTURE")
        assert not {"TIFFTAG_XRESOLUTION", "STATISTICS_MEAN", "NBITS"} & set(everything)
    assert files() == ["in.tif", "out.tif"]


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
