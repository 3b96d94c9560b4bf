"""Score a class map against a reference, chunk by chunk."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import xarray as xr

from rasterseg.accuracy.counts import BOUNDARY_REACH, calibration_sums, cross_table, near_boundary
from rasterseg.accuracy.measures import Evaluation, Pair, Totals, summarise
from rasterseg.chunked.execute import stream
from rasterseg.chunked.halo import map_tiles
from rasterseg.chunked.plan import PlannedPass
from rasterseg.chunked.windows import rechunked
from rasterseg.errors import InputError
from rasterseg.io.transaction import PathLike
from rasterseg.io.xarrays import grid_of, legend_of
from rasterseg.labels.codes import MAX_CLASSES, Labels
from rasterseg.labels.counts import count_values, too_many_classes
from rasterseg.labels.maps import open_map, open_probabilities
from rasterseg.labels.open import open_labels
from rasterseg.labels.rasters import values_on_grid
from rasterseg.raster.geodesy import true_areas, uniform_area
from rasterseg.raster.grid import Grid
from rasterseg.raster.legend import Legend, MapClass, name_key
from rasterseg.raster.window import CELL, Window
from rasterseg.scenes.arrays import on_grid

# Areas are summed as whole multiples of this share of a pixel, so that their order cannot matter.
_AREA_STEP = 2.0**-24


def evaluate(
    labels: PathLike | xr.DataArray,
    reference: Any,
    *,
    probabilities: PathLike | xr.DataArray | None = None,
    **options: Any,
) -> Evaluation:
    """Compare a class map with a reference, on the map's grid.

    Classes are matched by name where both sides have names, and otherwise by value. A pixel
    counts if the map has a class there and the reference has exactly one.

    Parameters
    ----------
    labels
        The map: a file, or a (y, x) array.
    reference
        A raster, polygons or points, in any CRS.
    probabilities
        The map's (class, y, x) probabilities, to measure their calibration.
    **options
        How to read the reference, as for `open_labels`: `label_field`, `background` and so on.

    Examples
    --------
    >>> evaluate("labels.tif", "truth.tif").accuracy > 0.97
    True
    """
    mapped, legend = _open(labels)
    grid = grid_of(mapped)
    truth = open_labels(reference, mapped, **options)
    matched_by: Literal["name", "value"] = "name" if truth.named and _named(legend) else "value"
    partners = _partners(truth.legend, legend, matched_by)
    if matched_by == "name" and max(partners) < 0:
        raise InputError(
            truth.source,
            f"none of its classes ({_names(truth.legend)}) is among the map's ({_names(legend)})",
            "rename them, or choose a numeric `label_field`",
        )
    arrays, planes, missing = [mapped.data, truth.codes], np.empty(0, int), np.nan
    if probabilities is not None:
        stack = open_probabilities(probabilities)
        planes = np.append(_planes(stack, legend, grid), -1)[partners]
        missing = _nodata(stack)
        arrays.append(rechunked(stack.data, mapped.data.chunks))
    unit, varies = _area_unit(grid)
    counter = _Counter(
        np.array([entry.value for entry in legend]),
        _nodata(mapped),
        (len(truth.permits), len(truth.legend)),
        planes,
        missing,
        grid if varies else None,
        unit,
    )
    totals: dict[str, Any] = {}

    def add(index: tuple[int, int], sums: dict[str, Any]) -> None:
        totals.update({key: totals.get(key, 0) + value for key, value in sums.items()})

    stream(map_tiles(counter, arrays, BOUNDARY_REACH, name="evaluate"), add, title="Evaluating")
    if not totals["table"][1 : len(truth.legend) + 1, :-1].any():
        raise InputError(truth.source, "gives no single class to any pixel that the map has")
    pixels = totals.pop("area") if varies else totals["table"].sum(axis=0)
    totals["mapped"] = pixels[:-1] * (unit / 1e6 if unit else 1.0)
    return summarise(Totals(**totals), _pairs(legend, truth, partners), matched_by, bool(unit))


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


def _nodata(raster: xr.DataArray) -> float:
    return np.nan if raster.rio.nodata is None else raster.rio.nodata


def _named(legend: Legend) -> bool:
    return any(entry.is_named for entry in legend)


def _names(legend: Legend) -> str:
    return ", ".join(repr(entry.name) for entry in legend)


def _partners(legend: Legend, among: Legend, by: str) -> list[int]:
    """For each class, its position in another legend, or -1."""

    def same_name(one: MapClass, other: MapClass) -> bool:
        return name_key(one.name) == name_key(other.name)

    def same_value(one: MapClass, other: MapClass) -> bool:
        # Among named classes, one that is only a number can still be known by it.
        return one.value == other.value and not (one.is_named and other.is_named)

    partners = [-1] * len(legend)
    for same in (same_name, same_value) if by == "name" else (same_value,):
        for index, entry in enumerate(legend):
            free = (i for i, other in enumerate(among) if i not in partners and same(entry, other))
            if partners[index] < 0:
                partners[index] = next(free, -1)
    if by == "name" and len(legend) == len(among) == 2 and partners.count(-1) == 1:
        # Outlines that nobody named are whatever is not the background.
        lone, other = partners.index(-1), 1 - max(partners)
        if "foreground" in (legend[lone].name, among[other].name):
            partners[lone] = other
    return partners


def _pairs(legend: Legend, truth: Labels, partners: list[int]) -> list[Pair]:
    """The map's classes, then those that only the reference has."""
    rows = {partner: row for row, partner in enumerate(partners)}
    order = [(entry, rows.get(index)) for index, entry in enumerate(legend)]
    pairs = [Pair(entry, None if row is None else truth.legend[row], row) for entry, row in order]
    return pairs + [Pair(None, truth.legend[row], row) for row, p in enumerate(partners) if p < 0]


