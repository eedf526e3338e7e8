"""Finer bands guide coarse ones. Truths are Sentinel-2 bands, reduced by SciPy and restored through the public API."""

import json
from functools import cache
from pathlib import Path

import dask.array
import numpy as np
import pytest
import rasterio
import rioxarray
from affine import Affine
from distributed import Client
from helpers import PLACE, gain, read, refusal, repeated, rms, run, upscale, validity, write
from scipy.ndimage import gaussian_filter, map_coordinates, maximum_filter, minimum_filter, rotate, shift

import msan
from msan.sample import SAMPLE

SIDE = 144


def at(top=0.0, left=0.0, size=1.0):
    return PLACE["transform"] @ Affine.translation(left, top) @ Affine.scale(size)


def recorded(bands, ratio, blur=0.35):
    """Gaussian optics and an averaging detector."""
    soft = gaussian_filter(bands, (0, blur * ratio, blur * ratio))
    return soft.reshape(len(bands), -1, ratio, bands.shape[2] // ratio, ratio).mean((2, 4))


@cache
def _ten_metres():
    return read(SAMPLE[0]).astype("float32")


def ground(side=SIDE):
    """Green as the truth, and blue and red as its guides."""
    bands = _ten_metres()[:, 40 : 40 + side, 40 : 40 + side]
    return bands[1:2].copy(), bands[[0, 2]]


def pair(ratio=2, side=SIDE, **guide_profile):
    truth, guides = ground(side)
    write("coarse.tif", recorded(truth, ratio), transform=at(size=ratio))
    return truth, write("fine.tif", guides, **guide_profile)


def decisions(*arguments):
    return run("upscale", *arguments, "-o", "unwritten.tif", "--dry-run").stdout


@pytest.mark.parametrize("ratio", [2, 3, 4, 6])
def test_a_stack_at_scale_1_copies_the_finest_bands_and_guides_the_others(ratio):
    truth, _ = pair(ratio)
    sources, coarse = ["coarse.tif", "fine.tif"], read("coarse.tif")
    result = read(upscale(sources, stack=True, scale=1))
    np.testing.assert_array_equal(result[1:], read("fine.tif"))
    alone = read(upscale(sources, stack=True, scale=1, guide="none"))[:1]
    assert gain(result[:1], coarse, truth) > gain(alone, coarse, truth) + 5
    assert result[0].mean() == pytest.approx(coarse.mean(), rel=1e-3)
    assert rms(recorded(result[:1], ratio) - coarse) < 0.15 * rms(np.diff(coarse))


def test_guides_that_are_not_written_give_the_same_result():
    _, guide = pair(side=64)
    stacked = read(upscale(["coarse.tif", guide], stack=True, scale=1))[:1]
    for options in ({"guide": guide}, {"stack": True, "bands": [1]}):
        source = "coarse.tif" if "guide" in options else ["coarse.tif", guide]
        with rasterio.open(upscale(source, scale=2, **options)) as result:
            assert result.transform == PLACE["transform"] and "MSAN_GUIDED_BY" in result.tags(1)
            np.testing.assert_allclose(result.read(), stacked, rtol=1e-5)


@pytest.mark.parametrize(("ratio", "scale"), [(2, 4), (2, 3), (4, 2)])
def test_a_scale_other_than_the_ratio_still_gains(ratio, scale):
    truth, guides = (bands[:, :192, :192] for bands in ground(192))
    size = np.lcm(ratio, scale)
    coarse, guides, truth = (
        recorded(x, size // n) if size > n else x for x, n in [(truth, 1), (guides, ratio), (truth, scale)]
    )
    write("coarse.tif", coarse, transform=at(size=ratio))
    guided, alone = (read(upscale("coarse.tif", scale=scale, guide=x)) for x in (write("fine.tif", guides), "none"))
    assert gain(guided, coarse, truth) > gain(alone, coarse, truth) + 1.5


@pytest.mark.parametrize(("corner", "size"), [(0.5, 2), (-0.3, 2), (0, 2.03)])
def test_grids_are_placed_by_their_geotransforms(corner, size):
    truth, guides = ground()
    centres = corner + size * (np.indices((68, 68)) + 0.5) - 0.5
    coarse = map_coordinates(gaussian_filter(truth[0], 0.85), centres, mode="reflect")[None]
    sources = write("coarse.tif", coarse, transform=at(corner, corner, size)), write("fine.tif", guides)
    assert np.abs(msan.info(sources, stack=True)["calibration"][0]["guidance"]["shift"]).max() < 0.06
    errors = {}
    for guide in (None, "none"):
        with rasterio.open(upscale(sources, stack=True, scale=1, guide=guide)) as result:
            first = round((result.transform.c - PLACE["transform"].c) / 10)
            assert result.transform == at(first, first)
            window = ..., slice(first, first + result.height), slice(first, first + result.width)
            np.testing.assert_array_equal(result.read()[1:], guides[window])
            errors[guide] = rms(result.read(1) - truth[window])
    assert errors[None] < 0.65 * errors["none"] < 0.65 * rms(gaussian_filter(truth[0], 1) - truth[0])


@pytest.mark.parametrize(("blur", "moved"), [(0.25, (0.4, -0.7)), (0.45, (-2.2, 0))])
def test_info_shows_the_kernel_and_each_bands_shift(blur, moved):
    _, guides = ground()
    bands = np.stack([shift(guides[0], moved, mode="reflect"), shift(guides[1], np.add(moved, 0.2), mode="reflect")])
    sources = write("coarse.tif", recorded(bands, 2, blur), transform=at(size=2)), write("fine.tif", guides)
    first, second = (band["guidance"] for band in msan.info(sources, stack=True)["calibration"][:2])
    np.testing.assert_allclose([first["shift"], second["shift"]], np.add([moved], [[0], [0.2]]) / 2, atol=0.03)
    assert first["blur"] == pytest.approx(blur, abs=0.04) and first["aliasing"] == pytest.approx(0.5, abs=0.15)
    shown = run("info", *sources, "--stack").stdout
    assert "guided by 2 bands 2 times finer" in shown and f"{first['shift'][0]:+z.2f}" in shown


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda guides: guides[:, ::-1, ::-1], "too little detail in common"),
        (lambda guides: np.roll(guides, 6, 2), "about 3 px apart"),
        (lambda guides: np.full_like(guides, 7), "too little detail in common"),
        (lambda guides: np.full_like(guides, np.nan), "too little detail in common"),
    ],
)
def test_a_useless_guide_is_reported_and_changes_nothing(spoil, reason):
    pair()
    write("fine.tif", spoil(read("fine.tif")))
    assert reason in decisions("coarse.tif", "--guide", "fine.tif")
    guided, alone = (read(upscale("coarse.tif", scale=2, guide=x, blur=0.3)) for x in ("fine.tif", "none"))
    np.testing.assert_array_equal(guided, alone)


