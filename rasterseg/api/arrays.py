"""How rasters look in xarray: the conventions that every public function shares.

A scene is (band, y, x), with unique text names on `band` and a boolean coordinate `derived` for
bands that never make a pixel observed, such as elevation. A missing value is NaN, or `.rio.nodata`
in an integer array. Labels are (y, x) and carry their legend in attributes. Probabilities are
(class, y, x) float32, with names on `class` and the same attributes.
"""

from typing import Any

import rioxarray.rioxarray
import xarray as xr

from rasterseg.grid import Grid
from rasterseg.legend import Legend, MapClass


def grid_of(array: xr.DataArray) -> Grid:
    """The grid of a raster."""
    return Grid(array.rio.shape, array.rio.transform(), array.rio.crs)


def on_grid(
    data: Any, grid: Grid, *, nodata: float | None = None, **layers: list[str]
) -> xr.DataArray:
    """Georeference (y, x) data, or (layer, y, x) data given as in `band=["red", "nir"]`."""
    rows, columns = grid.shape
    coords = rioxarray.rioxarray.affine_to_coords(grid.transform, columns, rows)
    if grid.transform.b or grid.transform.d:
        coords = {}  # A rotated grid would need two coordinates per pixel.
    array = xr.DataArray(data, dims=(*layers, "y", "x"), coords={**layers, **coords})
    array.rio.write_transform(grid.transform, inplace=True)
    if grid.crs is not None:
        array.rio.write_crs(grid.crs, inplace=True)
    return array.rio.write_nodata(nodata, inplace=True)


def legend_attributes(legend: Legend) -> dict[str, list]:
    """A legend in the plain lists that NetCDF and Zarr can store."""
    return {
        "class_values": [entry.value for entry in legend],
        "class_names": [entry.name for entry in legend],
        "class_colors": [entry.color or "" for entry in legend],
    }


def legend_of(array: xr.DataArray) -> Legend | None:
    """The legend of labels or probabilities, if they carry one."""
    if "class_values" not in array.attrs:
        return None
    columns = (array.attrs[f"class_{part}"] for part in ("values", "names", "colors"))
    return tuple(
        MapClass(int(value), str(name), str(color) or None)
        for value, name, color in zip(*columns, strict=True)
    )
