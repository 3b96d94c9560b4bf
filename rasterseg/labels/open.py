"""Labels and references, from rasters or vectors, on a scene's grid."""

import logging
from functools import partial
from typing import Unpack

import dask.array as da
import numpy as np
import xarray as xr
from msgspec.structs import replace

from rasterseg.chunked.plan import plan_chunks
from rasterseg.chunked.windows import map_pixels, rechunked
from rasterseg.declarations import keywords
from rasterseg.errors import InputError, redacted
from rasterseg.io.read.headers import holds_raster
from rasterseg.io.sources import Source
from rasterseg.io.xarrays import band_first, grid_of
from rasterseg.labels.codes import BLOCK, MAX_CLASSES, Labels, count_values, too_many_classes
from rasterseg.labels.rasters import LabelSource, Values, values_on_grid
from rasterseg.options import LabelOptions
from rasterseg.raster.grid import Grid
from rasterseg.raster.legend import MapClass, classes_by_name, members, name_key, tidy
from rasterseg.scenes.open import number_or_none

log = logging.getLogger(__name__)

Meanings = dict[float, tuple[MapClass, ...]]
_USUAL_FILL = (-99999, -32768, -32767, -9999, -999, 255, 65535)


@keywords(LabelOptions)
def open_labels(
    source: LabelSource | Labels, like: xr.DataArray, **options: Unpack[LabelOptions]
) -> Labels:
    """Put labels on the grid of a scene or map, and count them.

    A label such as "glacier|lake" permits several classes. In a raster that declares no nodata and
    is not a mask of 0 and one other value, a fill such as -9999 is unlabelled, or else 0 is.

    Parameters
    ----------
    source
        A raster or vector file in any CRS, a DataArray, or a NumPy array of the scene's shape.
    like
        The raster whose grid and chunks to use.
    **options

    Examples
    --------
    >>> [entry.name for entry in open_labels("training.tif", scene).legend]
    ['rock', 'glacier', 'debris', 'lake']
    """
    like = band_first(like, "the scene")
    grid = grid_of(like)
    if isinstance(source, Labels):
        if source.codes.shape != grid.shape:
            raise InputError(source.source, "was opened for another scene", "open it for this one")
        return source
    name = redacted(source) if isinstance(source, Source) else "the labels"
    background = options.get("background")
    foreground = options.get("foreground")
    unlabelled = options.get("unlabelled")
    extent = options.get("label_extent")
    keys = [name_key(given) for given in (background, foreground) if given is not None]
    if "" in keys or len(set(keys)) < len(keys) or "|" in "".join(keys):
        raise InputError(None, "`background` and `foreground` need different names, without |")
    if holds_raster(source):
        if options.get("label_field") or options.get("label_layer"):
            raise InputError(name, "is a raster", "`label_field` and `label_layer` are for vectors")
        raster = values_on_grid(source, grid, name, keep_zero=background is not None)
        values = _within(raster.data, raster.nodata, extent, grid)
        counts = count_values(values, name)
        pixels = {v: int(count.sum()) for v, count in counts.items() if v != raster.nodata}
        if unlabelled is None:
            ignored = _usual_unlabelled(raster, pixels, name, background is not None)
        else:
            ignored = number_or_none(unlabelled, "unlabelled")
        present = [value for value in pixels if value != ignored]
        meanings = _raster_meanings(raster, present, name, background, foreground)
    else:
        from rasterseg.labels.vectors import burn_labels

        values, meanings = burn_labels(source, grid, options)  # type: ignore[arg-type]
        values = _within(values, 0, extent, grid)
        counts = count_values(values, name)
        meanings = _without_absent(meanings, counts, name, background is not None)
    chunks = like.chunks[-2:] if like.chunks else plan_chunks(grid.shape, 1)
    return _coded(rechunked(values, chunks), counts, meanings, name)


def _within(
    values: da.Array, blank: float | None, extent: LabelSource | None, grid: Grid
) -> da.Array:
    """The values, but `blank` or else NaN outside the extent."""
    if extent is None:
        return values
    if holds_raster(extent):
        raster = values_on_grid(extent, grid, "the label extent")
        area = raster.data
        nodata = raster.nodata
    else:
        from rasterseg.scenes.vectors import burn_area

        area, nodata = burn_area(extent, grid), None  # type: ignore[arg-type]
    fill = np.float64(np.nan) if blank is None else values.dtype.type(blank)
    return map_pixels(partial(_blanked, fill, nodata), [values, area], fill.dtype)


def _blanked(
    fill: np.generic, nodata: float | None, values: np.ndarray, area: np.ndarray
) -> np.ndarray:
    inside = (area != 0) & (area == area)
    return np.where(inside if nodata is None else inside & (area != nodata), values, fill)