@pytest.mark.parametrize("fault", ["gap", "cloud", "other date", "hot pixel"])
def test_where_a_guide_fails_the_result_falls_back(fault):
    truth, guide = pair()
    guides, patch = read(guide), (..., slice(40, 100), slice(30, 90))
    other = guides[patch][:, ::-1, ::-1].copy()
    if fault == "hot pixel":
        guides[:, 70, 60] = 65535
    else:
        guides[patch] = {"gap": np.nan, "cloud": 4 * other + 5000, "other date": other}[fault]
    guided, alone = (read(upscale("coarse.tif", scale=2, guide=x)) - truth for x in (write(guide, guides), "none"))
    assert validity("out.tif").all()
    assert rms(guided[patch]) < 1.1 * rms(alone[patch])
    assert rms(guided[..., 110:]) < 0.8 * rms(alone[..., 110:])
    assert ("falls back" in decisions("coarse.tif", "--guide", guide)) or fault != "gap"


@pytest.mark.parametrize("gaps", ["scattered in all", "scattered in one", "a lake in one that matters little"])
def test_small_gaps_and_those_in_one_guide_leave_the_rest_to_guide(gaps):
    bands = _ten_metres()[:, 40 : 40 + SIDE, 40 : 40 + SIDE]
    truth, guides, chance = bands[2:3], bands[[0, 2]], np.random.default_rng(0).random((SIDE, SIDE))
    write("coarse.tif", recorded(truth, 2), transform=at(size=2))
    if gaps == "scattered in all":
        guides[:, chance < 0.02] = np.nan
    elif gaps == "scattered in one":
        guides[0, chance < 0.2] = np.nan
    else:
        guides[0, 50:110, 50:110] = np.nan
    guided, alone = (read(upscale("coarse.tif", scale=2, guide=x)) - truth for x in (write("fine.tif", guides), "none"))
    assert rms(guided[..., 50:110, 50:110]) < 0.6 * rms(alone[..., 50:110, 50:110])
    assert "falls back" not in decisions("coarse.tif", "--guide", "fine.tif")


