"""The files of a product, in a folder or an archive."""

import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from msan.errors import MsanError

ARCHIVES = ".zip", ".tar", ".tar.gz", ".tgz"
SMALL_TEXT = "_MTL.txt", "_MTL.xml", "_MTL.json", "MSK_CLOUDS_B00.gml"  # all that is read other than by GDAL


class Package:
    """`names` are relative, with forward slashes. GDAL reads the rasters where they lie, without unpacking them."""

    def __init__(self, path: Path, pattern: str = "*") -> None:
        """Of a folder, only the files that match `pattern`."""
        self.path, self._root = path, str(path)
        self._texts: dict[str, bytes] = {}
        if path.is_dir():
            self.names = sorted(file.relative_to(path).as_posix() for file in path.glob(pattern))
            return
        is_zip = path.suffix.lower() == ".zip"
        self._root = f"/vsi{'zip' if is_zip else 'tar'}/{{{path}}}"
        with _unpacking(path):
            self.names = sorted(self._list_zip() if is_zip else self._list_tar())

    def address(self, name: str) -> str:
        return f"{self._root}/{name}"

    def text(self, name: str) -> str:
        content = self._texts[name] if name in self._texts else (self.path / name).read_bytes()
        return content.decode(errors="replace")

    def _list_zip(self) -> list[str]:
        with zipfile.ZipFile(self.path) as archive:
            self._texts = {name: archive.read(name) for name in archive.namelist() if name.endswith(SMALL_TEXT)}
            return archive.namelist()

    def _list_tar(self) -> list[str]:
        """In one pass, since a compressed one has no index."""
        names = []
        with tarfile.open(self.path) as archive:
            for member in archive:
                names.append(name := str(PurePosixPath(member.name)))
                if name.endswith(SMALL_TEXT) and member.isfile() and (file := archive.extractfile(member)):
                    self._texts[name] = file.read()
        return names


@contextmanager
def _unpacking(path: Path) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, OSError) as error:
        raise MsanError(f"{path} is not a whole archive. If its download was cut short, fetch it again.") from error
