"""The result of comparing a map with a reference, and how it follows from the counts."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import Any, Literal

import msgspec
import numpy as np

from rasterseg.raster.legend import Legend, MapClass

BOUNDARY_REACH = 2
_BINS = 15
_UNIT = 2**24  # Probabilities are summed as multiples of float32's precision.
_Z_95 = 1.96
Sampling = Literal["complete", "patches", "scattered"]
_CAVEATS: dict[Sampling, str] = {
    "complete": "The reference covers the whole map, so the estimated areas are the reference's "
    "own; with no sampling, the intervals do not apply.",
    "patches": "The reference is made of patches, not a probability sample of pixels: the "
    "estimated areas may be biased, and their intervals are too narrow.",
    "scattered": "The estimates hold only if the reference is a probability sample: random, "
    "systematic, or stratified by the classes of this map.",
}


class Estimate(msgspec.Struct, frozen=True):
    """A value, give or take `margin` with 95 % confidence if the sample can tell."""

    value: float
    margin: float | None


class ReliabilityBin(msgspec.Struct, frozen=True):
    """The pixels whose largest probability is above `low` and at most `high`."""

    low: float
    high: float
    pixels: int
    confidence: float | None
    accuracy: float | None


class Calibration(msgspec.Struct, frozen=True):
    """Whether probabilities mean what they say."""

    pixels: int
    expected_error: float  # mean gap between the confidence and accuracy of a pixel's bin
    brier: float  # mean squared distance to the truth, summed over classes: 0 to 2
    reliability: tuple[ReliabilityBin, ...]


class ClassScore(msgspec.Struct, frozen=True):
    """One class on both sides. A measure that would divide by zero is None.

    Where the reference is scattered, the measures weigh each pixel by the area that it stands for.
    """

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


def summarise(
    totals: Mapping[str, Any],
    legend: Legend,
    reference: Legend,
    partners: Sequence[int],
    **header: Any,
) -> Evaluation:
    """The measures of the map's classes, and then of those that only the reference has.

    `partners` has each reference class's position in the map's legend, or -1.
    """
    beyond = count(len(legend))
    places = [next(beyond) if partner < 0 else partner for partner in partners]
    size = next(beyond)
    table = totals["table"]
    single = slice(1, len(reference) + 1)
    confusion, near = np.zeros((2, size, size), np.int64)
    confusion[places, : len(legend)] = table[single, :-1]
    near[places, : len(legend)] = totals["near_boundary"][single, :-1]
    pixels = int(confusion.sum())
    areas = np.pad(totals["area"], (0, size - len(legend)))
    overall = None
    estimates = {}
    if confusion.sum(axis=0)[areas > 0].all():
        overall, shares = stratified_estimates(confusion, areas)
        total = float(areas.sum())
        for place, share in enumerate(shares):
            estimates[place] = Estimate(share.value * total, share.margin and share.margin * total)
    in_map = dict(enumerate(legend))
    in_reference = dict(zip(places, reference, strict=True))
    sampling: Sampling = "patches" if 2 * totals["adjoining"] > pixels else "scattered"
    if pixels == table[:, :-1].sum():
        sampling = "complete"
    # A sample stratified by the map has too many points in its rare classes. So each point counts
    # for the area that it stands for, as in Olofsson et al. (2014).
    weights = areas / np.maximum(confusion.sum(axis=0), 1) if sampling == "scattered" else 1
    classes = tuple(
        _score(
            in_map.get(i), in_reference.get(i), confusion, weights, i, areas[i], estimates.get(i)
        )
        for i in range(size)
    )
    left_out = LeftOut(
        unlabelled=int(table[0].sum()),
        set_valued=int(table[single.stop :].sum()),
        unobserved=int(table[single, -1].sum()),
    )
    return Evaluation(
        accuracy=float(confusion.trace() / pixels),
        mean_iou=float(np.mean([score.iou for score in classes if score.iou is not None])),
        mean_f1=float(np.mean([score.f1 for score in classes if score.f1 is not None])),
        pixels=pixels,
        classes=classes,
        confusion=tuple(map(tuple, confusion.tolist())),
        left_out=left_out,
        boundary=Boundary(BOUNDARY_REACH, int(near.sum()), _ratio(near.trace(), near.sum())),
        sampling=sampling,
        estimated_accuracy=overall,
        calibration=_calibration(totals.get("calibration")),
        notes=(*_class_notes(classes), *([_CAVEATS[sampling]] if overall else [])),
        **header,
    )


def _score(
    mapped: MapClass | None,
    reference: MapClass | None,
    confusion: np.ndarray,
    weights: np.ndarray | int,
    index: int,
    area: float,
    estimate: Estimate | None,
) -> ClassScore:
    weighted = confusion * weights
    hits, actual, claimed = weighted[index, index], weighted[index].sum(), weighted[:, index].sum()
    sides = [side for side in (mapped, reference) if side]
    return ClassScore(
        name=next((side.name for side in sides if side.is_named), sides[0].name),
        value=mapped.value if mapped else None,
        reference_name=reference.name if reference else None,
        reference_value=reference.value if reference else None,
        reference_pixels=int(confusion[index].sum()),
        map_pixels=int(confusion[:, index].sum()),
        precision=_ratio(hits, claimed),
        recall=_ratio(hits, actual),
        f1=_ratio(2 * hits, actual + claimed),
        iou=_ratio(hits, actual + claimed - hits),
        mapped_area=float(area),
        estimated_area=estimate,
    )


def _ratio(part: float, whole: float | np.number) -> float | None:
    return float(part / whole) if whole else None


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


def calibration_sums(probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Pixels, correct pixels, confidence and squared error, as (4, bins of confidence).

    `probabilities` are (class, pixel), on any scale. `truth` is a row of them, or -1 for a class
    that has none.
    """
    total = sum(plane.astype(np.float64) for plane in probabilities)  # in a fixed order
    confidence = probabilities.max(axis=0) / total
    squared_error = (truth < 0).astype(np.float64)
    for index, plane in enumerate(probabilities):
        squared_error += np.square(plane / total - (truth == index))
    bins = np.clip(np.ceil(confidence * _BINS) - 1, 0, _BINS - 1).astype(np.intp)
    correct = probabilities.argmax(axis=0) == truth
    terms = (None, correct, np.rint(confidence * _UNIT), np.rint(squared_error * _UNIT))
    return np.array([np.bincount(bins, term, _BINS) for term in terms], np.int64)


