"""GDAL's settings and errors."""

import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from logging.handlers import BufferingHandler

import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader

from msan.errors import MsanError

SETTINGS = {
    "GDAL_CACHEMAX": 128 * 2**20,  # the default, 5% of memory, would make memory grow with the raster
    "GDAL_TIFF_INTERNAL_MASK": True,
    # Without these, a truncated JPEG or PNG reads as grey or as leftover memory.
    "GDAL_ERROR_ON_LIBJPEG_WARNING": True,
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": False,
}


@contextmanager
def session() -> Iterator[None]:
    """The scope of one job: GDAL's settings hold inside it, and its files are closed after it."""
    with rasterio.Env(**SETTINGS), warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        try:
            yield
        finally:
            close_files()


def close_files() -> None:
    """They open again when next read."""
    _handle.cache_clear()


def opened(path: str) -> DatasetReader:
    """This thread's handle. Few stay open, however many files a job has."""
    with explaining(f"Cannot open {path} as a raster", "Check that it is whole, and in a format that GDAL reads."):
        return _handle(path, threading.get_ident())


@lru_cache(maxsize=32)
def _handle(path: str, thread: int) -> DatasetReader:
    return rasterio.open(path)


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
