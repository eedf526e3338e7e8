"""What users stored with msan 0.1 still opens. That release wrote every file in `release_0_1/`."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import degraded, files, gain, imagery, read, resized, rms, upscale, upscaled, write

import msan
from msan.sensor import AVERAGING

EXACT = {"precision": "float32", "scale": 2}
TRAINING = {"steps": 8, "config": {"size": [1, 1, 16], "patch": 16, "batch": 2}, "blur": 0.3, "bands": [3, 2, 1]}


@pytest.fixture(autouse=True)
def stored(in_own_folder):
    shutil.copytree(Path(__file__).with_name("release_0_1"), ".", dirs_exist_ok=True)


def assert_nearly_the_same(path, expected, share):
    """Within a share of what the model added to bicubic. Results are now held within local limits."""
    assert rms(read(path) - read(expected).astype(float)) < share * rms(read(expected) - resized(read("small.tif"), 2))


def test_a_consistent_model_and_an_edited_calibration_give_nearly_what_they_gave():
    options = {"model": "consistent.safetensors", "calibration": "calibration.json", "uncertainty": "ours.tif"}
    assert_nearly_the_same(upscale("small.tif", **options, **EXACT), "consistent.tif", 0.5)
    assert np.nanmean(read("ours.tif")) == pytest.approx(np.nanmean(read("uncertainty.tif")), rel=0.15)


def test_a_blur_below_zero_becomes_aliasing():
    bands = msan.info("small.tif", calibration="calibration.json")["calibration"]
    assert [(band["blur"], band["aliasing"]) for band in bands] == [(0.3, 0), (0, 0), (0, AVERAGING), (0.5, 0)]


def test_a_published_model_gives_nearly_what_it_gave():
    assert_nearly_the_same(upscale("small.tif", model="published.safetensors", **EXACT), "published.tif", 0.3)


@pytest.mark.parametrize("blur", [0, 0.4])
def test_the_model_that_came_with_it_still_does_well_and_can_be_adapted(blur):
    truth = imagery(192, 240, dtype="float32")
    coarse = degraded(truth, 4, blur)
    ours, theirs = (gain(upscaled(coarse, model=m, blur=blur), coarse, truth) for m in (None, "faithful.safetensors"))
    assert theirs > max(0.8, ours - 0.3)
    trained = msan.train(write("truth.tif", truth), "m", model="faithful.safetensors", steps=1, config={"batch": 1})
    assert trained.gain > 0.5 and msan.load_model("m").bands == 3


def test_an_interrupted_run_from_the_bundled_model_resumes(caplog):
    Path("m.run").mkdir()
    Path("adapting.pt").rename("m.run/checkpoint.pt")
    with caplog.at_level("INFO", "msan"):
        trained = msan.train("scene.tif", "m", steps=40, config={"patch": 16, "batch": 2}, **EXACT)
    assert "Resuming from step 39" in caplog.text and trained.steps == 40
    ours, theirs = (msan.load_model(name).state_dict() for name in ("m", "faithful.safetensors"))
    torch.testing.assert_close(ours["generator.fuse.weight"], theirs["generator.fuse.weight"], atol=0.02, rtol=0)


def test_it_is_finished_with_the_defaults_that_it_began_with():
    Path("m.run").mkdir()
    Path("adapting.pt").rename("m.run/checkpoint.pt")
    for name, steps in [("m", 40), ("new", 1)]:
        msan.train("scene.tif", name, steps=steps, config={"patch": 16, "batch": 2}, **EXACT)
    old, new = (msan.load_model(name).card.provenance["settings"]["stages"]["content"] for name in ("m", "new"))
    assert old["adaptation"] == 0.1 != new["adaptation"]


def test_a_run_of_the_papers_recipe_resumes_with_its_own_loss_weights(caplog):
    Path("m.run").mkdir()
    Path("published.pt").rename("m.run/checkpoint.pt")
    config = TRAINING["config"] | {"stages": {"perceptual": {"skip": True}, "adversarial": {"skip": True}}}
    with caplog.at_level("INFO", "msan"):
        msan.train("scene.tif", "m", recipe="paper", steps=8, config=config, **EXACT)
    assert "Resuming from step 5" in caplog.text
    assert msan.load_model("m").card.provenance["settings"]["stages"]["adversarial"]["losses"]["pdc"] == 0.005


def test_an_interrupted_run_resumes_with_its_own_command_only(caplog):
    Path("m.run").mkdir()
    Path("checkpoint.pt").rename("m.run/checkpoint.pt")
    with pytest.raises(msan.MsanError, match="unfinished run"):
        msan.train("scene.tif", "m", seed=1, **TRAINING, **EXACT)
    with caplog.at_level("INFO", "msan"):
        msan.train("scene.tif", "m", **TRAINING, **EXACT)
    assert "Resuming from step 4" in caplog.text
    ours, theirs = (msan.load_model(name).state_dict() for name in ("m", "resumed.safetensors"))
    torch.testing.assert_close(ours, theirs, atol=0.01, rtol=0)


def test_a_vrt_is_a_source_and_owns_its_parts():
    assert msan.evaluate("parted.vrt", reference="consistent.tif", scale=2).mean["result"].psnr > 70
    before, parts = read("parted.vrt"), set(files("parted.vrt.parts"))
    Path("parted.vrt").rename("kept.vrt")
    msan.upscale("small.tif", "parted.vrt", **EXACT)
    np.testing.assert_array_equal(read("kept.vrt"), before)

    Path("kept.vrt").replace("parted.vrt")
    msan.upscale("small.tif", "parted.vrt", overwrite=True, **EXACT)
    assert not parts & set(files("parted.vrt.parts"))
