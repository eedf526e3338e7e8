"""Run tasks on this machine, with reading, computing and writing overlapped."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

Result = TypeVar("Result")

# Tiles side by side keep cores busier than threads within one tile do, but each takes its own memory.
MAX_WORKERS = 3


def run(tasks: Iterable[Callable[[], Result]], tiles: int) -> Generator[Result, None, None]:
    """Results in order. Only a few tasks are drawn ahead, so memory does not grow with their number."""
    cores = torch.get_num_threads()
    workers = min(cores, MAX_WORKERS, tiles)
    if workers <= 1:
        yield from (task() for task in tasks)
        return
    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(-(-cores // workers),))
    try:
        for task in tasks:
            pending.append(pool.submit(task))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)
