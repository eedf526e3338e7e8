"""The one exception that stands for a user's mistake or a bad input."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError

URL_PASSWORD = re.compile(r"(?<=://)[^/\s@]*@")
URL_QUERY = re.compile(r"""((?:://|/vsicurl)[^\s?]*)\?[^\s"']*[^\s"':,.]""")


def without_secrets(text: str) -> str:
    """A signed URL's query is its key."""
    return URL_QUERY.sub(r"\1", URL_PASSWORD.sub("", text))


class MsanError(Exception):
    """Its message names the cause and the remedy, and is all that the command shows."""

    def __init__(self, message: str) -> None:
        super().__init__(without_secrets(message))


class OnlyClassesError(MsanError):
    """A raster with nothing to sharpen. In a folder it is skipped."""

    def __init__(self, path: str, band: int = 1) -> None:
        self.path = path
        super().__init__(
            f"{path} holds only classes, flags or alpha, which cannot be sharpened. "
            f"Resample it by nearest neighbour, or pass --role {band}=imagery if it is imagery."
        )


class Failures:
    """Among several sources, each failure is reported as it happens and the rest go on."""

    def __init__(self, sources: int) -> None:
        self.sources, self.count = sources, 0

    def add(self, error: MsanError) -> None:
        if self.sources == 1:
            raise error
        self.count += 1
        logging.getLogger("msan").error("%s", error)

    @contextmanager
    def caught(self) -> Iterator[None]:
        try:
            yield
        except MsanError as error:
            self.add(error)


@contextmanager
def needing(extra: str, purpose: str) -> Iterator[None]:
    """Around the imports of an optional extra."""
    try:
        yield
    except ImportError as error:
        remedy = f'pip install ".[{extra}]" in msan\'s checkout'
        raise MsanError(f"{purpose} needs {error.name or 'more'}, from the {extra} extra: {remedy}.") from error


@contextmanager
def validating(subject: str) -> Iterator[None]:
    """Turn a failed validation into one message that names each offending key."""
    try:
        yield
    except ValidationError as error:
        faults = []
        for fault in error.errors():
            key = ".".join(str(part) for part in fault["loc"] if part != "[key]")
            reason = "unknown key" if fault["type"] == "extra_forbidden" else fault["msg"]
            faults.append(f"{key}: {reason}" if key else reason)
        raise MsanError(f"{subject}: {'; '.join(faults)}.") from error
