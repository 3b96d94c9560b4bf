"""Make sense of rasters as other programs leave them in xarray."""

from contextlib import suppress
from typing import Any

import numpy as np
import rioxarray  # noqa: F401  (adds .rio)
import xarray as xr
from affine import Affine
from rasterio.crs import CRS

from rasterseg.errors import InputError
from rasterseg.io.band import acquisition_date, check_dtype, real_name
from rasterseg.io.sources import opened
from rasterseg.raster.grid import Grid
from rasterseg.raster.legend import Legend, MapClass
from rasterseg.raster.nodata import storable

NODATA_KEYS = ("_FillValue", "missing_value", "fill_value", "nodata")
SCALING = {"scale_factor", "add_offset", "scales", "offsets"}
PACKING = {*NODATA_KEYS, *SCALING}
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
    """The grid of a raster with the dimensions y and x, also once it is sliced or coarsened."""
    shape = array.sizes["y"], array.sizes["x"]
    stored = _stored_transform(array)
    if "row" in array.coords and "column" in array.coords:
        transform = _in_pixels_of(stored, array["row"], array["column"])
    elif (stored.b or stored.d) and {"xc", "yc"} <= array.coords.keys() and min(shape):
        # rioxarray's coordinates of each pixel on a rotated grid.
        left, top = (
            ~stored @ tuple(array[name].isel({dim: 0}).values for name in ("xc", "yc"))
            for dim in ("x", "y")
        )
        rows = xr.DataArray(left[1].round(6), name="y")
        transform = _in_pixels_of(stored, rows, xr.DataArray(top[0].round(6), name="x"))
    elif stored.b or stored.d or not {"y", "x"} <= array.coords.keys():
        if tuple(getattr(array.attrs.get("spec"), "shape", shape)) != shape:
            problem = "was cut or coarsened, and has no coordinates to tell where it lies"
            raise InputError("the array", problem, "stack it with xy_coords")
        transform = stored
    else:
        top, down = _axis(array["y"], stored.f, stored.e)
        left, across = _axis(array["x"], stored.c, stored.a)
        transform = _off_corners(Affine(across, 0, left, 0, down, top), array)
    crs = array.rio.crs
    if not crs and "epsg" in array.coords and array["epsg"].dtype.kind in "iu":
        crs = CRS.from_epsg(array["epsg"].item(0))  # stackstac's, which outlives attributes
    return Grid(shape, transform, crs or None)


def _stored_transform(array: xr.DataArray) -> Affine:
    """That of the raster which the array was cut from."""
    # The rows hold their own, as rioxarray rewrites the other when it cuts a window.
    for name in ("row", array.rio.grid_mapping):
        if name in array.coords and (text := array[name].attrs.get("GeoTransform")):
            return Affine.from_gdal(*map(float, text.split()))
    return _declared_transform(array) or Affine.identity()


def _declared_transform(array: xr.DataArray) -> Affine | None:
    """The transform among the attributes, as stackstac leaves it."""
    found = getattr(array.attrs.get("spec"), "transform", array.attrs.get("transform"))
    if isinstance(found, Affine):
        return found
    if isinstance(found, tuple | list | np.ndarray) and len(found) in (6, 9):
        return Affine(*found[:6])
    return None


def _in_pixels_of(stored: Affine, rows: xr.DataArray, columns: xr.DataArray) -> Affine:
    """The transform of pixels whose centres lie at those positions on a stored grid."""
    (top, down), (left, across) = _axis(rows, 0, 1), _axis(columns, 0, 1)
    return stored @ Affine(across, 0, left, 0, down, top)


def _off_corners(transform: Affine, array: xr.DataArray) -> Affine:
    """The transform found from coordinates, moved if those are corners, as stackstac's are."""
    stacked = "spec" in array.attrs or "epsg" in array.coords
    source = _declared_transform(array)
    if source is None and stacked:
        source = Affine.scale(abs(transform.a), -abs(transform.e))  # It snaps its bounds so.
    if source is None or source.is_degenerate:
        return transform
    relative = ~source @ transform
    # In half pixels of the source, where corners are even and centres odd.
    steps, edges = 2 * np.array([[relative.a, relative.e], [relative.c, relative.f]])
    halves = np.array([steps, edges + steps / 2])
    periods, firsts = whole = np.rint(halves)
    if np.abs(halves - whole).max() > 1e-3 or (periods % 2).any() or not periods.all():
        return transform
    if (odd := periods % 4 != 0).any():
        centres = (firsts[odd] % 2).any()
    else:
        # In even steps, means of corners fall where centres do. Only means of centres, from the
        # source's own corner on, outweigh stackstac's default.
        centres = not stacked or not ((firsts - periods / 2) % periods).any()
    if centres:
        return transform
    return Affine.translation(source.a / 2, source.e / 2) @ transform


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
    if count == 1 and real_name(array.name):
        return [str(array.name)]
    described = np.ravel(array.attrs.get("long_name", ()))
    if len(described) > 1 and (positions := _positions_in_file(array, len(described))) is not None:
        described = described[positions]
    return [real_name(text) for text in described] if len(described) == count else [None] * count


def _positions_in_file(array: xr.DataArray, length: int) -> np.ndarray | None:
    """Of the bands, in lists of that length, if their numbers or names still tell.

    rioxarray keeps a file's whole lists when bands are selected.
    """
    if "band" not in array.coords:
        return np.arange(length)
    labels = np.ravel(array["band"]).tolist()
    for known in list(range(1, length + 1)), np.ravel(array.attrs.get("long_name", ())).tolist():
        if len(set(known)) == length and set(labels) <= set(known):
            joined = len(set(labels)) < len(labels) == length  # from files of one band each
            return np.arange(length) if joined else np.array(list(map(known.index, labels)))
    return None


def is_joined(array: xr.DataArray) -> bool:
    """Whether the bands come from several files, of which xarray kept the first's attributes."""
    count = array.sizes.get("band", 1)
    if "band" in array.coords and len(set(np.ravel(array["band"]))) < count:
        return True
    if count > 1 and {"rasterio_dtype", "source"} <= array.encoding.keys():
        with suppress(InputError), opened(array.encoding["source"]) as dataset:
            return 0 < dataset.count < count
    return False


def packing(array: xr.DataArray) -> list[tuple[float | None, float, float]]:
    """The nodata, scale and offset of each band, as the attributes declare them."""
    attrs = array.attrs
    count = array.sizes.get("band", 1)
    declared = next((attrs[key] for key in NODATA_KEYS if attrs.get(key) is not None), None)
    nodata = None
    if declared is not None and array.dtype.kind != "b":
        nodata = storable(float(np.ravel(declared)[0]), array.dtype.name)

    def per_band(plural: str, single: str, default: float) -> list[float]:
        values = np.ravel(attrs.get(plural, attrs.get(single, default))).astype(float)
        if len(np.unique(values)) == 1:
            values = values[:1]
        elif (positions := _positions_in_file(array, len(values))) is None:
            problem = f"has unequal {plural}, and its renamed bands do not tell which has which"
            remedy = "open its file with `mask_and_scale=True`, or with open_scene"
            raise InputError("the array", problem, remedy)
        else:
            values = values[positions]
        if len(values) not in (1, count):
            problem = f"has {count} bands but {len(values)} {plural}"
            raise InputError("the array", problem, "fix them")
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
