"""The Python API as users of rasterio and xarray expect it, and as a guest in their process."""

import inspect
import os
import platform
import re
import subprocess
import sys
import typing
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from distributed import Client
from helpers import imagery, read, upscale, upscaled, write
from rasterio.env import get_gdal_config
from rasterio.vrt import WarpedVRT

import msan

VERBS = ["upscale", "train", "evaluate", "info", "export", "demo", "load_model", "show_progress"]


@pytest.mark.parametrize("name", VERBS)
def test_every_parameter_is_named_typed_and_documented(name):
    assert name in dir(msan)
    verb = getattr(msan, name)
    hints = typing.get_type_hints(verb, localns={"Client": Client})
    documented = " ".join(re.findall(r"^    ([\w, ]+):", inspect.getdoc(verb), re.MULTILINE)).replace(",", "").split()
    for parameter in inspect.signature(verb).parameters.values():
        assert parameter.kind != parameter.VAR_KEYWORD
        assert hints[parameter.name] is not typing.Any and parameter.name in documented


def test_an_open_dataset_is_a_source_and_stays_open():
    expected = upscaled(imagery(), scale=2)
    with rasterio.open("in.tif") as dataset, rasterio.MemoryFile(Path("in.tif").read_bytes()) as memory:
        for source in (dataset, memory.open()):
            np.testing.assert_array_equal(read(upscale(source, scale=2)), expected)
            assert msan.info(source)["calibration"] == msan.info("in.tif")["calibration"]
            assert msan.evaluate(source, reference="in.tif").mean["result"].psnr == np.inf
            np.testing.assert_array_equal(source.read(), imagery())
        with pytest.raises(msan.MsanError, match="is an input"):
            msan.upscale(dataset, "in.tif", overwrite=True)
        with pytest.raises(msan.MsanError, match="Pass the path"):
            msan.upscale(dataset, "x.tif", scheduler="tcp://127.0.0.1:1")
    with pytest.raises(msan.MsanError, match="not open for reading"):
        upscale(dataset)


def test_a_warped_dataset_is_read_as_warped():
    with rasterio.open(write("in.tif", imagery(), nodata=0)) as dataset, WarpedVRT(dataset, crs="EPSG:4326") as warped:
        rasterio.shutil.copy(warped, "warped.tif")
        msan.upscale(warped, "ours.tif", scale=2)
    with rasterio.open("ours.tif") as ours, rasterio.open(upscale("warped.tif", scale=2)) as theirs:
        assert (ours.crs, ours.transform) == (theirs.crs, theirs.transform)
        np.testing.assert_array_equal(ours.read(), theirs.read())


PUBLISHED = Path(__file__).with_name("release_0_1") / "published.safetensors"


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: upscale("in.tif", model=msan.load_model(), look="sharp"), "Leave out `look`"),
        (lambda: msan.evaluate("in.tif", model=msan.load_model(), look="sharp"), "Leave out `look`"),
        (lambda: msan.export(msan.load_model(), "m.onnx", look="sharp"), "Leave out `look`"),
        (lambda: upscale("in.tif", model=PUBLISHED, blur=0.5), "undoes no blur"),
        (lambda: msan.evaluate("in.tif", reference="in.tif", blur=0.5), "do not apply"),
        (lambda: msan.train("in.tif", "m", references="in.tif"), "uses no references"),
        (lambda: msan.info(PUBLISHED, bands=[1]), "do not apply"),
    ],
)
def test_options_that_conflict_are_refused(call, cause):
    write("in.tif", imagery())
    with pytest.raises(msan.MsanError, match=cause):
        call()


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="arenas are glibc's")
def test_a_call_leaves_the_allocator_as_it_was():
    program = """
import ctypes, threading, msan
msan.upscale("in.tif", "out.tif")
together = threading.Barrier(4)
threads = [threading.Thread(target=lambda: (bytearray(10_000), together.wait())) for _ in range(4)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
ctypes.CDLL(None).malloc_stats()
"""
    write("in.tif", imagery())
    untuned = {name: value for name, value in os.environ.items() if not name.startswith("MALLOC_")}
    report = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True, env=untuned)
    assert report.stderr.count("Arena ") > 4


def test_a_call_leaves_another_threads_files_open():
    """Were its handle closed, the first call could not go on once its file has lost its name."""
    expected = upscaled(imagery(), tile=16)

    def meanwhile(progress):
        Path("in.tif").unlink(missing_ok=True)
        with ThreadPoolExecutor() as pool:
            pool.submit(msan.info, write("other.tif", imagery(20, 20))).result()

    np.testing.assert_array_equal(read(upscale("in.tif", tile=16, progress=meanwhile)), expected)


def test_calls_in_threads_leave_gdals_cache_and_the_warning_filters_as_they_were():
    sources = [write(f"{n}.tif", imagery(20 + 20 * n, 40), transform=None, crs=None) for n in range(4)]
    msan.info(sources[0])  # importing may add filters
    with rasterio.Env():
        before = get_gdal_config("GDAL_CACHEMAX"), list(warnings.filters)
        msan.info(sources[0])
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(msan.info, sources))
        assert (get_gdal_config("GDAL_CACHEMAX"), warnings.filters) == before


def test_evaluate_needs_no_room_on_disk(monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", "missing")
    scores = msan.evaluate(write("in.tif", imagery(96, 96))).mean
    assert scores["model"].psnr > scores["bicubic"].psnr
