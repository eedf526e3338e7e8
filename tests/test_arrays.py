"""Arrays give what files give."""

import json
import pickle
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
import rasterio
import rioxarray
import stackstac
import xarray as xr
from affine import Affine
from downloads import item
from helpers import PLACE, imagery, read, repeated, upscale, upscaled, validity, write
from odc.geo.geobox import GeoBox
from odc.geo.xr import xr_coords
from rasterio.control import GroundControlPoint

import msan


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
def test_an_array_gives_the_files_result(dtype):
    values = imagery(150, 70, 5, dtype)
    result = msan.upscale(values, scale=2)
    assert result.dtype == dtype
    np.testing.assert_array_equal(result, upscaled(values, scale=2))
    np.testing.assert_array_equal(msan.upscale(values[0]), upscaled(values[:1])[0])


def test_a_masked_array_stays_masked_whatever_its_gaps_hold():
    values, shown = imagery(), np.indices((40, 48)).sum(0) % 30 > 5
    hidden = np.broadcast_to(~shown, values.shape)
    masked = np.ma.masked_array(np.where(shown, values, 9).astype("uint16"), hidden, fill_value=3)
    result = msan.upscale(masked)
    assert msan.upscale(da.from_array(masked, 20, asarray=False)).compute().tolist() == result.tolist()
    expected = upscale(write("in.tif", values, mask=shown))
    np.testing.assert_array_equal(result.mask, ~validity(expected))
    np.testing.assert_array_equal(result.filled(0), read(expected))
    assert result.fill_value == 3


def test_a_collar_and_true_alpha_are_found_in_an_array_too():
    collared = imagery(80, 80) * (np.indices((80, 80)).sum(0) > 50).astype("uint16")
    np.testing.assert_array_equal(msan.upscale(collared), upscaled(collared))
    alpha = 255 * (collared[:1] > 0).astype("uint8")
    result = msan.upscale(np.concatenate([imagery(80, 80, dtype="uint8"), alpha]))
    np.testing.assert_array_equal(result[3:], repeated(alpha, 4))


@pytest.mark.parametrize("chunks", [None, {"band": 1, "x": 13, "y": 50}])
@pytest.mark.parametrize("turn", [0, 20], ids=["north up", "rotated"])
@pytest.mark.filterwarnings("ignore:Transform that is non-rectilinear")
def test_rioxarray_gives_the_files_result_in_the_files_place(chunks, turn):
    values = imagery(131, 90, 4, "float32")
    values[1, 30:60, 40:70] = -9999
    describe = {"descriptions": ["blue", "green", "red", "nir"]}
    write("in.tif", values, describe=describe, nodata=-9999, transform=PLACE["transform"] @ Affine.rotation(turn))
    source = rioxarray.open_rasterio("in.tif", chunks=chunks)
    source.attrs["STATISTICS_MEAN"] = 1
    before = source.copy()
    result, expected = msan.upscale(source, scale=3, tile=60), rioxarray.open_rasterio(upscale("in.tif", scale=3))

    assert (result.chunks is None) == (chunks is None)
    xr.testing.assert_allclose(result, expected, rtol=2e-5)
    for name in set(expected.coords) - {"spatial_ref"}:
        np.testing.assert_allclose(result[name], expected[name], atol=1e-6, rtol=0)
    assert result.rio.transform().almost_equals(expected.rio.transform())
    assert (result.rio.crs, result.rio.nodata, result.long_name) == (source.rio.crs, -9999, source.long_name)
    assert result.MSAN_MODEL == expected.MSAN_MODEL and "STATISTICS_MEAN" not in result.attrs
    xr.testing.assert_identical(source, before)


