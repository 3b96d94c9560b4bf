"""Per-pixel steps: from a raster's values to standardised ones, and from likelihoods to labels.

Likelihoods and probabilities are (segment or class, n), with n a multiple of 64. An unobserved
pixel has NaN log-likelihoods and all-zero probabilities.
"""

from typing import Any

import numpy as np

from rasterseg.kernels.compile import helper, kernel
from rasterseg.kernels.simd import (
    WIDE,
    exp2,
    fma,
    load_wide,
    log2,
    maximum,
    pointer,
    splat_wide,
    store,
    where_greater,
)

FORBIDDEN = np.float32(-1e30)  # Added to a log-likelihood, it makes the evidence exactly 0.
_LOG2_E = float(np.log2(np.e))
_FLOOR = -50.0  # log2 of the weakest evidence: products of it stay clear of denormals.


@kernel
def standardise(
    block: np.ndarray,
    top: int,
    left: int,
    shape: tuple[int, int],
    centres: np.ndarray,
    gains: np.ndarray,
    nodata: float,
    farthest: np.float32,
    out: np.ndarray,
) -> int:
    """Fill `out` from a window of `block`, with NaN for missing values and padding.

    Values are cut off at `farthest`. Returns the number of values missing inside the window.
    """
    height, width = shape
    absent, missing = np.float32(nodata), 0
    for band in range(len(out)):
        centre, gain = centres[band], gains[band]
        for y in range(out.shape[1]):
            target = out[band, y]
            if y < height:
                source = block[band, top + y, left:]
                for x in range(width):
                    value = np.float32(source[x])
                    lacking = (value == absent) | (not abs(value) < np.float32(np.inf))
                    missing += lacking
                    z = min(max((value - centre) * gain, -farthest), farthest)
                    target[x] = np.float32(np.nan) if lacking else z
            for x in range(width if y < height else 0, len(target)):
                target[x] = np.nan
    return missing


@kernel
def add_between_rows(
    rows: np.ndarray, first: np.ndarray, fraction: np.ndarray, gain: np.float32, out: np.ndarray
) -> None:
    """Add to each row y of `out` the blend of `rows[first[y]]` and the next one, times `gain`."""
    for y in range(len(out)):
        low = rows[first[y]]
        high = rows[first[y] + 1]
        target = out[y]
        share = fraction[y]
        for x in range(len(target)):
            target[x] += gain * (low[x] + share * (high[x] - low[x]))


@kernel
def to_evidence(values: np.ndarray, bias: np.ndarray, power: float) -> None:
    """Replace log-likelihoods l by exp(power (l + bias)), scaled to a largest value of 1."""
    segments, count = values.shape
    data = pointer(values)
    for i in range(0, count, WIDE):
        best = splat_wide(-np.inf)
        for k in range(segments):
            best = maximum(best, load_wide(data, k * count + i) + bias[k])
        for k in range(segments):
            gap = load_wide(data, k * count + i) + bias[k] - best
            evidence = exp2(maximum(gap * (power * _LOG2_E), _FLOOR))
            store(data, k * count + i, where_greater(gap, 0.1 * FORBIDDEN, evidence, 0.0))


@kernel
def to_classes(marginals: np.ndarray, first: np.ndarray) -> None:
    """Put each class's share of the total in the leading planes.

    Class k owns segments `first[k]:first[k + 1]`.
    """
    count = marginals.shape[1]
    data = pointer(marginals)
    for i in range(0, count, WIDE):
        mass = splat_wide(1e-36)
        for k in range(len(first) - 1):
            value = splat_wide(0.0)
            for segment in range(first[k], first[k + 1]):
                value += load_wide(data, segment * count + i)
            store(data, k * count + i, value)
            mass += value
        _scale(data, i, count, len(first) - 1, 1.0 / mass)


@kernel
def recalibrate(probabilities: np.ndarray, knots: np.ndarray, bends: np.ndarray) -> None:
    """Make each p proportional to 2 ** -Σ bends max(gap - knots, 0), for gap = log2(p_max / p)."""
    classes, count = probabilities.shape
    data = pointer(probabilities)
    for i in range(0, count, WIDE):
        best, mass = splat_wide(1e-36), splat_wide(1e-36)
        for k in range(classes):
            best = maximum(load_wide(data, k * count + i), best)
        top = log2(best)
        for k in range(classes):
            value = load_wide(data, k * count + i)
            fall = splat_wide(0.0)
            gap = top - log2(maximum(value, 1e-36))
            for j in range(len(knots)):
                fall = fma(maximum(gap - knots[j], 0.0), -bends[j], fall)
            value = where_greater(value, 0.0, exp2(maximum(fall, -100.0)), 0.0)
            store(data, k * count + i, value)
            mass += value
        _scale(data, i, count, classes, 1.0 / mass)


@helper
def _scale(data: Any, at: int, count: int, planes: int, factor: Any) -> None:
    for k in range(planes):
        store(data, k * count + at, load_wide(data, k * count + at) * factor)


@kernel
def most_probable(values: np.ndarray, out: np.ndarray) -> None:
    """The index of each pixel's first largest value, or `len(values)` where none is positive."""
    classes, count = values.shape
    for i in range(0, count, WIDE):
        best, index = splat_wide(0.0), splat_wide(classes)
        for k in range(classes):
            value = load_wide(pointer(values), k * count + i)
            index = where_greater(value, best, k, index)
            best = maximum(value, best)
        store(pointer(out), i, index)
