"""Labels and references, from rasters or vectors, on a scene's grid."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import dask.array as da
import numpy as np
import xarray as xr
from msgspec import structs

from rasterseg.chunked.plan import plan_chunks
from rasterseg.chunked.windows import map_pixels, rechunked
from rasterseg.declarations import keywords
from rasterseg.errors import InputError, redacted
from rasterseg.io.read.headers import holds_raster
from rasterseg.io.sources import Source, files_among, paths_of
from rasterseg.io.xarrays import band_first, grid_of
from rasterseg.labels.codes import (
    BLOCK,
    MAX_CLASSES,
    Labels,
    count_values,
    merged_legend,
    recoded,
    too_many_classes,
)
from rasterseg.labels.fill import Contrast, Counted, blank_values, contrast_in
from rasterseg.labels.rasters import LabelSource, Values, misses, values_on_grid
from rasterseg.options import LabelOptions
from rasterseg.raster.grid import Grid
from rasterseg.raster.legend import MapClass, classes_by_name, members, name_key, tidy
from rasterseg.scenes.open import number_or_none

log = logging.getLogger(__name__)

Meanings = dict[float, tuple[MapClass, ...]]
_CLASH = 2**16 - 1  # beyond every code


@keywords(LabelOptions)
def open_labels(
    source: LabelSource | Sequence[Source] | Labels,
    like: xr.DataArray,
    **options: Unpack[LabelOptions],
) -> Labels:
    """Put labels on the grid of a scene or map, and count them.

    A label such as "glacier|lake" permits several classes. In a raster, a fill such as -9999 is
    unlabelled, and so is 0 unless the file or the ground shows it to be a class.

    Parameters
    ----------
    source
        A raster or vector file in any CRS, a DataArray, or a NumPy array of the scene's shape.
        Several files, as a list or a wildcard, are read together under one legend.
    like
        The raster whose grid and chunks to use.
    **options

    Examples
    --------
    >>> [entry.name for entry in open_labels("training.tif", scene).legend]
    ['rock', 'glacier', 'debris', 'lake']
    """
    return labels_on(source, like, options, partial(contrast_in, like))


def labels_on(source: Any, like: xr.DataArray, options: LabelOptions, contrast: Contrast) -> Labels:
    """As `open_labels`. `contrast` tells how distinct the ground under a doubtful value is."""
    like = band_first(like, "the scene")
    grid = grid_of(like)
    if isinstance(source, Labels):
        if source.codes.shape != grid.shape:
            raise InputError(source.source, "was opened for another scene", "open it for this one")
        return source
    given = options.get("background"), options.get("foreground")
    keys = [name_key(name) for name in given if name is not None]
    if "" in keys or len(set(keys)) < len(keys) or "|" in "".join(keys):
        raise InputError(None, "`background` and `foreground` need different names, without |")
    rasters, vectors = _by_kind(source, "labels")
    name = _name(*rasters, *vectors)
    if not vectors and (options.get("label_field") or options.get("label_layer")):
        raise InputError(name, "is a raster", "`label_field` and `label_layer` are for vectors")
    area = options.get("label_extent")
    extents = () if area is None else _by_kind(area, "label_extent")
    extent = _extent(*extents, grid) if extents else None
    parts = _of_rasters(_near(rasters, grid, bool(vectors)), grid, extent, options, contrast)
    if vectors:
        from rasterseg.labels.vectors import burn_labels

        values, meanings, coded = burn_labels(vectors, grid, options)
        values = _within(values, 0, extent)
        counts = count_values(values, name)
        meanings = _without_absent(meanings, counts, name, given[0] is not None)
        parts.append(replace(_coded(values, counts, meanings, _name(*vectors)), coded=coded))
    if not parts:
        remedy = "check its CRS, its nodata and `unlabelled`"
        raise InputError(name, "labels no pixel of the scene", remedy)
    labels = parts[0] if len(parts) == 1 else _together(parts, name, given[0])
    chunks = like.chunks[-2:] if like.chunks else plan_chunks(grid.shape, 1)
    files = tuple(map(redacted, files_among(rasters, vectors, extents)))
    return replace(labels, codes=rechunked(labels.codes, chunks), files=files)


def _by_kind(given: Any, keyword: str) -> tuple[list[LabelSource], list[str]]:
    """The rasters and the vector files."""
    if hasattr(given, "shape"):
        return [given], []
    kinds = {path: holds_raster(path) for path in paths_of(given, keyword)}
    return [path for path in kinds if kinds[path]], [path for path in kinds if not kinds[path]]


def _name(*sources: LabelSource) -> str:
    names = [redacted(one) if isinstance(one, Source) else "the labels" for one in sources]
    return ", ".join(names) if len(names) < 4 else f"{names[0]} and {len(names) - 1} more files"


def _near(rasters: list[LabelSource], grid: Grid, has_others: bool) -> list[LabelSource]:
    """Those on the grid. If nothing else is, they stay, to be refused when they are read."""
    beside = [one for one in rasters if (has_others or len(rasters) > 1) and misses(one, grid)]
    if not beside or (len(beside) == len(rasters) and not has_others):
        return rasters
    log.warning("%s: not on the scene, and left out", _name(*beside))
    return [one for one in rasters if one not in beside]


def _extent(rasters: list[LabelSource], vectors: list[str], grid: Grid) -> da.Array:
    """Not zero within any of the polygons, and where any of the rasters is neither 0 nor nodata."""
    areas = []
    for source in _near(rasters, grid, bool(vectors)):
        raster = values_on_grid(source, grid, "the label extent")
        areas.append(map_pixels(partial(_is_set, raster.nodata), raster.data, bool))
    if vectors:
        from rasterseg.scenes.vectors import burn_area

        areas.append(burn_area(vectors, grid, may_miss=bool(areas)))
    return areas[0] if len(areas) == 1 else map_pixels(_any, areas, bool)


def _is_set(nodata: float | None, area: np.ndarray) -> np.ndarray:
    return (area != 0) & (area == area) & (area != (nodata or 0))


def _any(*areas: np.ndarray) -> np.ndarray:
    return np.asarray(np.any(areas, axis=0))


def _within(values: da.Array, blank: float | None, extent: da.Array | None) -> da.Array:
    """The values, but `blank` or else NaN outside the extent."""
    if extent is None:
        return values
    fill = np.float64(np.nan) if blank is None else values.dtype.type(blank)
    return map_pixels(partial(_blanked, fill), [values, extent], fill.dtype)


def _blanked(fill: np.generic, values: np.ndarray, area: np.ndarray) -> np.ndarray:
    return np.where(area, values, fill)


def _of_rasters(
    sources: list[LabelSource],
    grid: Grid,
    extent: da.Array | None,
    options: LabelOptions,
    contrast: Contrast,
) -> list[Labels]:
    """The labels of each raster that has some."""
    background, foreground = options.get("background"), options.get("foreground")
    name = _name(*sources)
    rasters = []
    for source in sources:
        values = values_on_grid(source, grid, _name(source), keep_zero=background is not None)
        values = replace(values, data=_within(values.data, values.nodata, extent))
        counts = count_values(values.data, _name(source))
        counts = {value: count for value, count in counts.items() if value != values.nodata}
        rasters.append(Counted(values, counts, _name(source)))
    if (unlabelled := options.get("unlabelled")) is None:
        blank: set = blank_values(rasters, name, contrast, background is not None)
    else:
        blank = {number_or_none(unlabelled, "unlabelled")}
    others = {value for raster in rasters for value in raster.counts} - blank - {0}
    if rasters and foreground is not None and len(others) != 1:
        raise InputError(name, f"has {len(others)} classes, but `foreground` names just one")
    parts = []
    for raster in rasters:
        if present := [value for value in raster.counts if value not in blank]:
            meanings = _raster_meanings(
                raster.values, present, raster.source, background, foreground
            )
            parts.append(_coded(raster.values.data, raster.counts, meanings, raster.source))
    return parts


def _together(parts: list[Labels], source: str, background: str | None) -> Labels:
    """Labels on one grid as one. Where they disagree there is none, but the background yields."""
    legend = merged_legend(parts)
    parts = [recoded(part, legend) for part in parts]
    rows = [
        [tuple(c for c, permitted in zip(legend, row, strict=True) if permitted) for row in permits]
        for permits in (part.permits[1:] for part in parts)
    ]
    values = {meaning: i for i, meaning in enumerate(dict.fromkeys(sum(rows, [])), 1)}
    tables = [np.array([0, *map(values.get, meanings)], np.uint16) for meanings in rows]
    weak = [values[c,] for c in legend if background and name_key(c.name) == name_key(background)]
    agreed = map_pixels(partial(_agreed, tables, weak), [part.codes for part in parts], np.uint16)
    counts = count_values(agreed, source)
    if _CLASH in counts:
        message = "%s: %d pixels have different labels in two files, and are unlabelled"
        log.warning(message, source, counts[_CLASH].sum())
    meanings: Meanings = {value: meaning for meaning, value in values.items()}
    meanings = _without_absent(meanings, counts, source, background is not None)
    coded = all(part.coded for part in parts)
    return replace(_coded(agreed, counts, meanings, source), coded=coded)


def _agreed(tables: list[np.ndarray], weak: list[int], *blocks: np.ndarray) -> np.ndarray:
    result = np.zeros(blocks[0].shape, np.uint16)
    for table, block in zip(tables, blocks, strict=True):
        if block.any():
            new = table[block]
            free = (result == 0) | (np.isin(result, weak) & (new != 0))
            clash = (new != result) & ~np.isin(new, [0, *weak])
            result = np.where(free, new, np.where(clash, _CLASH, result))
    return result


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
    for value, entry in classes.items():
        if (name := foreground if value else background) is not None:
            classes[value] = structs.replace(entry, name=tidy(name))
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
