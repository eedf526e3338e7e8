"""xarray objects from rioxarray, odc-stac or stackstac: their bands as cubes, and their finer coordinates."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import rioxarray.exceptions
from affine import Affine
from xarray import DataArray, Dataset, Variable

from msan.errors import MsanError
from msan.inference.arrays import Arrays
from msan.inference.packing import Packing
from msan.raster import Band, Grid
from msan.raster.tags import STALE_TAGS

BAND_DIMENSIONS = ("band", "bands", "channel", "variable", "wavelength")
NODATA_KEYS = ("_FillValue", "nodata", "missing_value")
OLD_GRID = {"transform", "res", "resolution", "resolution_xy", "spec", "shape"}
LASTING_ENCODING = {"dtype", "rasterio_dtype", "_FillValue", "scale_factor", "add_offset", "grid_mapping"}
LASTING_ENCODING |= {"missing_value"}
PLANE_NAMES = ("lat", "lon"), ("latitude", "longitude"), ("y", "x")  # in any case
UNEVEN = 0.05  # of a pixel: float32 coordinates are this far off

Plane = tuple[Hashable, Hashable]  # the names of the y and x dimensions


def upscale_labelled(source: DataArray | Dataset, arrays: Arrays) -> DataArray | Dataset:
    scale, tags = arrays.settings.scale, arrays.settings.tags
    plane = plane_of(source)
    source = labelled_at_centres(source, plane)
    edges = {name: source[name] for name in _bounds_variables(source, plane)}
    source = source.drop_vars(edges).rio.set_spatial_dims(x_dim=plane[1], y_dim=plane[0])
    coordinates = {name: _finer(source, name, plane, scale) for name in source.coords}
    coordinates = {name: variable for name, variable in coordinates.items() if variable is not None}

    result: DataArray | Dataset
    if isinstance(source, DataArray):
        (variable,) = _enlarged([source], plane, arrays)
        result = DataArray(variable, coordinates, name=source.name, attrs=variable.attrs | tags)
        result.encoding = variable.encoding
    else:
        # Variables with the same dimensions are the bands of one cube.
        variables, cubes = {}, defaultdict(list)
        for name, array in source.data_vars.items():
            if set(plane) <= set(array.dims):
                cubes[frozenset(array.dims)].append(array)
            if set(plane) <= set(array.dims) or not set(plane) & set(array.dims):
                variables[name] = array.variable.copy(deep=False)
            else:
                raise MsanError(f"{name} runs along only one of {plane}, so it cannot be enlarged. Drop it first.")
        for members in cubes.values():
            variables |= zip((member.name for member in members), _enlarged(members, plane, arrays), strict=True)
        result = Dataset(variables, coordinates, _lasting(source.attrs) | tags)
        result = result.assign({name: _finer_edges(array, plane, scale) for name, array in edges.items()})
        result = result.set_coords([name for name, array in edges.items() if name in array.coords])
    return _placed(result, source, plane, scale)


def plane_of(source: DataArray | Dataset) -> Plane:
    try:
        return source.rio.y_dim, source.rio.x_dim
    except rioxarray.exceptions.MissingSpatialDimensionError:
        names = {str(name).lower(): name for name in source.dims}
        if planes := [(names[y], names[x]) for y, x in PLANE_NAMES if y in names and x in names]:
            return planes[0]
        raise MsanError(f"Which of {tuple(source.dims)} are y and x? Say so with .rio.set_spatial_dims().") from None


def labelled_at_centres(source: Any, plane: Plane) -> Any:
    """stackstac labels pixels by their top left corners, and rioxarray would save those as centres."""
    transform = source.attrs.get("transform")
    if "spec" not in source.attrs or not isinstance(transform, Affine) or not set(plane) <= set(source.coords):
        return source
    centres = {}
    for name, corner, step in zip(plane, (transform.f, transform.c), (transform.e, transform.a), strict=True):
        pixels = (source[name].values - corner) / step
        if np.abs(pixels - pixels.round()).max() < UNEVEN:
            centres[name] = source[name].values + step / 2
    return source.assign_coords(centres)


def _bounds_variables(source: DataArray | Dataset, plane: Plane) -> list[Hashable]:
    """CF's, which hold each cell's two edges."""
    labels = [source[name] for name in plane if name in source.coords]
    names = [(label.attrs | label.encoding).get("bounds", f"{label.name}_bnds") for label in labels]
    return [name for name in names if name in source.variables] if isinstance(source, Dataset) else []


def _finer_edges(edges: DataArray, plane: Plane, scale: int) -> Variable:
    (along,) = set(plane) & set(edges.dims)
    variable = edges.variable.transpose(..., along, edges.dims[-1] if edges.dims[-1] != along else edges.dims[-2])
    first, second = (variable.values[..., n, None].astype(float) for n in (0, 1))
    shares = np.arange(scale)[:, None] + [0, 1]
    # Each pair may be given low to high, whichever way the axis runs.
    against_axis = edges.sizes[along] > 1 and (second - first).flat[0] * np.diff(first, axis=-2).flat[0] < 0
    finer = first[..., None] + (second - first)[..., None] * (shares[::-1] if against_axis else shares) / scale
    return Variable(variable.dims, finer.reshape(*variable.shape[:-2], -1, 2), edges.attrs).transpose(*edges.dims)


def _enlarged(members: list[DataArray], plane: Plane, arrays: Arrays) -> list[Variable]:
    first = members[0]
    others = [name for name in first.dims if name not in plane]
    band = next((name for name in others if name in BAND_DIMENSIONS), None)
    dates = [name for name in others if name != band]
    order = [*dates, *([band] if band else []), *plane]
    count = first.sizes[band] if band else 1

    leading, shape = [first.sizes[name] for name in order[:-2]], [first.sizes[name] for name in plane]
    cubes = [member.transpose(*order).data.reshape(-1, count, *shape) for member in members]
    packings = [Packing.of(member, cube) for member, cube in zip(members, cubes, strict=True)]
    cubes = [packing.packed(cube) if packing else cube for cube, packing in zip(cubes, packings, strict=True)]
    declared = [
        packing.describing(each) if packing else each
        for member, packing in zip(members, packings, strict=True)
        for each in _declared_bands(member, band)
    ]
    fine, bands = arrays.enlarged(np.concatenate(cubes, 1) if len(cubes) > 1 else cubes[0], declared)

    variables = []
    for number, (member, packing) in enumerate(zip(members, packings, strict=True)):
        own = slice(number * count, (number + 1) * count)
        values = packing.unpacked(fine[:, own]) if packing else fine[:, own]
        values = values.reshape(*leading, *fine.shape[2:]).astype(member.dtype, copy=False)
        attributes = _lasting(member.attrs)
        nodata = next((band.nodata for band in bands[own] if band.nodata is not None), None)
        if nodata is not None and not np.isnan(nodata) and not bands[own][0].mask:
            keys = [key for key in NODATA_KEYS if key in attributes] or ["nodata"]
            attributes |= dict.fromkeys(keys, member.dtype.type(nodata))
        elif arrays.reading.nodata == "none":
            attributes = {key: value for key, value in attributes.items() if key not in NODATA_KEYS}
        variable = Variable(order, values, attributes).transpose(*member.dims)
        variable.encoding = {key: value for key, value in member.encoding.items() if key in LASTING_ENCODING}
        variables.append(variable)
    return variables


def _declared_bands(array: DataArray, band: Hashable | None) -> list[Band]:
    names: Any = array.attrs.get("long_name")
    if not band:
        names = [" ".join(str(name) for name in (array.name, names) if name)]
    elif not isinstance(names, tuple | list) or len(names) != array.sizes[band]:
        names = array[band].values
    nodata = next((array.attrs[key] for key in NODATA_KEYS if array.attrs.get(key) is not None), None)
    if array.dtype == bool:
        return [Band(np.dtype("uint8"), description="mask") for _ in names]
    declared = Band(
        array.dtype,
        nodata=None if nodata is None else float(nodata),
        tags={"": {str(key): str(value) for key, value in array.attrs.items()}},
    )
    return [replace(declared, description=str(name)) for name in names]


def _finer(source: DataArray | Dataset, name: Hashable, plane: Plane, scale: int) -> Variable | None:
    """A coordinate at the centres of the finer pixels. None if it cannot be interpolated."""
    variable = source.coords[name].variable.to_base_variable()
    along = [dimension for dimension in plane if dimension in variable.dims]
    if not along:
        return variable.copy()
    if variable.dtype.kind not in "uif":
        return None
    values = variable.values.astype(float)
    for dimension in along:
        axis, length = variable.dims.index(dimension), variable.sizes[dimension]
        if length == 1:
            step = source.rio.resolution()[dimension == plane[0]]
            values = np.concatenate([values, values + step], axis)
        if name == dimension and np.ptp(steps := np.diff(values)) > 2 * UNEVEN * abs(steps.mean()):
            raise MsanError(f"The {name} coordinates are not evenly spaced. Resample to a regular grid first.")
        places = (np.arange(length * scale) + 0.5) / scale - 0.5
        before = places.astype(int).clip(0, values.shape[axis] - 2)
        first, second = (np.moveaxis(values.take(before + n, axis), axis, -1) for n in (0, 1))
        values = np.moveaxis(first + (second - first) * (places - before), -1, axis)
    attributes = _lasting(variable.attrs)
    if "bounds" in variable.encoding and isinstance(source, Dataset):
        attributes["bounds"] = variable.encoding["bounds"]
    if "resolution" in variable.attrs:
        attributes["resolution"] = variable.attrs["resolution"] / scale
    return Variable(variable.dims, values, attributes)


def _placed(result: Any, source: DataArray | Dataset, plane: Plane, scale: int) -> Any:
    """rioxarray keeps a copy of the transform, and any GCPs and RPCs, beside the CRS."""
    result.rio.set_spatial_dims(x_dim=plane[1], y_dim=plane[0], inplace=True)
    if (rio := source.rio).crs:
        result.rio.write_crs(rio.crs, rio.grid_mapping, inplace=True)
    if rio.grid_mapping not in result.coords:
        return result
    rectilinear = set(plane) <= set(source.coords) and rio.transform().is_rectilinear
    transform = rio.transform(recalc=rectilinear)
    rpcs = rio.get_rpcs() if hasattr(rio, "get_rpcs") else None  # its releases for Python 3.11 do not read them
    grid = Grid(rio.height, rio.width, transform, None, tuple(rio.get_gcps() or ()), rpcs)
    grid = grid.cropped(grid.box, scale)
    if grid.gcps:
        result.rio.write_gcps(grid.gcps, rio.crs, inplace=True)
    elif transform != Affine.identity():
        result.rio.write_transform(grid.transform, inplace=True)
    if grid.rpcs:
        result.rio.write_rpcs(grid.rpcs, inplace=True)
    return result


def _lasting(attributes: dict[Any, Any]) -> dict[Any, Any]:
    return {
        key: value
        for key, value in attributes.items()
        if key in NODATA_KEYS or not (key in OLD_GRID or STALE_TAGS.fullmatch(str(key)))
    }
