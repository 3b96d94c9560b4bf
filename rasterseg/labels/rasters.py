"""Rasters of class values: their stored names and colours, and their values on any grid."""

import os
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from operator import itemgetter
from xml.etree import ElementTree

import dask.array as da
import msgspec
import numpy as np
import xarray as xr
from dask.base import tokenize
from rasterio.enums import ColorInterp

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
from rasterseg.io.band import Band
from rasterseg.io.read.headers import bands_of, holds_zarr, single_band
from rasterseg.io.read.reader import placement
from rasterseg.io.read.variables import zarr_raster
from rasterseg.io.read.warp import Warp
from rasterseg.io.sources import Source, locate, opened
from rasterseg.io.xarrays import NODATA_KEYS, band_first, grid_of, legend_of, packing
from rasterseg.raster.grid import Grid
from rasterseg.raster.legend import Legend, MapClass
from rasterseg.raster.nodata import decoded
from rasterseg.raster.window import Window
from rasterseg.scenes.open import read_lazily

LabelSource = Source | xr.DataArray | np.ndarray
# GDAL's codes for the use of an attribute table's column.
_NAME_COLUMN = "2"
_VALUE_COLUMN = "5"


@dataclass(frozen=True, eq=False)
class Values:
    """Class values on a grid. A pixel without one is NaN or `nodata`."""

    data: da.Array  # (y, x)
    grid: Grid
    nodata: float | None
    classes: dict[int, MapClass]  # what the source says of its values
    zero_is_class: bool  # because the source has another way to say "no label"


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
    classes = stored_classes(band)
    grid = grid or band.grid
    floats = np.result_type(band.dtype, np.float32)
    data, nodata = read_lazily([replace(band, resampling="nearest")], grid, floats=floats)
    return Values(map_pixels(itemgetter(0), data, data.dtype), grid, nodata, classes, declared)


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
    return Values(data, grid, nodata, classes, declared or 0 in classes)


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


def tagged_legend(band: Band) -> Legend | None:
    """The legend that rasterseg wrote into the file, if it did."""
    if band.variable is not None:
        return legend_of(zarr_raster(band))
    with opened(band.path) as dataset:
        text = dataset.tags().get("RASTERSEG_CLASSES")
    try:
        return None if text is None else msgspec.json.decode(text, type=Legend)
    except msgspec.DecodeError as error:
        problem = f"its tag RASTERSEG_CLASSES is damaged ({error})"
        raise InputError(band.path, problem, "remove it") from None


def stored_classes(band: Band) -> dict[int, MapClass]:
    """What the file says of each value, from our tag, category names or a palette."""
    legend = tagged_legend(band)
    if legend is not None or band.variable is not None:
        return {entry.value: entry for entry in legend or ()}
    with opened(band.path) as dataset:
        has_palette = dataset.colorinterp[band.index - 1] == ColorInterp.palette
        palette = dataset.colormap(band.index) if has_palette else {}
        names = _flag_names(dataset.tags(band.index))
        if dataset.driver == "ENVI":
            listed = dataset.tags(ns="ENVI").get("class_names", "").strip("{}")
            names |= dict(enumerate(listed.split(",")))
    names |= _side_file_names(band)
    colors = {value: "#{:02x}{:02x}{:02x}".format(*rgba[:3]) for value, rgba in palette.items()}
    return {
        value: MapClass(value, names.get(value, "").strip() or str(value), colors.get(value))
        for value in names.keys() | colors.keys()
    }


def _flag_names(tags: dict[str, str]) -> dict[int, str]:
    """Names by the CF conventions."""
    values = tags.get("flag_values", "").strip("{}").replace(",", " ").split()
    pairs = zip(values, tags.get("flag_meanings", "").split(), strict=False)
    return {int(value): name for value, name in pairs if value.isdecimal()}


def _side_file_names(band: Band) -> dict[int, str]:
    """Category names and attribute tables, which GDAL keeps in XML and rasterio does not read."""
    path = band.path if band.path.lower().endswith(".vrt") else band.path + ".aux.xml"
    if not os.path.isfile(path):
        return {}
    try:
        element = ElementTree.parse(path).find(f"*[@band='{band.index}']")
    except ElementTree.ParseError as error:
        raise InputError(path, f"is damaged ({error})", "repair or remove it") from None
    if element is None:
        return {}
    names = {i: entry.text or "" for i, entry in enumerate(element.iterfind("CategoryNames/*"))}
    uses = [field.findtext("Usage") for field in element.iterfind("*/FieldDefn")]
    if _NAME_COLUMN in uses:
        for i, row in enumerate(element.iterfind("*/Row")):
            cells = dict(zip(uses, (cell.text or "" for cell in row), strict=False))
            value = cells.get(_VALUE_COLUMN, str(i)).removesuffix(".0")
            if value.removeprefix("-").isdecimal():
                names[int(value)] = cells.get(_NAME_COLUMN, "")
    return names
