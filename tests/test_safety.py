"""Clear refusals, and nothing lost."""

import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import rasterio
from helpers import files, imagery, read, refusal, run, start, upscale, write

import msan
from msan.files import staged


def header(path, width, height, bands=1):
    """A raster that claims a size and holds nothing."""
    band = '<VRTRasterBand dataType="UInt16"><NoDataValue>1</NoDataValue></VRTRasterBand>'
    Path(path).write_text(f'<VRTDataset rasterXSize="{width}" rasterYSize="{height}">{band * bands}</VRTDataset>')
    return path


def wait_for(pattern, process):
    while not list(Path().glob(pattern)):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--scale 5", "--scale"),
        ("--bands 1,x", "band numbers"),
        ("--bands 0", "bands"),
        ("--bands 4", "no band 4"),
        ("--blur -1", "--blur"),
        ("--blur nan", "--blur"),
        ("--blur 0,3", "neither a number"),
        ("--nodata -5", "uint16"),
        ("--bounds 5 5 1 1", "west below east"),
        ("--role 1=rgb", "imagery"),
        ("--role alpha", "BAND=ROLE"),
        ("--tile 0", "--tile"),
        ("--device abacus", "abacus"),
        ("--device cuda:99", "cuda:99"),
        ("--model missing", "does not exist"),
        ("--calibration in.tif", "in.tif"),
        ("--uncertainty out.tif", "both be written"),
        ("--guide in.tif", "cannot guide"),
        ("--guide none --guide in.tif", "does not combine"),
        ("-o out.bmp", ".tif"),
        ("-o in.tif/out.tif", "Cannot write"),
    ],
)
def test_a_bad_option_gets_one_message(options, cause):
    assert cause in refusal("upscale", write("in.tif", imagery()), "-o", "out.tif", *options.split())
    assert files() == ["in.tif"]


@pytest.mark.parametrize("command", [["upscale", "-o", "out.tif"], ["train", "-o", "model"], ["evaluate"], ["info"]])
def test_a_missing_foreign_or_complex_input_gets_one_message(command):
    Path("text.tif").write_text("hello")
    assert "missing.tif does not exist" in refusal(*command, "missing.tif")
    assert "Cannot open text.tif" in refusal(*command, "text.tif")
    assert "complex" in refusal(*command, write("slc.tif", imagery().astype("complex64")))


