"""Where a band's optics come from: a finer band, the instrument's name, or its own edges."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import rasterio
from affine import Affine
from helpers import PLACE, degraded, gain, imagery, read, repeated, run, upscale, upscaled, write
from scipy.ndimage import gaussian_filter
from skimage import data
from test_no_harm import terrain, unsharp_masked

import msan
from msan.calibration import Calibrator
from msan.calibration.instruments import INSTRUMENTS
from msan.raster import open_scene, session

TRUTH = imagery(192, 256, dtype="float32")


def calibration(values):
    return msan.info(write("in.tif", values.astype("float32")), nodata="none")["calibration"]


def at(row=0, column=0, ratio=1):
    return PLACE["transform"] @ Affine.translation(column, row) @ Affine.scale(ratio)


@pytest.mark.parametrize(("blur", "least", "most"), [(0, 0, 0.17), (0.3, 0.2, 0.3), (0.6, 0.24, 0.3)])
def test_the_blind_estimate_reads_the_blur_up_to_what_is_harmless(blur, least, most):
    assert all(least <= band["blur"] <= most for band in calibration(degraded(TRUTH, 4, blur)))


def test_it_abstains_without_edges():
    (band,) = calibration(terrain(2))
    assert (band["blur"], band["evidence"]) == (0, "none")
    assert "no sharp edge" in run("info", "in.tif").stdout


def test_it_reads_sharpening_and_gains_by_it():
    coarse = unsharp_masked(TRUTH, 2)
    assert all(band["sharpening"] > 0.3 for band in calibration(coarse))
    assert gain(upscaled(coarse, scale=2), coarse, TRUTH) > gain(upscaled(coarse, scale=2, blur=0), coarse, TRUTH) + 1


@pytest.mark.parametrize("amount", [0.2, 0.3, 0.5, 0.8])
@pytest.mark.parametrize("ground", [data.grass, data.gravel])
def test_sharpening_too_faint_to_be_sure_of_does_no_harm(ground, amount):
    truth = ground()[None, :256, :256].astype("float32")
    plain = degraded(truth, 2).astype("float32")
    coarse = plain + amount * (plain - gaussian_filter(plain, (0, 1.5, 1.5)))
    assert gain(upscaled(coarse, scale=2), coarse, truth) > 0.5


def test_bands_are_treated_alike_unless_one_clearly_differs():
    soft = degraded(TRUTH, 2, 0.25)
    bands = calibration(np.concatenate([soft, soft[:1, ::-1] ** 2, TRUTH[:1, ::2, ::2]]))
    assert len({(band["blur"], band["aliasing"], band["strength"]) for band in bands[:4]}) == 1
    assert bands[0]["strength"] == 1 and "nearest neighbour" in bands[4]["caution"]


def test_repeated_pixels_get_bicubic():
    assert [band["strength"] for band in calibration(repeated(TRUTH[:, :60, :60], 3))] == [0] * 3


def test_the_sharpest_part_of_a_raster_sets_the_limit():
    wide = np.tile(TRUTH, (1, 2, 4))
    coarse = degraded(wide, 4, 0.5)
    assert calibration(coarse)[0]["blur"] > 0.24
    coarse[..., :64] = degraded(wide, 4)[..., :64]
    assert calibration(coarse)[0]["blur"] < 0.23


def test_a_tile_of_a_mosaic_keeps_its_own_sensor_if_it_clearly_differs():
    soft, points = degraded(TRUTH, 2, 0.45), TRUTH[:, 1::2, 1::2]
    for n, tile in enumerate([soft, soft, points, soft]):
        write(f"tiles/{n}.tif", tile, transform=at(96 * (n // 2), 128 * (n % 2)))
    msan.upscale("tiles", "finer", mosaic=True, scale=2)
    assert gain(read("finer/2.tif")[:, 8:-8, 8:-8], points[:, 4:-4, 4:-4], TRUTH[:, 8:-8, 8:-8]) > -0.1
    with rasterio.open("finer/0.tif") as first, rasterio.open("finer/2.tif") as other:
        assert [file.tags(1)["MSAN_STRENGTH"] for file in (first, other)] == ["1.00", "0.50"]


@pytest.mark.parametrize(("ratio", "blur"), [(2, 0.3), (2, 0.6), (3, 0.5)])
def test_a_finer_band_measures_a_blur_that_edges_cannot(ratio, blur):
    truth = imagery(192, 252, dtype="float32")
    coarse = degraded(truth[1:2], ratio, blur)[:, 1:, 2:]
    sources = [write("fine.tif", truth[[0, 2]]), write("coarse.tif", coarse, transform=at(ratio, 2 * ratio, ratio))]
    assert [band["evidence"] for band in msan.info(sources, stack=True)["calibration"]][2] == "finer band"
    Path("c.json").write_text(run("info", *sources, "--stack", "--json").stdout)
    entry = json.loads(Path("c.json").read_text())["calibration"][2]
    Path("c.json").write_text(json.dumps({"calibration": [entry]}))
    with rasterio.open(upscale("coarse.tif", scale=ratio, calibration="c.json")) as result:
        assert 0.75 * blur < float(result.tags(1)["MSAN_BLUR"]) < blur


def test_a_finer_band_of_other_ground_is_no_evidence():
    sources = [write("fine.tif", TRUTH[:1, ::-1]), write("coarse.tif", degraded(TRUTH[1:], 2), transform=at(ratio=2))]
    assert {band["evidence"] for band in msan.info(sources, stack=True)["calibration"]} == {"edges"}


def test_a_named_instrument_gives_its_optics():
    with session():
        scene = replace(open_scene(write("in.tif", gaussian_filter(TRUTH, (0, 1, 1)))), instrument="Landsat OLI")
        bands = Calibrator()(scene).values()
    assert {(band.optics, band.evidence) for band in bands} == {(INSTRUMENTS["Landsat OLI"], "product")}