def _calibration(sums: np.ndarray | None) -> Calibration | None:
    if sums is None or not (total := int(sums[0].sum())):
        return None
    counts, correct = sums[:2]
    confidence, squared_error = sums[2:] / _UNIT
    bins = []
    for i, pixels in enumerate(counts.tolist()):
        means = _ratio(confidence[i], pixels), _ratio(correct[i], pixels)
        bins.append(ReliabilityBin(i / _BINS, (i + 1) / _BINS, pixels, *means))
    gap = np.abs(confidence - correct).sum()
    return Calibration(total, float(gap / total), float(squared_error.sum() / total), tuple(bins))


def stratified_estimates(
    confusion: np.ndarray, mapped: np.ndarray
) -> tuple[Estimate, list[Estimate]]:
    """The overall accuracy and each class's share of the area, corrected for the map's errors.

    These are the stratified estimators of Olofsson et al. (2014), Remote Sensing of Environment
    148: with W the mapped shares and q the share of stratum i's n samples that are truly class k,
    the class's share is sum_i W q, with variance sum_i W² q (1 - q) / (n - 1).

    `confusion` counts samples, with the reference in rows. `mapped` is the area of each of the
    map's classes, in any unit. Every class that has some must have a sample.
    """
    strata = mapped > 0
    weights = mapped[strata] / mapped.sum()
    samples = confusion.sum(axis=0)[strata]

    def estimate(hits: np.ndarray) -> Estimate:
        shares = hits[strata] / samples
        value = float(np.sum(weights * shares))
        if samples.min() < 2:
            return Estimate(value, None)
        variance = np.sum(weights**2 * shares * (1 - shares) / (samples - 1))
        return Estimate(value, _Z_95 * float(np.sqrt(variance)))

    return estimate(confusion.diagonal()), [estimate(row) for row in confusion]
