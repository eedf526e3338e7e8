"""How long jobs tell their caller where they stand. Decisions and warnings go to the `msan` logger."""

from collections.abc import Callable
from typing import NamedTuple


class Progress(NamedTuple):
    """What a verb's `progress` callback is given. `fraction` runs from 0 to 1 over the whole call."""

    task: str
    fraction: float
    status: str = ""


OnProgress = Callable[[Progress], None]


def silent(progress: Progress) -> None:
    """Show nothing."""


def share(progress: OnProgress, task: str, number: int, count: int, status: str) -> Callable[[float], None]:
    """Reports the fraction done of one of `count` equal parts."""
    return lambda fraction: progress(Progress(task, (number + fraction) / count, status))