@pytest.mark.parametrize(
    ("dtype", "nodata", "scale", "options"),
    [
        ("uint8", 0, 1, {"masked": True}),
        ("uint8", None, 1, {"masked": True, "chunks": 20}),
        ("int16", -32767, 7e-6, {"mask_and_scale": True}),
        ("float32", 0, 1, {"masked": True}),
    ],
)
def test_a_decoded_array_is_saved_as_the_file_would_be(dtype, nodata, scale, options):
    low, high = {"uint8": (1, 255), "int16": (-32766, 32767), "float32": (1e-3, 1)}[dtype]
    values = np.interp(imagery(bands=2), [7500, 8500], [low, high]).astype(dtype)
    values[:, :8] = nodata or 0
    write("in.tif", values, nodata=nodata, describe={"scales": [scale] * 2, "offsets": [0.25 * (scale != 1)] * 2})
    result = msan.upscale(rioxarray.open_rasterio("in.tif", **options), scale=2)
    result.rio.to_raster("saved.tif")
    np.testing.assert_allclose(read("saved.tif"), read(upscale("in.tif", scale=2)), atol=1e-6)
    np.testing.assert_array_equal(validity("saved.tif"), validity("out.tif"))
    np.testing.assert_array_equal(result.notnull(), validity("out.tif"))


def test_an_encoding_that_no_longer_fits_does_not_round_the_values():
    source = rioxarray.open_rasterio(write("in.tif", imagery()), masked=True).load()
    source /= 10_000
    assert source.encoding["rasterio_dtype"] == "uint16"
    np.testing.assert_allclose(msan.upscale(source, scale=2), msan.upscale(source.values, scale=2))


