"""Keep freed memory for the next tile or step. That lasts for the whole process, so only the command does it."""

import ctypes
import platform

TRIM_THRESHOLD, MMAP_THRESHOLD, ARENA_MAX = -1, -3, -8  # from malloc.h
SETTINGS = {MMAP_THRESHOLD: 2**28, TRIM_THRESHOLD: 2**30, ARENA_MAX: 1}


def tune_allocator() -> None:
    """glibc hands each large tensor back to the system, and faulting its pages in again takes a third of the time."""
    if platform.libc_ver()[0] == "glibc":
        for setting, value in SETTINGS.items():
            ctypes.CDLL(None).mallopt(setting, value)
