"""GPUs and Windows, as far as a simulation on a CPU can show them."""

import os
from contextlib import ExitStack, contextmanager
from pathlib import Path

import filelock
import pytest
import torch
from helpers import imagery, refusal, write

import msan
from msan.model import choose_device, using
from msan.model.device import _has_native_bfloat16
from msan.training.process_group import process_group, training_device


@pytest.fixture
def two_cards(monkeypatch):
    """Of which only the second has bfloat16."""
    current = [0]

    @contextmanager
    def selected(device):
        current.append(device.index)
        yield
        current.pop()

    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda check_available: torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "device", selected)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: current[-1] == 1)
    monkeypatch.setattr("msan.model.device._tried", lambda device: device)
    monkeypatch.setattr("msan.model.device._has_native_bfloat16", _has_native_bfloat16)


def under_torchrun(monkeypatch, rank, processes):
    variables = {"TORCHELASTIC_RUN_ID": 1, "WORLD_SIZE": processes, "LOCAL_WORLD_SIZE": processes, "LOCAL_RANK": rank}
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))


def test_a_card_that_cannot_compute_is_passed_over_unless_it_is_named(monkeypatch, caplog):
    # Like a card that is too old for the build, this device allocates tensors and gives no results.
    assert "Try cpu" in refusal("upscale", write("in.tif", imagery()), "-o", "out.tif", "--device", "meta")
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda check_available: torch.device("meta"))
    assert choose_device(None)[0].type == "cpu"
    assert "Cannot use device 'meta'" in caplog.text


def test_bfloat16_depends_on_the_chosen_card(two_cards):
    assert [choose_device(name)[1] for name in ("cuda:0", "cuda:1")] == [torch.float32, torch.bfloat16]


def test_workers_take_the_cards_in_turn_unless_one_is_named(two_cards):
    for name, cards in [(None, [0, 1, 0]), ("cuda", [0, 1, 0]), ("cuda:1", [1, 1, 1])]:
        assert [choose_device(name, rank=rank)[0].index for rank in range(3)] == cards


def test_tf32_is_off_until_the_last_tile_is_done(two_cards):
    settings, first, second = torch.backends.cudnn.conv, ExitStack(), ExitStack()
    assert settings.fp32_precision == "tf32"
    for tile in (first, second):
        tile.enter_context(using(torch.device("cuda:0")))
    first.close()
    assert settings.fp32_precision == "ieee"
    second.close()
    assert settings.fp32_precision == "tf32"
    assert torch.backends.cudnn.allow_tf32  # which raises if the settings no longer agree


@pytest.mark.parametrize(("rank", "processes", "card", "backend"), [(1, 2, 1, "nccl"), (2, 3, 0, "gloo")])
def test_more_processes_than_cards_share_them(two_cards, monkeypatch, rank, processes, card, backend):
    under_torchrun(monkeypatch, rank, processes)
    started = []
    monkeypatch.setattr(torch.distributed, "init_process_group", started.append)
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: True)
    for name in ("get_rank", "get_world_size", "destroy_process_group"):
        monkeypatch.setattr(torch.distributed, name, int)
    with process_group(training_device(None, "auto")[0]) as group:
        assert (group.device, started) == (torch.device("cuda", card), [backend])


def test_several_processes_leave_apples_gpu_alone(monkeypatch):
    monkeypatch.setattr("msan.model.device._tried", lambda device: device)
    assert training_device("mps", "auto")[0].type == "mps"
    under_torchrun(monkeypatch, 0, 2)
    assert training_device("mps", "auto")[0].type == "cpu"


def test_apples_lack_of_memory_is_told_from_its_other_errors():
    with pytest.raises(msan.MsanError, match="lower batch"), process_group(torch.device("mps")):
        raise RuntimeError("MPS backend out of memory (MPS allocated: 9.02 GB, other allocations: 1.1 MB)")
    with pytest.raises(RuntimeError, match="shapes") as raised, using(torch.device("mps")):
        raise RuntimeError("shapes do not match")
    assert not isinstance(raised.value, torch.OutOfMemoryError)


@pytest.mark.parametrize("name", ["out.tif", "out.vrt"])
def test_no_working_folder_is_left_where_a_held_lock_cannot_be_deleted(monkeypatch, name):
    unlink = os.unlink

    class LockAsOnWindows(filelock.FileLock):
        def _release(self):
            super()._release()
            if os.path.lexists(self.lock_file):
                unlink(self.lock_file)

    def unlink_as_on_windows(path, **options):
        if Path(path).name == ".lock":
            raise PermissionError("The file is being used by another process")
        unlink(path, **options)

    monkeypatch.setattr("msan.files.FileLock", LockAsOnWindows)
    monkeypatch.setattr(os, "unlink", unlink_as_on_windows)
    msan.upscale(write("in.tif", imagery()), name, scale=2)
    assert Path(name).exists() and not list(Path().rglob(".*"))
