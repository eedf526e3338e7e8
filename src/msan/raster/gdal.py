"""GDAL's settings, handles and errors, each kept to the call that needs it."""

import logging
import os
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.env import get_gdal_config, set_gdal_config
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader

from msan.errors import MsanError, without_secrets
from msan.files import StrPath

SETTINGS = {
    "GDAL_TIFF_INTERNAL_MASK": True,
    # Without these, a truncated JPEG or PNG reads as grey or as leftover memory.
    "GDAL_ERROR_ON_LIBJPEG_WARNING": True,
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": False,
    "CPL_VSIL_GZIP_WRITE_PROPERTIES": False,  # or reading a .tar.gz leaves a file beside it
}
RETRIES, RETRY_SECONDS = 4, 0.5  # the wait doubles each time
UNLESS_SET = {"GDAL_HTTP_MAX_RETRY": RETRIES, "GDAL_HTTP_RETRY_DELAY": RETRY_SECONDS}
CACHE_BYTES = 128 * 2**20  # the default, 5% of memory, would make memory grow with the raster
LARGE_BLOCK_BYTES, MAX_CACHE_BYTES = CACHE_BYTES // 8, 2**31
OPEN_FILES = 32  # in a session, however many files its job has
GDAL_LOGGERS = "rasterio._env", "rasterio._err"
HDF4_SIGNATURE = b"\x0e\x03\x13\x01"

_session_handles: ContextVar[Callable[[str], DatasetReader]] = ContextVar("session_handles")
_warning_filters = threading.Lock()


class _ProcessSettings:
    """GDAL has one cache and one log for the process. The first session to start sets them, and the last restores."""

    def __init__(self) -> None:
        self._lock, self._sessions, self._callers_limit = threading.Lock(), 0, 0
        self._large_blocks: dict[str, int] = {}
        self._queries: frozenset[str] = frozenset()

    def __enter__(self) -> None:
        with self._lock:
            if not self._sessions:
                self._callers_limit, self._large_blocks = get_gdal_config("GDAL_CACHEMAX"), {}
                set_gdal_config("GDAL_CACHEMAX", CACHE_BYTES)
                for name in GDAL_LOGGERS:
                    logging.getLogger(name).addFilter(self)
            self._sessions += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._sessions -= 1
            if not self._sessions:
                set_gdal_config("GDAL_CACHEMAX", self._callers_limit)
                self._queries = frozenset()
                for name in GDAL_LOGGERS:
                    logging.getLogger(name).removeFilter(self)

    def make_room(self, path: str, block_bytes: int) -> None:
        with self._lock:
            self._large_blocks[path] = block_bytes
            set_gdal_config("GDAL_CACHEMAX", min(CACHE_BYTES + sum(self._large_blocks.values()), MAX_CACHE_BYTES))

    def keep_secret(self, query: str) -> None:
        with self._lock:
            self._queries |= {query} - {""}

    def censored(self, text: str) -> str:
        """GDAL also names a URL by whatever follows its last slash, which no longer looks like one."""
        for query in self._queries:
            text = re.sub(rf"\?{re.escape(query)}|{re.escape(query.rpartition('/')[2])}(?=[,:] )", "", text)
        return without_secrets(text)

    def filter(self, record: logging.LogRecord) -> bool:
        if self._queries:
            arguments = record.args if isinstance(record.args, tuple) else ()
            record.args = tuple(self.censored(x) if isinstance(x, str) else x for x in arguments)
            record.msg = self.censored(str(record.msg))
        return True


_process_settings = _ProcessSettings()


@contextmanager
def session() -> Iterator[None]:
    """The scope of one thread's work: GDAL's settings hold inside it, and the files that it opened close after it."""
    handles = lru_cache(OPEN_FILES)(open_dataset)
    token = _session_handles.set(handles)
    try:
        defaults = {key: value for key, value in UNLESS_SET.items() if get_gdal_config(key) is None}
        with rasterio.Env(**SETTINGS, **defaults), _process_settings:
            yield
    finally:
        handles.cache_clear()
        _session_handles.reset(token)


def opened(path: str) -> DatasetReader:
    """This session's handle on a source."""
    if without_secrets(path) != path:
        _process_settings.keep_secret(path.partition("?")[2])
    try:
        with explaining(f"Cannot open {path} as a raster", "Check that it is whole, and in a format that GDAL reads."):
            return _session_handles.get()(path)
    except MsanError:
        if not _is_hdf4(path):
            raise
        raise MsanError(
            f"{path} is HDF4, which rasterio's own GDAL cannot read. Convert it with a GDAL that can, such as "
            "conda-forge's with libgdal-hdf4: gdal_translate -sds FILE.hdf band.tif"
        ) from None


def _is_hdf4(path: str) -> bool:
    if not os.access(path, os.R_OK) or Path(path).is_dir():
        return path.startswith("HDF4_")
    with Path(path).open("rb") as file:
        return file.read(len(HDF4_SIGNATURE)) == HDF4_SIGNATURE


def make_room(path: str, block_bytes: int) -> None:
    """A block that the cache cannot hold, as in a TIFF of one strip, would be decoded again for every window."""
    if block_bytes > LARGE_BLOCK_BYTES:
        _process_settings.make_room(path, block_bytes)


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
        cause = _process_settings.censored(str(error.__cause__ or error)).rstrip(". ")
        # Not chained, since a traceback would show GDAL's words with any URL's query in them.
        raise MsanError(f"{failure}: {cause}. {remedy}") from None
