import os

import pytest
import torch
from hypothesis import HealthCheck, settings

from msan import MsanError
from msan.metrics.vgg import VGG, VGG16

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def in_float32(monkeypatch):
    """Tolerances assume it, whatever this machine could do. The tests of other precisions ask for them."""
    monkeypatch.setattr("msan.model.device._has_native_bfloat16", lambda device: False)
    monkeypatch.setattr("msan.model.device._has_native_int8", lambda: False)


@pytest.fixture(scope="session")
def vgg():
    """Real weights, fetched once."""
    try:
        return VGG(VGG16)
    except MsanError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.fixture(autouse=True, scope="session")
def one_thread():
    torch.set_num_threads(1)
