"""The output is valid exactly where the input is, and gaps leave no mark on their surroundings."""

import numpy as np
import pytest
import rasterio
from affine import Affine
from helpers import PLACE, imagery, read, repeated, resized, rms, upscale, upscaled, validity, write
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio.enums import ColorInterp, Resampling
from scipy.ndimage import binary_dilation, gaussian_filter

RGB = [ColorInterp.red, ColorInterp.green, ColorInterp.blue]


def with_hole(shape=(40, 48)):
    valid = np.ones(shape, bool)
    valid[10:25, 15:30] = valid[30, 5] = False
    return valid


def assert_zeros_are_kept_from_bleeding(values, gaps):
    """The result is that of a file which masks those gaps, but they hold zero and nothing is declared."""
    result = upscaled(values, scale=2)
    with rasterio.open("out.tif") as file:
        assert file.nodata is None and file.read_masks().all()
    gaps = np.broadcast_to(gaps, values.shape)
    hole = -9999 if values.dtype.kind == "f" else np.iinfo(values.dtype).max
    declared = upscale(write("declared.tif", np.where(gaps, hole, values).astype(values.dtype), nodata=hole), scale=2)
    np.testing.assert_allclose(result, np.where(repeated(gaps, 2), 0, read(declared)), atol=1)
    assert not result[repeated(gaps, 2)].any()


def collared(values):
    rows, columns = np.indices(values.shape[1:])
    return np.where(valid := rows + columns / 2 > 30, values, 0).astype(values.dtype), valid


@pytest.mark.parametrize(
    ("dtype", "declared", "held"),
    [
        ("uint8", 0, 0),
        ("uint8", 255, 255),
        ("int16", -9999, -9999),
        ("float32", np.nan, np.nan),
        ("float32", -3.4e38, -3.4028235e38),
        ("float64", -9999, -9999),
        ("float32", None, np.nan),
        ("float32", None, np.inf),
        ("float32", -9999, np.nan),
    ],
)
def test_one_bands_holes_stay_its_own(dtype, declared, held):
    values = imagery(dtype=dtype)
    clean = upscaled(values, scale=2).astype(float)
    values[1, ~with_hole()] = held
    result = upscale(write("in.tif", values, nodata=declared), scale=2)
    valid = validity(result)
    assert valid[[0, 2]].all()
    np.testing.assert_array_equal(valid[1], repeated(with_hole(), 2))
    assert rms(read(result)[valid] - clean[valid]) < 0.1 * clean.std()


@pytest.mark.parametrize("internal", [True, False])
def test_a_mask_is_written_inside_the_file(internal):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=internal):
        write("in.tif", imagery(), mask=with_hole())
    with rasterio.open(upscale("in.tif", scale=3)) as result:
        assert result.files == ["out.tif"]
        np.testing.assert_array_equal(result.dataset_mask() > 0, repeated(with_hole(), 3))


@pytest.mark.parametrize(("dtype", "count"), [("uint8", 3), ("uint16", 3), ("uint16", 4), ("uint8", 1)])
def test_true_alpha_is_repeated_and_masks_the_rest(dtype, count):
    feathered = (gaussian_filter(with_hole() * 2.0, 3) - 1).clip(0) * np.iinfo(dtype).max
    alpha = feathered.round().astype(dtype)
    colours = [*RGB, ColorInterp.undefined][:count] if count > 1 else [ColorInterp.gray]
    values = np.concatenate([imagery(bands=count, dtype=dtype), alpha[None]])
    write("in.tif", values, describe={"colorinterp": [*colours, ColorInterp.alpha]})
    with rasterio.open(upscale("in.tif", scale=2)) as result:
        assert result.colorinterp[-1] == ColorInterp.alpha
        np.testing.assert_array_equal(result.read(count + 1), repeated(alpha, 2))
        assert (result.read(1)[repeated(alpha, 2) == 0] == 0).all()
        np.testing.assert_array_equal(result.read_masks(1) > 0, repeated(alpha, 2) > 0)


def test_alpha_still_masks_when_it_is_left_out():
    values = np.concatenate([imagery(dtype="uint8"), 255 * with_hole()[None].astype("uint8")])
    write("in.tif", values, describe={"colorinterp": [*RGB, ColorInterp.alpha]})
    np.testing.assert_array_equal(validity(upscale("in.tif", bands=[1, 2, 3]))[0], repeated(with_hole(), 4))


@pytest.mark.parametrize("blur", [0, 0.5])
def test_pixels_beside_a_gap_are_no_worse_than_gdals_mask_aware_bicubic(blur):
    truth = imagery(192, 240, dtype="float32")
    coarse = resized(gaussian_filter(truth, (0, 4 * blur, 4 * blur)), 1 / 4)
    gaps = (np.indices(coarse.shape[1:]).T @ [1, 0.3]).T % 24 < 4
    coarse[:, gaps] = -9999
    ours = read(upscale(write("in.tif", coarse, nodata=-9999), blur=blur))
    with rasterio.open("in.tif") as source:
        theirs = source.read(out_shape=truth.shape, resampling=Resampling.cubic)
    beside = repeated(binary_dilation(gaps) & ~gaps, 4) & (theirs != -9999).all(0)
    assert rms((ours - truth)[:, beside]) < rms((theirs - truth)[:, beside])


