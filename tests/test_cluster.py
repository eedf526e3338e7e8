"""Parts, a real scheduler with two worker processes on loopback, and training in two processes."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import dask.array as da
import numpy as np
import pytest
import rasterio
import torch
from affine import Affine
from distributed import Client, LocalCluster
from helpers import PLACE, files, imagery, interrupt_at, read, refusal, run, upscale, validity, write
from rasterio.control import GroundControlPoint

import msan
from msan.inference.worker import worker_rank
from msan.metrics.vgg import VGG16
from msan.training.checkpoint import State

EXACT = {"precision": "float32", "scale": 2, "tile": 16}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path_factory.mktemp("dask")}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def assert_same(path, expected):
    np.testing.assert_allclose(read(path), read(expected), rtol=2e-4)
    np.testing.assert_array_equal(validity(path), validity(expected))
    with rasterio.open(path) as ours, rasterio.open(expected) as theirs:
        for name in ("transform", "crs", "dtypes", "nodata", "descriptions", "colorinterp", "scales"):
            assert str(getattr(ours, name)) == str(getattr(theirs, name))
        assert [p.row for p in ours.gcps[0]] == [p.row for p in theirs.gcps[0]]
        assert (ours.tags()["MSAN_MODEL"], ours.tags(1)) == (theirs.tags()["MSAN_MODEL"], theirs.tags(1))


def holed(kind):
    values, shown = imagery(70, 100, 2, "float32" if kind == "NaN" else "uint16"), np.indices((70, 100)).sum(0) > 30
    describe = {"descriptions": ["<red> & é", "nir"], "scales": [0.1, 2]}
    if kind == "mask":
        gcps = [GroundControlPoint(row, column, column, -row) for row, column in [(0, 0), (10, 0), (5, 20)]]
        return write("in.tif", values, shown, describe, transform=None, gcps=gcps)
    values[0, ~shown] = np.nan if kind == "NaN" else 7
    return write("in.tif", values, describe=describe, nodata=None if kind == "NaN" else 7)


@pytest.mark.parametrize("kind", ["mask", "nodata", "NaN"])
@pytest.mark.parametrize("name", ["big.tif", "big.vrt"])
def test_a_cluster_gives_the_local_result(client, kind, name):
    expected = upscale(holed(kind), uncertainty="error.tif", **EXACT)
    msan.upscale("in.tif", name, scheduler=client, uncertainty=f"error_{name}", **EXACT)
    assert_same(name, expected)
    np.testing.assert_allclose(read(f"error_{name}"), read("error.tif"), rtol=1e-2)
    assert len(files()) == (5 if name == "big.tif" else 13)


def test_a_killed_worker_costs_only_time(client):
    expected = upscale(write("in.tif", imagery(130, 260, 1)), **EXACT)
    victims = list(client.run(os.getpid).values())[:1]

    def kill_one(progress):
        if progress.fraction > 0.2 and victims:
            os.kill(victims.pop(), signal.SIGKILL)

    msan.upscale("in.tif", "big.tif", scheduler=client, progress=kill_one, **EXACT)
    assert not victims
    assert_same("big.tif", expected)
    assert files() == ["big.tif", "in.tif", "out.tif"]


def test_many_rasters_by_address_with_one_that_fails(client):
    for n in range(6):
        write(f"data/{n}.tif", imagery(20, 20 + n))
    Path("out/.3.tif.partial").parent.mkdir()
    Path("out/.3.tif.partial").write_text("in the way")
    arguments = "upscale", "data", "-o", "out", "--precision", "float32", "--scheduler", client.scheduler.address
    first = run(*arguments)
    assert first.exit_code == 1 and "1 of 6" in first.stderr and "Cannot write" in first.stderr
    Path("out/.3.tif.partial").unlink()
    assert run(*arguments).stdout == f"{Path.cwd() / 'out/3.tif'}\n"
    assert_same("out/5.tif", upscale("data/5.tif"))


def test_a_lazy_array_runs_on_the_cluster(client):
    values = imagery(100, 100)
    lazy = msan.upscale(da.from_array(values, 50), **EXACT | {"tile": 50})
    np.testing.assert_allclose(client.compute(lazy).result(), msan.upscale(values, scale=2), atol=1)


@pytest.mark.parametrize("where", ["here", "cluster"])
def test_a_rerun_does_only_the_missing_parts_of_the_same_job(client, where):
    options = EXACT | {"scheduler": client if where == "cluster" else None}
    with pytest.raises(KeyboardInterrupt):
        msan.upscale(write("in.tif", imagery(70, 100, 1)), "big.vrt", progress=interrupt_at(0.5), **EXACT)
    written = {part.name: part.stat().st_mtime_ns for part in Path().glob(".big.vrt.parts/*/*.tif")}
    msan.upscale("in.tif", "big.vrt", **options)
    parts = list(Path().glob("big.vrt.parts/*/*.tif"))
    assert written and written.items() < {part.name: part.stat().st_mtime_ns for part in parts}.items()

    msan.upscale(write("in.tif", imagery(70, 100, 1)[:, ::-1]), "big.vrt", overwrite=True, **options)
    assert not any(part.exists() for part in parts)
    Path("moved").mkdir()
    for name in ("big.vrt", "big.vrt.parts"):
        Path(name).rename(Path("moved", name))
    assert_same("moved/big.vrt", upscale("in.tif", **EXACT))


def test_a_cluster_run_locks_its_vrt_until_it_is_joined(client):
    def intrude(progress):
        assert "Another run" in refusal("upscale", "in.tif", "-o", "big.vrt", "--overwrite")

    msan.upscale(write("in.tif", imagery(70, 100, 1)), "big.vrt", scheduler=client, progress=intrude, **EXACT)
    assert_same("big.vrt", upscale("in.tif", **EXACT))


def test_what_a_mosaics_tile_sends_to_a_worker_does_not_grow_with_the_mosaic(client, monkeypatch):
    sizes, submit = [], client.submit

    def first_job_only(function, *arguments, **options):
        if function is bytes:
            sizes.append(len(arguments[0]))
            raise KeyboardInterrupt
        return submit(function, *arguments, **options)

    monkeypatch.setattr(client, "submit", first_job_only)
    for count in (8, 200):
        for n in range(count):
            write(f"tiles/{n}.tif", imagery(16, 16, 1), transform=PLACE["transform"] @ Affine.translation(16 * n, 0))
        with pytest.raises(KeyboardInterrupt):
            msan.upscale("tiles", "out", mosaic=True, blur=0, scheduler=client)
    assert sizes[1] - sizes[0] < 500  # bytes; one more tile takes about as many


def test_a_mosaic_on_a_cluster_gives_the_local_result(client):
    for n, values in enumerate(np.split(imagery(30, 240, 1), 6, axis=2)):
        write(f"tiles/{n}.tif", values, transform=PLACE["transform"] @ Affine.translation(40 * n, 0))
    for folder, scheduler in [("here", None), ("there", client)]:
        msan.upscale("tiles", folder, mosaic=True, scale=2, precision="float32", scheduler=scheduler)
    for name in files("here"):
        assert_same(f"there/{name}", f"here/{name}")


def test_the_workers_of_a_machine_get_different_cards(client):
    def rank_beside_two_cards():
        with mock.patch("torch.cuda.device_count", return_value=2):
            return worker_rank()

    ranks = [client.submit(rank_beside_two_cards, workers=worker, pure=False) for worker in client.nthreads()]
    assert sorted(client.gather(ranks)) == [0, 1]
    assert rank_beside_two_cards() is None


def test_a_scheduler_that_is_not_there_gets_one_message(monkeypatch):
    assert "Cannot reach" in refusal(
        "upscale", write("in.tif", imagery()), "-o", "out.tif", "--scheduler", "no://127.0.0.1:1"
    )
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert 'pip install ".[dask]"' in refusal("upscale", "in.tif", "-o", "out.tif", "--scheduler", "127.0.0.1:1")


def test_two_processes_train_every_stage_and_resume(vgg):
    write("scene.tif", imagery(196, 256))
    Path("c.toml").write_text(f'patch = 16\nbatch = 2\nvgg = {{ weights = "{VGG16}", deep = "conv2_2" }}')
    arguments = ["train", "scene.tif", "--recipe", "paper", "--size", "tiny", "--references", "scene.tif"]
    arguments += ["--config", "c.toml", "--steps", "12", "--precision", "float32", "-o"]

    def torchrun(output):
        launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
        command = [*launcher, "--nproc-per-node=2", "-m", "msan", *arguments, output]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def finished(process):
        output, errors = process.communicate()
        assert process.returncode == 0, errors
        assert output.count("in 12 steps") == 1
        return errors

    broken = torchrun("broken")
    while not (Path("broken.run/checkpoint.pt").exists() and State.load(Path("broken.run/checkpoint.pt")).stage == 2):
        assert broken.poll() is None, broken.stderr.read()
        time.sleep(0.02)
    broken.terminate()
    broken.communicate()
    assert "Resuming from step 8" in finished(torchrun("broken"))
    finished(torchrun("unbroken"))
    run(*arguments, "alone")
    broken, unbroken, alone = (msan.load_model(name).state_dict() for name in ("broken", "unbroken", "alone"))
    torch.testing.assert_close(broken, unbroken, atol=0, rtol=0)
    # The leader draws the same patches as a lone process, so the other's gradients are what differs.
    assert not torch.allclose(unbroken["generator.fuse.weight"], alone["generator.fuse.weight"], atol=1e-4)