def _usual_unlabelled(
    raster: Values, pixels: dict[float, int], source: str, has_background: bool
) -> float | None:
    """The value that means no label, where neither the user nor the file says so."""
    if raster.zero_is_class or (len(pixels) == 2 and 0 in pixels):
        return None
    for fill in _USUAL_FILL:
        # Beside 128, 255 is one more grey in which a class was painted.
        apart = fill != 255 or sum(value > MAX_CLASSES for value in pixels) == 1
        named = fill in raster.classes and raster.classes[fill].is_named
        if fill in pixels and len(pixels) > 2 and apart and not named:
            log.warning("%s: taking %d as unlabelled; `unlabelled` sets another", source, fill)
            return fill
    if has_background:
        return None
    # Labels that someone drew leave more of a scene blank than any one class covers.
    if 0 < pixels.get(0, 0) < sum(pixels.values()) / 2:
        log.warning("%s: taking 0 as unlabelled; `unlabelled='none'` makes it a class", source)
    return 0


def _raster_meanings(
    raster: Values,
    present: list[float],
    source: str,
    background: str | None,
    foreground: str | None,
) -> Meanings:
    if len(present) > MAX_CLASSES:
        raise too_many_classes(source)
    if odd := [value for value in present if not abs(value) < 2**31 - 1 or value % 1]:
        remedy = "resample labels with the nearest neighbour, and declare their nodata"
        raise InputError(source, f"holds {odd[0]:g}, but classes are small whole numbers", remedy)
    classes = {v: raster.classes.get(v, MapClass(v, str(v))) for v in map(int, present)}
    others = [value for value in classes if value]
    if foreground is not None:
        if len(others) != 1:
            raise InputError(source, f"has {len(others)} classes, but `foreground` names just one")
        classes[others[0]] = replace(classes[others[0]], name=tidy(foreground))
    if background is not None and 0 in classes:
        classes[0] = replace(classes[0], name=tidy(background))
    # Values that share a name are one class, and a name such as "glacier|lake" is a set.
    singles = [entry for entry in reversed(classes.values()) if "|" not in entry.name]
    names = [name for entry in classes.values() for name in members(entry.name)]
    by_name = classes_by_name(names, singles, taken=classes)
    return {
        value: tuple({by_name[name_key(name)] for name in members(entry.name)})
        for value, entry in classes.items()
    }


def _without_absent(
    meanings: Meanings, counts: dict[float, np.ndarray], source: str, has_background: bool
) -> Meanings:
    present = {value: meaning for value, meaning in meanings.items() if value in counts}
    seen = {entry for meaning in present.values() for entry in meaning}
    if all(has_background and entry.value == 0 for entry in seen):
        remedy = "draw points, or polygons that cover a pixel's centre and no other class"
        raise InputError(source, "labels no pixel of the scene", remedy)
    absent = {entry.name for meaning in meanings.values() for entry in meaning if entry not in seen}
    if absent:
        log.warning("%s: no pixel belongs to %s alone", source, ", ".join(sorted(absent)))
    return present


def _coded(
    values: da.Array, counts: dict[float, np.ndarray], meanings: Meanings, source: str
) -> Labels:
    classes = {entry for meaning in meanings.values() for entry in meaning}
    legend = tuple(sorted(classes, key=lambda entry: entry.value))
    if not legend:
        remedy = "check its CRS, its nodata and `unlabelled`"
        raise InputError(source, "labels no pixel of the scene", remedy)
    if len(legend) > MAX_CLASSES:
        raise too_many_classes(source)
    rows = {v: tuple(entry in meaning for entry in legend) for v, meaning in meanings.items()}
    singles = [tuple(entry is other for other in legend) for entry in legend]
    sets = sorted({row for row in rows.values() if sum(row) > 1}, reverse=True)
    codes = {value: [*singles, *sets].index(row) + 1 for value, row in sorted(rows.items())}
    permits = np.array([[True] * len(legend), *singles, *sets])
    heights, widths = (np.diff([*range(0, length, BLOCK), length]) for length in values.shape)
    per_code = np.zeros((len(heights), len(widths), len(permits)), np.int64)
    for value, code in codes.items():
        per_code[..., code] += counts[value]
    per_code[..., 0] = np.outer(heights, widths) - per_code.sum(axis=-1)
    dtype = np.min_scalar_type(len(permits))
    recode = partial(_recode, np.array([*codes], values.dtype), np.array([*codes.values()], dtype))
    named = any(entry.is_named for entry in legend)
    return Labels(legend, permits, map_pixels(recode, values, dtype), per_code, source, named)


def _recode(values: np.ndarray, codes: np.ndarray, block: np.ndarray) -> np.ndarray:
    """The code of each of the sorted `values`, and 0 for any other."""
    if block.itemsize == 1 and codes.itemsize == 1:
        table = np.zeros(256, np.uint8)
        table[values.view(np.uint8)] = codes
        # Several times faster than indexing, which first widens every pixel to eight bytes.
        recoded = bytearray(np.ascontiguousarray(block)).translate(table.tobytes())
        return np.frombuffer(recoded, np.uint8).reshape(block.shape)
    nearest = np.searchsorted(values, block).clip(max=len(values) - 1)
    return np.where(values[nearest] == block, codes[nearest], 0)
