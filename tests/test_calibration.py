"""A saved calibration cannot mislead, and an output says what was applied."""

import json
from pathlib import Path

import numpy as np
import pytest
import rasterio
from affine import Affine
from helpers import PLACE, imagery, read, refusal, repeated, resized, rms, run, upscale, upscaled, write

import msan


def saved(values, *options):
    return json.loads(run("info", write("measured.tif", values), "--json", *options).stdout)


def file_of(content):
    Path("c.json").write_text(content if isinstance(content, str) else json.dumps(content))
    return "c.json"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"blur":', '"blurr":', "calibration.0.blurr: unknown key"),
        ('"grid":', '"strength": 0.5, "grid":', "strength: unknown key"),
        ('"role":', '"sigma": 0.5, "role":', "bands.0.sigma: unknown key"),
        ('"blur":', '"blur": 0.5, "blur":', "'blur' stands twice"),
    ],
)
def test_an_unknown_or_repeated_key_is_refused_by_name(old, new, cause):
    path = file_of(json.dumps(saved(imagery(bands=1))).replace(old, new))
    assert cause in refusal("upscale", "measured.tif", "-o", "out.tif", "--calibration", path)


def test_each_setting_stands_once():
    text = json.dumps(saved(imagery(bands=1)))
    assert [text.count(f'"{key}":') for key in ("blur", "noise", "strength", "mtf_at_nyquist")] == [1, 1, 1, 0]


def test_editing_a_readout_in_a_file_saved_from_python_does_not_pass_in_silence(caplog):
    facts = msan.info(write("in.tif", imagery()))
    upscale("in.tif", calibration=file_of(facts))
    assert "counts" not in caplog.text
    facts["bands"][1]["blur"] = 0.9
    upscale("in.tif", calibration=file_of(facts))
    assert "only the `calibration` list counts, and not bands.1.blur" in caplog.text


@pytest.mark.parametrize(
    ("measured", "used"),
    [((1, "uint16"), (1e-4, "float32")), ((1e-4, "float32"), (1, "float32")), ((1 / 64, "uint8"), (1, "uint16"))],
)
def test_a_calibration_in_other_units_is_adapted(caplog, measured, used):
    truth = imagery(192, 240, dtype="float32")
    measured, values = ((resized(truth, 1 / 4) * factor).astype(dtype) for factor, dtype in (measured, used))
    ours = upscaled(values, calibration=file_of(saved(measured)))
    assert "other units than band 1, 2, 3" in caplog.text
    assert rms(ours - truth * used[0]) < 1.03 * rms(upscaled(values) - truth * used[0])


def test_darker_ground_in_the_same_units_keeps_the_calibration(caplog):
    path = file_of(content := saved(imagery()))
    assert msan.info(write("dark.tif", imagery() // 12), calibration=path)["calibration"] == content["calibration"]
    assert "units" not in caplog.text


def test_a_given_blur_is_saved_as_it_would_be_applied():
    path = file_of(saved(imagery(), "--blur", 0.6))
    np.testing.assert_array_equal(
        upscaled(imagery(), scale=2, calibration=path), upscaled(imagery(), scale=2, blur=0.6)
    )


def test_the_blur_tag_is_the_value_applied_to_a_coarse_band_too():
    sources = [
        write("fine.tif", imagery(80, 80, 1, "float32")),
        write("coarse.tif", imagery(40, 40, 1, "float32"), transform=PLACE["transform"] @ Affine.scale(2)),
    ]
    content = json.loads(run("info", *sources, "--stack", "--json").stdout)
    for band in content["calibration"]:
        band |= {"blur": 0.6, "aliasing": 0, "sharpening": 0}
    options = {"stack": True, "scale": 2, "calibration": file_of(content)}
    with rasterio.open(upscale(sources, **options)) as result:
        values, tags = result.read(), [float(result.tags(band)["MSAN_BLUR"]) for band in (1, 2)]
    assert tags[0] != tags[1]
    for band, blur in enumerate(tags):
        np.testing.assert_allclose(read(upscale(sources, blur=blur, **options))[band], values[band], rtol=1e-3)


def test_decisions_name_the_bands_and_say_what_to_do():
    blocky = repeated(imagery(32, 32, 2), 3)
    named = msan.info(write("named.tif", blocky, describe={"descriptions": ["B05", "B11"]}))["decisions"]
    assert any(line.startswith("bands B05, B11: ") and "Start from the original" in line for line in named)
    (small,) = msan.info(write("small.tif", imagery(8, 8, 1)))["decisions"]
    assert small.startswith("band 1: ") and "plain bicubic" in small and "larger area" in small
