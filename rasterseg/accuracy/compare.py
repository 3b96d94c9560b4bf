"""Compare a map with a reference. Every sum is of integers, so that chunks cannot change it."""

import logging
from functools import partial
from math import prod
from typing import Any, Unpack

import numpy as np
import xarray as xr
from msgspec.structs import replace

from rasterseg.accuracy.measures import BOUNDARY_REACH, Evaluation, calibration_sums, summarise
from rasterseg.chunked.execute import stream
from rasterseg.chunked.halo import map_tiles
from rasterseg.chunked.plan import PlannedPass
from rasterseg.chunked.windows import rechunked
from rasterseg.declarations import keywords
from rasterseg.errors import InputError, redacted
from rasterseg.io.transaction import PathLike
from rasterseg.io.xarrays import grid_of, legend_of
from rasterseg.labels.codes import (
    MAX_CLASSES,
    Labels,
    codes_against_names,
    count_values,
    too_many_classes,
)
from rasterseg.labels.fill import fills_corners
from rasterseg.labels.maps import open_map, open_probabilities
from rasterseg.labels.open import labels_on
from rasterseg.labels.rasters import values_on_grid
from rasterseg.options import LabelOptions
from rasterseg.raster.geodesy import true_areas, uniform_area
from rasterseg.raster.grid import Grid
from rasterseg.raster.legend import Legend, MapClass, name_key, whole_number
from rasterseg.raster.morphology import dilated
from rasterseg.raster.window import CELL, Window
from rasterseg.scenes.arrays import nodata_of, on_grid

log = logging.getLogger(__name__)

_AREA_STEP = 2.0**-24  # Areas are summed as whole multiples of this share of a pixel.


@keywords(LabelOptions)
def evaluate(
    labels: PathLike | xr.DataArray,
    reference: Any,
    *,
    probabilities: PathLike | xr.DataArray | None = None,
    **options: Unpack[LabelOptions],
) -> Evaluation:
    """Compare a class map with a reference, on the map's grid.

    Classes are matched by name where both sides have names, and otherwise by value. A pixel
    counts if the map has a class there and the reference has exactly one.

    Parameters
    ----------
    labels
        The map: a file, or a (y, x) array.
    reference
        A raster, polygons or points, in any CRS; or several such files.
    probabilities
        The map's (class, y, x) probabilities, to measure their calibration.
    **options

    Examples
    --------
    >>> evaluate("labels.tif", "truth.tif").accuracy > 0.97
    True
    """
    mapped, legend = _open(labels)
    map_name = "the map" if isinstance(labels, xr.DataArray) else redacted(labels)
    truth = labels_on(reference, mapped, options, partial(_is_mapped, mapped, legend))
    matched_by = "name" if _named(truth.legend) and _named(legend) else "value"
    if matched_by == "value" and not truth.coded:
        raise codes_against_names(map_name, truth.source)
    partners = _partners(truth.legend, legend, matched_by)
    if matched_by == "name" and max(partners) < 0:
        problem = f"none of its classes ({_names(truth.legend)}) is in the map ({_names(legend)})"
        raise InputError(truth.source, problem, "rename them, or choose a numeric `label_field`")
    counter = _Counter(mapped, legend, truth)
    arrays = [mapped.data, truth.codes]
    if probabilities is not None:
        stack = open_probabilities(probabilities)
        counter.planes = np.append(_planes(stack, legend, counter.grid), -1)[partners]
        counter.missing_probability = nodata_of(stack)
        arrays.append(rechunked(stack.data, mapped.data.chunks))
    totals: dict[str, Any] = {}

    def add(_: object, sums: dict[str, Any]) -> None:
        totals.update({key: totals.get(key, 0) + value for key, value in sums.items()})

    stream(map_tiles(counter, arrays, BOUNDARY_REACH, name="evaluate"), add, title="Evaluating")
    if not totals["table"][1 : len(truth.legend) + 1, :-1].any():
        raise InputError(truth.source, "gives no single class to any pixel that the map has")
    totals["area"] = totals["area"][:-1] * counter.area_step
    unit = "km2" if counter.grid.on_earth else "pixels"
    result = summarise(
        totals, legend, truth.legend, partners, matched_by=matched_by, area_unit=unit
    )
    if matched_by == "value" and (pairs := _better_pairs(result)):
        # rasterseg numbers names in this order, and a reference need not.
        names = [name_key(entry.name) for entry in legend if entry.value]
        if _named(legend) and len(names) > 1 and names == sorted(names):
            raise codes_against_names(truth.source, map_name)
        if _named(truth.legend) and "label_field" in options:  # Its numbers were a guess of ours.
            raise codes_against_names(map_name, truth.source)
        note = f"The two sides may number their classes differently: far more agree if {pairs}."
        log.warning("%s", note)
        result = replace(result, notes=(note, *result.notes))
    return result


