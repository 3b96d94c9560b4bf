"""How rasters look in xarray: the conventions that every public function shares.

A scene is (band, y, x), with unique text names on `band` and a boolean coordinate `derived` for
bands that never make a pixel observed, such as elevation. The boolean coordinate `named` is
false where a name only tells a band's position. A missing value is NaN, or `.rio.nodata`
in an integer array. Labels are (y, x) and carry their legend in attributes. Probabilities are
(class, y, x) float32, with names on `class` and the same attributes.
"""

from typing import Any

import numpy as np
import rioxarray  # noqa: F401  (adds .rio)
import xarray as xr

from rasterseg.raster.grid import Grid
from rasterseg.raster.legend import Legend


def on_grid(
    data: Any, grid: Grid, *, nodata: float | None = None, **layers: list[str]
) -> xr.DataArray:
    """Georeference (y, x) data, or (layer, y, x) data given as in `band=["red", "nir"]`."""
    rows, columns = (np.arange(length) + 0.5 for length in grid.shape)
    a, b, c, d, e, f = grid.transform[:6]
    coords: dict[str, Any] = {"y": rows * e + f, "x": columns * a + c}
    if b or d:
        # A rotated grid would need two coordinates per pixel. These let `grid_of` place a slice.
        coords = {"row": ("y", rows), "column": ("x", columns)}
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


def name_of(scene: xr.DataArray) -> str:
    """For messages."""
    return next(iter(scene.attrs.get("sources", [])), "the scene")


def nodata_of(scene: xr.DataArray) -> float:
    return np.nan if scene.rio.nodata is None else float(scene.rio.nodata)
