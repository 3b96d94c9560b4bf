"""Rasters of class values, from files or arrays, brought to a grid without blending any."""

import os
from dataclasses import dataclass, replace

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize

from rasterseg.chunked.plan import plan_chunks
from rasterseg.chunked.windows import from_reader, map_pixels, rechunked
from rasterseg.errors import InputError
from rasterseg.io.read.categories import stored_classes
from rasterseg.io.read.headers import bands_of, is_zarr, single_band
from rasterseg.io.read.reader import placement
from rasterseg.io.read.warp import Warp
from rasterseg.io.sources import Source, locate
from rasterseg.io.xarrays import NODATA_KEYS, band_first, grid_of, legend_of, packing
from rasterseg.raster.grid import Grid
from rasterseg.raster.legend import MapClass
from rasterseg.raster.nodata import decode
from rasterseg.raster.window import Window
from rasterseg.scenes.open import read_lazily


@dataclass(frozen=True, eq=False)
class Values:
    """Class values on a grid. A pixel without one is NaN or `nodata`."""

    data: da.Array  # (y, x)
    grid: Grid
    nodata: float | None
    classes: dict[int, MapClass]  # what the source says of its values
    zero_is_class: bool  # because the source has another way to say "no label"

    @property
    def blank(self) -> float:
        return np.nan if self.nodata is None else self.nodata


def values_on_grid(
    source: Source | xr.DataArray | np.ndarray,
    grid: Grid | None,
    name: str,
    *,
    keep_zero: bool = False,
) -> Values:
    """The values on `grid`, or on their own. With `keep_zero`, a nodata of 0 is disregarded."""
    if not isinstance(source, str | os.PathLike):
        return _of_array(source, grid, name, keep_zero)
    stores = (
        [b for b in bands_of(source) if b.variable == "labels"] if is_zarr(locate(source)) else []
    )
    band = stores[0] if stores else single_band(source, "a raster of classes")
    declared = band.nodata is not None or band.masked or band.alpha is not None or band.nan_declared
    if keep_zero and band.nodata == 0:
        band = replace(band, nodata=None)
    classes = stored_classes(band)
    grid = grid or band.grid
    floats = np.result_type(band.dtype, np.float32)
    data, nodata = read_lazily([replace(band, resampling="nearest")], grid, floats=floats)
    return Values(map_pixels(_only_band, data, data.dtype), grid, nodata, classes, declared)


def _only_band(block: np.ndarray) -> np.ndarray:
    return block[0]


def _of_array(
    source: xr.DataArray | np.ndarray, grid: Grid | None, name: str, keep_zero: bool
) -> Values:
    masked = np.ma.isMaskedArray(source)
    array = band_first(source if isinstance(source, xr.DataArray) else xr.DataArray(source), name)
    if array.sizes.get("band", 1) != 1:
        raise InputError(
            name, f"has {array.sizes['band']} bands, but classes fill one", "select it"
        )
    nodata = packing(array)[0][0]
    legend = legend_of(array) or ()
    # xarray moves a nodata that it has turned into NaN to the encoding.
    declared = masked or any(
        (array.attrs | array.encoding).get(key) is not None for key in NODATA_KEYS
    )
    if keep_zero and nodata == 0:
        nodata = None
    own = grid_of(array)
    grid = grid or own
    data = array.data if array.chunks else array.chunk().data
    data = rechunked(data if data.ndim == 2 else data[0], plan_chunks(own.shape, data.itemsize))
    if data.dtype.kind == "b":
        data, declared = data.astype(np.uint8), True
    if own.shape != grid.shape and not (own.georeferenced and grid.georeferenced):
        raise InputError(name, f"has the shape {own.shape}, but the scene has {grid.shape}")
    where = placement(own, grid, name)
    if where != Window.of(own.shape):
        reader = _Regridded(
            data, nodata, where if isinstance(where, Warp) else Warp.between(own, grid)
        )
        token = tokenize(data.name, nodata, repr(own), repr(grid))
        data, nodata = (
            from_reader(reader, plan_chunks(grid.shape, 8), np.float64, token=token),
            None,
        )
    elif data.dtype.kind == "f":
        data, nodata = map_pixels(_Floats(nodata), data, np.float64), None
    classes = {entry.value: entry for entry in legend}
    return Values(data, grid, nodata, classes, declared or 0 in classes)


@dataclass(frozen=True)
class _Floats:
    nodata: float | None

    def __call__(self, block: np.ndarray) -> np.ndarray:
        out = np.empty(block.shape)
        decode(block, out, self.nodata)
        return out


@dataclass(frozen=True, eq=False)
class _Regridded:
    """Reads an array on another grid, computing only the part under each window."""

    data: da.Array
    nodata: float | None
    warp: Warp

    def __call__(self, window: Window) -> np.ndarray:
        out = np.empty((1, *window.shape))
        self.warp.fill(out, window, self._read, nearest=True)
        return out[0]

    def _read(self, window: Window) -> np.ndarray:
        return _Floats(self.nodata)(self.data[window.slices].compute(scheduler="sync"))[None]
