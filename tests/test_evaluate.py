import json

import numpy as np
import pytest
from affine import Affine
from helpers import PLACE, imagery, refusal, resized, run, write
from rasterio.enums import ColorInterp
from scipy.ndimage import gaussian_filter
from skimage.color import rgb2ycbcr
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import msan

RGB = {"colorinterp": [ColorInterp.red, ColorInterp.green, ColorInterp.blue]}
WANG = {"gaussian_weights": True, "use_sample_covariance": False}


def softened(values):
    return resized(resized(values, 1 / 4), 4).round().clip(1, np.iinfo(values.dtype).max).astype(values.dtype)


def scores(result, reference, **options):
    return msan.evaluate(result, reference=reference, **options).mean["result"]


@pytest.mark.parametrize("tile_values", [2**20, 2**12])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_psnr_and_ssim_are_scikit_images(monkeypatch, dtype, tile_values):
    monkeypatch.setattr("msan.evaluation.view.TILE_VALUES", tile_values)
    truth = imagery(100, 120, dtype=dtype)
    evaluation = msan.evaluate(write("a.tif", softened(truth)), reference=write("b.tif", truth, describe=RGB))
    ours = evaluation.sources[0].scores["result"]
    result, inner = softened(truth)[:, 4:-4, 4:-4], truth[:, 4:-4, 4:-4]
    for band, a, b, whole in zip(ours.bands, result, inner, truth, strict=True):
        peak = 255 if dtype == "uint8" else float(np.ptp(whole))
        assert band.psnr == pytest.approx(peak_signal_noise_ratio(b, a, data_range=peak))
        assert band.ssim == pytest.approx(structural_similarity(b, a, data_range=peak, **WANG))
    if dtype == "uint8":
        a, b = (rgb2ycbcr(x, channel_axis=0)[0] for x in (result, inner))
        assert ours.psnr_y == pytest.approx(peak_signal_noise_ratio(b, a, data_range=255))
        assert ours.ssim_y == pytest.approx(structural_similarity(b, a, data_range=255, **WANG))


def test_spectral_angle_and_consistency():
    truth = np.stack([imagery(bands=1, dtype="float32")[0]] * 2)
    turned = truth * np.float32([1, 3**0.5])[:, None, None]
    assert scores(write("a.tif", turned), write("b.tif", truth)).spectral_angle == pytest.approx(60 - 45)
    brighter = truth + 0.01 * np.ptp(truth)
    assert scores(write("a.tif", brighter), "b.tif").consistency == pytest.approx(40, abs=0.01)
    # Detail finer than the input's pixels leaves it untouched.
    checkered = truth + 0.01 * np.ptp(truth) * (-1) ** np.indices(truth.shape).sum(0)
    assert scores(write("a.tif", checkered), "b.tif").consistency > 80


def test_only_valid_pixels_count(vgg):
    truth = imagery(200, 200, dtype="uint8")
    shown = np.ones((200, 200), bool)
    shown[20:60, 30:70] = False
    write("b.tif", truth, describe=RGB)
    both = [
        scores(
            write("a.tif", np.where(shown, softened(truth), filler).astype("uint8"), mask=shown), "b.tif", lpips=True
        )
        for filler in (0, 255)
    ]
    assert both[0] == both[1]
    errors = (softened(truth) - truth.astype(float))[:, 4:-4, 4:-4][:, shown[4:-4, 4:-4]]
    assert both[0].psnr == pytest.approx(np.mean(10 * np.log10(255**2 / np.mean(errors**2, 1))))


def test_perceptual_scores_agree_with_their_reference_implementations(vgg):
    """The expected values come from BasicSR's `calculate_niqe` and the lpips package, on these same pixels."""
    truth = imagery(196, 256, dtype="uint8")
    write("b.tif", truth, describe=RGB)
    same, soft = scores("b.tif", "b.tif", lpips=True), scores(write("a.tif", softened(truth)), "b.tif", lpips=True)
    assert (same.niqe, soft.niqe) == pytest.approx((3.857, 8.439), abs=0.02)
    assert (same.lpips, soft.lpips) == pytest.approx((0, 0.34036), abs=1e-4)


def test_folders_pair_by_name_and_json_is_strict():
    for name, side in [("x", 40), ("y", 60)]:
        write(f"truth/{name}.tif", truth := imagery(side, side, dtype="uint8"))
        write(f"results/{name}.png", truth if name == "x" else softened(truth), driver="PNG")
    printed = run("evaluate", "results", "--reference", "truth", "--json").stdout
    x, y = (entry["scores"]["result"] for entry in json.loads(printed, parse_constant=pytest.fail)["sources"])
    assert x["psnr"] == "Infinity" and 20 < y["psnr"] < 40

    write("results/z.tif", truth)
    result = run("evaluate", "results", "--reference", "truth")
    assert result.exit_code == 1 and "z.tif" in result.stderr and "mean" in result.stdout


def test_a_result_is_compared_where_it_lies():
    write("b.tif", truth := imagery(60, 60))
    write("a.tif", truth[:, 10:, 20:], transform=PLACE["transform"] @ Affine.translation(20, 10))
    assert scores("a.tif", "b.tif").psnr == np.inf
    write("a.tif", truth, transform=PLACE["transform"] @ Affine.scale(2))
    assert "not on the grid" in refusal("evaluate", "a.tif", "--reference", "b.tif")


@pytest.mark.parametrize("blur", [0, 0.5])
def test_without_a_reference_the_model_stands_beside_bicubic(blur):
    truth = imagery(192, 240, dtype="float32")
    methods = msan.evaluate(write("in.tif", truth), add_blur=blur).mean
    plain = resized(resized(gaussian_filter(truth, (0, 4 * blur, 4 * blur)), 1 / 4), 4)
    errors = np.mean((plain - truth)[:, 4:-4, 4:-4] ** 2, (1, 2))
    assert methods["bicubic"].psnr == pytest.approx(
        np.mean(10 * np.log10(np.ptp(truth, (1, 2)) ** 2 / errors)), abs=0.02
    )
    assert methods["model"].psnr > methods["bicubic"].psnr + 0.7
    assert methods["model"].consistency > methods["bicubic"].consistency + 3


def test_restoring_block_by_block_gives_the_same_scores(monkeypatch):
    values = imagery(200, 230, 1, "float32")
    values[:, 150:, 180:200] = np.nan
    at_once = msan.evaluate(write("in.tif", values), scale=3, add_blur=0.3).mean
    monkeypatch.setattr("msan.evaluation.view.TILE_VALUES", 1)
    monkeypatch.setattr("msan.evaluation.scores.PERCEPTUAL_PIXELS", 1)
    for method, ours in msan.evaluate("in.tif", scale=3, add_blur=0.3).mean.items():
        for name in ("psnr", "ssim", "consistency"):
            assert getattr(ours, name) == pytest.approx(getattr(at_once[method], name), rel=1e-4)


def test_the_table_covers_gaps_flags_and_bands_of_two_sizes():
    values = imagery(100, 100, bands=2)
    values[:, 30:50] = 0
    write("bands/[b]1.tif", values)
    write("bands/b2.tif", imagery(50, 50, 1), transform=PLACE["transform"] @ Affine.scale(2))
    write("bands/c_SCL.tif", values[:1] // 3000)
    result = run("evaluate", "bands", "--stack", "--scale", 2)
    assert result.exit_code == 0
    assert [result.stdout.count(f"[b]1.tif, bands {numbers} ") for numbers in ("1 2", "3")] == [2, 2]
    assert "nan" not in result.stdout