def evaluation_passes(has_probabilities: bool) -> list[PlannedPass]:
    """Those of `evaluate` on files. It first counts the map's and the reference's values."""
    scaling = [PlannedPass("Scale", 0, 1)] if has_probabilities else []
    return [PlannedPass("Labels", 2, 2), *scaling, PlannedPass("Evaluating")]


def _open(labels: PathLike | xr.DataArray) -> tuple[xr.DataArray, Legend]:
    """The map, and its classes: those that it names and those that it holds."""
    opened = labels if isinstance(labels, xr.DataArray) else open_map(labels)
    name = "the map" if opened is labels else opened.attrs["sources"][0]
    values = values_on_grid(opened, None, name)
    mapped = on_grid(values.data, values.grid, nodata=values.nodata)
    if opened is labels and opened.chunks and values.classes:
        # Looking for other values would run a lazy map's inference twice.
        return mapped, tuple(values.classes[value] for value in sorted(values.classes))
    classes = {value: entry for value, entry in values.classes.items() if entry.is_named}
    for value in count_values(values.data, name).keys() - {values.nodata}:
        if not float(value).is_integer():
            raise InputError(name, f"holds {value:g}, but a class map holds whole numbers")
        classes.setdefault(int(value), MapClass(int(value), str(int(value))))
    if len(classes) > MAX_CLASSES:
        raise too_many_classes(name)
    return mapped, tuple(classes[value] for value in sorted(classes))


def _is_mapped(mapped: xr.DataArray, legend: Legend, _blocks: object, value: float) -> float:
    """1 if the map has a class of that value, and else 0. A 0 in its corners may be none."""
    entry = next((entry for entry in legend if entry.value == value), None)
    if entry is None or value > 0 or entry.is_named or mapped.rio.nodata is not None:
        return entry is not None
    return not fills_corners(mapped.data, value)


def _better_pairs(result: Evaluation) -> str:
    """Another pairing of the classes, in words, if it would remove most of the errors."""
    confusion = np.array(result.confusion)
    errors = confusion.sum() - confusion.trace()
    least_gain = max(errors / 2, 10)
    if confusion.max(axis=1).sum() - confusion.trace() < least_gain:
        return ""
    from scipy.optimize import linear_sum_assignment

    rows, columns = linear_sum_assignment(confusion, maximize=True)
    if confusion[rows, columns].sum() - confusion.trace() < least_gain:
        return ""
    pairs = [(a, b) for a, b in zip(rows, columns, strict=True) if a != b and confusion[a, b]]
    values = [(result.classes[a].reference_value, result.classes[b].value) for a, b in pairs]
    return ", ".join(f"the reference's {one} is the map's {other}" for one, other in values)


def _named(legend: Legend) -> bool:
    return any(whole_number(entry.name) is None for entry in legend)


def _number(entry: MapClass) -> int:
    """A class named "10" is the class 10 of another file, whatever value stands for it here."""
    number = whole_number(entry.name)
    return entry.value if number is None else number


def _names(legend: Legend) -> str:
    return ", ".join(repr(entry.name) for entry in legend)


def _partners(legend: Legend, among: Legend, by: str) -> list[int]:
    """For each class, its position in another legend, or -1."""

    def same_name(one: MapClass, other: MapClass) -> bool:
        return name_key(one.name) == name_key(other.name)

    def same_value(one: MapClass, other: MapClass) -> bool:
        # Among named classes, one that is only a number can still be known by it.
        return _number(one) == _number(other) and not (_named((one,)) and _named((other,)))

    partners = [-1] * len(legend)
    for same in (same_name, same_value) if by == "name" else (same_value,):
        for index, entry in enumerate(legend):
            free = (i for i, other in enumerate(among) if i not in partners and same(entry, other))
            if partners[index] < 0:
                partners[index] = next(free, -1)
    if len(legend) == len(among) == 2 and partners.count(-1) == 1:
        # Outlines that nobody named are whatever is not the background.
        lone = partners.index(-1)
        other = 1 - max(partners)
        if "foreground" in (legend[lone].name, among[other].name):
            partners[lone] = other
    return partners


