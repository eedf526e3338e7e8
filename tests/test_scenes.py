"""Several files as one raster: --stack and --mosaic."""

import numpy as np
import pytest
import rasterio
from affine import Affine
from helpers import PLACE, imagery, read, refusal, repeated, resized, rms, upscale, upscaled, validity, write

import msan


def at(row, column, ratio=1):
    return PLACE["transform"] @ Affine.translation(column, row) @ Affine.scale(ratio)


def test_a_stack_equals_the_same_bands_in_one_file():
    values = imagery(bands=4)
    expected = upscaled(values)
    names = ["B2", "B8", "B8A", "B11"]
    for name, band in zip(names, values, strict=True):
        write(f"bands/{name}.tif", band[None])
    with rasterio.open(upscale("bands", stack=True)) as result:
        assert list(result.descriptions) == names
        np.testing.assert_array_equal(result.read(), expected)
    with rasterio.open(upscale(["bands/B11.tif", "bands/B2.tif"], stack=True)) as result:
        assert result.descriptions == ("B11", "B2")


@pytest.mark.parametrize(("ratio", "scale"), [(2, 2), (2, 4), (3, 3), (6, 2)])
def test_coarser_bands_come_out_on_the_finest_grid_over_the_common_extent(ratio, scale):
    coarse = imagery(20, 24, bands=1, dtype="float32")
    classes = (np.indices((20, 24)).sum(0) % 5).astype("uint8")[None]
    sources = [
        write("coarse.tif", coarse, transform=at(-1, -3, ratio)),
        write("fine.tif", imagery(30, 200, bands=1)),
        write("x_SCL.tif", classes, transform=at(-1, -3, ratio)),
    ]
    options = {"stack": True, "scale": scale, "blur": 0}
    with rasterio.open(upscale(sources, **options)) as result:
        assert result.transform == PLACE["transform"] @ Affine.scale(1 / scale)
        assert result.shape == (30 * scale, (24 * ratio - 3) * scale)
        values = result.read()
    cut = (0, slice(scale, 31 * scale), slice(3 * scale, None))
    plain = resized(coarse, ratio * scale)
    assert 0.02 * rms(np.diff(coarse)) < rms(values[0] - plain[cut]) < 0.5 * rms(np.diff(coarse))
    assert rms(values[0] - plain[cut]) < rms(values[0] - np.roll(plain, scale, 2)[cut])
    np.testing.assert_array_equal(values[2], repeated(classes, ratio * scale)[cut])
    np.testing.assert_allclose(read(upscale(sources, tile=13, **options)), values, rtol=2e-5)


@pytest.mark.parametrize(("ratio", "scale"), [(2, 2), (2, 4), (3, 3)])
def test_a_coarser_band_is_sharpened_too(ratio, scale):
    truth = imagery(216, 216, 1, "float32")
    coarse = resized(truth, 1 / (ratio * scale))
    sources = write("fine.tif", resized(truth, 1 / scale)), write("coarse.tif", coarse, transform=at(0, 0, ratio))
    ours = read(upscale(sources, stack=True, scale=scale, blur=0))[1]
    assert rms(ours - truth[0]) < 0.98 * rms(resized(coarse, ratio * scale) - truth)


def test_stacked_files_keep_their_own_gaps_however_each_declares_them():
    first, second, third = imagery()[:, None]
    first[:, :5], second[:, 5:10] = 1, 2
    shown = np.indices((40, 48))[1] > 9
    sources = [write("a.tif", first, nodata=1), write("b.tif", second, nodata=2), write("c.tif", third, mask=shown)]
    expected = np.stack([first[0] != 1, second[0] != 2, shown])
    np.testing.assert_array_equal(validity(upscale(sources, stack=True)), repeated(expected, 4))


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"transform": at(0, 0) @ Affine.rotation(5)}, "does not align"),
        ({"transform": at(0, 0, 1.5)}, "does not align"),
        ({"crs": "EPSG:32634"}, "does not align"),
        ({"transform": at(0, 48)}, "no area in common"),
    ],
)
def test_files_that_do_not_align_are_refused(other, cause):
    sources = write("a.tif", imagery()), write("b.tif", imagery(), **other)
    assert cause in refusal("upscale", *sources, "--stack", "-o", "out.tif")


def test_the_tiles_of_a_mosaic_meet_as_if_they_were_one_raster():
    values = imagery(70, 90, dtype="float32")
    whole = upscaled(values, scale=2)
    cuts = {"nw": (0, 36, 0, 50), "ne": (0, 36, 49, 90), "sw": (36, 70, 0, 50), "se": (36, 70, 50, 90)}
    for name, (top, bottom, left, right) in cuts.items():
        write(f"tiles/{name}.tif", values[:, top:bottom, left:right], transform=at(top, left))
    msan.upscale("tiles", "finer", scale=2, mosaic=True)
    for name, (top, bottom, left, right) in cuts.items():
        with rasterio.open(f"finer/{name}.tif") as result:
            assert result.transform == at(top, left, 0.5)
            np.testing.assert_allclose(result.read(), whole[:, 2 * top : 2 * bottom, 2 * left : 2 * right], rtol=1e-5)


def test_a_neighbour_does_not_fill_a_tiles_own_gaps():
    values = imagery()
    write("tiles/a.tif", values, nodata=0, transform=at(0, 20))
    values[:, 5:9, 30:40] = 0
    write("tiles/b.tif", values, nodata=0)
    msan.upscale("tiles", "finer", scale=2, mosaic=True)
    assert validity("finer/a.tif").all()
    np.testing.assert_array_equal(validity("finer/b.tif"), repeated(values > 0, 2))