@pytest.mark.parametrize("driver", ["GTiff", "PNG", "JPEG", "JP2OpenJPEG"])
def test_a_truncated_input_leaves_nothing(driver):
    write("cut", imagery(300, 300, dtype="uint8"), driver=driver)
    os.truncate("cut", Path("cut").stat().st_size * 2 // 3)
    assert "cut" in refusal("upscale", "cut", "-o", "out.tif")
    assert not [name for name in files() if "out" in name]


def test_a_corrupt_block_found_midway_leaves_the_earlier_output(monkeypatch):
    monkeypatch.setattr("msan.raster.reader.SAMPLE_SIDE", 16)
    monkeypatch.setattr("msan.raster.reader.SAMPLE_WINDOWS", 4)
    write("in.tif", imagery(160, 160, 1), tiled=True, blockxsize=16, blockysize=16, compress="deflate")
    earlier = Path(upscale("in.tif", scale=2)).read_bytes()
    with rasterio.open("in.tif") as file, Path("in.tif").open("r+b") as content:
        content.seek(int(file.get_tag_item("BLOCK_OFFSET_5_7", "TIFF", 1)))
        content.write(bytes(40))
    assert "damaged" in refusal("upscale", "in.tif", "-o", "out.tif", "--overwrite", "--tile", 32, "--scale", 2)
    assert Path("out.tif").read_bytes() == earlier
    assert files() == ["in.tif", "out.tif"]


@pytest.mark.parametrize("claim", [(2_000_000, 10), (10, 10, 3000), (900_000, 900_000, 2)])
def test_a_header_past_the_limits_is_refused(claim):
    assert "limits" in refusal("upscale", header("huge.vrt", *claim), "-o", "out.tif")


def test_an_output_that_cannot_fit_the_disk_is_refused(monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda folder: SimpleNamespace(free=20_000))
    assert "GB free" in refusal("upscale", write("in.tif", imagery()), "-o", "out.tif")
    assert "GB free" in refusal("upscale", header("empty.vrt", 1_000_000, 1_000_000), "-o", "out.tif")


def test_an_existing_output_needs_overwrite_and_its_old_sidecars_go():
    write("in.tif", imagery())
    Path("out.tif").write_text("earlier")
    Path("out.tif.aux.xml").write_text("<PAMDataset/>")
    assert "--overwrite" in refusal("upscale", "in.tif", "-o", "out.tif")
    assert Path("out.tif").read_text() == "earlier"
    assert run("upscale", "in.tif", "-o", "out.tif", "--overwrite").stdout == "out.tif\n"
    assert files() == ["in.tif", "out.tif"]


@pytest.mark.parametrize(
    ("source", "output"), [("in.tif", "./in.tif"), ("link.tif", "in.tif"), ("v.vrt", "in.tif"), ("in.tif", ".")]
)
def test_an_input_is_never_replaced(source, output):
    before = Path(write("in.tif", imagery())).read_bytes()
    Path("link.tif").symlink_to("in.tif")
    rasterio.shutil.copy("in.tif", "v.vrt", driver="VRT")
    assert "is an input" in refusal("upscale", source, "-o", output, "--overwrite")
    assert Path("in.tif").read_bytes() == before


def test_two_sources_cannot_share_an_output():
    sources = write("a/x.tif", imagery()), write("b/X.tif", imagery())
    assert "both be written" in refusal("upscale", *sources, "-o", "out")
    assert "--stack" in refusal("upscale", *sources, "-o", "out.tif")


def test_two_runs_cannot_share_an_output():
    with staged(Path("out.tif")) as draft:
        draft.write_text("first")
        assert "Another run" in refusal("upscale", write("in.tif", imagery()), "-o", "out.tif")
    assert Path("out.tif").read_text() == "first"


def test_one_bad_file_in_a_folder_is_reported_and_a_rerun_does_only_that():
    for name in "ac":
        write(f"data/{name}.tif", imagery(20, 20))
    Path("data/b.tif").write_text("damaged")
    first = run("upscale", "data", "-o", "out")
    assert first.exit_code == 1 and "b.tif" in first.stderr and "1 of 3" in first.stderr
    assert files("out") == ["a.tif", "c.tif"]

    shutil.copy("data/a.tif", "data/b.tif")
    second = run("upscale", "data", "-o", "out")
    assert (second.exit_code, second.stdout) == (0, "out/b.tif\n")
    # Results made with other options are not what was asked for, so they do not count as done.
    for options in (["--scale", 2], ["--bands", "3,2,1"], ["--blur", 0], ["--cog"], ["--co", "COMPRESS=ZSTD"]):
        refused = run("upscale", "data", "-o", "out", *options).stderr
        assert "3 of 3" in refused and "--overwrite" in refused


@pytest.mark.parametrize("options", [{}, {"cog": True}], ids=["GeoTIFF", "COG"])
@pytest.mark.parametrize("share", [0.001, 0.5, 0.97, 0.9999])
def test_a_disk_that_fills_leaves_the_earlier_output(options, share):
    values = imagery(150, 150, 1)
    earlier = Path(upscale(write("in.tif", values, mask=values[0] > 7700), **options)).read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(len(earlier) * share), limits[1]))
    try:
        with pytest.raises(msan.MsanError, match="Cannot write"):
            upscale("in.tif", **options)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert Path("out.tif").read_bytes() == earlier
    assert files() == ["in.tif", "out.tif"]


def test_upscale_killed_at_random_moments_leaves_only_whole_outputs():
    for n in range(30):
        write(f"data/{n}.tif", imagery(200, 200, 1))
    expected, rng = read(upscale("data/0.tif", precision="float32")), random.Random(0)
    arguments = "upscale", "data", "-o", "out", "--precision", "float32"
    # Hard kills come last, since what they leave would pass for the next run's first sign of work.
    for round_, how in enumerate([signal.SIGINT, signal.SIGTERM, signal.SIGKILL, signal.SIGKILL]):
        done = len(list(Path().glob("out/*.tif")))
        process = start(*arguments, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
        wait_for(f"out/.{done + round_ % 2}.tif.partial/files/*" if round_ < 3 else f"out/{done}.tif", process)
        time.sleep(rng.uniform(0, 0.2))
        process.send_signal(how)
        assert "Traceback" not in process.communicate()[1]
        assert process.returncode == (-9 if how == signal.SIGKILL else 130)
        for path in Path().glob("out/*.tif"):
            np.testing.assert_allclose(read(path), expected, atol=1)
    assert run(*arguments).exit_code == 0
    assert len(list(Path().glob("out/*.tif"))) == 30


@pytest.mark.parametrize("command", ["msan", "rio"])
def test_help_imports_nothing_heavy(command):
    program = Path(sys.executable).with_name(command)
    imports = subprocess.run([sys.executable, "-X", "importtime", program, "--help"], capture_output=True, text=True)
    assert "Sharpen satellite" in imports.stdout and "click" in imports.stderr
    assert "torch" not in imports.stderr and "msan.raster" not in imports.stderr
    assert command == "rio" or "pydantic" not in imports.stderr  # rio-cogeo's plugin imports it
    assert ("rasterio" in imports.stderr) == (command == "rio")
