import json
import random
import re
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import files, imagery, read, refusal, resized, rms, run, start, upscale, upscaled, write
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from test_model import Trap

import msan
from msan.metrics.vgg import VGG16
from msan.raster import session
from msan.training import losses
from msan.training.checkpoint import State
from msan.training.imagery import Imagery
from msan.training.recipe import load_recipe

QUICK = {"size": "tiny", "patch": 32, "batch": 4}
PAPER = {"size": "tiny", "patch": 16, "batch": 2, "vgg": {"weights": VGG16, "deep": "conv3_1"}}
SHARP = {"patch": 32, "batch": 2, "vgg": {"layers": ["conv2_2"]}, "stages": {"content": {"patch": 32, "batch": 2}}}


@pytest.fixture
def scene():
    return write("scene.tif", imagery(196, 256))


def weights(path):
    return msan.load_model(path).state_dict()


def test_it_learns_from_coarse_imagery_alone_and_logs_its_way():
    truth = imagery(192, 256, dtype="float32")
    coarse = resized(truth, 1 / 2)
    options = {"scale": 2, "blur": 0, "config": QUICK}
    statuses = []
    trained = msan.train(write("coarse.tif", coarse), "m", steps=150, progress=statuses.append, **options)
    msan.train("coarse.tif", "barely", steps=1, **options)
    learnt, barely = (rms(upscaled(coarse, model=model, blur=0) - truth) for model in ("m", "barely"))
    assert learnt < 0.98 * barely < rms(resized(coarse, 2) - truth)
    assert trained.gain > trained.first_gain
    assert "dB over bicubic" in statuses[-1].status

    log = EventAccumulator(str(trained.folder)).Reload()
    assert {"loss/exemplar", "loss/equivariance", "validation/gain_db"} <= set(log.Tags()["scalars"])
    assert log.Tags()["images"] == ["validation/bicubic_result_reference"]


def test_it_starts_from_the_bundled_model_and_never_ends_worse(scene):
    ruinous = {"patch": 32, "batch": 2, "stages": {"content": {"rate": 3.0}}}
    trained = msan.train(scene, "m", steps=10, config=ruinous)
    assert trained.gain == trained.first_gain > 0.3
    assert torch.equal(weights("m")["generator.fuse.weight"], weights(None)["generator.fuse.weight"])


def test_the_command_stops_by_minutes_and_says_what_was_gained(scene, monkeypatch):
    msan.train(scene, "warm", steps=1)  # PyTorch loads its optimisers on first use
    monkeypatch.setattr(time, "monotonic", time.process_time)  # a clock that other work on the machine cannot skew
    started = time.monotonic()
    result = run("train", scene, "-o", "m.safetensors", "--minutes", 0.05, "--scale", 3)
    assert 3 <= time.monotonic() - started < 6
    assert "dB over bicubic on the imagery kept aside" in result.stdout
    assert read(upscale(scene, model="m.safetensors", bands=[1], bounds=(5e5, 3_999_900, 500_100, 4e6))).shape == (
        1,
        30,
        30,
    )
    assert "--overwrite" in refusal("train", scene, "-o", "m.safetensors")


def test_imagery_kept_aside_is_never_trained_on(scene, monkeypatch):
    cells = []
    read_cell = Imagery._read_cell
    monkeypatch.setattr(Imagery, "_read_cell", lambda self, *key: cells.append(self) or read_cell(self, *key))
    msan.train(scene, "m", steps=1, config=QUICK)
    aside = {chunk.pixels.sum().item() for chunk in cells[0].kept_aside}
    with session():
        drawn = {cells[0].draw(0, number, False).pixels.sum().item() for number in range(200)}
    assert aside and len(drawn) > 3 and not aside & drawn


def test_what_gaps_hold_does_not_matter():
    values, shown = imagery(128, 128, bands=5), np.indices((128, 128)).sum(0) % 40 > 9
    for name, filler in [("a", 3), ("b", 60_000)]:
        msan.train(
            write("in.tif", np.where(shown, values, filler).astype("uint16"), mask=shown), name, steps=6, config=QUICK
        )
    torch.testing.assert_close(weights("a"), weights("b"), atol=0, rtol=0)


