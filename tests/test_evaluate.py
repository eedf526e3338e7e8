import json
import re
from pathlib import Path

import numpy as np
import pytest
from affine import Affine
from helpers import PLACE, degraded, gain, imagery, read, refusal, resized, run, upscale, write
from rasterio.enums import ColorInterp
from scipy.ndimage import fourier_shift, gaussian_filter, maximum_filter, minimum_filter
from skimage.color import rgb2ycbcr
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import msan
from msan.evaluation import Scores
from msan.evaluation.renderings import colour_bands, infrared_band
from msan.raster import Band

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
    assert result.stdout.count("bands/[b]1.tif + b2.tif + c_SCL.tif ") == 2
    assert "nan" not in result.stdout and "mean" not in result.stdout and "3 (b2) " in result.stdout

    evaluation = msan.evaluate("bands", stack=True, scale=2)
    (source,) = evaluation.sources
    psnrs = {method: np.mean([band.psnr for band in scores.bands]) for method, scores in source.scores.items()}
    assert psnrs == pytest.approx({method: scores.psnr for method, scores in evaluation.mean.items()})
    assert evaluation.verdict.gain == pytest.approx(psnrs["model"] - psnrs["bicubic"])


def test_a_copy_too_broken_to_measure_is_still_restored_by_the_model():
    values = imagery(160, 160, 1, "float32")
    values[:, ::32] = np.nan
    source = write("in.tif", values)
    assert msan.evaluate(source).verdict.gain > 0.3

    content = json.loads(run("info", source, "--json").stdout)
    content["calibration"][0]["strength"] = 0
    Path("off.json").write_text(json.dumps(content))
    verdict = msan.evaluate(source, calibration="off.json").verdict
    assert (verdict.outcome, verdict.gain) == ("not tested", None) and "uses bicubic" in verdict.reasons[0]


def test_the_real_blur_is_judged_on_the_real_result_and_not_on_the_copy():
    source = write("in.tif", imagery(96, 96))
    Path("own.json").write_text(run("info", source, "--json").stdout)
    plain, saved, overdone = (msan.evaluate(source, **x) for x in ({}, {"calibration": "own.json"}, {"blur": 0.9}))
    assert plain.verdict == saved.verdict and plain.verdict.outcome == "helped"
    assert overdone.verdict.gain == pytest.approx(plain.verdict.gain) and "--blur 0.9" in overdone.protocol
    assert overdone.verdict.outcome == "mixed" and "rings" in overdone.verdict.reasons[0]


def test_overshoot_is_that_of_the_file_that_upscale_writes():
    values = imagery(48, 48, 1, "float32")
    (band,) = msan.evaluate(write("in.tif", values), blur=0.6).sources[0].scores["model"].bands
    blocks = read(upscale("in.tif", blur=0.6)).reshape(48, 4, 48, 4)
    most, least = maximum_filter(values[0], 3), minimum_filter(values[0], 3)
    beyond = np.maximum(blocks.max((1, 3)) - most, least - blocks.min((1, 3))).clip(0)
    assert band.overshoot == pytest.approx(beyond[1:-1, 1:-1].sum() / (most - least)[1:-1, 1:-1].sum(), rel=1e-3)


@pytest.mark.parametrize(("blur", "offset"), [(0, 0), (0, 0.6), (0.7, 0)])
def test_a_finer_band_tells_a_right_blur_from_a_wrong_one(blur, offset):
    truth = imagery(96, 96, 1, "float32")
    coarse = degraded(truth, 2)
    write("coarse.tif", coarse, transform=PLACE["transform"] @ Affine.scale(2))
    fine = np.fft.ifft2(fourier_shift(np.fft.fft2(truth), (0, 0, offset))).real.astype("float32")
    fine[:, 40:44, 40:44] = np.nan
    write("fine.tif", fine)
    verdict = msan.evaluate("coarse.tif", guide="fine.tif", scale=2, blur=blur).verdict
    (said,) = re.findall(r"Against a finer band.*?([+-][\d.]+) dB", " ".join(verdict.reasons))
    if blur:
        assert float(said) < -0.3 and verdict.outcome == "mixed"
    else:
        assert float(said) == pytest.approx(gain(read(upscale("coarse.tif", scale=2, blur=0)), coarse, truth), abs=0.3)
        assert verdict.outcome == "helped"


