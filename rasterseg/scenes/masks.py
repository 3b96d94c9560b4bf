"""Ground that the user leaves out of a scene, by a raster or by polygons."""

from dataclasses import dataclass, replace

import dask.array as da
import numpy as np
from dask.base import tokenize

from rasterseg.chunked.windows import Reader, from_reader, narrowed, reader_layer
from rasterseg.io.band import Band
from rasterseg.io.read.headers import holds_raster, single_band
from rasterseg.io.sources import Source
from rasterseg.raster.grid import Grid
from rasterseg.raster.nodata import as_floats
from rasterseg.raster.window import Window

# A raster's band, or polygons burnt on the scene's grid. Either is not zero on ground to leave out.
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
    bands, polygons = reader_layer(data), reader_layer(area)
    assert bands is not None and polygons is not None
    reader = _Outside(bands.reader, np.nan if nodata is None else nodata, polygons.reader, hidden)
    token = tokenize(bands.token, polygons.token, hidden)
    return from_reader(reader, data.chunks, np.float32, token=token)


@dataclass(frozen=True)
class _Outside:
    bands: Reader
    nodata: float
    area: Reader
    hidden: list[int]

    def __call__(self, window: Window) -> np.ndarray:
        values, inside = as_floats(self.bands(window), self.nodata), self.area(window) != 0
        for band in self.hidden:
            values[band][inside] = np.nan
        return values

    def narrowed(self, window: Window) -> _Outside:
        return replace(self, area=narrowed(self.area, window))
