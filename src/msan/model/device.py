"""Where a model runs, at what precision, and the care that each kind of GPU needs."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch
import torch.nn.functional as F

from msan.errors import MsanError

log = logging.getLogger(__name__)

Precision = Literal["auto", "float32", "bfloat16"]

CPU = torch.device("cpu")

_mps_turn = threading.RLock()


def choose_device(
    name: str | None, precision: Precision = "auto", rank: int | None = None
) -> tuple[torch.device, torch.dtype]:
    """The named device or the best one that works, with bfloat16 where that is native.

    `rank` numbers the processes that share a machine. Unless a card is named, they take its cards in turn.
    """
    if precision not in ("auto", "float32", "bfloat16"):
        raise MsanError(f"--precision is auto, float32 or bfloat16, not {precision!r}.")
    is_named = name not in (None, "auto")
    wanted = str(name if is_named else torch.accelerator.current_accelerator(check_available=True) or CPU)
    if wanted == "cuda" and rank is not None and (count := torch.cuda.device_count()):
        wanted = f"cuda:{rank % count}"
    try:
        device = _tried(torch.device(wanted))
    except (RuntimeError, AssertionError, ImportError) as error:
        problem = f"Cannot use device {wanted!r}: {str(error).splitlines()[0].split('. ')[0]}."
        if is_named:
            raise MsanError(f"{problem} Try cpu, cuda, cuda:1 or mps.") from error
        log.warning("%s The CPU does the work. Another build of PyTorch may support this GPU.", problem)
        device = CPU
    halved = precision == "bfloat16" or (precision == "auto" and _has_native_bfloat16(device))
    return device, torch.bfloat16 if halved else torch.float32


def choose_for_inference(
    name: str | None, precision: Precision, rank: int | None = None
) -> tuple[torch.device, torch.dtype, bool]:
    """As `choose_device`, and whether int8 may stand in for that precision."""
    device, dtype = choose_device(name, precision, rank)
    return device, dtype, precision == "auto" and device == CPU and _has_native_int8()


@contextmanager
def using(device: torch.device) -> Iterator[None]:
    """Around all work on a device. If its memory runs out, that is a `torch.OutOfMemoryError` on any kind."""
    if device.type == "cuda":
        with torch.cuda.device(device), _exact_convolutions:
            yield
    elif device.type == "mps":
        with _mps_turn:  # Metal aborts the process if two threads use it at once
            try:
                yield
            except RuntimeError as error:
                if "out of memory" not in str(error):
                    raise
                raise torch.OutOfMemoryError(str(error)) from error
    else:
        yield


class _ExactConvolutions:
    """By default cuDNN rounds float32 to TF32, whose 10 bits would put steps into the sensor's filters.

    The setting is the whole process's, so the first thread to need it sets it, and the last restores it.
    """

    def __init__(self) -> None:
        self._lock, self._users, self._callers_setting = threading.Lock(), 0, ""
        self._settings = torch.backends.cudnn.conv  # type: ignore[attr-defined]

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._callers_setting, self._settings.fp32_precision = self._settings.fp32_precision, "ieee"
            self._users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._settings.fp32_precision = self._callers_setting


_exact_convolutions = _ExactConvolutions()


def _tried(device: torch.device) -> torch.device:
    """A card that this build of PyTorch has no kernels for counts as available, and fails only once it computes."""
    if device.type == "cpu":
        return CPU
    with using(device):
        pixel = torch.ones(1, 1, 1, 1, device=device)
        F.conv2d(pixel, pixel).item()
    return pixel.device


def _has_native_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        with using(device):  # PyTorch answers for the current card
            return torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def _has_native_int8() -> bool:
    """Without VNNI, oneDNN sums bytes in 16 bits, which overflow."""
    features = torch.cpu.get_capabilities()
    return bool(features.get("avx512_vnni") or features.get("avx_vnni"))
