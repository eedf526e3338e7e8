"""Notes, progress and errors, all on standard error."""

import logging
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from msan.cli.memory import tune_allocator
from msan.progress import OnProgress, Progress, silent

if TYPE_CHECKING:
    from rich.console import Console

LOG_SECONDS = 15


@contextmanager
def show_progress(quiet: bool = False) -> Iterator[OnProgress]:
    """Show decisions, and yield a `progress` argument: a bar in a terminal, lines in a log file or a notebook.

    Args:
        quiet: Show only warnings and errors.

    Example:
        >>> with msan.show_progress() as progress:
        ...     msan.upscale("scene.tif", "sharper.tif", progress=progress)
    """
    from rich.console import Console

    # Names of files and bands are text, never markup.
    console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True, force_jupyter=False)
    logger, handler = logging.getLogger("msan"), _Notes(console)
    before = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.WARNING if quiet else logging.INFO)
    logger.propagate = False  # or a host that logs, such as rio, would show each line twice
    try:
        # A notebook's shell commands get a terminal that cannot redraw.
        if console.is_interactive and not quiet and "JPY_PARENT_PID" not in os.environ:
            with _bar(console) as progress:
                yield progress
        else:
            yield silent if quiet else _lines(console)
    finally:
        logger.removeHandler(handler)
        logger.setLevel(before[0])
        logger.propagate = before[1]


@contextmanager
def reporting(quiet: bool) -> Iterator[OnProgress]:
    """The scope of a command: its progress, and one message if it fails."""
    from msan.errors import MsanError

    tune_allocator()
    # A job scheduler's request to stop cleans up as Ctrl-C does.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with show_progress(quiet) as progress:
            yield progress
    except (MsanError, OSError) as error:
        raise click.ClickException(str(error)) from None
    except KeyboardInterrupt:
        click.echo("Interrupted. Finished outputs are whole, and the same command does the rest.", err=True)
        sys.exit(130)
    finally:
        signal.signal(signal.SIGTERM, previous)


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
    """A line now and then, and none for a short job."""
    started = shown = time.monotonic()

    def show(progress: Progress) -> None:
        nonlocal shown
        if time.monotonic() - shown > LOG_SECONDS or (progress.fraction == 1 and shown > started):
            shown = time.monotonic()
            console.print(f"{progress.task} {progress.fraction:.0%}: {progress.status}")

    return show
