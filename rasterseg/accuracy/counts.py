"""How well a map agrees with a reference: counts on one tile, and the measures they give.

Every sum is of integers, so that it is the same for any chunks, added in any order.
"""

import msgspec
import numpy as np

BOUNDARY_REACH = 2
CALIBRATION_BINS = 15
_UNIT = 2**24  # Probabilities are summed as multiples of float32's precision.
_Z_95 = 1.96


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


def ratio(part: float, whole: float) -> float | None:
    """A share, or None where there is nothing to share."""
    return float(part / whole) if whole else None


def cross_table(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """How many pixels have each pair of indices."""
    pairs = rows.astype(np.intp) * shape[1] + columns
    return np.bincount(pairs.ravel(), minlength=shape[0] * shape[1]).reshape(shape)


def near_boundary(classes: np.ndarray, count: int) -> np.ndarray:
    """Where another class lies within `BOUNDARY_REACH` rows and columns.

    Indices from `count` up are not classes, so the edge of the labelled ground is no boundary.
    """
    lowest = _around(classes, np.minimum)
    highest = _around(classes * (classes < count), np.maximum)
    return (classes < count) & (lowest != highest)


def _around(values: np.ndarray, pick: np.ufunc) -> np.ndarray:
    """The extreme of each pixel's square, one axis at a time."""
    for _axis in range(2):
        source, values = values, values.copy(order="K")
        for step in range(1, BOUNDARY_REACH + 1):
            pick(values[step:], source[:-step], out=values[step:])
            pick(values[:-step], source[step:], out=values[:-step])
        values = values.T
    return values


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
    bins = np.clip(np.ceil(confidence * CALIBRATION_BINS) - 1, 0, CALIBRATION_BINS - 1)
    bins = bins.astype(np.intp)
    correct = probabilities.argmax(axis=0) == truth
    terms = (None, correct, np.rint(confidence * _UNIT), np.rint(squared_error * _UNIT))
    return np.array([np.bincount(bins, term, CALIBRATION_BINS) for term in terms], np.int64)


def calibration_of(sums: np.ndarray) -> Calibration | None:
    """The measures of calibration, if any pixel was counted."""
    counts, correct = sums[:2]
    confidence, squared_error = sums[2:] / _UNIT
    total = int(counts.sum())
    if not total:
        return None
    bins = tuple(
        ReliabilityBin(
            index / CALIBRATION_BINS,
            (index + 1) / CALIBRATION_BINS,
            int(pixels),
            ratio(confidence[index], pixels),
            ratio(correct[index], pixels),
        )
        for index, pixels in enumerate(counts)
    )
    gap = np.abs(confidence - correct).sum()
    return Calibration(total, float(gap / total), float(squared_error.sum() / total), bins)


def stratified_estimates(
    confusion: np.ndarray, mapped: np.ndarray
) -> tuple[Estimate, list[Estimate]]:
    """The overall accuracy and each class's share of the area, corrected for the map's errors.

    These are the stratified estimators of Olofsson et al. (2014), Remote Sensing of Environment
    148: with W the mapped shares and q the share of stratum i's n samples that are truly class k,
    the class's share is sum_i W q, with variance sum_i W² q (1 - q) / (n - 1).

    Parameters
    ----------
    confusion
        Sample counts, with reference classes in rows and map classes in columns.
    mapped
        The area of each map class, in any unit. Every class with some must have a sample.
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
