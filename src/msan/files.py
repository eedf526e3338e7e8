"""Outputs appear whole or not at all, and never in place of an input."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from msan.errors import MsanError

StrPath = str | os.PathLike[str]


def identities(paths: Iterable[StrPath]) -> set[tuple[int, int]]:
    """What tells existing files apart, through links and case-blind file systems."""
    return {(stat.st_dev, stat.st_ino) for path in paths if os.access(path, os.F_OK) and (stat := Path(path).stat())}


def refuse_to_replace(path: Path, inputs: set[tuple[int, int]], overwrite: bool) -> None:
    if identities([path]) & inputs:
        raise MsanError(f"{path} is an input, and inputs are never replaced. Choose another output name.")
    if path.is_dir():
        raise MsanError(f"{path} is a folder. Give a file name.")
    if path.exists() and not overwrite:
        raise MsanError(f"{path} exists. Pass --overwrite to replace it.")


@contextmanager
def claimed(folder: Path, output: Path) -> Iterator[None]:
    """Hold a working folder for `output` against other runs. If that leaves it empty, it goes."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / ".lock", timeout=0).acquire()
    except Timeout:
        raise MsanError(f"Another run is writing {output}. Wait for it, or choose another name.") from None
    except OSError as error:
        raise MsanError(f"Cannot write {output}: {error.strerror or error}.") from error
    try:
        with lock:
            yield
    finally:
        # Windows cannot delete the lock while it is held. There it goes as it is released, and the folder only now.
        with suppress(OSError):
            folder.rmdir()


@contextmanager
def staged(path: Path, stale: Iterable[str] = ()) -> Iterator[Path]:
    """Yield a hidden place to write `path` and its sidecars, and move them into view on success.

    `stale` are suffixes of sidecars that would describe the file being replaced.
    """
    folder = path.with_name(f".{path.name}.partial")
    draft = folder / "files" / path.name
    try:
        with claimed(folder, path):
            shutil.rmtree(draft.parent, ignore_errors=True)  # what a killed run left
            draft.parent.mkdir()
            try:
                yield draft
                _publish(draft, path, stale)
            finally:
                shutil.rmtree(folder, ignore_errors=True)
    except OSError as error:
        raise MsanError(f"Cannot write {path}: {error.strerror or error}.") from error


def _publish(draft: Path, path: Path, stale: Iterable[str]) -> None:
    drafts = sorted(draft.parent.iterdir(), key=lambda file: file == draft)  # the main file goes last
    for file in drafts:
        with file.open("r+b") as handle:
            os.fsync(handle.fileno())
    for suffix in stale:
        path.with_name(path.name + suffix).unlink(missing_ok=True)
    for file in drafts:
        file.replace(path.with_name(file.name))
