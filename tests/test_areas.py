"""An area chooses what is written, and a mask makes gaps."""

import json
from pathlib import Path

import numpy as np
import pyogrio.raw
import pytest
import rasterio
import shapely
from affine import Affine
from downloads import grid
from helpers import PLACE, files, imagery, read, refusal, repeated, run, upscale, validity, write
from rasterio.features import geometry_mask
from rasterio.warp import transform_bounds, transform_geom

import msan

FIELD = shapely.Polygon(
    [(500_063.31, 3_999_947.17), (500_411.73, 3_999_902.29), (500_204.41, 3_999_653.87)],
    [[(500_203, 3_999_872), (500_262, 3_999_871), (500_221, 3_999_803)]],
)


def save(name, *shapes, crs="EPSG:4326", **options):
    moved = [shapely.geometry.shape(transform_geom(PLACE["crs"], crs, shape)) for shape in shapes]
    pyogrio.raw.write(name, shapely.to_wkb(moved), [], [], crs=crs, geometry_type="Unknown", **options)
    return name


def inside(path, shape=FIELD):
    with rasterio.open(path) as file:
        return geometry_mask([shape], file.shape, file.transform, invert=True)


@pytest.mark.parametrize(
    ("name", "crs", "nodata"),
    [("a.geojson", "EPSG:4326", None), ("a.gpkg", "EPSG:3857", 0), ("a.shp", "EPSG:3035", None)],
)
def test_an_area_is_that_part_of_a_whole_run(name, crs, nodata):
    whole = read(upscale(write("in.tif", imagery(), nodata=nodata), scale=2))
    with rasterio.open(upscale("in.tif", scale=2, aoi=save(name, FIELD, crs=crs), uncertainty="error.tif")) as result:
        assert result.bounds == (500_060, 3_999_650, 500_420, 3_999_950) and result.nodata == nodata
    shown = inside("out.tif")
    assert (validity("out.tif") == shown).all() and (validity("error.tif") == shown).all()
    np.testing.assert_allclose(read("out.tif")[:, shown], whole[:, 10:70, 12:84][:, shown], atol=1)


def test_every_band_of_a_stack_ends_at_the_outline_in_tiles_and_parts():
    sources = [write("fine.tif", imagery(bands=1)), write("coarse.tif", imagery(20, 24, 1), transform=grid(20))]
    msan.upscale(sources, "out.vrt", stack=True, scale=1, aoi=save("a.geojson", FIELD), tile=8)
    assert (validity("out.vrt") == inside("out.vrt")).all()


