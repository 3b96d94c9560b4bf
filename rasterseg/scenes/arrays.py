"""How rasters look in xarray: the conventions that every public function shares.

A scene is (band, y, x), with unique text names on `band` and a boolean coordinate `derived` for
bands that never make a pixel observed, such as elevation. The boolean coordinate `named` is
false where a name only tells a band's position. A missing value is NaN, or `.rio.nodata`
in an integer array. Labels are (y, x) and carry their legend in attributes. Probabilities are
(class, y, x) float32, with names on `class` and the same attributes.
"""

import logging
from collections.abc import Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import dask.array as da
import numpy as np
import rioxarray  # noqa: F401  (adds .rio)
import xarray as xr

from rasterseg.chunked.internals import source_of, with_source
from rasterseg.chunked.plan import Chunks, chunk_side, plan_chunks
from rasterseg.chunked.resources import settings
from rasterseg.chunked.windows import map_pixels, reader_source, rechunked, reversing, stack_bands
from rasterseg.errors import InputError, redacted
from rasterseg.io.band import check_size, unique_names
from rasterseg.io.sources import files_among
from rasterseg.io.xarrays import (
    PACKING,
    SCALING,
    band_names,
    date_of,
    grid_of,
    is_joined,
    packing,
    raster_variables,
)
from rasterseg.raster.grid import Grid
from rasterseg.raster.legend import Legend
from rasterseg.raster.nodata import decoded, is_narrow
from rasterseg.raster.packing import is_applied, measured, without_fill
from rasterseg.raster.window import CELL

log = logging.getLogger(__name__)

_KEPT_ATTRIBUTES = (
    *("sensor", "sun_azimuth", "sun_elevation", "dem_metres", "keep_values"),
    *("class_values", "class_names", "class_colors"),
)


def on_grid(
    data: Any, grid: Grid, *, nodata: float | None = None, **layers: list[str]
) -> xr.DataArray:
    """Georeference (y, x) data, or (layer, y, x) data given as in `band=["red", "nir"]`."""
    rows, columns = (np.arange(length) + 0.5 for length in grid.shape)
    a, b, c, d, e, f = grid.transform[:6]
    coords: dict[str, Any] = {"y": rows * e + f, "x": columns * a + c}
    if b or d:
        # A rotated grid would need two coordinates per pixel. These let `grid_of` place a slice.
        origin = {"GeoTransform": " ".join(map(str, grid.transform.to_gdal()))}
        coords = {"row": ("y", rows, origin), "column": ("x", columns)}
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


def as_scene(array: xr.DataArray | xr.Dataset | np.ndarray) -> xr.DataArray:
    """Any raster in xarray as a lazy scene: (band, y, x), named, decoded and chunked by the plan.

    The variables of a Dataset become bands. A scene is returned with the same values and, unless
    other chunks are called for, the same graph.
    """
    if isinstance(array, np.ndarray):
        array = xr.DataArray(array)
    if not isinstance(array, xr.DataArray | xr.Dataset):
        problem = f"expected an xarray DataArray, not {type(array).__name__}"
        raise InputError(None, problem, "open files with open_scene")
    rasters = raster_variables(array, "the array")
    sources = files_among(array, *rasters)
    rasters = [scaled_once(raster) for raster in rasters]
    first = rasters[0]
    if any(raster.shape[-2:] != first.shape[-2:] for raster in rasters):
        raise InputError("the Dataset", "its variables lie on different grids", "select some")
    names, named = unique_names([name for raster in rasters for name in band_names(raster)])
    check_size("the array", len(names), first.shape[-2:])
    packings = tuple(entry for raster in rasters for entry in packing(raster))
    nodata = packings[0][0]
    as_stored = set(packings) == {(nodata, 1, 0)} and len({r.dtype for r in rasters}) == 1
    narrow = as_stored and is_narrow(first.dtype) and first.dtype.isnative
    chunks = _chunks(first, len(names) * (first.dtype.itemsize if narrow else 4))
    parts = [_lazy(raster, chunks) for raster in rasters]
    if not narrow:
        parts = [_decoded(part, raster) for part, raster in zip(parts, rasters, strict=True)]
    data = stack_bands(parts)
    named = (np.array(named) & _per_band(rasters, "named", True)).tolist()
    derived = _per_band(rasters, "derived", False).tolist()
    scene = scene_array(data, grid_of(first), nodata if narrow else None, names, named, derived)
    if any("radius" in raster.coords for raster in rasters):
        scene.coords["radius"] = "band", _per_band(rasters, "radius", 0)
    # Only our own arrays keep all attributes: others' may describe numbers that are now decoded.
    kept = first.attrs.keys() - PACKING if "derived" in first.coords else _KEPT_ATTRIBUTES
    scene.attrs.update({key: value for key, value in first.attrs.items() if key in kept})
    if date := date_of(first):
        scene.attrs["date"] = date
    if sources:
        scene.attrs["sources"] = list(dict.fromkeys(map(redacted, sources)))
    return scene


