"""Earlier work counts only while all that it depends on is unchanged, and parts belong to their VRT."""

import json
import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import rasterio.shutil
from affine import Affine
from helpers import PLACE, files, imagery, interrupt_at, read, refusal, run, upscale, write

import msan

IN_PARTS = {"scale": 2, "tile": 8}  # of 32 input pixels a side


def ground(seed=0, bands=1):
    return np.roll(imagery(24, 24, bands), 5 * seed, -1)


def assert_done_until(change, sources, cause, *options):
    """A rerun does nothing, but after `change` it is refused."""
    arguments = "upscale", *sources, "--scale", 2, *options, "-o"
    assert run(*arguments, "out/").stdout
    again = run(*arguments, "out/")
    assert (again.exit_code, again.stdout) == (0, "")
    change()
    refused = run(*arguments, "out/")
    assert refused.exit_code == 1 and cause in refused.stderr and "--overwrite" in refused.stderr
    assert "already done" not in refused.stderr


def test_another_folder_with_the_same_names_is_not_taken_as_done():
    for seed, year in enumerate(["2023", "2024"]):
        os.utime(write(f"{year}/a.tif", ground(seed)), (0, 0))
    msan.upscale("2023", "out")
    assert "another source" in refusal("upscale", "2024", "-o", "out")
    np.testing.assert_array_equal(read("out/a.tif"), read(upscale("2023/a.tif")))


def test_a_changed_source_is_not_taken_as_done():
    write("data/a.tif", ground())
    assert_done_until(lambda: write("data/a.tif", ground(1)), ["data"], "since changed")


def test_a_changed_member_of_nested_vrts_is_not_taken_as_done():
    rasterio.shutil.copy(write("a.tif", ground()), "inner.vrt", driver="VRT")
    Path("outer.vrt").write_text(Path("inner.vrt").read_text().replace("a.tif", "inner.vrt"))
    assert_done_until(lambda: write("a.tif", ground(1)), ["outer.vrt"], "since changed")


def test_a_changed_member_of_an_archive_is_not_taken_as_done():
    def pack(seed):
        with zipfile.ZipFile("a.zip", "w") as archive:
            archive.write(write("a.tif", ground(seed)))

    pack(0)
    assert_done_until(lambda: pack(1), ["/vsizip/a.zip/a.tif"], "since changed")


def test_a_file_added_to_a_stack_is_not_taken_as_done():
    for name in "ab":
        write(f"data/{name}.tif", ground())
    assert_done_until(lambda: write("data/c.tif", ground()), ["data"], "another source", "--stack")


def test_a_tile_added_to_a_mosaic_is_not_taken_as_done():
    def add(column):
        write(f"data/{column}.tif", ground(column), transform=PLACE["transform"] @ Affine.translation(24 * column, 0))

    add(0), add(1)
    assert_done_until(lambda: add(2), ["data"], "another source", "--mosaic")


def test_an_edited_calibration_is_not_taken_as_done():
    saved = json.loads(run("info", write("data/a.tif", ground()), "--json").stdout)
    Path("c.json").write_text(json.dumps(saved))
    saved["calibration"][0]["blur"] = 0.77
    assert_done_until(
        lambda: Path("c.json").write_text(json.dumps(saved)), ["data"], "other options", "--calibration", "c.json"
    )


def test_training_does_not_resume_on_other_imagery_under_the_same_name():
    config = {"size": "tiny", "patch": 16, "batch": 2, "stages": {"uncertainty": {"steps": 9_700}}}
    options = {"steps": 4, "config": config}
    with pytest.raises(KeyboardInterrupt):  # in the second stage, so after a checkpoint
        msan.train(write("in.tif", imagery(64, 64)), "m", progress=interrupt_at(0.7), **options)
    write("in.tif", imagery(64, 64)[:, ::-1])
    with pytest.raises(msan.MsanError, match="has since changed"):
        msan.train("in.tif", "m", **options)
    assert msan.train("in.tif", "m", overwrite=True, **options).steps == 4


@pytest.fixture
def expected():
    return read(upscale(write("in.tif", imagery(40, 70, 1)), **IN_PARTS))


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def test_overwriting_a_vrt_reuses_none_of_its_parts(expected):
    msan.upscale("in.tif", "x.vrt", **IN_PARTS)
    truncate(next(Path().glob("x.vrt.parts/*/*.tif")))
    msan.upscale("in.tif", "x.vrt", overwrite=True, **IN_PARTS)
    np.testing.assert_array_equal(read("x.vrt"), expected)
    assert len(files("x.vrt.parts")) == 6


def test_a_resumed_run_keeps_whole_parts_and_redoes_a_truncated_one(expected):
    with pytest.raises(KeyboardInterrupt):
        msan.upscale("in.tif", "x.vrt", progress=interrupt_at(0.5), **IN_PARTS)
    damaged, *whole = Path().glob(".x.vrt.parts/*/*.tif")
    written = {part.name: part.stat().st_mtime_ns for part in whole}
    truncate(damaged)
    msan.upscale("in.tif", "x.vrt", **IN_PARTS)
    np.testing.assert_array_equal(read("x.vrt"), expected)
    assert len(written) == 2
    assert written.items() <= {p.name: p.stat().st_mtime_ns for p in Path().glob("x.vrt.parts/*/*.tif")}.items()
    assert not Path(".x.vrt.parts").exists()


def test_the_parts_of_a_source_that_has_since_changed_are_not_used(expected):
    with pytest.raises(KeyboardInterrupt):
        msan.upscale(write("other.tif", read("in.tif")[:, ::-1]), "x.vrt", progress=interrupt_at(0.5), **IN_PARTS)
    msan.upscale(write("other.tif", read("in.tif")), "x.vrt", **IN_PARTS)
    np.testing.assert_array_equal(read("x.vrt"), expected)


def test_a_second_run_on_the_same_vrt_is_locked_out(expected):
    messages = []

    def intrude(progress):
        messages.append(refusal("upscale", "in.tif", "-o", "x.vrt", "--scale", 3, "--overwrite"))

    msan.upscale("in.tif", "x.vrt", progress=intrude, **IN_PARTS)
    assert len(messages) == 6 and all("Another run" in message for message in messages)
    np.testing.assert_array_equal(read("x.vrt"), expected)


def test_a_part_that_vanishes_leaves_no_hole(expected):
    with pytest.raises(msan.MsanError, match="deleted during the run"):
        msan.upscale("in.tif", "x.vrt", progress=lambda _: next(Path().glob(".x*/*/*.tif")).unlink(), **IN_PARTS)
    assert not Path("x.vrt").exists()


@pytest.mark.parametrize(("keep", "name"), [(shutil.move, "kept.vrt"), (shutil.move, "old"), (shutil.copy, "kept.vrt")])
def test_a_vrt_that_is_kept_under_another_name_keeps_its_pixels(expected, keep, name):
    msan.upscale("in.tif", "x.vrt", **IN_PARTS)
    keep("x.vrt", name)
    for options in (IN_PARTS, {"scale": 3}):
        msan.upscale("in.tif", "x.vrt", overwrite=True, **options)
        np.testing.assert_array_equal(read(name), expected)
    assert len(list(Path("x.vrt.parts").iterdir())) == 2