def test_classes_opened_as_floats_keep_their_codes():
    classes = (imagery(bands=1) // 700 % 12).astype("uint8")
    source = rioxarray.open_rasterio(
        write("in.tif", classes, nodata=0, describe={"descriptions": ["SCL"]}), masked=True
    )
    for array in source, source.where(source > 0):  # the second has lost its encoding
        np.testing.assert_array_equal(msan.upscale(array, scale=2).fillna(0), repeated(classes, 2))


@pytest.mark.parametrize("labels", ["topleft", "center"])
def test_stackstacs_result_is_saved_in_the_files_place(labels):
    write("in.tif", imagery(bands=1))
    place = {"proj:epsg": 32633, "proj:shape": [40, 48], "proj:transform": PLACE["transform"][:6]}
    facts = json.loads(Path(item("item.json", {"red": {"href": "in.tif"}}, **place)).read_text())
    msan.upscale(stackstac.stack([facts], xy_coords=labels), scale=2)[0].rio.to_raster("saved.tif")
    with rasterio.open("saved.tif") as saved:
        assert (saved.bounds, saved.crs) == ((500_000, 3_999_600, 500_480, 4_000_000), PLACE["crs"])


def test_lat_and_lon_with_their_bounds():
    lat, lon = 50 - np.arange(40.0), np.arange(48.0)
    edges = {f"{name}_bnds": ((name, "nv"), x[:, None] + [-0.5, 0.5]) for name, x in [("lat", lat), ("lon", lon)]}
    source = xr.Dataset({"red": (("lat", "lon"), imagery()[0])} | edges, {"lat": lat, "lon": lon})
    result = msan.upscale(source, scale=2)
    assert result.lat[0] == 50.25 and result.red.shape == (80, 96) and set(result.data_vars) == set(source.data_vars)
    for name in "lat", "lon":
        np.testing.assert_allclose(result[f"{name}_bnds"], result[name].values[:, None] + [-0.25, 0.25])


def test_a_slice_and_gcps_keep_their_place():
    source = rioxarray.open_rasterio(write("in.tif", imagery()))
    for part in (source[:, 7:30:2, 11:], source[0, 5:6], source[:, ::-1].transpose("x", "band", "y")):
        result = msan.upscale(part)
        assert result.dims == part.dims
        result.transpose(..., "y", "x").rio.to_raster("out.tif")
        with rasterio.open("out.tif") as file:
            np.testing.assert_allclose(sorted(file.bounds), sorted(part.rio.bounds(recalc=True)), atol=1e-6, rtol=0)

    gcps = [GroundControlPoint(row, column, column, -row, 0) for row, column in [(0, 0), (10, 0), (5, 20)]]
    result = msan.upscale(rioxarray.open_rasterio(write("gcps.tif", imagery(), transform=None, gcps=gcps)))
    assert [(p.row, p.col, p.x) for p in result.rio.get_gcps()] == [(0, 0, 0), (40, 0, 0), (20, 80, 20)]


def cube(dates=3, side=96):
    """As odc-stac loads one."""
    box = GeoBox((side, side), **{"affine": PLACE["transform"], "crs": PLACE["crs"]})
    ground = np.stack([np.roll(imagery(side, side), 9 * date, -1) for date in range(dates)])
    ground[..., :10, :] = 0
    dims = "time", "y", "x"
    variables = {name: (dims, ground[:, n], {"nodata": 0}) for n, name in enumerate(["blue", "green", "red"])}
    variables["scl"] = dims, (ground[:, 0] % 11).astype("uint8"), {"nodata": 0}
    variables["cloudy"] = dims[1:], ground[0, 0] > 8000
    variables["sun"] = "time", np.arange(dates)
    return xr.Dataset(variables, xr_coords(box) | {"time": xr.date_range("2024-01-01", periods=dates)}, {"by": "us"})


def test_a_dataset_keeps_its_dates_types_and_classes():
    source = cube()
    result = msan.upscale(source.chunk(time=1, x=40), scale=2, tile=50)
    assert result.red.chunks and result.by == "us"
    assert result.dtypes == source.dtypes
    for geobox in (result.odc.geobox, result.red.odc.geobox):
        assert geobox == source.odc.geobox.zoom_to((192, 192))
    xr.testing.assert_equal(result.sun.drop_vars("spatial_ref"), source.sun.drop_vars("spatial_ref"))
    result = result.compute()
    for name in ("scl", "cloudy"):
        np.testing.assert_array_equal(result[name], repeated(source[name].values, 2))
    np.testing.assert_array_equal(result.red == result.red.nodata, repeated(source.red.values == 0, 2))
    np.testing.assert_allclose(result.red, msan.upscale(source, scale=2).red, atol=1)


def test_all_dates_share_one_calibration():
    first = imagery(64, 128, dtype="float32")
    second = first.copy()
    second[..., 100:] = 3 * second[..., 100:] - 10_000
    together = msan.upscale(np.stack([first, second]), scale=2)[..., :100]
    np.testing.assert_allclose(together[0], together[1], rtol=1e-5)
    assert np.abs(msan.upscale(second, scale=2) - msan.upscale(first, scale=2))[..., :100].max() > 1


def test_only_the_sample_of_a_lazy_array_is_read_at_once():
    reads, block = [], imagery(128, 128, 1)[None]

    def chunk(block_id=None):
        reads.append(block_id)
        return block

    lazy = da.map_blocks(chunk, chunks=((1,) * 20, (1,), (128,) * 20, (128,) * 20), meta=block[:0])
    with dask.config.set(scheduler="synchronous"):
        result = msan.upscale(lazy, tile=128)
        assert result.shape == (20, 1, 10_240, 10_240) and len(reads) <= 4 * 144  # of 8,000
        reads.clear()
        assert result[7, 0, 600:700, 600:700].compute().min() > 0
        assert len(reads) == 9


@pytest.mark.parametrize(
    ("array", "options", "cause"),
    [
        (np.ones((50, 50, 3)), {}, "bands last"),
        (np.ones(50), {}, "shape"),
        (np.ones((0, 50)), {}, "empty"),
        (np.ones((50, 50), complex), {}, "complex"),
        (np.ones((50, 50)), {"bands": [1]}, "Index"),
        (np.ones((50, 50)), {"output": "out.tif"}, "returned"),
        (xr.DataArray(np.ones((9, 9))), {}, "set_spatial_dims"),
        (xr.DataArray(np.ones((2, 3)), {"y": [0, 1], "x": [0, 1, 5]}), {}, "evenly"),
    ],
)
def test_an_array_that_cannot_be_understood_is_refused(array, options, cause):
    with pytest.raises(msan.MsanError, match=cause):
        msan.upscale(array, **options)


def test_chunks_share_one_copy_of_the_model(monkeypatch):
    lazy = msan.upscale(da.from_array(imagery(128, 128, 1)), scale=2, tile=32)
    sent = [len(pickle.dumps(task)) for task in dict(lazy.dask).values()]
    assert lazy.npartitions == 4 and sum(size > 100_000 for size in sent) == 1

    placed, copies = msan.Model.placed, []
    monkeypatch.setattr(msan.Model, "placed", lambda model, *place: copies.append(model) or placed(model, *place))
    lazy.compute(num_workers=2)
    assert len(copies) == 1