def test_aliasing_that_was_resampled_to_the_map_is_not_raised_into_speckle():
    truth, guides = ground()
    along_track = recorded(rotate(truth, 9, (1, 2), reshape=False, mode="reflect"), 2, blur=0.15)
    coarse = rotate(along_track, -9, (1, 2), reshape=False, mode="reflect")
    result = msan.upscale(coarse, guide=guides, scale=2)
    assert gain(result[:, 24:-24, 24:-24], coarse[:, 12:-12, 12:-12], truth[:, 24:-24, 24:-24]) > 5


def test_native_b8a_takes_the_detail_of_b08():
    result = msan.upscale(read(SAMPLE[1])[3].astype("float32"), guide=_ten_metres(), scale=2)
    ours, theirs = ((band - gaussian_filter(band, 2)).ravel() for band in (result, _ten_metres()[3]))
    assert np.corrcoef(ours, theirs)[0, 1] > 0.98


def test_a_guides_texture_stays_out_of_flat_water():
    truth, guides = ground()
    truth[:, :, :60] = truth.min()
    write("coarse.tif", recorded(truth, 2), transform=at(size=2))
    result = read(upscale("coarse.tif", scale=2, guide=write("fine.tif", guides)))
    assert "MSAN_GUIDED_BY" in rasterio.open("out.tif").tags(1)
    assert np.ptp(result[..., :50]) < 0.01


@pytest.mark.parametrize("scale", [2, 4])
def test_a_guided_band_keeps_its_gaps_its_spikes_and_its_limits(scale):
    pair(side=96)
    coarse = read("coarse.tif")
    coarse[0, 10:16, 20:30], coarse[0, 30, 30] = np.nan, 65535
    result = read(upscale(write("coarse.tif", coarse, transform=at(size=2)), scale=scale, guide="fine.tif"))
    np.testing.assert_array_equal(np.isnan(result), repeated(np.isnan(coarse), scale))
    most, least = (
        repeated(pick(np.nan_to_num(coarse, nan=x), 5), scale)
        for pick, x in [(maximum_filter, 0), (minimum_filter, 1e6)]
    )
    assert not (np.abs(result - (most + least) / 2) > most - least).any()
    around = result[0, 22 * scale : 38 * scale, 22 * scale : 38 * scale]
    assert around.mean() == pytest.approx(coarse[0, 22:38, 22:38].mean(), rel=0.01)
    assert (around > 2 * np.nanmax(ground()[0])).sum() == scale**2


@pytest.mark.parametrize("is_in_band", [True, False])
def test_a_peak_in_a_guide_takes_no_pixel_past_its_neighbours_range(is_in_band):
    truth, guides = ground()
    peak, height = (..., slice(69, 71), slice(69, 71)), 24 * truth.std()
    guides[peak] += height
    truth[peak] += height * is_in_band
    write("coarse.tif", coarse := recorded(truth, 4), transform=at(size=4))
    result = read(upscale("coarse.tif", scale=4, guide=write("fine.tif", guides)))
    neighbours = coarse[0, 15:20, 15:20]
    assert result[peak].max() <= neighbours.max() + np.ptp(neighbours) / 2
    assert (result[peak].min() > neighbours.max()) == is_in_band


@pytest.mark.parametrize("value", [65535, 0, -3e38])
def test_a_bad_pixel_in_a_guide_does_not_ring(value):
    _, guide = pair()
    clean, guides = read(upscale("coarse.tif", scale=2, guide=guide)), read(guide)
    Path("c.json").write_text(run("info", "coarse.tif", "--guide", guide, "--json").stdout)
    guides[:, 70, 60] = value
    moved = (
        read(upscale("coarse.tif", scale=2, guide=write(guide, guides), calibration="c.json", nodata="none")) - clean
    )
    assert np.abs(moved).max() < 2 * rms(np.diff(clean))


@pytest.mark.parametrize("value", [0, 65535])
def test_a_bad_pixel_in_a_guided_band_keeps_to_itself(value):
    truth, guides = ground()
    clean = msan.upscale(coarse := recorded(truth, 2), guide=guides, scale=2)
    step, coarse[0, 30, 30] = rms(np.diff(coarse)), value
    moved = msan.upscale(coarse, guide=guides, scale=2, nodata="none") - clean
    moved[0, 60:62, 60:62] = 0
    assert np.abs(moved[0, 50:72, 50:72]).max() < 0.5 * step