def _planes(stack: xr.DataArray, legend: Legend, grid: Grid) -> list[int]:
    """Which band of the probabilities belongs to each class of the map."""
    source = next(iter(stack.attrs.get("sources", ())), "the probabilities")
    own, classes = grid_of(stack), legend_of(stack) or ()
    if own.shape != grid.shape or own.offset_in(grid) != (0, 0):
        raise InputError(source, "not on the map's grid", "give the ones saved with the map")
    by_name = _named(legend) and _named(classes)
    if not by_name and len(classes) == len(legend):
        # Bands are numbered from 1 if their file gives no values, so only the order is known.
        return sorted(range(len(classes)), key=lambda band: classes[band].value)
    planes = _partners(legend, classes, "name" if by_name else "value")
    if min(planes) < 0:
        raise InputError(
            source,
            f"its classes ({_names(classes)}) are not the map's ({_names(legend)})",
            "give the probabilities saved with the map",
        )
    return planes


def _area_unit(grid: Grid) -> tuple[float, bool]:
    """The square metres that one count stands for, or 0, and whether pixels differ in size."""
    if grid.crs is None or not (grid.crs.is_geographic or grid.crs.is_projected):
        return 0.0, False
    if area := uniform_area(grid):
        return area, False
    return grid.pixel_metres**2 * _AREA_STEP, True


@dataclass(frozen=True)
class _Counter:
    """Turns a tile into the fields of `Totals`."""

    values: np.ndarray  # of the map's classes
    nodata: float
    reference_size: tuple[int, int]  # codes, classes
    planes: np.ndarray  # the band of probabilities for each reference class, or -1
    missing_probability: float
    uneven_grid: Grid | None
    area_unit: float

    def __call__(
        self,
        core: Window,
        tile: Window,
        labels: np.ndarray,
        codes: np.ndarray,
        probabilities: np.ndarray | None = None,
    ) -> dict[str, Any]:
        inner = core.within(tile)
        code_count, class_count = self.reference_size
        shape = (code_count, len(self.values) + 1)
        mapped = self._indices(labels[inner])
        classes = codes - 1  # Unsigned, so unlabelled pixels wrap around to beyond the classes.
        near = near_boundary(classes, class_count)[inner]
        scored = (classes[inner] < class_count) & (mapped < len(self.values))
        adjoining = np.zeros(codes.shape, bool)
        adjoining[:, :-1] = codes[:, 1:] > 0
        adjoining[:-1] |= codes[1:] > 0
        sums: dict[str, Any] = {
            "table": cross_table(codes[inner], mapped, shape),
            "near_boundary": cross_table(codes[inner][near], mapped[near], shape),
            "adjoining": np.count_nonzero(adjoining[inner] & scored),
        }
        if self.uneven_grid is not None:
            weights = self._areas(self.uneven_grid, core).ravel()
            sums["area"] = np.bincount(mapped.ravel(), weights, shape[1]).astype(np.int64)
        if probabilities is not None:
            stored = probabilities[inner]
            scored &= (np.isfinite(stored) & (stored != self.missing_probability)).all(axis=0)
            scored &= (stored > 0).any(axis=0)
            planes = self.planes[classes[inner][scored]]
            sums["calibration"] = calibration_sums(stored[:, scored], planes)
        return sums

    def _indices(self, labels: np.ndarray) -> np.ndarray:
        """Each pixel's position in the legend; one past its end for nodata."""
        indices = np.full(labels.shape, len(self.values), np.min_scalar_type(len(self.values)))
        for index, value in enumerate(self.values.tolist()):
            indices -= (labels == value) * indices.dtype.type(len(self.values) - index)
        stray = (indices == len(self.values)) & (labels != self.nodata) & (labels == labels)
        if stray.any():
            raise InputError(
                None,
                f"the map has the value {labels[stray].min()}, which its legend lacks",
                "add the class, or set those pixels to nodata",
            )
        return indices

    def _areas(self, grid: Grid, core: Window) -> np.ndarray:
        """Each pixel's area in counts, measured once per row of each cell."""
        lefts = np.arange(core.left, core.right, CELL)
        widths = np.minimum(CELL, core.right - lefts)
        rows = np.arange(core.top, core.bottom) + 0.5
        areas = true_areas(grid, *np.meshgrid(rows, lefts + widths / 2, indexing="ij"))
        return np.repeat(np.rint(areas / self.area_unit), widths, axis=1)
