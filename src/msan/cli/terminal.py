"""Notes, progress and errors, all on standard error."""

import logging
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from msan.progress import OnProgress, Progress, silent

if TYPE_CHECKING:
    from rich.console import Console

LOG_SECONDS = 15


@contextmanager
def reporting(quiet: bool) -> Iterator[OnProgress]:
    from rich.console import Console

    from msan.errors import MsanError

    # Names of files and bands are text, never markup.
    console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    logger, handler = logging.getLogger("msan"), _Notes(console)
    logger.addHandler(handler)
    logger.setLevel(logging.WARNING if quiet else logging.INFO)
    # A job scheduler's request to stop cleans up as Ctrl-C does.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if console.is_terminal and not quiet:
            with _bar(console) as progress:
                yield progress
        else:
            yield silent if quiet else _lines(console)
    except (MsanError, OSError) as error:
        raise click.ClickException(str(error)) from None
    except KeyboardInterrupt:
        console.print("Interrupted. Finished outputs are whole, and the same command does the rest.")
        sys.exit(130)
    finally:
        signal.signal(signal.SIGTERM, previous)
        logger.removeHandler(handler)


class _Notes(logging.Handler):
    def __init__(self, console: "Console") -> None:
        super().__init__()
        self._console = console

    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.title()}: " if record.levelno > logging.INFO else ""
        self._console.print(prefix + record.getMessage())


@contextmanager
def _bar(console: "Console") -> Iterator[OnProgress]:
    from rich import progress as rich

    status = rich.TextColumn("{task.fields[status]}", markup=False)
    bar = rich.Progress(*rich.Progress.get_default_columns(), status, console=console, redirect_stdout=False)
    task = bar.add_task("", total=1, status="")

    def show(progress: Progress) -> None:
        bar.update(task, description=progress.task, completed=progress.fraction, status=progress.status)
        bar.start()

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()


def _lines(console: "Console") -> OnProgress:
    """For a log file: a line now and then."""
    shown = time.monotonic()

    def show(progress: Progress) -> None:
        nonlocal shown
        if time.monotonic() - shown > LOG_SECONDS or progress.fraction == 1:
            shown = time.monotonic()
            console.print(f"{progress.task} {progress.fraction:.0%}: {progress.status}")

    return show
