"""Where each source's result goes."""

import os
from collections.abc import Sequence
from pathlib import Path

from msan.errors import MsanError
from msan.files import StrPath
from msan.raster import Source
from msan.raster.write import DRIVERS


class Destinations:
    """One file for one source, or else a folder with `<stem>.tif` for each, sub-folders kept."""

    def __init__(self, sources: Sequence[Source], output: StrPath, uncertainty: StrPath | None) -> None:
        names_file = Path(output).suffix.lower() in DRIVERS and not Path(output).is_dir()
        if len(sources) > 1 and names_file:
            raise MsanError(
                f"{len(sources)} sources cannot go to the one file {output}. "
                "Name a folder, or pass --stack if they are the bands of one raster."
            )
        names_folder = Path(output).is_dir() or os.fspath(output).endswith(("/", os.sep))
        self.is_folder = len(sources) > 1 or names_folder or (sources[0].from_folder and not names_file)
        self._roots = [Path(root) for root in (output, uncertainty) if root is not None]
        if self.is_folder and (files := [root for root in self._roots if root.is_file()]):
            raise MsanError(f"{files[0]} is a file, and several results need a folder.")

        taken: dict[str, Source] = {}
        for source in sources:
            for path in self.of(source):
                # Many file systems do not tell case apart.
                if other := taken.get(key := str(path.resolve()).casefold()):
                    what = (
                        f"{other.path} and {source.path}" if other is not source else "The result and its uncertainty"
                    )
                    raise MsanError(f"{what} would both be written to {path}. Rename one, or run them apart.")
                taken[key] = source

    def of(self, source: Source) -> list[Path]:
        """The result's path, then its uncertainty's if that was asked for."""
        return [root / f"{source.name}.tif" if self.is_folder else root for root in self._roots]
