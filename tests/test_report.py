"""The report, in a real browser."""

import base64
import io
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import imagery, read, refusal, run, upscale, write
from PIL import Image
from playwright.sync_api import sync_playwright

import msan

DESKTOP = {"viewport": {"width": 1280, "height": 1000}}
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")) and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def show(browser, request):
    """Opens report.html offline. It must fetch nothing and raise nothing."""
    page, trouble = browser.new_page(offline=True, **getattr(request, "param", DESKTOP)), []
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
    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    page.wait_for_function("() => document.querySelector('.scroller').scrollLeft > 0")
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
    assert names[-1] in page.inner_text(".facts") and "Bands 4 (B04), 3 (B03), 2 (B02)" in page.inner_text(".viewer")


def test_many_sources_with_gaps_stay_a_small_page(show):
    rng = np.random.default_rng(0)
    for n in range(8):
        noise = rng.normal(size=(3 if n else 1, 130, 130)).astype("float32")
        write(f"data/{n}.tif", np.where(np.arange(130) < 20 * n, np.nan, noise))
    msan.evaluate("data", report="report.html")
    assert Path("report.html").stat().st_size < 7e6
    page = show()
    assert "Of all 8 sources" in page.inner_text("body") and page.locator(".verdict").count() == 8
    assert page.locator("h2").all_inner_texts()[:8] == [f"{n}.tif" for n in range(8)]


def test_a_gap_in_one_band_is_grey_and_not_a_colour(show):
    values = imagery(128, 128, dtype="float32")
    values[1, 32:96, 32:96] = np.nan
    msan.evaluate(write("in.tif", values), report="report.html")
    assert np.abs(stage(show())[200:270, 200:270] - 128).max() < 3


def test_a_result_is_shown_beside_its_reference(show):
    upscale(write("in.tif", imagery()), look="sharp").rename("theirs.tif")
    msan.evaluate("theirs.tif", reference=upscale("in.tif"), report="report.html")
    assert show().locator("select.left option").all_inner_texts() == ["reference", "result"]
    assert "--overwrite" in refusal("evaluate", "in.tif", "--report", "report.html")
    assert "is an input" in refusal("evaluate", "in.tif", "--report", "in.tif", "--overwrite")


def picture(page, side="right"):
    content = base64.b64decode(page.get_attribute(f"img.{side}", "src").split(",")[1])
    return np.array(Image.open(io.BytesIO(content)), float)


def values_shown(page, legend):
    """The right picture, read through its colour bar as a user would."""
    bar = np.array(Image.open(io.BytesIO(page.locator(f"[data-name={legend}] .bar").screenshot())).convert("RGB"))
    colours = bar[len(bar) // 2, 1:-1].astype(float)
    ticks = [float(tick) for tick in page.locator(f"[data-name={legend}] .ticks span").all_inner_texts()]
    nearest = np.square(picture(page)[::4, ::4, None] - colours).sum(-1).argmin(-1)
    return np.interp(nearest, np.linspace(0, len(colours) - 1, len(ticks)), ticks), ticks


def test_colour_bars_give_the_values_of_the_files_and_back_keeps_the_menus_true(show):
    values = imagery(48, 48, 4)
    values[3] = values[3, ::-1] * 1.5
    named = {"descriptions": ["B02", "B03", "B04", "B08"], "scales": [1e-4] * 4, "offsets": [-0.3] * 4}
    msan.evaluate(write("in.tif", values, describe=named), report="report.html")
    _, _, red, infrared = read(upscale("in.tif", uncertainty="error.tif"))[:, ::4, ::4] * 1e-4 - 0.3
    error, page = read("error.tif")[1] * 1e-4, show()

    in_colour = picture(page)
    page.select_option(".rendering", "false colour")
    assert np.abs(picture(page)[..., 1:] - in_colour[..., :2]).mean() < 3
    assert np.corrcoef(picture(page)[::4, ::4, 0].ravel(), infrared.ravel())[0, 1] > 0.9
    page.select_option(".rendering", "NDVI")
    assert np.abs(values_shown(page, "NDVI")[0] - (infrared - red) / (infrared + red)).mean() < 0.01
    page.select_option("select.right", "uncertainty")
    shown, ticks = values_shown(page, "uncertainty")
    assert ticks[-1] == pytest.approx(error.max(), rel=0.01)
    assert np.abs(shown - error[::4, ::4]).mean() < 0.1 * error.mean()

    Path("other.html").write_text("<p>Elsewhere")
    page.goto(Path("other.html").absolute().as_uri())
    page.go_back()
    before = picture(page), picture(page, "left")
    page.dispatch_event(".controls", "change")
    assert all(map(np.array_equal, before, (picture(page), picture(page, "left"))))


def test_the_keyboard_pans_up_to_the_edge_of_a_wide_crop_and_the_wheel_scrolls_the_page(show):
    msan.evaluate(write("in.tif", imagery(32, 96, 1)), reference="in.tif", report="report.html")
    page = show()
    page.set_viewport_size({"width": 800, "height": 500})
    page.locator(".scroller").press("+")
    start = page.locator("img.right").bounding_box()
    for key in ["ArrowRight"] * 15 + ["ArrowDown"] * 5:
        page.keyboard.press(key)
    page.wait_for_function(
        """() => { const [a, b] = ["img.right", ".stage"].map(x => document.querySelector(x).getBoundingClientRect());
        return Math.hypot(a.right - b.right, a.bottom - b.bottom) < 2 }""",
        timeout=5000,
    )
    assert start["width"] == pytest.approx(3 * start["height"], abs=2)
    assert start["width"] == pytest.approx(2 * page.locator(".stage").bounding_box()["width"], abs=2)
    page.evaluate("scrollTo(0, 0)")
    page.hover(".stage", position={"x": 20, "y": 50})
    page.mouse.wheel(0, 100)
    page.wait_for_function("() => scrollY > 50", timeout=5000)


@pytest.mark.parametrize("show", [PHONE], indirect=True)
def test_on_a_phone_a_pinch_holds_the_ground_a_swipe_scrolls_and_many_bands_fit(show):
    named = {"descriptions": [f"Nadir_Reflectance_Band{n}" for n in range(15)]}
    msan.evaluate(write("in.tif", imagery(32, 32, 15), describe=named), scale=2, report="report.html")
    page = show()
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    gain = page.locator(".facts tr:last-child td").nth(1).bounding_box()
    assert gain["x"] + gain["width"] < 390 and gain["height"] < 40

    touches, box = page.context.new_cdp_session(page), page.locator(".stage").bounding_box()
    x, y = box["x"] + 100, box["y"] + 100

    def gesture(*steps):
        for kind, points in zip(["touchStart"] + ["touchMove"] * len(steps), steps, strict=False):
            points = [{"x": x + right, "y": y + down} for right, down in points]
            touches.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        touches.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    gesture(*[[(-half, 0), (half, 0)] for half in (20, 40, 60)])
    zoomed = page.locator("img.right").bounding_box()
    assert zoomed["width"] == pytest.approx(3 * box["width"], abs=2)
    assert (x - zoomed["x"], y - zoomed["y"]) == pytest.approx((300, 300), abs=2)
    gesture(*[[(-half, 0), (half, 0)] for half in (60, 30, 15)])
    gesture(*[[(0, down)] for down in (100, 50, 0, -50)])
    page.wait_for_function("() => scrollY > 50", timeout=5000)
