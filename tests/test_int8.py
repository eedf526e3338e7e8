"""The default on a CPU with VNNI, beside float32."""

import pickle

import numpy as np
import pytest
import torch
import xarray
from helpers import degraded, gain, imagery, read, resized, rms, upscaled

import msan
from msan.model import Card, build
from msan.model.device import _has_native_bfloat16, _has_native_int8
from msan.sample import SAMPLE

pytestmark = pytest.mark.skipif(not _has_native_int8(), reason="this CPU has no VNNI")


@pytest.fixture(autouse=True)
def in_int8(in_float32, monkeypatch):
    monkeypatch.setattr("msan.model.device._has_native_int8", _has_native_int8)


@pytest.mark.parametrize(("scale", "look"), [(3, "faithful"), (4, "faithful"), (4, "sharp")])
def test_it_costs_next_to_nothing(scale, look):
    truth = read(SAMPLE[0])[:, :240, :240].astype("float32")
    coarse = degraded(truth, scale, 0.3)
    quick, exact = (upscaled(coarse, scale=scale, look=look, precision=name) for name in ("auto", "float32"))
    assert 0 < rms(quick - exact) < 0.15 * rms(exact - resized(coarse, scale))
    assert gain(quick, coarse, truth) > gain(exact, coarse, truth) - 0.05
    np.testing.assert_allclose(quick.mean((1, 2)), exact.mean((1, 2)), rtol=1e-4)


def test_x2_keeps_its_precision():
    np.testing.assert_array_equal(*(upscaled(imagery(), scale=2, precision=name) for name in ("auto", "float32")))


@pytest.mark.parametrize(("brighter", "columns"), [(30, slice(200, 225)), (1000, slice(6, 165))])
def test_faint_ground_still_gains_beside_far_brighter(brighter, columns):
    truth = imagery(144, 480, dtype="float32")
    truth[..., 240:] *= brighter
    coarse = degraded(truth, 3)
    quick, plain = (rms((x - truth)[..., columns]) for x in (upscaled(coarse, scale=3, blur=0), resized(coarse, 3)))
    assert quick < plain


def test_tiles_leave_no_seams_and_the_uncertainty_holds(monkeypatch):
    monkeypatch.setattr("msan.model.device._has_native_bfloat16", _has_native_bfloat16)
    coarse = imagery(24, 150, dtype="float32")
    whole, tiled = upscaled(coarse), upscaled(coarse, tile=32, uncertainty="error.tif")
    assert rms(tiled - whole) < 0.01 * rms(whole - resized(coarse, 4))
    upscaled(coarse, uncertainty="exact.tif", precision="float32")
    assert rms(read("error.tif") - read("exact.tif")) < 0.1 * rms(read("exact.tif"))


@pytest.mark.parametrize("value", [0, 1e30])
def test_flat_ground_and_huge_values_stay_finite(value):
    coarse = imagery(60, 60, dtype="float32")
    coarse[:, :30, :30] = value
    assert np.isfinite(upscaled(coarse, nodata="none")).all()


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (40, 1), (2, 3)])
def test_the_smallest_rasters(shape):
    coarse = imagery(*shape, dtype="float32")
    quick, exact = (upscaled(coarse, blur=0.3, precision=name) for name in ("auto", "float32"))
    np.testing.assert_allclose(quick, exact, rtol=0.02)


def test_a_generator_that_would_lose_too_much_keeps_its_precision():
    torch.manual_seed(0)
    model = build(Card(**msan.load_model().card.model_dump() | {"size": (8, 16, 16)}))
    for name, parameter in model.generator.named_parameters():
        if "tails" in name:
            torch.nn.init.normal_(parameter, std=0.01)
    coarse = imagery(16, 16, dtype="float32")
    np.testing.assert_array_equal(*(upscaled(coarse, model=model, precision=name) for name in ("auto", "float32")))


def test_a_lazy_array_can_still_go_to_a_cluster_after_it_ran_here():
    lazy = msan.upscale(xarray.DataArray(imagery(), dims=("band", "y", "x")).chunk())
    np.testing.assert_array_equal(lazy.compute(), pickle.loads(pickle.dumps(lazy)).compute())
