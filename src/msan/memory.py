"""Keep freed memory for the next tile or step."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

TRIM_THRESHOLD, MMAP_THRESHOLD, ARENA_MAX = -1, -3, -8  # from malloc.h


@contextmanager
def reusing_memory() -> Iterator[None]:
    """glibc hands each large tensor back to the system, and faulting its pages in again takes a third of the time."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    for setting, value in {MMAP_THRESHOLD: 2**28, TRIM_THRESHOLD: 2**30, ARENA_MAX: 1}.items():
        libc.mallopt(setting, value)
    try:
        yield
    finally:
        libc.malloc_trim(0)