def scaled_once(raster: xr.DataArray) -> xr.DataArray:
    """A (band, y, x) or (y, x) raster that declares a scale only if it is still to be applied."""
    packings = packing(raster)
    scalings = {entry[1:] for entry in packings} - {(1, 0)}
    floats = raster.dtype.kind == "f"
    as_opened = "source" in raster.encoding  # Arithmetic drops the encoding.
    if scalings and not {"scales", "offsets"} & raster.attrs.keys() and is_joined(raster):
        message = "the array joins several files, but has only the first one's scale and offset; "
        log.warning(message + "if theirs differ, open them with `mask_and_scale=True`")
    if not scalings or (as_opened and not floats):
        return raster
    nodata = packings[0][0]
    sample = _sample(raster, nodata)
    verdicts = set()
    for scaling in scalings:
        alike = [entry[1:] == scaling for entry in packings]
        if len(numbers := measured(sample[alike], nodata)):
            verdicts.add(is_applied(numbers, *scaling))
    told = verdicts - {None}
    if floats and (len(told) > 1 or (verdicts == {None} and not as_opened)):
        problem = "declares a scale or offset, and its values do not tell whether that is applied"
        remedy = "apply it if it is not, and delete it from the attributes"
        raise InputError("the array", problem, remedy)
    if told != {True} and raster.dtype.kind != "b":
        return raster
    if floats and nodata is not None:
        data = _lazy(raster, _chunks(raster, 4 * len(packings)))
        data = map_pixels(partial(_without_fill, tuple(packings)), data, data.dtype, len(packings))
        raster = raster.copy(data=data if raster.ndim == 3 else data[0])
    result = raster.copy(deep=False)
    result.attrs = {key: value for key, value in raster.attrs.items() if key not in SCALING}
    return result


def _sample(raster: xr.DataArray, nodata: float | None) -> np.ndarray:
    """(band, pixel) numbers from the middle, or from all over if the middle is fill."""
    height, width = raster.shape[-2:]
    middle = (slice(max(0, side // 2 - 128), side // 2 + 128) for side in (height, width))
    spread = (slice(None, None, -(-side // 512)) for side in (height, width))
    for rows, columns in (middle, spread):
        sample = raster.variable[..., rows, columns].values.reshape(raster.sizes.get("band", 1), -1)
        if len(np.unique(measured(sample, nodata))) > 1:
            break
    return sample


def _without_fill(packings: Sequence[tuple], block: np.ndarray) -> np.ndarray:
    planes = zip(packings, block, strict=True)
    return np.stack([without_fill(fill, scale, offset, p) for (fill, scale, offset), p in planes])


def scene_array(
    data: da.Array,
    grid: Grid,
    nodata: float | None,
    names: Sequence[str],
    named: Sequence[bool],
    derived: Sequence[bool],
) -> xr.DataArray:
    """Wrap (band, y, x) data that already follows the conventions."""
    scene = on_grid(data, grid, nodata=nodata, band=list(names))
    scene.name = None  # xarray would take the graph's
    return scene.assign_coords(derived=("band", list(derived)), named=("band", list(named)))


def _decoded(data: da.Array, raster: xr.DataArray) -> da.Array:
    packings = tuple(packing(raster))
    is_decoded = reader_source(data) or data.name.startswith("decoded-")
    if is_decoded and data.dtype == np.float32 and set(packings) == {(None, 1, 0)}:
        return data
    function = partial(decoded, packings, np.float32)
    return map_pixels(function, data, np.float32, len(packings), name="decoded")


def _chunks(raster: xr.DataArray, bytes_per_pixel: int) -> Chunks:
    """The plan's chunks, or the array's own if they are as good, such as wide ones for strips."""
    shape = raster.sizes["y"], raster.sizes["x"]
    if raster.chunks and not settings().chunk:
        own = raster.chunks[-2:]
        area = chunk_side(bytes_per_pixel) ** 2
        whole = not any(length % CELL for axis in own for length in axis[:-1])
        if whole and own[0][0] < own[1][0] and area // 2 <= own[0][0] * own[1][0] <= 2 * area:
            return own
    return plan_chunks(shape, bytes_per_pixel)


def _lazy(raster: xr.DataArray, chunks: Chunks) -> da.Array:
    variable = raster.variable
    if variable.chunks is None:
        data = raster.chunk({"y": chunks[0], "x": chunks[1]}).data
    else:
        data = rechunked(variable.data, chunks)
    return data if data.ndim == 3 else map_pixels(itemgetter(None), data, data.dtype, 1)


def _per_band(rasters: list[xr.DataArray], name: str, default: bool | int) -> np.ndarray:
    parts = []
    for raster in rasters:
        values = raster[name].compute() if name in raster.coords else default
        parts.append(np.broadcast_to(values, raster.sizes.get("band", 1)))
    return np.concatenate(parts).astype(type(default))


def flipped(array: da.Array, axes: tuple[int, ...]) -> da.Array:
    """The array reversed along `axes`, as in `Grid.flips`. Its chunks' lengths stay in order."""
    if not axes:
        return array
    result = rechunked(array[reversing(axes)], array.chunks[-2:])
    return with_source(result, source_of(result))  # Or `.values` fails with array expressions.