@pytest.mark.parametrize(("nodata", "dark", "bright"), [(0, 1, 255), (255, 0, 254)])
def test_overshoot_neither_wraps_nor_lands_on_nodata(nodata, dark, bright):
    blocks = repeated(np.indices((5, 5)).sum(0) % 2 == 1, 8)
    values = np.where(blocks, bright, dark).astype("uint8")[None]
    result = read(upscale(write("in.tif", values, nodata=nodata), blur=0.4, roles={1: "imagery"}))
    assert (result.min(), result.max()) == (dark, bright)
    assert np.abs(result - resized(values, 4)).max() < 128


def test_a_value_between_its_neighbours_steps_off_nodata():
    values = (imagery(bands=1, dtype="int16") - 8000) // 100 * 2 + 1
    assert values.min() < 0 < values.max()
    assert validity(upscale(write("in.tif", values, nodata=0))).all()


def test_zeros_stay_zeros_beside_undeclared_nan():
    values = np.zeros((1, 200, 200), "float32")
    values[0, 0, 0] = np.nan
    assert validity(upscale(write("in.tif", values))).sum() == 800 * 800 - 16


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_an_undeclared_collar_stays_zero_and_does_not_bleed(dtype):
    values, valid = collared(imagery(60, 70, dtype=dtype))
    assert_zeros_are_kept_from_bleeding(values, ~valid)


def test_a_collar_with_a_resampled_edge_is_found():
    values, valid = collared(imagery(90, 120))
    values[:, binary_dilation(~valid) & valid] //= 5
    assert_zeros_are_kept_from_bleeding(values, ~valid)


def test_stripes_that_differ_between_bands_are_each_bands_own_gaps():
    values = imagery(60, 60)
    for band in range(3):
        values[band, (np.arange(60) + 2 * band) % 20 < 7] = 0
    assert_zeros_are_kept_from_bleeding(values, values == 0)


def test_black_shadows_are_data():
    values = (imagery(120, 120).astype(float) - 7000).clip(0, 5000) / 20
    values = gaussian_filter(values[[2, 2, 2]], (0, 0.7, 0.7)).astype("uint8")
    assert (values == 0).mean() > 0.05
    np.testing.assert_array_equal(upscaled(values, scale=2), upscaled(values, scale=2, nodata="none"))


def test_one_dark_band_inside_a_collar_is_data():
    values = imagery(90, 120, dtype="uint8")
    values[2] = gaussian_filter(values[2], 1.0).clip(40) - 40
    values, valid = collared(values)
    assert (values[2][valid] == 0).any()
    assert_zeros_are_kept_from_bleeding(values, ~valid)


def test_the_rule_for_zeros_does_not_depend_on_bounds():
    values, _ = collared(imagery(60, 70))
    part = upscaled(values, bounds=(500_200, 3_999_750, 500_250, 3_999_830))
    np.testing.assert_allclose(part, upscaled(values)[:, 68:100, 80:100], atol=1)


def test_the_nodata_option_overrides_the_rule_and_the_file():
    values, _ = collared(imagery(60, 70))
    assert rms(upscaled(values, scale=2, nodata="none") - upscaled(values, scale=2).astype(float)) > 10
    np.testing.assert_array_equal(validity(upscale("in.tif", scale=2, nodata=0)), repeated(values != 0, 2))
    assert validity(upscale(write("in.tif", values, nodata=0), scale=2, nodata="none")).all()
    values[:, 50:, 50:] = 7
    np.testing.assert_array_equal(
        validity(upscale(write("in.tif", values, nodata=0), scale=2, nodata=7)), repeated(values != 7, 2)
    )


@settings(max_examples=60)
@given(
    shape=st.tuples(st.integers(1, 5), st.integers(1, 40), st.integers(1, 40)),
    dtype=st.sampled_from(["uint8", "int8", "uint16", "int16", "uint32", "int32", "int64", "float32", "float64"]),
    hidden=st.sampled_from([0, 0.1, 0.6, 1]),
    by_mask=st.booleans(),
    angle=st.sampled_from([0, 30, 180]),
    scale=st.sampled_from([2, 3, 4]),
    tile=st.integers(12, 40),
)
def test_any_raster_keeps_its_type_place_and_valid_area_at_any_tile_size(
    shape, dtype, hidden, by_mask, angle, scale, tile
):
    count, height, width = shape
    values = imagery(height, width, count, dtype)
    valid = np.random.default_rng(shape).random((1 if by_mask else count, height, width)) >= hidden
    declaration = {"mask": valid[0]} if by_mask else {"nodata": 0}
    transform = PLACE["transform"] @ Affine.rotation(angle)
    write("in.tif", np.where(valid, values, 0).astype(dtype), transform=transform, **declaration)

    whole, tiled = read(upscale("in.tif", scale=scale)), read(upscale("in.tif", scale=scale, tile=tile))
    np.testing.assert_allclose(tiled.astype(float), whole, atol=0.1 if "float" in dtype else 1)
    assert tiled.dtype == dtype
    assert (validity("out.tif") == repeated(valid, scale)).all()
    with rasterio.open("out.tif") as result:
        np.testing.assert_allclose(result.transform @ result.shape[::-1], transform @ (width, height))
