"""The processes that `torchrun` starts to train one model. Without it, a group of one."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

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


@contextmanager
def process_group(device: torch.device) -> Iterator[ProcessGroup]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or not distributed.is_torchelastic_launched():
        yield ProcessGroup(device)
        return
    if device.type == "cuda":
        torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
    distributed.init_process_group(distributed.get_default_backend_for_device(device))
    try:
        yield ProcessGroup(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