def test_polygons_far_larger_than_the_raster_or_far_from_it():
    north = shapely.box(
        -170, transform_geom(PLACE["crs"], "EPSG:4326", shapely.Point(500_240, 3_999_800))["coordinates"][1], 170, 80
    )
    features = [
        {"type": "Feature", "geometry": shapely.geometry.mapping(x)} for x in (north, shapely.box(100, -5, 110, 5))
    ]
    Path("world.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    valid = validity(upscale(write("in.tif", imagery()), scale=1, aoi="world.geojson"))
    assert valid[:, :20].all() and not valid[:, 20:].any()


def test_a_mosaic_takes_an_area_and_a_mask_that_covers_one_tile():
    values, hidden = imagery(), np.indices((1, 40, 24))[1] > 30
    for name, left in ("west", 0), ("east", 24):
        write(
            f"tiles/{name}.tif",
            values[..., left : left + 24],
            transform=PLACE["transform"] @ Affine.translation(left, 0),
        )
    options = {"scale": 2, "aoi": save("a.geojson", FIELD), "mask": write("mask.tif", hidden.astype("uint8"))}
    msan.upscale("tiles", "out", mosaic=True, **options)
    assert (validity("out/east.tif") == inside("out/east.tif")).all()
    assert not validity("out/west.tif")[:, -6:].any() and inside("out/west.tif")[-6:].any()


def test_suspected_fill_stays_valid_inside_an_area():
    values = imagery(dtype="float32")
    values[:, :, :20] = 0
    result = upscale(write("in.tif", values), scale=2, aoi=save("a.geojson", FIELD))
    shown = inside(result)
    assert (validity(result) == shown).all() and not read(result)[:, :, :28][:, shown[:, :28]].any()


def test_geographic_bounds():
    degrees = transform_bounds(PLACE["crs"], "EPSG:4326", 500_105, 3_999_705, 500_295, 3_999_895)
    run("upscale", write("in.tif", imagery()), "-o", "out.tif", "--scale", 2, "--bounds", *degrees, "--geographic")
    with rasterio.open("out.tif") as result:
        assert result.bounds == (500_100, 3_999_700, 500_300, 3_999_900)
    assert "--geographic" in refusal("upscale", "in.tif", "-o", "x.tif", "--bounds", *degrees)


@pytest.mark.parametrize("form", ["same grid", "coarser", "finer", "polygons"])
def test_masked_ground_is_a_gap_whatever_it_holds(form):
    hidden = np.zeros((1, 40, 48), "uint8")
    hidden[:, 10:24, 16:30] = 255
    mask = {
        "same grid": lambda: write("mask.tif", hidden),
        "coarser": lambda: write("mask.tif", hidden[:, ::2, ::2], transform=grid(20)),
        "finer": lambda: write("mask.tif", repeated(hidden, 2) * np.uint8([0, 1] * 48), transform=grid(5)),
        "polygons": lambda: save("mask.gpkg", shapely.box(500_160, 3_999_760, 500_300, 3_999_900), crs=PLACE["crs"]),
    }[form]()
    expected = read(upscale(write("gap.tif", imagery(), mask=hidden[0] == 0), scale=2))
    result = upscale(write("in.tif", np.where(hidden, 60_000, imagery())), scale=2, mask=mask)
    assert (validity(result) == repeated(hidden == 0, 2)).all()
    np.testing.assert_array_equal(read(result), expected)


def test_ground_that_is_masked_or_far_from_the_area_is_never_read():
    write("in.tif", imagery(64, 1024, 1), tiled=True, blockxsize=64, blockysize=64, compress="deflate", nodata=0)
    with rasterio.open("in.tif") as file:
        start = int(file.get_tag_item("BLOCK_OFFSET_7_0", "TIFF", bidx=1))
    with Path("in.tif").open("r+b") as file:
        file.seek(start)
        file.write(bytes(100))
    assert "damaged" in refusal("upscale", "in.tif", "-o", "out.tif", "--scale", 2)
    middle = save("middle.gpkg", shapely.box(503_000, 3_999_000, 507_000, 4_001_000))
    ends = save("ends.gpkg", FIELD, shapely.affinity.translate(FIELD, 9500))
    for options in {"mask": middle}, {"aoi": ends}:
        assert validity(upscale("in.tif", scale=2, roles={1: "imagery"}, **options)).any()


def test_a_mask_without_features_hides_nothing():
    Path("clouds.geojson").write_text('{"type": "FeatureCollection", "features": []}')
    assert validity(upscale(write("in.tif", imagery()), scale=1, mask="clouds.geojson")).all()


def test_a_rerun_notices_an_edited_area_and_skips_what_lies_outside():
    write("tiles/near.tif", imagery())
    write("tiles/far.tif", imagery(), transform=PLACE["transform"] @ Affine.translation(1000, 0))
    command = "upscale", "tiles", "-o", "out", "--scale", 2, "--aoi", "a.geojson"
    save("a.geojson", FIELD)
    assert "outside --aoi" in run(*command).stderr and files("out") == ["near.tif"]
    assert "already done" in run(*command).stderr
    save("a.geojson", shapely.Polygon(FIELD.exterior))
    assert "since changed" in run(*command).stderr


def test_scores_keep_to_the_area():
    values = imagery(dtype="float32")
    spoilt = np.where(inside(write("truth.tif", values)), values + 1, 30_000).astype("float32")
    options = {"reference": "truth.tif", "aoi": save("a.geojson", FIELD)}
    scores = [msan.evaluate(write("a.tif", x), **options).mean["result"].psnr for x in (spoilt, values + 1)]
    assert scores[0] == pytest.approx(scores[1])


@pytest.mark.filterwarnings("ignore:Non closed ring", "ignore:invalid value")
def test_an_area_or_mask_that_cannot_be_used_is_refused():
    write("in.tif", imagery())
    Path("metres.geojson").write_text(json.dumps(shapely.geometry.mapping(FIELD)))
    Path("nan.geojson").write_text('{"type": "Polygon", "coordinates": [[[15, 36], [NaN, 37], [16, 37], [15, 36]]]}')
    Path("cut.geojson").write_text('{"type": "Poly')
    save("two.gpkg", FIELD, layer="a"), save("two.gpkg", FIELD, layer="b")
    save("bare.shp", FIELD), Path("bare.prj").unlink()
    for option, name, cause in [
        ("--aoi", "metres.geojson", "longitudes and latitudes"),
        ("--aoi", "nan.geojson", "not a number"),
        ("--aoi", "cut.geojson", "Cannot read"),
        ("--aoi", "missing.gpkg", "Cannot read"),
        ("--aoi", "two.gpkg", "layers a, b"),
        ("--aoi", "bare.shp", ".prj"),
        ("--aoi", save("point.geojson", FIELD.centroid), "no polygon"),
        ("--aoi", save("far.geojson", shapely.affinity.translate(FIELD, 9000)), "lies outside"),
        ("--mask", write("far.tif", imagery(bands=1), crs="EPSG:32632"), "does not lie on"),
        ("--mask", "point.geojson", "no polygon"),
        ("--mask", write("rgb.tif", imagery()), "one band"),
    ]:
        assert cause in refusal("upscale", "in.tif", "-o", "out.tif", option, name)
    mask = write("mask.tif", np.zeros((1, 40, 48), "uint8"))
    assert "is an input" in refusal("upscale", "in.tif", "-o", mask, "--mask", mask, "--overwrite")
