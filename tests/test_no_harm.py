"""No false detail: results stay within what their neighbourhood allows, and hard input does not lose to bicubic."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import degraded, gain, imagery, repeated, resized, rms, upscaled, write
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter, maximum_filter, minimum_filter

import msan

SCALES = pytest.mark.parametrize("scale", [2, 4])


def terrain(slope, side=256):
    frequency = np.hypot(*np.meshgrid(*[np.fft.fftfreq(side)] * 2)).clip(1 / side)
    heights = np.fft.ifft2(np.fft.fft2(np.random.default_rng(0).normal(size=(side, side))) / frequency**slope).real
    return (1000 + 200 * heights / heights.std()).astype("float32")[None]


def wild_model():
    model = msan.load_model()
    for tail in model.generator.tails.values():
        tail.weight.data = torch.randn(tail.weight.shape, generator=torch.Generator().manual_seed(0))
    return model


@settings(max_examples=12)
@given(
    scale=st.sampled_from([2, 3, 4]),
    tile=st.integers(9, 40),
    dtype=st.sampled_from(["uint8", "int16", "float32"]),
    wild=st.booleans(),
    seed=st.integers(0, 99),
)
def test_no_result_leaves_its_neighbourhoods_range_by_more_than_half(scale, tile, dtype, wild, seed):
    rng, values = np.random.default_rng(seed), imagery(30, 36, 2, dtype)
    values[rng.random(values.shape) < 0.01] = 255 if dtype == "uint8" else 32_000
    values[:, :, 20:22] = 0
    coarse = np.ma.masked_array(values, rng.random(values.shape) < 0.1)
    fine = msan.upscale(coarse, scale=scale, tile=tile, blur=0.6, model=wild_model() if wild else None)
    least = repeated(minimum_filter(coarse.astype(float).filled(np.inf), 5, axes=(1, 2), mode="nearest"), scale)
    most = repeated(maximum_filter(coarse.astype(float).filled(-np.inf), 5, axes=(1, 2), mode="nearest"), scale)
    assert (np.maximum(fine - most, least - fine) <= (most - least) / 2).all()


@SCALES
@pytest.mark.parametrize("value", [0, 65_535])
def test_a_hot_or_dead_pixel_stays_in_its_own_place_and_band(scale, value):
    calm = upscaled(coarse := imagery(96, 96), scale=scale, nodata="none")
    row, column = np.unravel_index(gaussian_filter(np.abs(np.diff(coarse[1] / 1)), 2)[8:-8, 8:-8].argmin(), (80, 79))
    coarse[1, row + 8, column + 8] = value
    spoilt, own = upscaled(coarse, scale=scale, nodata="none"), repeated(coarse == value, scale)
    assert (spoilt[own] == value).all()
    assert np.abs(spoilt - calm.astype(float))[~own].max() < rms(np.diff(imagery(96, 96, dtype="float32")))


def test_a_saturated_patch_in_one_band_stays_out_of_the_others():
    # On so small a raster the patch would also change its band's contrast, and so the result everywhere.
    Path("c.json").write_text(json.dumps(msan.info(write("in.tif", coarse := imagery(96, 96, dtype="float32")))))
    calm = upscaled(coarse, calibration="c.json")
    coarse[1, 40:42, 40:43] = 65_535
    assert np.abs(upscaled(coarse, calibration="c.json") - calm)[[0, 2]].max() < rms(np.diff(coarse[0]))


@SCALES
def test_an_edge_of_stand_in_values_does_not_ring(scale):
    kelvin = 300 + imagery(96, 96, 1, "float32") / 1000
    hottest, kelvin[..., :2] = kelvin.max() + np.ptp(kelvin), 0
    fine = upscaled(kelvin, scale=scale, nodata="none")
    assert fine.min() == 0 and fine.max() <= hottest
    beside = ..., slice(4 * scale, 9 * scale)
    assert rms(fine[beside] - resized(kelvin, scale)[beside]) < 1  # kelvin, beside a step of 300


def test_dark_water_gets_no_rim_and_stays_as_calm_as_bicubics():
    land, rng = imagery(128, 128, 1, "float32") - 4000, np.random.default_rng(0)
    water = np.hypot(*(np.indices((128, 128)) - 64)) < 40
    coarse = (gaussian_filter(np.where(water, 100, land), (0, 0.6, 0.6)) + rng.normal(0, 8, land.shape)).astype(
        "uint16"
    )
    fine, open_water = upscaled(coarse, blur=0.3)[0], repeated(minimum_filter(water, 7), 4)
    assert (fine >= repeated(minimum_filter(coarse[0], 3), 4) / 2).all()
    assert fine[open_water].std() < 1.3 * resized(coarse, 4)[0][open_water].std()


def test_the_middle_of_one_bands_gap_leaves_no_mark_in_the_others():
    coarse = imagery(96, 96, dtype="float32")
    coarse[1, 10:86, 10:86] = np.nan
    middle, plain = (..., slice(100, -100), slice(100, -100)), coarse.copy()
    plain[1, 10:86, 10:86] = 7000
    Path("c.json").write_text(json.dumps(msan.info(write("in.tif", coarse))))
    holed, flat = (upscaled(values, calibration="c.json")[[0, 2]] for values in (coarse, plain))
    assert np.abs(holed - flat)[middle].max() < 0.1 * rms(np.diff(coarse[0]))


def test_an_index_stays_within_its_range():
    green, red, _ = imagery(96, 96, dtype="float32")
    index = np.tanh((red - green) / 400)[None]
    assert index.min() < 0 and index.max() > 0.9
    assert np.abs(upscaled(index, blur=0.3)).max() <= 1


def unsharp_masked(truth, scale):
    coarse = degraded(truth, scale)
    return 2 * coarse - gaussian_filter(coarse, (0, 1, 1))


HARD = {
    "nearest neighbour": (lambda x: x, lambda x, s: x[:, s // 2 :: s, s // 2 :: s]),
    "unsharp mask": (lambda x: x, unsharp_masked),
    "repeated pixels": (lambda x: x, lambda x, s: repeated(degraded(x, 2 * s), 2)),
    "soft imagery": (lambda x: gaussian_filter(x, (0, 1.5, 1.5)), degraded),
    "rough terrain": (lambda x: terrain(1.5), degraded),
    "smooth terrain": (lambda x: terrain(2.6), degraded),
}


@SCALES
@pytest.mark.parametrize("case", HARD)
def test_it_does_not_lose_to_bicubic(case, scale):
    ground, degrade = HARD[case]
    coarse = degrade(truth := ground(imagery(192, 256, dtype="float32")), scale)
    assert gain(upscaled(coarse, scale=scale), coarse, truth) > -0.1
