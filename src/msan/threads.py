"""Run tasks on this machine's cores, while the calling thread reads and writes."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

Result = TypeVar("Result")

# Tasks side by side keep cores busier than threads within one task do. Beyond this many they would only wait for
# the writer, and each takes its own memory.
MAX_WORKERS = 24


def available_workers() -> int:
    return min(torch.get_num_threads(), MAX_WORKERS)


def run(tasks: Iterable[Callable[[], Result]], most_at_once: int) -> Generator[Result, None, None]:
    """Results in order. Only a few tasks are drawn ahead, so memory does not grow with their number."""
    cores, workers = torch.get_num_threads(), min(available_workers(), most_at_once)
    if workers <= 1:
        yield from (task() for task in tasks)
        return
    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(max(1, cores // workers),))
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
