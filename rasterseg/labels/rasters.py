"""Rasters of class values: their values on any grid, with what the source says of them."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from operator import itemgetter

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize

from rasterseg.chunked.plan import plan_chunks
from rasterseg.chunked.windows import (
    Reader,
    from_reader,
    map_chunks,
    map_pixels,
    reader_source,
    rechunked,
)
from rasterseg.errors import InputError
from rasterseg.io.read.headers import bands_of, holds_zarr, single_band
from rasterseg.io.read.reader import placement
from rasterseg.io.read.warp import Warp
from rasterseg.io.sources import Source, locate
from rasterseg.io.xarrays import NODATA_KEYS, band_first, grid_of, legend_of, packing
from rasterseg.labels.names import stored_classes, tagged_legend
from rasterseg.raster.grid import Grid
from rasterseg.raster.legend import MapClass
from rasterseg.raster.nodata import decoded
from rasterseg.raster.window import Window
from rasterseg.scenes.open import read_lazily

LabelSource = Source | xr.DataArray | np.ndarray


@dataclass(frozen=True, eq=False)
class Values:
    """Class values on a grid. A pixel without one is NaN or `nodata`."""

    data: da.Array  # (y, x)
    grid: Grid
    nodata: float | None
    classes: dict[int, MapClass]  # what the source says of its values
    declares_nodata: bool
    has_legend: bool  # of our own making, so that all of `classes` are classes


def values_on_grid(
    source: LabelSource, grid: Grid | None, name: str, keep_zero: bool = False
) -> Values:
    """The values on `grid`, or on their own. With `keep_zero`, a nodata of 0 is disregarded."""
    if not isinstance(source, Source):
        return _of_array(source, grid, name, keep_zero)
    in_store = bands_of(source) if holds_zarr(locate(source)) else []
    labels = [band for band in in_store if band.variable == "labels"]
    band = labels[0] if labels else single_band(source, "a raster of classes")
    declared = band.nodata is not None or band.masked or band.alpha is not None or band.nan_declared
    if keep_zero and band.nodata == 0:
        band = replace(band, nodata=None)
    legend = tagged_legend(band)
    classes = stored_classes(band) if legend is None else {entry.value: entry for entry in legend}
    grid = grid or band.grid
    floats = np.result_type(band.dtype, np.float32)
    data, nodata = read_lazily([replace(band, resampling="nearest")], grid, floats=floats)
    data = map_pixels(itemgetter(0), data, data.dtype)
    return Values(data, grid, nodata, classes, declared, legend is not None)


def misses(source: LabelSource, grid: Grid) -> bool:
    """Whether a raster lies beside a grid."""
    own = bands_of(source)[0].grid if isinstance(source, Source) else grid
    return own.georeferenced and grid.georeferenced and not own.overlaps(grid)


def _of_array(
    source: xr.DataArray | np.ndarray, grid: Grid | None, name: str, keep_zero: bool
) -> Values:
    masked = np.ma.isMaskedArray(source)
    array = band_first(source if isinstance(source, xr.DataArray) else xr.DataArray(source), name)
    if array.sizes.get("band", 1) != 1:
        raise InputError(name, f"has {len(array)} bands, but classes fill one", "select it")
    nodata = packing(array)[0][0]
    legend = legend_of(array) or ()
    # xarray moves a nodata that it has turned into NaN to the encoding.
    stated = array.attrs | array.encoding
    declared = masked or any(stated.get(key) is not None for key in NODATA_KEYS)
    if keep_zero and nodata == 0:
        nodata = None
    own = grid_of(array)
    grid = grid or own
    data = array.data if array.chunks else array.chunk().data
    chunks = plan_chunks(own.shape, data.dtype.itemsize)
    data = rechunked(data if data.ndim == 2 else data[0], chunks)
    if data.dtype.kind == "b":
        data = data.astype(np.uint8)
        declared = True
    if own.shape != grid.shape and not (own.georeferenced and grid.georeferenced):
        raise InputError(name, f"has the shape {own.shape}, but the scene has {grid.shape}")
    where = placement(own, grid, name)
    if where != Window.of(own.shape):
        warp = where if isinstance(where, Warp) else Warp.between(own, grid)
        data = _resampled(data, nodata, warp)
        nodata = None
    elif data.dtype.kind == "f":
        data = map_pixels(partial(_floats, nodata), data, np.float64)
        nodata = None
    classes = {entry.value: entry for entry in legend}
    return Values(data, grid, nodata, classes, declared, bool(legend))


def _floats(nodata: float | None, block: np.ndarray) -> np.ndarray:
    return decoded([(nodata,)], np.float64, block[None])[0]


def _resampled(data: da.Array, nodata: float | None, warp: Warp) -> da.Array:
    """An array on another grid, as floats. Each part computes only the pixels under it."""
    chunks = plan_chunks(warp.target.shape, 8)
    if source := reader_source(data):
        reader = partial(_resample, warp, nodata, source.reader)
        return from_reader(reader, chunks, float, token=tokenize(source.token, nodata, repr(warp)))

    def part(window: Window) -> da.Array:
        needed = warp.footprint(window)
        shape = tuple((length,) for length in window.shape)
        if 0 in needed.shape:
            return da.full(window.shape, np.nan, chunks=-1)
        task = partial(_resample_block, warp, nodata, needed, window)
        return map_chunks(task, [data[needed.slices].rechunk(-1, method="tasks")], shape, float)

    cells = Window.of(warp.target.shape).cells(min(warp.side, max(map(max, chunks))))
    rows = [da.concatenate(list(map(part, row)), 1) for _, row in groupby(cells, itemgetter(0))]
    return rechunked(da.concatenate(rows), chunks)


def _resample(warp: Warp, nodata: float | None, reader: Reader, window: Window) -> np.ndarray:
    out = np.empty((1, *window.shape))
    warp.fill(out, window, lambda needed: _floats(nodata, reader(needed))[None], nearest=True)
    return out[0]


def _resample_block(
    warp: Warp, nodata: float | None, covered: Window, window: Window, block: np.ndarray
) -> np.ndarray:
    return _resample(warp, nodata, lambda needed: block[needed.within(covered)], window)