def _planes(stack: xr.DataArray, legend: Legend, grid: Grid) -> list[int]:
    """Which band of the probabilities belongs to each class of the map."""
    source = next(iter(stack.attrs.get("sources", ())), "the probabilities")
    own = grid_of(stack)
    classes = legend_of(stack) or ()
    remedy = "give the probabilities saved with the map"
    if own.shape != grid.shape or own.offset_in(grid) != (0, 0):
        raise InputError(source, "not on the map's grid", remedy)
    by_name = _named(legend) and _named(classes)
    if not by_name and len(classes) == len(legend):
        # Bands are numbered from 1 if their file gives no values, so only the order is known.
        return sorted(range(len(classes)), key=lambda band: classes[band].value)
    planes = _partners(legend, classes, "name" if by_name else "value")
    if min(planes) < 0:
        problem = f"its classes ({_names(classes)}) are not the map's ({_names(legend)})"
        raise InputError(source, problem, remedy)
    return planes


class _Counter:
    """Sums over a tile. Tables are (reference codes, the map's classes and then nodata)."""

    planes: np.ndarray  # the band of probabilities for each reference class, or -1
    missing_probability: float

    def __init__(self, mapped: xr.DataArray, legend: Legend, truth: Labels) -> None:
        self.values = [entry.value for entry in legend]
        self.nodata = np.nan if mapped.rio.nodata is None else mapped.rio.nodata
        self.shape = len(truth.permits), len(legend) + 1
        self.class_count = len(truth.legend)
        self.grid = grid = grid_of(mapped)
        self.is_uneven = grid.on_earth and uniform_area(grid) is None
        self.area_step = grid.pixel_metres**2 / 1e6 if grid.on_earth else 1.0
        if self.is_uneven:
            self.area_step *= _AREA_STEP

    def __call__(
        self,
        core: Window,
        tile: Window,
        labels: np.ndarray,
        codes: np.ndarray,
        probabilities: np.ndarray | None = None,
    ) -> dict[str, Any]:
        inner = core.within(tile)
        mapped = self._indices(labels[inner])
        classes = codes - 1  # Unsigned, so unlabelled pixels wrap around to beyond the classes.
        single = classes < self.class_count
        # Where the labels end there is no boundary, so other codes are neither lowest nor highest.
        lowest = dilated(classes, BOUNDARY_REACH, np.minimum)
        near = (single & (lowest != dilated(classes * single, BOUNDARY_REACH)))[inner]
        scored = single[inner] & (mapped < len(self.values))
        adjoining = np.zeros(codes.shape, bool)
        adjoining[:, :-1] = codes[:, 1:] > 0
        adjoining[:-1] |= codes[1:] > 0
        sums: dict[str, Any] = {
            "table": self._table(codes[inner], mapped),
            "near_boundary": self._table(codes[inner][near], mapped[near]),
            "adjoining": np.count_nonzero(adjoining[inner] & scored),
        }
        sums["area"] = self._areas(mapped, core) if self.is_uneven else sums["table"].sum(axis=0)
        if probabilities is not None:
            stored = probabilities[inner]
            scored &= (np.isfinite(stored) & (stored != self.missing_probability)).all(axis=0)
            scored &= (stored > 0).any(axis=0)
            planes = self.planes[classes[inner][scored]]
            sums["calibration"] = calibration_sums(stored[:, scored], planes)
        return sums

    def _table(self, codes: np.ndarray, mapped: np.ndarray) -> np.ndarray:
        pairs = codes.astype(np.intp) * self.shape[1] + mapped
        return np.bincount(pairs.ravel(), minlength=prod(self.shape)).reshape(self.shape)

    def _indices(self, labels: np.ndarray) -> np.ndarray:
        """Each pixel's position in the legend; one past its end for nodata."""
        indices = np.full(labels.shape, len(self.values), np.min_scalar_type(len(self.values)))
        for index, value in enumerate(self.values):
            # Arithmetic, because a mask is slow to index with where the map is noisy.
            indices -= (labels == value) * indices.dtype.type(len(self.values) - index)
        stray = (indices == len(self.values)) & (labels != self.nodata) & (labels == labels)
        if stray.any():
            problem = f"has the value {labels[stray].min()}, which its legend lacks"
            raise InputError("the map", problem, "add the class, or set those pixels to nodata")
        return indices

    def _areas(self, mapped: np.ndarray, core: Window) -> np.ndarray:
        """Each class's area in steps. Pixels are measured once per row of each cell."""
        lefts = np.arange(core.left, core.right, CELL)
        widths = np.minimum(CELL, core.right - lefts)
        rows = np.arange(core.top, core.bottom) + 0.5
        areas = true_areas(self.grid, *np.meshgrid(rows, lefts + widths / 2, indexing="ij"))
        steps = np.repeat(np.rint(areas / 1e6 / self.area_step), widths, axis=1)
        return np.bincount(mapped.ravel(), steps.ravel(), self.shape[1]).astype(np.int64)