@pytest.mark.parametrize("values", [imagery(20, 20), imagery(10, 500), np.full((1, 200, 200), 7, "uint8")])
def test_too_little_imagery_is_refused(values):
    assert "too little valid imagery" in refusal("train", write("in.tif", values), "-o", "m")
    assert files() == ["in.tif"]


def test_a_bad_file_in_a_folder_is_left_out():
    write("data/good.tif", imagery(128, 128))
    Path("data/bad.tif").write_text("damaged")
    result = run("train", "data", "-o", "m", "--steps", 1, "--size", "tiny")
    assert result.exit_code == 0 and "bad.tif" in result.stderr


def test_the_paper_recipe_holds_the_published_settings():
    recipe = load_recipe("paper")
    assert (recipe.size, recipe.patch, recipe.batch, recipe.betas) == ((8, 16, 64), 74, 16, (0.9, 0.99))
    assert [list(stage.losses.used) for stage in recipe.active.values()] == [
        ["cc"],
        ["cc", "pcc1", "pcc2"],
        ["cc", "pcc1", "pcc2", "pdc", "total_variation"],
    ]
    for stage in recipe.active.values():
        rates = [
            stage.learning_rate * stage.learning_rate_factor(step / 200_000) for step in (0, 99_999, 100_000, 199_999)
        ]
        assert (stage.steps, stage.optimiser, rates) == (200_000, "adam", [1e-4, 1e-4, 5e-5, 5e-5])


@pytest.mark.parametrize(("recipe", "config", "steps"), [("paper", PAPER, 6), ("sharp", SHARP, 12)])
def test_a_run_interrupted_in_every_stage_ends_as_an_unbroken_one(vgg, scene, monkeypatch, recipe, config, steps):
    options = {"recipe": recipe, "config": config, "references": write("sharp.tif", imagery(130, 130)), "steps": steps}
    unbroken = msan.train(scene, "unbroken", **options)
    stages = [unbroken.folder / f"{stage}.safetensors" for stage in ("content", "perceptual", "adversarial")]
    assert len({msan.load_model(path).identity for path in stages}) == 3

    def interrupt(progress):
        if round(progress.fraction * steps) % 2:
            raise KeyboardInterrupt

    monkeypatch.setattr("msan.training.loop.SAVE_SECONDS", 0)
    for _ in range(steps // 2):
        with pytest.raises(KeyboardInterrupt):
            msan.train(scene, "broken", progress=interrupt, **options)
        assert not Path("broken").exists()
    msan.train(scene, "broken", **options)
    torch.testing.assert_close(weights("broken"), weights("unbroken"), atol=0, rtol=0)
    assert upscaled(imagery(bands=5), model="broken").shape == (5, 160, 192)


def test_train_killed_at_random_moments_resumes(scene):
    Path("quick.toml").write_text('size = "tiny"\npatch = 32\nbatch = 2\n[stages.uncertainty]\nsteps = 9_700\n')
    arguments = "train", scene, "--config", "quick.toml", "--steps", 200, "--precision", "float32", "-o"
    rng = random.Random(0)
    for awaited in ["events*", "checkpoint.pt"]:
        process = start(*arguments, "killed", env={"OMP_NUM_THREADS": "1"})
        while not list(Path("killed.run").glob(awaited)):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.01)
        time.sleep(rng.uniform(0, 0.2))
        process.kill()
        process.communicate()
        assert not Path("killed").exists()
    assert "other imagery or settings" in refusal(*arguments, "killed", "--seed", 1)
    assert re.search("Resuming from step [1-9]", run(*arguments, "killed").stderr)
    run(*arguments, "unbroken")
    torch.testing.assert_close(weights("killed"), weights("unbroken"), atol=0, rtol=0)


def test_saving_memory_changes_nothing_else(scene):
    only_content = PAPER | {"stages": {"perceptual": {"skip": True}, "adversarial": {"skip": True}}}
    for saving in (True, False):
        trained = msan.train(scene, str(saving), recipe="paper", steps=3, config=only_content | {"save_memory": saving})
    torch.testing.assert_close(weights("True"), weights("False"))
    assert [path.name for path in trained.folder.glob("*.safetensors")] == ["content.safetensors"]


