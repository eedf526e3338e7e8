"""Sources on a web server: little is fetched, failures are retried, and a URL's key stays secret."""

import logging
from pathlib import Path

import numpy as np
import pytest
from downloads import cog, item
from helpers import files, imagery, read, refusal, run, upscale
from web_server import serving

KEY = "sig=5ecret"


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setenv("GDAL_HTTP_RETRY_DELAY", "0.01")


def test_a_small_area_of_an_item_fetches_little_even_from_a_flaky_server():
    cog("site/B04.tif", imagery(2048, 2048, 1), blocksize=128, overviews="none", compress="none")
    item("site/item.json", {"red": {"href": "./B04.tif"}}, platform="sentinel-2a")
    options = {"scale": 2, "bounds": (510_000, 3_989_600, 510_400, 3_990_000)}
    expected = read(upscale("site/item.json", **options))
    with serving("site") as (address, sent):
        np.testing.assert_array_equal(read(upscale(f"{address}/item.json", **options)), expected)
    assert sum(sent) < 0.15 * Path("site/B04.tif").stat().st_size


def test_a_signed_urls_query_is_never_shown_or_recorded(caplog):
    caplog.set_level(logging.INFO)
    for name in "a", "b":
        cog(f"site/{name}.tif", imagery(bands=1))
    Path("site/cut.tif").write_bytes(Path("site/a.tif").read_bytes()[:1500])
    with serving("site", KEY) as (address, _):
        a, b, cut, gone = (f"{address}/{name}.tif?se=10:00&path=x/y.z&{KEY}" for name in ("a", "b", "cut", "gone"))
        item("site/item.json", {"a": {"href": a}})
        results = [
            run("upscale", a, b, "--stack", "--scale", 2, "-o", "out/"),
            run("upscale", f"{address}/item.json?{KEY}", "--scale", 2, "-o", "out/"),
            run("upscale", f"/vsicurl/{b}", "-o", "out/", "--dry-run"),
            run("info", a, "--json"),
            run("evaluate", a, "--scale", 2, "--json", "--report", "out/report.html"),
        ]
        refusals = [refusal("info", name) for name in (cut, gone, f"{address}/gone.json?{KEY}")]
    assert [result.exit_code for result in results] == [0] * 5 and files("out") == ["a.tif", "item.tif", "report.html"]
    written = [path.read_text("latin-1") for path in Path("out").iterdir()]
    for text in *(result.output for result in results), *refusals, *written, caplog.text:
        assert "5ecret" not in text and "x/y.z" not in text


def test_a_remote_item_cannot_name_local_files():
    cog("site/a.tif", imagery())
    item("site/item.json", {"a": {"href": Path("site/a.tif").absolute().as_uri()}})
    with serving("site") as (address, _):
        assert "not on the web" in refusal("info", f"{address}/item.json")