def test_a_band_that_is_softer_than_the_others_is_measured_so():
    _, guides = ground()
    bands = np.stack([guides[0], gaussian_filter(guides[1], (0.6, 0))])
    sources = write("coarse.tif", recorded(bands, 2), transform=at(size=2)), write("fine.tif", guides)
    sharp, soft = (band["guidance"]["softness"] for band in msan.info(sources, stack=True)["calibration"][:2])
    np.testing.assert_allclose(np.subtract(soft, sharp), [0.6**2 / 2, 0], atol=0.05)


def test_each_band_follows_its_own_guidance_in_a_saved_calibration():
    _, guides = ground(64)
    sources = write("coarse.tif", recorded(guides, 2), transform=at(size=2)), "--guide", write("fine.tif", guides)
    content = json.loads(run("info", *sources, "--json").stdout)
    content["calibration"][1]["guidance"]["guides_contrast"][0] = 0
    Path("c.json").write_text(json.dumps(content))
    result = read(upscale("coarse.tif", scale=2, guide="fine.tif", calibration="c.json"))
    assert gain(result[1:], read("coarse.tif")[1:], guides[1:]) > 10


@pytest.mark.parametrize(("scale", "corner", "band"), [(1, 0.5, 1), (2, 0, 1), (1, 0, 3)])
def test_tiles_and_bounds_give_the_whole_rasters_pixels(scale, corner, band):
    truth, guides = np.tile(_ten_metres()[[band], :32], 3), np.tile(_ten_metres()[[0, 2], :32], 3)
    guides[:, 10:20, 380:440] = np.nan
    sources = write("coarse.tif", recorded(truth, 2), transform=at(corner, corner, 2)), write("fine.tif", guides)
    options = {"stack": True, "scale": scale, "bands": [1, 2]}
    with rasterio.open(upscale(sources, tile=4096, **options)) as file:
        whole, window = file.read(), rasterio.windows.Window(401 * scale, 3 * scale, 30 * scale, 20 * scale)
        bounds = file.window_bounds(window)
        assert "MSAN_GUIDED_BY" in file.tags(1)
    np.testing.assert_allclose(read(upscale(sources, tile=411, **options)), whole, atol=0.05)
    np.testing.assert_allclose(
        read(upscale(sources, bounds=bounds, **options)), whole[:, *window.toslices()], atol=0.05
    )


