"""The result of comparing a map with a reference, and how it follows from the counts."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from rasterseg.accuracy.counts import (
    BOUNDARY_REACH,
    Calibration,
    Estimate,
    calibration_of,
    ratio,
    stratified_estimates,
)
from rasterseg.raster.legend import MapClass

Sampling = Literal["complete", "patches", "scattered"]
_CAVEATS: dict[Sampling, str] = {
    "complete": "The reference covers the whole map, so the estimated areas are the reference's "
    "own; with no sampling, the intervals do not apply.",
    "patches": "The reference is made of patches, not a probability sample of pixels: the "
    "estimated areas may be biased, and their intervals are too narrow.",
    "scattered": "The estimates hold only if the reference is a probability sample: random, "
    "systematic, or stratified by the classes of this map.",
}


class ClassScore(msgspec.Struct, frozen=True):
    """One class on both sides. A measure that would divide by zero is None."""

    name: str
    value: int | None  # in the map; None if its legend lacks the class
    reference_name: str | None  # None if the reference lacks the class
    reference_value: int | None
    reference_pixels: int
    map_pixels: int  # among those that were scored
    precision: float | None  # user's accuracy
    recall: float | None  # producer's accuracy
    f1: float | None
    iou: float | None
    mapped_area: float  # over the whole map
    estimated_area: Estimate | None


class LeftOut(msgspec.Struct, frozen=True):
    """Pixels that were not scored, each under the first reason that applies."""

    unlabelled: int  # no reference
    set_valued: int  # the reference permits several classes
    unobserved: int  # no class in the map


class Boundary(msgspec.Struct, frozen=True):
    """The scored pixels within `reach` rows and columns of another class of the reference."""

    reach: int
    pixels: int
    accuracy: float | None


class Evaluation(msgspec.Struct, frozen=True):
    """How well a map agrees with a reference. Shares are fractions, and nothing is NaN."""

    accuracy: float
    mean_iou: float  # over the classes that either side has among the scored pixels
    mean_f1: float
    pixels: int
    matched_by: Literal["name", "value"]
    classes: tuple[ClassScore, ...]
    confusion: tuple[tuple[int, ...], ...]  # rows: reference; columns: map; as in `classes`
    left_out: LeftOut
    boundary: Boundary
    area_unit: Literal["km2", "pixels"]
    sampling: Sampling
    estimated_accuracy: Estimate | None  # weighted by the mapped areas
    calibration: Calibration | None
    notes: tuple[str, ...]


class Pair(NamedTuple):
    """A class as the map and the reference know it; at least one of them does."""

    mapped: MapClass | None
    reference: MapClass | None
    reference_index: int | None


class Totals(NamedTuple):
    """Sums over a whole map."""

    table: np.ndarray  # (reference codes, map classes and then nodata)
    near_boundary: np.ndarray  # the same, near the reference's boundaries
    adjoining: int  # scored pixels with a labelled neighbour to the right or below
    mapped: np.ndarray  # area of each map class
    calibration: np.ndarray | None = None


def summarise(
    totals: Totals, pairs: Sequence[Pair], matched_by: Literal["name", "value"], in_km2: bool
) -> Evaluation:
    """The measures, for classes that start with the map's, in its order."""
    confusion, near = (_square(table, pairs) for table in (totals.table, totals.near_boundary))
    pixels = int(confusion.sum())
    mapped = np.pad(totals.mapped, (0, len(pairs) - len(totals.mapped)))
    overall, areas = _areas(confusion, mapped)
    classes = tuple(
        _score(pair, confusion, index, float(mapped[index]), areas[index])
        for index, pair in enumerate(pairs)
    )
    first_set = 1 + sum(pair.reference is not None for pair in pairs)
    left_out = LeftOut(
        unlabelled=int(totals.table[0].sum()),
        set_valued=int(totals.table[first_set:].sum()),
        unobserved=int(totals.table[1:first_set, -1].sum()),
    )
    sampling: Sampling = "patches" if 2 * totals.adjoining > pixels else "scattered"
    if pixels == totals.table[:, :-1].sum():
        sampling = "complete"
    return Evaluation(
        accuracy=float(confusion.trace() / pixels),
        mean_iou=float(np.mean([score.iou for score in classes if score.iou is not None])),
        mean_f1=float(np.mean([score.f1 for score in classes if score.f1 is not None])),
        pixels=pixels,
        matched_by=matched_by,
        classes=classes,
        confusion=tuple(map(tuple, confusion.tolist())),
        left_out=left_out,
        boundary=Boundary(BOUNDARY_REACH, int(near.sum()), ratio(near.trace(), near.sum())),
        area_unit="km2" if in_km2 else "pixels",
        sampling=sampling,
        estimated_accuracy=overall,
        calibration=None if totals.calibration is None else calibration_of(totals.calibration),
        notes=(*_class_notes(classes), *([_CAVEATS[sampling]] if overall else [])),
    )


def _square(table: np.ndarray, pairs: Sequence[Pair]) -> np.ndarray:
    confusion = np.zeros((len(pairs), len(pairs)), np.int64)
    for row, pair in zip(confusion, pairs, strict=True):
        if pair.reference_index is not None:
            row[: table.shape[1] - 1] = table[1 + pair.reference_index, :-1]
    return confusion


def _areas(
    confusion: np.ndarray, mapped: np.ndarray
) -> tuple[Estimate | None, Sequence[Estimate | None]]:
    if not confusion.sum(axis=0)[mapped > 0].all():
        return None, [None] * len(mapped)
    overall, shares = stratified_estimates(confusion, mapped)
    total = float(mapped.sum())
    return overall, [Estimate(s.value * total, s.margin and s.margin * total) for s in shares]


def _score(
    pair: Pair, confusion: np.ndarray, index: int, area: float, estimate: Estimate | None
) -> ClassScore:
    hits = int(confusion[index, index])
    actual, claimed = int(confusion[index].sum()), int(confusion[:, index].sum())
    sides = [side for side in (pair.mapped, pair.reference) if side]
    return ClassScore(
        name=next((side.name for side in sides if side.is_named), sides[0].name),
        value=pair.mapped.value if pair.mapped else None,
        reference_name=pair.reference.name if pair.reference else None,
        reference_value=pair.reference.value if pair.reference else None,
        reference_pixels=actual,
        map_pixels=claimed,
        precision=ratio(hits, claimed),
        recall=ratio(hits, actual),
        f1=ratio(2 * hits, actual + claimed),
        iou=ratio(hits, actual + claimed - hits),
        mapped_area=area,
        estimated_area=estimate,
    )


def _class_notes(classes: Sequence[ClassScore]) -> Iterator[str]:
    for score in classes:
        name = repr(score.name)
        if score.value is None:
            yield f"The map has no class {name}, so its reference pixels count as errors."
        elif score.reference_name is None:
            yield f"The reference has no class {name}, so wherever it is scored it is an error."
        if score.mapped_area and not score.map_pixels:
            yield f"No reference lies where the map says {name}, so areas cannot be estimated."
        elif score.map_pixels == 1:
            yield f"One reference pixel lies where the map says {name}: too few for intervals."
