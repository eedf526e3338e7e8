"""GDAL's settings, handles and errors, each kept to the call that needs it."""

import logging
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from logging.handlers import BufferingHandler
from typing import Any

import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.env import get_gdal_config, set_gdal_config
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader

from msan.errors import MsanError
from msan.files import StrPath

SETTINGS = {
    "GDAL_TIFF_INTERNAL_MASK": True,
    # Without these, a truncated JPEG or PNG reads as grey or as leftover memory.
    "GDAL_ERROR_ON_LIBJPEG_WARNING": True,
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": False,
}
CACHE_BYTES = 128 * 2**20  # the default, 5% of memory, would make memory grow with the raster
OPEN_FILES = 32  # in a session, however many files its job has

_session_handles: ContextVar[Callable[[str], DatasetReader]] = ContextVar("session_handles")
_warning_filters = threading.Lock()


class _CacheLimit:
    """GDAL has one cache for the process. The first session to start limits it, and the last to end restores it."""

    def __init__(self) -> None:
        self._lock, self._sessions, self._callers_limit = threading.Lock(), 0, 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._sessions:
                self._callers_limit = get_gdal_config("GDAL_CACHEMAX")
                set_gdal_config("GDAL_CACHEMAX", CACHE_BYTES)
            self._sessions += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._sessions -= 1
            if not self._sessions:
                set_gdal_config("GDAL_CACHEMAX", self._callers_limit)


_cache_limit = _CacheLimit()


@contextmanager
def session() -> Iterator[None]:
    """The scope of one thread's work: GDAL's settings hold inside it, and the files that it opened close after it."""
    handles = lru_cache(OPEN_FILES)(open_dataset)
    token = _session_handles.set(handles)
    try:
        with rasterio.Env(**SETTINGS), _cache_limit:
            yield
    finally:
        handles.cache_clear()
        _session_handles.reset(token)


def opened(path: str) -> DatasetReader:
    """This session's handle on a source."""
    with explaining(f"Cannot open {path} as a raster", "Check that it is whole, and in a format that GDAL reads."):
        return _session_handles.get()(path)


def open_dataset(path: StrPath, mode: str = "r", **profile: Any) -> Any:
    """`rasterio.open`, for which a plain picture is no cause for a warning."""
    # Python's filters belong to the process, and threads that overlapped here would leave them changed.
    with _warning_filters, warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        return rasterio.open(path, mode, **profile)


@contextmanager
def strictly(failure: str) -> Iterator[None]:
    """Treat GDAL's warnings as errors."""
    logger, heard = logging.getLogger("rasterio"), BufferingHandler(capacity=1000)
    heard.setLevel(logging.WARNING)
    thread = threading.get_ident()
    heard.addFilter(lambda record: record.thread == thread)
    logger.addHandler(heard)
    try:
        yield
    finally:
        logger.removeHandler(heard)
    if heard.buffer:
        raise MsanError(f"{failure}: {heard.buffer[0].getMessage().split(' in ', 1)[-1].rstrip('.')}.")


@contextmanager
def explaining(failure: str, remedy: str) -> Iterator[None]:
    """Turn GDAL's errors into one message."""
    try:
        yield
    except (RasterioError, CPLE_BaseError) as error:
        cause = error.__cause__ or error
        raise MsanError(f"{failure}: {str(cause).rstrip('. ')}. {remedy}") from error
