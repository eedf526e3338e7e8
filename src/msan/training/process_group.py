"""The processes that `torchrun` starts to train one model. Without it, a group of one."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from msan.errors import MsanError
from msan.model import Precision, choose_device, using

log = logging.getLogger(__name__)

Value = TypeVar("Value")


@dataclass(frozen=True)
class ProcessGroup:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_leader(self) -> bool:
        """Only the leader touches the run's files."""
        return self.rank == 0

    def broadcast(self, value: Value) -> Value:
        """The leader's value, so that all take the same branch."""
        shared = [value]
        if self.size > 1:
            distributed.broadcast_object_list(shared)
        return value if self.is_leader else shared[0]

    def mean(self, losses: dict[str, Tensor]) -> dict[str, float]:
        values = torch.stack(list(losses.values())).detach()
        if self.size > 1:
            distributed.all_reduce(values)
        return dict(zip(losses, (values / self.size).tolist(), strict=True))

    def data_parallel(self, network: nn.Module, losses: Callable[..., dict[str, Tensor]]) -> nn.Module:
        """`losses`, with the gradients that they give `network` averaged over the processes."""
        objective = _Objective(network, losses)
        return DistributedDataParallel(objective, find_unused_parameters=True) if self.size > 1 else objective


class _Objective(nn.Module):
    """DDP expects one forward pass for each backward one, and a step calls its networks several times."""

    def __init__(self, network: nn.Module, losses: Callable[..., dict[str, Tensor]]) -> None:
        super().__init__()
        self.network, self._losses = network, losses

    def forward(self, *arguments: Any) -> dict[str, Tensor]:
        return self._losses(*arguments)


def training_device(name: str | None, precision: Precision) -> tuple[torch.device, torch.dtype]:
    """Under `torchrun`, a machine's processes take its GPUs in turn, whichever one is named."""
    if not _is_one_of_several():
        return choose_device(name, precision)
    device, dtype = choose_device(name and name.partition(":")[0], precision, int(os.environ["LOCAL_RANK"]))
    if device.type != "mps":
        return device, dtype
    log.warning("Several processes cannot train on Apple's GPU, so they use the CPU. Without torchrun, one can.")
    return choose_device("cpu", precision)


@contextmanager
def process_group(device: torch.device) -> Iterator[ProcessGroup]:
    try:
        with using(device), _joined(device) if _is_one_of_several() else nullcontext(ProcessGroup(device)) as group:
            yield group
    except torch.OutOfMemoryError as error:
        raise MsanError("The GPU ran out of memory. In --config, set save_memory or lower batch.") from error


@contextmanager
def _joined(device: torch.device) -> Iterator[ProcessGroup]:
    distributed.init_process_group(_backend(device))
    try:
        yield ProcessGroup(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()


def _backend(device: torch.device) -> str:
    """NCCL refuses two processes on one card, and Windows lacks it. Gloo is slower, and does neither."""
    has_own_cards = int(os.environ["LOCAL_WORLD_SIZE"]) <= torch.cuda.device_count()
    if device.type == "cuda" and not (has_own_cards and distributed.is_nccl_available()):
        return "gloo"
    return distributed.get_default_backend_for_device(device)


def _is_one_of_several() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1 and distributed.is_torchelastic_launched()
