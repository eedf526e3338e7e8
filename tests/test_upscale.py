"""What the result is like."""

from pathlib import Path

import numpy as np
import pytest
import rasterio
import torch
from helpers import degraded, files, gain, imagery, read, refusal, resized, rms, run, upscale, upscaled, write
from PIL import Image
from scipy.ndimage import gaussian_filter
from scipy.stats import spearmanr
from skimage.registration import phase_cross_correlation

import msan
from msan.model import Consistent

SCALES = pytest.mark.parametrize("scale", [2, 3, 4])


def test_the_demo_writes_a_geotiff_and_a_picture():
    result = run("demo", "here")
    assert result.stdout.split() == ["here/virginia_x4.tif", "here/before_after.png", "here/report.html"]
    assert read("here/virginia_x4.tif").shape == (12, 1152, 1152)
    panels = np.array_split(np.array(Image.open("here/before_after.png"), float)[40:], 3, axis=1)
    bicubic, alone, guided = (np.abs(np.diff(panel, axis=0)).mean() for panel in panels)
    assert guided > 1.05 * alone > 1.1 * bicubic


@SCALES
@pytest.mark.parametrize("blur", [0, 0.5])
def test_it_beats_bicubic_without_being_told_the_blur(scale, blur):
    truth = imagery(192, 240, dtype="float32")
    coarse = degraded(truth, scale, blur)
    assert gain(upscaled(coarse, scale=scale), coarse, truth) > 0.7


@pytest.mark.parametrize("look", ["faithful", "sharp"])
@SCALES
def test_the_result_is_not_shifted_and_keeps_each_bands_mean(scale, look):
    coarse = imagery(96, 96, dtype="float32")
    window, shifts = np.outer(*[np.hanning(96 * scale)] * 2), []
    # Sharpening lopsided ground moves the peak of a correlation too, but the other way when the ground is turned.
    for ground in (coarse, coarse[:, ::-1, ::-1]):
        result = upscaled(ground, scale=scale, look=look)
        ours, plain = ((x[1] - x[1].mean()) * window for x in (result, resized(ground, scale)))
        shifts.append(phase_cross_correlation(plain, ours, upsample_factor=200, normalization=None)[0])
    assert np.abs(np.mean(shifts, 0)).max() / scale < (0.01 if look == "faithful" else 0.02)
    assert (np.abs(result.mean((1, 2)) - coarse.mean((1, 2))) < 3e-4 * np.ptp(coarse, axis=(1, 2))).all()


@pytest.mark.parametrize(("factor", "offset"), [(1e-4, 0), (300, 0), (1, -9000), (0.01, 1e9)])
def test_scaling_and_offsetting_the_values_does_the_same_to_the_result(factor, offset):
    coarse = imagery(dtype="float64")
    changed = upscaled(coarse * factor + offset)
    np.testing.assert_allclose((changed - offset) / factor, upscaled(coarse), atol=0.1, rtol=0)


@pytest.mark.parametrize("blur", [0, 1])
def test_the_result_does_not_depend_on_the_tile(blur):
    coarse = imagery(130, 110, bands=1, dtype="float32")
    coarse[:, 50:90, 30:45] = np.nan
    np.testing.assert_allclose(upscaled(coarse, tile=37, blur=blur), upscaled(coarse, blur=blur), rtol=2e-5)


def test_tiles_side_by_side_give_the_same_result():
    alone = upscaled(coarse := imagery(70, 70, dtype="float32"), tile=24)
    torch.set_num_threads(3)
    try:
        np.testing.assert_allclose(upscaled(coarse, tile=24), alone, rtol=1e-5)
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(1)


def test_bfloat16_rounds_only_the_detail():
    coarse = imagery(24, 24, dtype="float32")
    exact, halved = upscaled(coarse), upscaled(coarse, precision="bfloat16")
    assert 0 < rms(halved - exact) < 0.05 * rms(exact - resized(coarse, 4))


@pytest.mark.parametrize("count", [1, 2, 4, 5, 7])
def test_each_band_lands_in_its_own_place(count):
    rng = np.random.default_rng(0)
    coarse = gaussian_filter(rng.normal(size=(count, 32, 32)), (0, 1, 1)).astype("float32")
    for ours, plain in zip(upscaled(coarse, scale=2), resized(coarse, 2), strict=True):
        assert np.corrcoef(ours.ravel(), plain.ravel())[0, 1] > 0.9


def test_jpeg_blocks_make_it_cautious():
    values = imagery(128, 128, dtype="uint8")
    for quality, strength in [(98, 1), (60, 0.5)]:
        bands = msan.info(write("in.jpg", values, driver="JPEG", quality=quality))["bands"]
        assert [band["strength"] for band in bands] == [strength] * 3


def test_the_output_is_tiled_and_losslessly_compressed():
    with rasterio.open(upscale(write("in.tif", imagery(80, 80)))) as result:
        assert result.block_shapes[0] == (256, 256)
        assert result.compression.name == "deflate"
        assert result.tags()["MSAN_MODEL"] == msan.load_model().identity
        assert set(result.tags(1)) == {"MSAN_BLUR", "MSAN_NOISE", "MSAN_STRENGTH"}


def test_the_sharp_look_adds_texture_and_says_so():
    coarse = degraded(imagery(192, 192, dtype="float32"), 4)
    faithful, sharp = (upscaled(coarse, look=look) for look in ("faithful", "sharp"))
    assert rms(np.diff(sharp)) > 1.05 * rms(np.diff(faithful))
    with rasterio.open("out.tif") as result:
        assert "synthesised" in result.tags()["MSAN_LOOK"]


def test_uncertainty_has_the_level_and_the_order_of_the_true_errors():
    truth = imagery(192, 240, dtype="float32")
    errors = np.abs(upscaled(degraded(truth, 4), uncertainty="error.tif") - truth)
    expected = read("error.tif")
    assert 1 / 1.5 < expected.mean() / errors.mean() < 1.5
    assert spearmanr(expected.ravel(), errors.ravel()).statistic > 0.3


def test_a_saved_calibration_treats_another_raster_alike():
    whole = imagery(120, 120, dtype="float32")
    expected = upscaled(whole, scale=2)
    Path("calibration.json").write_text(run("info", "in.tif", "--json").stdout, "utf-8-sig")
    part = upscaled(whole[:, :, :80], scale=2, calibration="calibration.json")
    np.testing.assert_allclose(part[..., :60], expected[..., :60], rtol=1e-5)
    assert "other bands" in refusal(
        "upscale", "in.tif", "-o", "x.tif", "--bands", 1, "--calibration", "calibration.json"
    )


def test_running_out_of_gpu_memory_shrinks_the_tile(monkeypatch):
    expected = upscaled(coarse := imagery(120, 130, bands=1, dtype="float32"), scale=2, blur=0)
    forward, sizes = Consistent.forward, []

    def limited(model, image, *arguments):
        sizes.append(max(image.shape[2:]))
        if sizes[-1] > 108:
            raise torch.OutOfMemoryError
        return forward(model, image, *arguments)

    monkeypatch.setattr(Consistent, "forward", limited)
    np.testing.assert_allclose(upscaled(coarse, scale=2, blur=0), expected, rtol=1e-5)
    assert sizes[0] == 130


def test_a_result_that_is_not_finite_is_never_written():
    model = msan.load_model()
    model.generator.fuse.weight.data[0, 0, 0, 0] = torch.nan
    with pytest.raises(msan.MsanError, match="not finite"):
        upscaled(imagery(), model=model)
    assert files() == ["in.tif"]
