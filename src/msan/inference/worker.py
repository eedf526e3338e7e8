"""Which of its machine's Dask workers this process is, so that each can take a GPU of its own."""

import sys

import torch


def worker_rank() -> int | None:
    """None outside a worker, and where there are no GPUs to share out."""
    if "distributed" not in sys.modules or torch.cuda.device_count() < 2:
        return None
    from distributed import get_client, get_worker
    from distributed.comm import get_address_host

    try:
        own = get_worker().address
    except ValueError:
        return None
    neighbours = [address for address in get_client().nthreads() if get_address_host(address) == get_address_host(own)]
    return sum(address < own for address in neighbours)
