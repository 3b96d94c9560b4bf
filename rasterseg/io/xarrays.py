"""Make sense of rasters as other programs leave them in xarray."""

from typing import Any

import numpy as np
import rioxarray  # noqa: F401  (adds .rio)
import xarray as xr
from affine import Affine

from rasterseg.errors import InputError
from rasterseg.io.band import acquisition_date, check_dtype, real_name
from rasterseg.raster.grid import Grid
from rasterseg.raster.legend import Legend, MapClass
from rasterseg.raster.nodata import storable

NODATA_KEYS = ("_FillValue", "missing_value", "fill_value", "nodata")
PACKING = {*NODATA_KEYS, "scale_factor", "add_offset", "scales", "offsets"}
_AXES = {
    "y": ("y", "lat", "latitude", "northing", "row", "rows", "rlat"),
    "x": ("x", "lon", "long", "longitude", "easting", "col", "cols", "column", "columns", "rlon"),
}


def raster_variables(source: xr.DataArray | xr.Dataset, name: str) -> list[xr.DataArray]:
    """Each raster in the source, with the dimensions (band, y, x)."""
    if isinstance(source, xr.DataArray):
        return [band_first(source, name)]
    # Without `decode_coords="all"`, the CRS is read from a file as one more variable.
    source = source.set_coords([key for key, data in source.data_vars.items() if not data.ndim])
    rasters = [data for data in source.data_vars.values() if data.ndim >= 2]
    rasters = [data for data in rasters if not str(data.name).endswith(("bnds", "bounds"))]
    if not rasters:
        raise InputError(name, "has no variable with two or more dimensions", "give a raster")
    return [band_first(data.assign_attrs(source.attrs | data.attrs), name) for data in rasters]


def band_first(array: xr.DataArray, name: str) -> xr.DataArray:
    """The array as (y, x) or (band, y, x), whatever its dimensions are called."""
    if array.ndim < 2:
        raise InputError(name, f"has the dimensions {array.dims}", "a raster needs y and x")
    check_dtype(name, array.dtype)
    y, x = (_dimension(array, axis) for axis in _AXES)
    if y is None or x is None:
        y, x = array.dims[-2:]
    if array.rio.crs is None and str(x).lower().startswith("lon") and x in array.coords:
        array = array.copy(deep=False).rio.write_crs("EPSG:4326", inplace=True)
    others = [dim for dim in array.dims if dim not in (y, x)]
    layers = [dim for dim in others if array.sizes[dim] != 1 or dim in ("band", "class")]
    if len(layers) > 1:
        layers = [dim for dim in layers if array.sizes[dim] != 1]
    if len(layers) > 1:
        raise InputError(name, f"has the dimensions {array.dims}", f"select one {layers[0]}")
    array = array.isel({dim: 0 for dim in others if dim not in layers}).transpose(*layers, y, x)
    names = dict(zip(array.dims[::-1], ("x", "y", "band"), strict=False))
    names = {old: new for old, new in names.items() if old != new}
    return array.drop_vars(list(names.values()), errors="ignore").rename(names) if names else array


def grid_of(array: xr.DataArray) -> Grid:
    """The grid of a raster with the dimensions y and x, also after it has been sliced."""
    shape = array.sizes["y"], array.sizes["x"]
    mapping = array.coords.get(array.rio.grid_mapping)
    text = None if mapping is None else mapping.attrs.get("GeoTransform")
    stored = Affine.identity() if text is None else Affine.from_gdal(*map(float, text.split()))
    if "row" in array.coords and "column" in array.coords:
        (top, down), (left, across) = (_axis(array[name], 0, 1) for name in ("row", "column"))
        transform = stored @ Affine(across, 0, left, 0, down, top)
    elif (stored.b or stored.d) and "xc" in array.coords and min(shape):
        # rioxarray's coordinates of each pixel on a rotated grid.
        column, row = ~stored @ (array["xc"].values[0, 0], array["yc"].values[0, 0])
        transform = stored @ Affine.translation(round(column - 0.5), round(row - 0.5))
    elif stored.b or stored.d or not {"y", "x"} <= array.coords.keys():
        transform = stored
    else:
        top, down = _axis(array["y"], stored.f, stored.e)
        left, across = _axis(array["x"], stored.c, stored.a)
        transform = Affine(across, 0, left, 0, down, top)
    return Grid(shape, transform, array.rio.crs or None)