@pytest.mark.parametrize("fault", ["not finite", "far worse"])
def test_a_diverging_stage_does_not_replace_good_weights(scene, monkeypatch, caplog, fault):
    sign = torch.nan if fault == "not finite" else -1
    monkeypatch.setitem(losses.LOSSES, "exemplar", lambda step: sign * losses.exemplar(step))
    stages = {
        "content": {"keep": "last", "tolerance": 1, "optimiser": "adam", "rate": 0.3},
        "uncertainty": {"skip": True},
    }
    trained = msan.train(scene, "m", steps=10, config={"patch": 32, "batch": 2, "stages": stages})
    assert "diverged" in caplog.text
    assert trained.gain > trained.first_gain - 1
    scores = msan.evaluate(scene, model="m", blur=0).mean
    assert scores["model"].psnr > scores["bicubic"].psnr - 0.5


def test_sharp_trains_on_one_float_band_without_references(vgg):
    source = write("in.tif", -imagery(128, 128, 1, "float32") / 1000)
    msan.train(source, "m", recipe="sharp", steps=10, config=SHARP, scale=2)
    result = upscaled(coarse := read(source), model="m")
    assert abs(result.mean() - coarse.mean()) < 1e-3 * np.ptp(coarse)
    assert json.loads(run("info", "m", "--json").stdout)["look"] == "sharp"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("pach = 3", "pach: unknown key"),
        ("[stages.content.losses]\nl2 = 1", "stages.content.losses.l2: unknown key"),
        ("[stages.contents]\nrate = 1", "stages.contents"),
        ("[gaussian]\nsize = 4", "must be odd"),
        ('size = "huge"', "choose among"),
        ("batch = ", "line 1"),
    ],
)
def test_a_bad_config_is_refused_by_name(scene, text, cause):
    Path("c.toml").write_text(text + "\n")
    assert cause in refusal("train", scene, "-o", "m", "--config", "c.toml")


def test_a_config_saved_on_windows_reads_like_a_clean_one():
    Path("c.toml").write_bytes(b"\xef\xbb\xbfbatch = 3\r\n[vgg]\r\nweights = 'C:\\vgg.safetensors'\r\n")
    assert load_recipe("paper", "c.toml") == load_recipe(
        "paper", {"batch": 3, "vgg": {"weights": "C:\\vgg.safetensors"}}
    )


def test_what_a_recipe_lacks_is_said_before_any_training(vgg, scene):
    def message(*options, config=""):
        Path("c.toml").write_text(config)
        return refusal("train", scene, "-o", "m", "--recipe", "paper", "--config", "c.toml", *options)

    assert "--references DIR" in message()
    assert "at least 296 x 296" in message("--references", scene)
    large = write("large.tif", imagery(300, 300))
    assert "under [vgg]" in message("--references", large, config="vgg.weights = 'missing.safetensors'")
    assert "no layer conv5_4" in message("--references", large, config=f"vgg.weights = '{VGG16}'")
    assert not Path("m.run").exists()


def test_the_faithful_recipe_needs_no_network(scene, monkeypatch):
    monkeypatch.setattr("socket.socket", None)
    assert msan.train(scene, "m", steps=2, config=QUICK).steps == 2


def test_a_checkpoint_cannot_run_code(scene):
    Path("m.run").mkdir()
    torch.save({"format": 1, "state": Trap()}, "m.run/checkpoint.pt")
    assert "not an msan checkpoint" in refusal("train", scene, "-o", "m")
    assert not Path("ran").exists()


def test_a_damaged_checkpoint_is_noticed(scene):
    State("run", kept={"weight": torch.zeros(1000)}).save(path := Path("m.run/checkpoint.pt"))
    path.write_bytes(path.read_bytes().replace(bytes(4000), b"\1" * 4000))
    assert "is damaged" in refusal("train", scene, "-o", "m")
