"""The result lies where its source does. GDAL's own resize is the oracle."""

from pathlib import Path

import numpy as np
import pytest
import rasterio
from affine import Affine
from helpers import PLACE, imagery, read, refusal, upscale, write
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC
from rasterio.transform import xy

GCPS = [GroundControlPoint(r, c, 10 + c / 100 + r / 900, 50 - r / 100) for r in (0, 20, 40) for c in (0, 24, 48)]
ONE = [1] + [0] * 19
RPCS = RPC(
    **{"height_off": 0, "height_scale": 100, "lat_off": 50, "lat_scale": 0.1, "long_off": 10, "long_scale": 0.1},
    **{"line_off": 20, "line_scale": 20, "samp_off": 24, "samp_scale": 24},
    **{"line_num_coeff": [0, 0.1, -1] + [0] * 17, "samp_num_coeff": [0, 1, 0.1] + [0] * 17},
    **{"line_den_coeff": ONE, "samp_den_coeff": ONE},
)
PLACES = {
    "north up": {},
    "rotated": {"transform": PLACE["transform"] @ Affine.rotation(25)},
    "south up": {"transform": Affine(10, 0, 500_000, 0, 10, 4_000_000)},
    "no CRS": {"crs": None},
    "GCPs": {"transform": None, "crs": "EPSG:4326", "gcps": GCPS},
    "RPCs": {"transform": None, "crs": "EPSG:4326", "rpcs": RPCS},
    "RPCs and a transform": {"rpcs": RPCS},
    "identity": {"transform": Affine.identity()},
    "only a CRS": {"transform": None},
    "RPCs and the identity": {"transform": Affine.identity(), "rpcs": RPCS},
    "nowhere": {"transform": None, "crs": None},
}


def assert_placed_as_gdal_would(source, result, scale):
    with rasterio.open(f"vrt://{source}?outsize={scale}00%,{scale}00%") as expected, rasterio.open(result) as ours:
        assert (ours.shape, ours.crs, ours.gcps[1]) == (expected.shape, expected.crs, expected.gcps[1])
        np.testing.assert_allclose(ours.transform[:6], expected.transform[:6], rtol=1e-12)
        points = [[(p.row, p.col, p.x, p.y) for p in file.gcps[0]] for file in (ours, expected)]
        np.testing.assert_allclose(*points, atol=1e-9)
        assert bool(ours.rpcs) == bool(expected.rpcs)


@pytest.mark.parametrize("scale", [2, 3])
@pytest.mark.parametrize("point", [False, True])
@pytest.mark.parametrize("place", PLACES)
def test_every_kind_of_grid(place, point, scale):
    write("in.tif", imagery(bands=1), **PLACES[place])
    if point:
        with rasterio.open("in.tif", "r+") as file:
            file.update_tags(AREA_OR_POINT="Point")
    assert_placed_as_gdal_would("in.tif", upscale("in.tif", scale=scale), scale)


def test_rpcs_put_the_same_ground_under_the_same_corner():
    with rasterio.open(upscale(write("in.tif", imagery(bands=1), **PLACES["RPCs"]), scale=3)) as result:
        ours = xy(result.rpcs, [0, 90], [0, 33], zs=[0, 0], offset="ul", RPC_PIXEL_ERROR_THRESHOLD=1e-6)
    np.testing.assert_allclose(ours, xy(RPCS, [0, 30], [0, 11], zs=[0, 0], offset="ul"), atol=1e-7)


def test_a_world_file():
    write("in.png", imagery(dtype="uint8"), driver="PNG", transform=None, crs=None)
    Path("in.pgw").write_text("2\n0.5\n0.25\n-2\n1000\n9000\n")
    assert_placed_as_gdal_would("in.png", upscale("in.png"), 4)


@pytest.mark.parametrize("place", ["north up", "rotated", "south up", "GCPs", "RPCs"])
def test_bounds_give_that_part_of_a_whole_run(place):
    values = imagery(90, 100, bands=1, dtype="float32")
    write("in.tif", values, **PLACES[place])
    whole = read(upscale("in.tif", scale=2))

    def ground(path, rows, columns):
        with rasterio.open(path) as file:
            return np.array(xy(file.rpcs or file.gcps[0] or file.transform, rows, columns, [0, 0], offset="ul"))

    xs, ys = ground("in.tif", [20.3, 33.6], [40.2, 71.5])
    part = read(upscale("in.tif", scale=2, bounds=(min(xs), min(ys), max(xs), max(ys))))
    corners = np.argwhere(np.isclose(whole[0], part[0, 0, 0], rtol=1e-5))
    height, width = part.shape[1:]
    ((top, left),) = [
        (r, c)
        for r, c in corners
        if (cut := whole[:, r : r + height, c : c + width]).shape == part.shape and np.allclose(cut, part, rtol=1e-5)
    ]
    assert top <= 2 * 20.3 and left <= 2 * 40.2 and top + height >= 2 * 33.6 and left + width >= 2 * 71.5
    assert part.size < whole.size / 3
    expected = ground("in.tif", [top / 2, top / 2 + 5], [left / 2, left / 2 + 7])
    np.testing.assert_allclose(ground("out.tif", [0, 10], [0, 14]), expected, atol=1e-3)


def test_bounds_snap_outward_but_not_past_an_edge_that_they_lie_on():
    upscale(write("in.tif", imagery()), bounds=(500_100, 3_999_805, 500_201, 3_999_900))
    with rasterio.open("out.tif") as result:
        assert result.bounds == (500_100, 3_999_800, 500_210, 3_999_900)


def test_bounds_in_another_crs_are_refused():
    assert "raster's CRS" in refusal("upscale", write("in.tif", imagery()), "-o", "out.tif", "--bounds", 14, 36, 15, 37)
