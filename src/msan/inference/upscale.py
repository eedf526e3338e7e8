"""`msan.upscale`, for files and for arrays: resolve the options, then hand over to a batch or an array's plan."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast, overload

from msan.errors import MsanError, needing
from msan.files import StrPath
from msan.inference.array_guide import ArrayGuide
from msan.inference.arrays import Arrays
from msan.inference.batch import Batch, Writing
from msan.inference.cluster import Cluster, connected
from msan.inference.destinations import Destinations
from msan.inference.job import Upscaled
from msan.inference.settings import Settings, chosen_model
from msan.model import Look, Model, Precision
from msan.options import Bands, Blur, Bounds, Guide, Negatives, Nodata, Overrides, Reading, Role
from msan.progress import OnProgress, silent
from msan.raster import Sources, as_tiles, discover, session

if TYPE_CHECKING:
    from distributed import Client


class ArrayLike(Protocol):
    """NumPy's and Dask's arrays, and xarray's DataArray and Dataset."""

    @property
    def nbytes(self) -> Any: ...


Same = TypeVar("Same", bound=ArrayLike)


@overload
def upscale(
    sources: Sources,
    output: StrPath,
    *,
    scale: int | None = ...,
    model: StrPath | Model | None = ...,
    look: Look | None = ...,
    uncertainty: StrPath | None = ...,
    cog: bool = ...,
    co: Mapping[str, Any] | None = ...,
    bands: Bands | None = ...,
    bounds: Bounds | None = ...,
    geographic: bool = ...,
    aoi: StrPath | None = ...,
    mask: StrPath | None = ...,
    mask_clouds: bool = ...,
    nodata: Nodata = ...,
    roles: Mapping[int, Role] | None = ...,
    stack: bool = ...,
    mosaic: bool = ...,
    guide: Guide = ...,
    blur: Blur = ...,
    negatives: Negatives = ...,
    calibration: StrPath | None = ...,
    device: str | None = ...,
    precision: Precision = ...,
    scheduler: "str | Client | None" = ...,
    tile: int | None = ...,
    dry_run: bool = ...,
    overwrite: bool = ...,
    progress: OnProgress = ...,
) -> list[Upscaled]: ...
@overload
def upscale(
    sources: Same,
    *,
    scale: int | None = ...,
    model: StrPath | Model | None = ...,
    look: Look | None = ...,
    nodata: Nodata = ...,
    roles: Mapping[int, Role] | None = ...,
    guide: ArrayLike | None = ...,
    blur: Blur = ...,
    negatives: Negatives = ...,
    calibration: StrPath | None = ...,
    device: str | None = ...,
    precision: Precision = ...,
    tile: int | None = ...,
    progress: OnProgress = ...,
) -> Same: ...
def upscale(
    sources: Sources | Same,
    output: StrPath | None = None,
    *,
    scale: int | None = None,
    model: StrPath | Model | None = None,
    look: Look | None = None,
    uncertainty: StrPath | None = None,
    cog: bool = False,
    co: Mapping[str, Any] | None = None,
    bands: Bands | None = None,
    bounds: Bounds | None = None,
    geographic: bool = False,
    aoi: StrPath | None = None,
    mask: StrPath | None = None,
    mask_clouds: bool = False,
    nodata: Nodata = None,
    roles: Mapping[int, Role] | None = None,
    stack: bool = False,
    mosaic: bool = False,
    guide: Guide | ArrayLike = None,
    blur: Blur = "auto",
    negatives: Negatives = "auto",
    calibration: StrPath | None = None,
    device: str | None = None,
    precision: Precision = "auto",
    scheduler: "str | Client | None" = None,
    tile: int | None = None,
    dry_run: bool = False,
    overwrite: bool = False,
    progress: OnProgress = silent,
) -> list[Upscaled] | Same:
    """Enlarge rasters or an array, keeping their place, bands, data type and valid area.

    Args:
        sources: A path, URL, product, folder or open rasterio dataset, or a list of them. Or else one NumPy, Dask or
            xarray array, whose axes are `([date,] [band,] row, column)` unless it names them.
        output: The file to write, or a folder for several sources. An array takes none.
        scale: 1, 2, 3 or 4, counted from the finest band that is written. By default the largest that the model has.
        model: A model file, or what `load_model` returned. By default the bundled one.
        look: Which bundled model: "faithful", or "sharp", which synthesises texture.
        uncertainty: Where to write each pixel's expected absolute error too.
        cog: Write a Cloud Optimized GeoTIFF.
        co: GDAL creation options, such as `{"compress": "zstd"}`.
        bands: Use these bands, by name or counted from 1, in this order.
        bounds: Use this part: west, south, east and north, in the raster's CRS.
        geographic: `bounds` are longitudes and latitudes.
        aoi: Use what lies within the polygons of this GeoJSON, GeoPackage or shapefile, in any CRS.
        mask: Treat as gaps the polygons of such a file, or the pixels of a raster that are not zero.
        mask_clouds: Treat as gaps what the product classes as cloud, cirrus or cloud shadow.
        nodata: The value that marks gaps, in place of the source's own, or "none".
        roles: What bands hold, by number: "imagery", "classes" or "alpha". Only imagery is sharpened.
        stack: The sources are the bands of one raster.
        mosaic: The sources are adjacent tiles, which share a calibration and meet without seams. With `stack`, the
            files of each folder are one tile.
        guide: A finer raster of the same ground, or several, whose detail guides the sources. "none" turns off
            guiding, also by the sources' own finer bands. The guide of an array is an array.
        blur: The Gaussian sigma to undo, from 0 to 1 input pixels. "auto" measures it.
        negatives: "allow" or "clip" results below zero. "auto" allows them in bands that have such values.
        calibration: A file from `msan info --json`, to use in place of measuring.
        device: "cpu", "cuda", "cuda:1" or "mps". By default the best one present.
        precision: Of the network: "float32" or "bfloat16". "auto" takes the quickest that is native, or int8.
        scheduler: The address or client of a Dask cluster that does the work.
        tile: Input pixels a side in each tile. Smaller takes less memory, and gives the same result.
        dry_run: Decide everything, and write nothing.
        overwrite: Replace existing outputs. An input is never replaced.
        progress: Called with a `Progress` as the work goes on. `show_progress` gives one.

    Returns:
        For rasters, an `Upscaled` for each output that was written. For an array, the enlarged array of the same
        kind, which is lazy if the source was.

    Raises:
        MsanError: For a bad input or option, or options that conflict. Of several sources, the rest are done first.

    Example:
        >>> msan.upscale("scene.tif", "sharper.tif", scale=2, bands=[3, 2, 1])
    """
    is_array = hasattr(sources, "nbytes")
    guide_array, guide_files = (guide, None) if is_array and hasattr(guide, "nbytes") else (None, cast(Guide, guide))
    reading = Reading.checked(
        bands, bounds, nodata, roles, stack, mosaic, guide_files, geographic, aoi, mask, mask_clouds
    )
    overrides = Overrides.checked(blur, negatives, calibration)
    network = chosen_model(model, look, "cpu" if scheduler or is_array else device, precision)
    settings = Settings.of(network, scale, bool(uncertainty), tile, device, precision)
    if (guide_array is not None or reading.guide not in (None, "none")) and not settings.model.uses_sensor:
        raise MsanError("A model from the paper's recipe takes no guides. Leave out --guide.")
    calibrator = settings.calibrator(overrides)

    if is_array:
        if reading.bands or reading.bounds or stack or mosaic:
            raise MsanError("`bands`, `bounds`, `stack` and `mosaic` are for files. Index or join the array instead.")
        if aoi or mask or mask_clouds:
            raise MsanError("`aoi`, `mask` and `mask_clouds` are for files. Clip or mask the array instead.")
        if output or uncertainty or cog or co or scheduler or dry_run or overwrite:
            raise MsanError("An array's result is returned, so options about files and schedulers do not apply.")
        if reading.guide not in (None, "none"):
            raise MsanError("The guide of an array is an array. Read the file first.")
        return _upscale_array(sources, guide_array, Arrays(reading, calibrator, settings, progress))

    if output is None:
        raise MsanError("Name the output: msan.upscale(source, output).")
    if scheduler:  # workers have their own working folders
        output, uncertainty = _absolute(output), uncertainty and _absolute(uncertainty)
        if isinstance(reading.guide, list):
            guides = [_absolute(name) if os.access(name, os.F_OK) else name for name in reading.guide]
            reading = reading.model_copy(update={"guide": guides})
    with session():
        found = discover(sources, stack, [Path(path) for path in (output, uncertainty) if path], bool(scheduler))
        found = as_tiles(found, reading)
        writing = Writing(Destinations(found, output, uncertainty), cog, co or {}, overwrite)
        batch = Batch(found, reading, calibrator, settings, writing)
        if dry_run:
            return batch.describe()
        if not scheduler:
            return batch.run(progress)
        with connected(scheduler) as client:
            (cluster := Cluster(client)).check_shared(Path(output))
            return batch.run_on(cluster, progress)


def _upscale_array(source: Any, guide: Any, arrays: Arrays) -> Any:
    if not hasattr(source, "coords"):
        if not hasattr(source, "__array_function__"):
            raise MsanError(f"Cannot enlarge a {type(source).__name__}. Pass a NumPy, Dask or xarray array.")
        if guide is not None and source.ndim >= 2 and source.size:
            arrays = replace(arrays, guide=ArrayGuide.plain(guide, source.shape, arrays.reading))
        return arrays.plain(source)
    with needing("xarray", "An xarray object"):
        from msan.inference.labelled import upscale_labelled
        from msan.inference.labelled_guide import labelled_guide
    if guide is not None:
        arrays = replace(arrays, guide=labelled_guide(guide, source, arrays.reading))
    return upscale_labelled(source, arrays)


def _absolute(path: StrPath) -> str:
    return os.path.join(Path.cwd(), path)  # noqa: PTH118, since a Path would drop the slash that names a folder