def test_stacks_in_a_mosaic_meet_without_a_seam_here_and_on_a_cluster():
    truth, guides = ground(96)
    coarse = recorded(truth, 2)
    for name, left, right in [("all", 0, 96), ("tiles/west", 0, 40), ("tiles/east", 40, 96)]:
        write(f"{name}/a.tif", coarse[..., left // 2 : right // 2], transform=at(0, left, 2))
        write(f"{name}/b.tif", guides[..., left:right], transform=at(0, left))
    options = {"stack": True, "scale": 2, "bands": [1], "precision": "float32", "blur": 0.3}
    whole = read(upscale("all", **options))
    with Client(processes=False, n_workers=1, threads_per_worker=1, dashboard_address=None) as client:
        for folder, scheduler in [("here", None), ("there", client)]:
            msan.upscale("tiles", folder, mosaic=True, scheduler=scheduler, **options)
            joined = np.concatenate([read(f"{folder}/{name}.tif") for name in ("west", "east")], 2)
            np.testing.assert_allclose(joined, whole, atol=0.05)


def test_a_guide_may_reach_only_some_tiles_of_a_mosaic():
    truth, guides = ground(96)
    coarse = recorded(truth, 2)
    for name, left in [("west", 0), ("east", 24)]:
        write(f"tiles/{name}.tif", coarse[..., left : left + 24], transform=at(0, 2 * left, 2))
    msan.upscale("tiles", "out", mosaic=True, scale=2, guide=write("fine.tif", guides[..., :46]))
    assert ["MSAN_GUIDED_BY" in rasterio.open(f"out/{name}.tif").tags(1) for name in ("west", "east")] == [True, False]


def test_the_uncertainty_of_a_guided_band_is_lower_and_of_the_right_size():
    truth, guide = pair()
    expected = {}
    for name in (guide, "none"):
        error = np.abs(read(upscale("coarse.tif", scale=2, guide=name, uncertainty="error.tif")) - truth)
        expected[name] = read("error.tif")
        assert 0.5 < expected[name].mean() / error.mean() < 2
        assert np.corrcoef(expected[name].ravel(), error.ravel())[0, 1] > 0.3
    assert expected[guide].mean() < 0.7 * expected["none"].mean()


def test_arrays_take_a_guide_as_files_do():
    _, guide = pair(side=64)
    expected, coarse, guides = read(upscale("coarse.tif", scale=2, guide=guide)), read("coarse.tif"), read(guide)
    np.testing.assert_allclose(msan.upscale(coarse, scale=2, guide=guides), expected, rtol=1e-5)
    dates = msan.upscale(dask.array.from_array(np.stack([coarse] * 2)), scale=2, guide=guides)
    np.testing.assert_allclose(dates[1].compute(), expected, rtol=1e-4)
    for bad, cause in [(guide, "is an array"), (coarse, "half the size"), (np.stack([guides] * 3), "3 dates")]:
        with pytest.raises(msan.MsanError, match=cause):
            msan.upscale(coarse, guide=bad)


def test_a_lazy_xarray_guide_is_placed_by_its_coordinates():
    truth, guides = np.tile(_ten_metres()[1:2, :40], 3), np.tile(_ten_metres()[[0, 2], :40], 3)
    write("coarse.tif", recorded(truth, 2), transform=at(size=2))
    write("fine.tif", guides[:, 3:, 5:500], transform=at(3, 5))
    coarse, fine = (rioxarray.open_rasterio(f"{name}.tif", chunks={"x": 300}) for name in ("coarse", "fine"))
    result = msan.upscale(coarse, scale=2, guide=fine, tile=150)
    assert len(result.chunks[2]) > 1
    np.testing.assert_allclose(result, read(upscale("coarse.tif", scale=2, guide="fine.tif")), atol=0.05)
    assert "MSAN_GUIDED_BY" in rasterio.open("out.tif").tags(1)


def test_evaluate_reduces_the_guides_with_the_bands():
    sources, options = SAMPLE[:2], {"stack": True, "scale": 2, "bands": [5, 7]}
    guided, alone = (msan.evaluate(sources, guide=guide, **options).mean for guide in (None, "none"))
    assert guided["bicubic"].psnr == alone["bicubic"].psnr
    assert guided["model"].psnr > alone["model"].psnr + 4


def test_a_saved_calibration_keeps_the_guidance_and_one_without_gets_it():
    _, guide = pair(side=64)
    expected = read(upscale("coarse.tif", scale=2, guide=guide))
    content = json.loads(run("info", "coarse.tif", "--guide", guide, "--json").stdout)

    def result():
        Path("c.json").write_text(json.dumps(content))
        return read(upscale("coarse.tif", scale=2, guide=guide, calibration="c.json"))

    np.testing.assert_array_equal(result(), expected)
    content["calibration"][0]["guidance"]["shift"] = [0.5, 0]
    assert rms(result() - expected) > 1
    del content["calibration"][0]["guidance"]
    np.testing.assert_array_equal(result(), expected)


def test_a_rerun_notices_a_changed_guide():
    _, guide = pair(side=40)
    arguments = "upscale", "coarse.tif", "--guide", guide, "--scale", 2, "-o", "out/"
    assert run(*arguments).exit_code == 0
    assert "already done" in run(*arguments).stderr
    write(guide, read(guide) + 1)
    assert "another source" in refusal(*arguments)


def test_the_guided_recipe_adapts_the_model_to_a_scene():
    _, guide = pair(side=128)
    assert "--stack or --guide" in refusal("train", "coarse.tif", "--recipe", "guided", "-o", "m.safetensors")
    config = {"batch": 2, "patch": 16, "stages": {"content": {"keep": "last"}, "uncertainty": {"skip": True}}}
    trained = msan.train("coarse.tif", "m.safetensors", recipe="guided", guide=guide, steps=2, config=config)
    assert trained.first_gain > 4 and trained.gain > 4
    msan.upscale("coarse.tif", "out/", scale=2, guide=guide)
    ours = read(upscale("coarse.tif", scale=2, guide=guide, model=trained.path))
    assert 0 < rms(ours - read("out/coarse.tif")) < 0.1 * rms(np.diff(ours))
    assert "beside finer bands" in refusal("export", trained.path, "-o", "m.onnx")
    with pytest.raises(msan.MsanError, match="with other options"):
        msan.upscale("coarse.tif", "out/", scale=2, guide=guide, model=trained.path)
