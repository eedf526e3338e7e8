"""What users stored with msan 0.1 still opens. That release wrote every file in `release_0_1/`."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import files, read, upscale

import msan

EXACT = {"precision": "float32", "scale": 2}
TRAINING = {"steps": 8, "config": {"size": [1, 1, 16], "patch": 16, "batch": 2}, "blur": 0.3, "bands": [3, 2, 1]}


@pytest.fixture(autouse=True)
def stored(in_own_folder):
    shutil.copytree(Path(__file__).with_name("release_0_1"), ".", dirs_exist_ok=True)


def assert_same_counts(path, expected):
    """Another processor may round a few pixels the other way."""
    difference = np.abs(read(path).astype(int) - read(expected))
    assert difference.max() <= 1 and difference.mean() < 0.01


def test_a_consistent_model_and_an_edited_calibration_give_what_they_gave():
    options = {"model": "consistent.safetensors", "calibration": "calibration.json", "uncertainty": "ours.tif"}
    assert_same_counts(upscale("small.tif", **options, **EXACT), "consistent.tif")
    np.testing.assert_allclose(read("ours.tif"), read("uncertainty.tif"), rtol=1e-3)


def test_a_published_model_gives_what_it_gave():
    assert_same_counts(upscale("small.tif", model="published.safetensors", **EXACT), "published.tif")


def test_an_interrupted_run_resumes_with_its_own_command_only(caplog):
    Path("m.run").mkdir()
    Path("checkpoint.pt").rename("m.run/checkpoint.pt")
    with pytest.raises(msan.MsanError, match="unfinished run"):
        msan.train("scene.tif", "m", seed=1, **TRAINING, **EXACT)
    with caplog.at_level("INFO", "msan"):
        msan.train("scene.tif", "m", **TRAINING, **EXACT)
    assert "Resuming from step 4" in caplog.text
    ours, theirs = (msan.load_model(name).state_dict() for name in ("m", "resumed.safetensors"))
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=0)


def test_a_vrt_is_a_source_and_owns_its_parts():
    assert msan.evaluate("parted.vrt", reference="consistent.tif", scale=2).mean["result"].psnr > 70
    before, parts = read("parted.vrt"), set(files("parted.vrt.parts"))
    Path("parted.vrt").rename("kept.vrt")
    msan.upscale("small.tif", "parted.vrt", **EXACT)
    np.testing.assert_array_equal(read("kept.vrt"), before)

    Path("kept.vrt").replace("parted.vrt")
    msan.upscale("small.tif", "parted.vrt", overwrite=True, **EXACT)
    assert not parts & set(files("parted.vrt.parts"))
