"""Pixels that the user leaves out of a scene, by a raster or by polygons."""

from functools import partial

import dask.array as da
import numpy as np

from rasterseg.chunked.windows import map_pixels
from rasterseg.io.band import Band
from rasterseg.io.read.headers import holds_raster, single_band
from rasterseg.io.sources import Source
from rasterseg.raster.grid import Grid
from rasterseg.raster.nodata import as_floats

# A raster's band, or polygons burnt on the scene's grid. Either is not zero on pixels to leave out.
Mask = Band | da.Array


def open_mask(source: Source, grid: Grid) -> Mask:
    if holds_raster(source):
        return single_band(source, "a mask")
    from rasterseg.scenes.vectors import burn_area

    return burn_area(source, grid, may_miss=True)


def without_area(
    data: da.Array, nodata: float | None, area: da.Array, hidden: list[int]
) -> da.Array:
    """The bands as floats, with those at the positions `hidden` missing inside the area."""
    return map_pixels(partial(_hide, nodata, hidden), [data, area], np.float32, len(data))


def _hide(
    nodata: float | None, hidden: list[int], block: np.ndarray, area: np.ndarray
) -> np.ndarray:
    values, inside = as_floats(block, nodata), area != 0
    for band in hidden:
        values[band][inside] = np.nan
    return values