@pytest.mark.parametrize(
    ("psnrs", "angle", "outcome", "reason"),
    [
        ((32, 31), 0.9, "helped", "Band b gains least: +1.00 dB"),
        ((32, 31), 1.2, "mixed", "angle grew from 1.00° to 1.20°"),
        ((33, 29), 0.9, "mixed", "Band b is worse than bicubic: -1.00 dB"),
        ((28, 31), 0.9, "harmed", "Band a is worse than bicubic: -2.00 dB"),
    ],
)
def test_a_gain_does_not_hide_the_worst_band_or_the_angle(monkeypatch, psnrs, angle, outcome, reason):
    """No input is sure to make the bundled model do this, so the scores are given: bicubic's, then the model's."""
    given = iter(
        {"psnr": np.mean(each), "spectral_angle": degrees}
        | {"bands": [{"band": n + 1, "name": "ab"[n], "psnr": psnr} for n, psnr in enumerate(each)]}
        for each, degrees in [((30, 30), 1), (psnrs, angle)]
    )
    monkeypatch.setattr("msan.evaluation.restoration.score", lambda *arguments: Scores(**next(given)))
    verdict = msan.evaluate(write("in.tif", imagery(48, 48, 2)), scale=2).verdict
    assert verdict.outcome == outcome and reason in verdict.reasons[0]


def test_the_terminal_says_what_was_scored_and_gives_the_gain():
    write("in.tif", imagery(64, 64, 5))
    options = "--bands", "5,4,3", "--look", "sharp", "--add-blur", 0.3, "--scale", 2
    printed = run("evaluate", "in.tif", *options).stdout
    assert re.findall(r"^ +(\d) ", printed, re.MULTILINE) == ["5", "4", "3"]
    assert "sharp look" in printed and "added blur of 0.3 px" in printed
    mean = json.loads(run("evaluate", "in.tif", *options, "--json").stdout)["mean"]
    assert f"{mean['model']['psnr'] - mean['bicubic']['psnr']:+.2f} dB against bicubic" in printed


def test_the_bundled_model_stands_beside_your_own():
    source = write("in.tif", imagery(64, 64))
    model = msan.load_model(Path(__file__).with_name("release_0_1") / "published.safetensors")
    ours = msan.evaluate(source, model=model, scale=2)
    assert ours.mean["bundled"] == msan.evaluate(source, look=model.card.look, scale=2).mean["model"]
    assert f"bundled model: {ours.mean['model'].psnr - ours.mean['bundled'].psnr:+.2f} dB" in str(ours.verdict.reasons)


def test_unreadable_files_are_blamed_for_that():
    for name in ("a.tif", "b.tif"):
        Path(name).write_text("hello")
    result = run("evaluate", "a.tif", "b.tif", "--report", "report.html")
    page = Path("report.html").read_text()
    assert result.exit_code == 1 and "None of the 2 sources" in result.stdout
    assert "Cannot open a.tif" in page and "Cannot open b.tif" in page and "valid" not in page


@pytest.mark.parametrize(("side", "reason"), [(96, "could not be matched to guides"), (24, "too few pixels")])
def test_bands_that_cannot_be_tested_are_named_and_left_out_of_the_gain(side, reason):
    write("a.tif", truth := imagery(side, side, 1, "float32"))
    write("b.tif", degraded(truth, 2), transform=PLACE["transform"] @ Affine.scale(2))
    verdict = msan.evaluate(["a.tif", "b.tif"], stack=True, report="report.html").verdict
    assert verdict.gain == pytest.approx(msan.evaluate("a.tif").verdict.gain)
    assert "on 1 of 2 bands" in verdict.headline
    assert any(line.startswith("Not tested on band 2 (b)") and reason in line for line in verdict.reasons)


@pytest.mark.parametrize(
    ("names", "dtype", "infrared", "red"),
    [
        ("B1 B2 B3 B4 B5 B6 B7", "uint8", "B4", "B3"),
        ("B1 B2 B3 B4 B5 B7", "uint16", "B4", "B3"),
        ("SR_B1 SR_B2 SR_B3 SR_B4 SR_B5 ST_B6 SR_B7", "uint16", "SR_B4", "SR_B3"),
        ("LE70220491999322EDC01_B1 B2 B3 B4 B5", "uint16", "B4", "B3"),
        ("B1 B2 B3 B4 B5 B6 B7", "uint16", "B5", "B4"),
    ],
)
def test_ndvi_tells_the_bands_of_older_landsats_from_landsat_8s(names, dtype, infrared, red):
    bands = [Band(np.dtype(dtype), description=name) for name in names.split()]
    assert bands[infrared_band(bands, [1] * len(bands))].description == infrared
    assert bands[colour_bands(bands)[0]].description == red
