"""An xarray object that guides another, placed by the coordinates of both."""

import math
from typing import Any

from xarray import DataArray, Dataset

from msan.errors import MsanError
from msan.inference.array_guide import ArrayGuide
from msan.inference.labelled import BAND_DIMENSIONS, NODATA_KEYS, labelled_at_centres, plane_of
from msan.options import Reading
from msan.raster import Grid, Resampling


def labelled_guide(guide: Any, source: DataArray | Dataset, reading: Reading) -> ArrayGuide:
    if not isinstance(guide, DataArray | Dataset):
        return ArrayGuide.plain(guide, [source.sizes[name] for name in plane_of(source)], reading)
    plane = plane_of(guide)
    if not (resampling := Resampling.between(_grid(guide), _grid(source))):
        raise MsanError("The guide's grid is not parallel to the array's, or has another CRS. Reproject it first.")
    members = [guide] if isinstance(guide, DataArray) else [x for x in guide.values() if set(plane) <= set(x.dims)]
    array = guide if isinstance(guide, DataArray) else guide[[member.name for member in members]].to_dataarray()
    bands = [name for name in array.dims if name in BAND_DIMENSIONS]
    dates = [name for name in array.dims if name not in (*bands, *plane)]
    ordered = array.transpose(*dates, *bands, *plane)
    cube = ordered.data.reshape(math.prod(ordered.shape[: len(dates)]), -1, *ordered.shape[-2:])
    nodata = next((x.attrs[key] for x in members for key in NODATA_KEYS if x.attrs.get(key) is not None), None)
    return ArrayGuide.of(cube, resampling, None if nodata is None else float(nodata), reading)


def _grid(array: DataArray | Dataset) -> Grid:
    plane = plane_of(array)
    rio = labelled_at_centres(array, plane).copy(deep=False).rio.set_spatial_dims(x_dim=plane[1], y_dim=plane[0]).rio
    if not set(plane) <= set(array.coords):
        return Grid(rio.height, rio.width)
    return Grid(rio.height, rio.width, rio.transform(recalc=rio.transform().is_rectilinear), rio.crs)