def legend_of(array: xr.DataArray) -> Legend | None:
    """The legend of labels or probabilities, if they carry one."""
    if "class_values" not in array.attrs:
        return None
    columns = (array.attrs[f"class_{part}"] for part in ("values", "names", "colors"))
    return tuple(
        MapClass(int(value), str(name), str(color) or None)
        for value, name, color in zip(*columns, strict=True)
    )


def band_names(array: xr.DataArray) -> list[str | None]:
    """The name of each band, or None where it has none."""
    count = array.sizes.get("band", 1)
    if "band" in array.coords and array["band"].dtype.kind in "OUST":
        return [str(name) for name in np.atleast_1d(array["band"].values.astype(str))]
    described = np.atleast_1d(array.attrs.get("long_name", ())).tolist()
    if count == 1 and real_name(array.name):
        return [str(array.name)]
    if len(described) == count:
        return [real_name(text) for text in described]
    return [None] * count


def packing(array: xr.DataArray) -> list[tuple[float | None, float, float]]:
    """The nodata, scale and offset of each band, as far as xarray has not yet applied them."""
    attrs = array.attrs
    count = array.sizes.get("band", 1)
    declared = next((attrs[key] for key in NODATA_KEYS if attrs.get(key) is not None), None)
    nodata = None
    if declared is not None and array.dtype.kind != "b":
        nodata = storable(float(np.ravel(declared)[0]), array.dtype.name)

    def per_band(plural: str, single: str, default: float) -> list[float]:
        values = np.ravel(attrs.get(plural, attrs.get(single, default))).astype(float)
        if len(values) not in (1, count):
            # rioxarray leaves the whole file's list in place when bands are selected.
            numbers = np.ravel(array.coords.get("band", ()))
            if numbers.dtype.kind not in "iu":
                raise InputError(
                    "the array", f"has {count} bands but {len(values)} {plural}", "fix them"
                )
            values = values[numbers - 1]
        return np.broadcast_to(values, count).tolist()

    columns = per_band("scales", "scale_factor", 1), per_band("offsets", "add_offset", 0)
    return [(nodata, scale, offset) for scale, offset in zip(*columns, strict=True)]


def date_of(array: xr.DataArray) -> str | None:
    """The ISO date of an array, from its one time or its attributes."""
    time = array.coords.get("time")
    if time is not None and time.size == 1 and time.dtype.kind == "M":
        return str(np.datetime_as_string(time.values.ravel()[0], "D"))
    source = array.encoding.get("source", "")
    return array.attrs.get("date") or acquisition_date(source, array.attrs)


def _dimension(array: xr.DataArray, axis: str) -> Any:
    for dim in array.dims:
        marked = dim in array.coords and array[dim].attrs.get("axis") == axis.upper()
        if marked or str(dim).lower() in _AXES[axis]:
            return dim
    return None


def _axis(coordinate: xr.DataArray, edge: float, size: float) -> tuple[float, float]:
    """The first edge and the pixel size. The stored ones are kept where they fit, being exact."""
    centres = coordinate.values.astype(np.float64)
    if not len(centres):
        return edge, size
    rounding = 0.0
    if coordinate.dtype.kind == "f":
        rounding = 2 * float(np.spacing(np.abs(coordinate.values).max()))
    steps = np.arange(len(centres)) + 0.5
    first = edge + round((centres[0] - edge) / size - 0.5) * size
    if np.abs(first + steps * size - centres).max() <= 1e-6 * abs(size) + rounding:
        return first, size
    if len(centres) > 1:
        size = float(centres[-1] - centres[0]) / (len(centres) - 1)
    first = float(centres[0]) - size / 2
    if not size or np.abs(first + steps * size - centres).max() > 0.05 * abs(size) + rounding:
        raise InputError(f"the array's {coordinate.name}", "is not evenly spaced", "resample it")
    return first, size
