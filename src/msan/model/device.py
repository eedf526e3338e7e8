"""Where a model runs, and at what precision."""

from typing import Literal

import torch

from msan.errors import MsanError

Precision = Literal["auto", "float32", "bfloat16"]


def choose_device(name: str | None, precision: Precision = "auto") -> tuple[torch.device, torch.dtype]:
    """The named device or the best one present, with bfloat16 where that is native."""
    if name in (None, "auto"):
        device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    else:
        try:
            device = torch.zeros(1, device=name).device
        except (RuntimeError, AssertionError, ImportError) as error:
            reason = str(error).splitlines()[0].split(". ")[0]
            raise MsanError(f"Cannot use device {name!r}: {reason}. Try cpu, cuda, cuda:1 or mps.") from error
    if precision not in ("auto", "float32", "bfloat16"):
        raise MsanError(f"--precision is auto, float32 or bfloat16, not {precision!r}.")
    halved = precision == "bfloat16" or (precision == "auto" and _has_native_bfloat16(device))
    return device, torch.bfloat16 if halved else torch.float32


def _has_native_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(features.get("avx512_bf16") or features.get("amx_bf16"))
