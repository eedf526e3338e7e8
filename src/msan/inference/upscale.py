"""`msan.upscale`, for files and for arrays."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, Unpack, overload

from msan.errors import MsanError, needing
from msan.files import StrPath
from msan.inference.arrays import Arrays
from msan.inference.cluster import Cluster, connected
from msan.inference.rasters import Rasters, Upscaled
from msan.inference.request import Request
from msan.memory import reusing_memory
from msan.model import Look, Model, Precision, ready_model
from msan.options import Reading, Sources, checked, listed
from msan.progress import OnProgress, silent
from msan.raster import session

if TYPE_CHECKING:
    from distributed import Client


class ArrayLike(Protocol):
    """NumPy's and Dask's arrays, and xarray's DataArray and Dataset."""

    @property
    def nbytes(self) -> Any: ...


Same = TypeVar("Same", bound=ArrayLike)


@overload
def upscale(sources: Sources, output: StrPath, **options: Any) -> list[Upscaled]: ...
@overload
def upscale(sources: Same, **options: Any) -> Same: ...
def upscale(  # type: ignore[misc]
    sources: Any,
    output: StrPath | None = None,
    *,
    scale: int | None = None,
    model: StrPath | Model | None = None,
    look: Look | None = None,
    uncertainty: StrPath | None = None,
    cog: bool = False,
    co: Mapping[str, Any] | None = None,
    device: str | None = None,
    precision: Precision = "auto",
    scheduler: "str | Client | None" = None,
    tile: int | None = None,
    dry_run: bool = False,
    overwrite: bool = False,
    progress: OnProgress = silent,
    **reading: Unpack[Reading],
) -> Any:
    """Enlarge rasters `scale` times, in the same place.

    Files and folders are written to `output`, and a list of what was written is returned.
    A NumPy, Dask or xarray array is returned as the same kind, lazily if it came so.
    """
    is_array = hasattr(sources, "nbytes")
    network = ready_model(model, look, "cpu" if scheduler or is_array else device, precision)
    request = Request(network, network.card.scale_for(scale), checked(reading), bool(uncertainty), tile)
    if is_array:
        if output or uncertainty or cog or co or scheduler or dry_run:
            raise MsanError("An array's result is returned, so options about files and schedulers do not apply.")
        with session():
            return _upscale_array(sources, Arrays(request, device, precision, progress))
    if output is None:
        raise MsanError("Name the output: msan.upscale(source, output).")

    if scheduler:  # workers have their own working folders
        sources = [str(Path(name).absolute()) if os.access(name, os.F_OK) else name for name in listed(sources)]
        output, uncertainty = _absolute(output), uncertainty and _absolute(uncertainty)
    with session(), reusing_memory():
        rasters = Rasters(request, sources, output, uncertainty, cog, co or {}, overwrite)
        if dry_run:
            return rasters.describe()
        if not scheduler:
            return rasters.run(progress)
        with connected(scheduler) as client:
            (cluster := Cluster(client, device, precision)).check_shared(Path(output))
            return rasters.run_on(cluster, progress)


def _upscale_array(source: Any, arrays: Arrays) -> Any:
    if not hasattr(source, "coords"):
        if not hasattr(source, "__array_function__"):
            raise MsanError(f"Cannot enlarge a {type(source).__name__}. Pass a NumPy, Dask or xarray array.")
        return arrays.plain(source)
    with needing("xarray", "An xarray object"):
        from msan.inference.labelled import upscale_labelled
    return upscale_labelled(source, arrays)


def _absolute(path: StrPath) -> str:
    return os.path.join(Path.cwd(), path)  # noqa: PTH118, since a Path would drop the slash that names a folder
