"""The report, in a real browser."""

import io
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import imagery, refusal, run, upscale, write
from PIL import Image
from playwright.sync_api import sync_playwright

import msan


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")) and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def show(browser):
    """Opens report.html offline. It must fetch nothing and raise nothing."""
    page, trouble = browser.new_page(offline=True, viewport={"width": 1280, "height": 1000}), []
    page.on("request", lambda request: request.url.startswith(("data:", "file:")) or trouble.append(request.url))
    for event in ("pageerror", "console", "dialog"):
        page.on(event, lambda happening: trouble.append(happening))
    yield lambda: page.goto(Path("report.html").absolute().as_uri()) and page
    page.close()
    assert not trouble


def stage(page):
    return np.array(Image.open(io.BytesIO(page.locator(".stage").first.screenshot())).convert("RGB"), float)[50:-5]


def roughness(pixels):
    return np.abs(np.diff(pixels, axis=0)).mean()


def test_the_slider_zoom_and_pan_show_each_method(show):
    scores = msan.evaluate(write("in.tif", imagery(190, 250)), report="report.html").mean
    page = show()
    assert "msan helped" in (verdict := page.inner_text("h1"))
    assert f"{scores['model'].psnr - scores['bicubic'].psnr:+.2f} dB" in verdict
    assert page.locator("select.left option").all_inner_texts() == ["bicubic", "faithful", "sharp", "uncertainty"]
    assert page.locator(".facts tr").count() == 4

    page.fill(".split", "100")
    plain = stage(page)
    box = page.locator(".stage").bounding_box()

    def drag(start, end):
        page.mouse.move(box["x"] + start * box["width"], box["y"] + 300)
        page.mouse.down()
        page.mouse.move(box["x"] + end * box["width"], box["y"] + 300)
        page.mouse.up()

    drag(0.9, 0)
    faithful = stage(page)
    assert roughness(faithful) > 1.1 * roughness(plain) and abs(faithful.mean() - plain.mean()) < 2
    page.mouse.move(box["x"] + 300, box["y"] + 300)
    page.mouse.wheel(0, -100)
    page.click(".in")
    zoomed = stage(page)
    assert roughness(zoomed) < 0.7 * roughness(faithful)
    drag(0.5, 0.5 + 40 / box["width"])
    assert np.abs(stage(page)[:, 100:-5] - zoomed[:, 60:-45]).mean() < 1 < np.abs(stage(page) - zoomed).mean()

    seen = [stage(page)]
    for selector, index in [("select.right", 2), ("select.right", 3), (".crop", 1)]:
        page.select_option(selector, index=index)
        assert np.abs(stage(page) - seen[-1]).mean() > 0.5
        seen.append(stage(page))


def test_names_stay_text_and_bands_are_found_by_name(show):
    names = ["B1", "B02", "B03", "B04", "</td><script>alert(1)</script> {{ 7*7 }}"]
    write(name := "<img src=x onerror=alert(1)>&amp;.tif", imagery(64, 64, 5), describe={"descriptions": names})
    assert run("evaluate", name, "--report", "report.html").exit_code == 0
    page = show()
    assert page.inner_text("h2") == name
    assert names[-1] in page.inner_text(".facts") and "Bands 4, 3, 2" in page.inner_text(".viewer")


def test_many_sources_with_gaps_stay_a_small_page(show):
    rng = np.random.default_rng(0)
    for n in range(8):
        noise = rng.normal(size=(3 if n else 1, 130, 130)).astype("float32")
        write(f"data/{n}.tif", np.where(np.arange(130) < 20 * n, np.nan, noise))
    msan.evaluate("data", report="report.html")
    assert Path("report.html").stat().st_size < 7e6
    assert "Of all 8 sources" in show().inner_text("body")


def test_a_gap_in_one_band_is_grey_and_not_a_colour(show):
    values = imagery(128, 128, dtype="float32")
    values[1, 32:96, 32:96] = np.nan
    msan.evaluate(write("in.tif", values), report="report.html")
    assert np.abs(stage(show())[230:300, 230:300] - 128).max() < 3


def test_a_result_is_shown_beside_its_reference(show):
    upscale(write("in.tif", imagery()), look="sharp").rename("theirs.tif")
    msan.evaluate("theirs.tif", reference=upscale("in.tif"), report="report.html")
    assert show().locator("select.left option").all_inner_texts() == ["reference", "result"]
    assert "--overwrite" in refusal("evaluate", "in.tif", "--report", "report.html")
    assert "is an input" in refusal("evaluate", "in.tif", "--report", "in.tif", "--overwrite")
