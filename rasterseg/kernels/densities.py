"""Log-likelihoods under mixtures and histograms, and the weighted sums that EM fits them to.

Pixels are (band, n), with n a multiple of 64. NaN gives a NaN log-likelihood.
"""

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
    total,
)

_LN2 = float(np.log(2))
RUN = 512  # Pixels summed in float32 before they join the float64 total: 8 terms per lane.
_NEGLIGIBLE = 1e-7  # A marginal that float32 cannot tell from 0 beside 1.


@kernel
def mixture_terms(
    pixels: np.ndarray,
    whitening: np.ndarray,
    offsets: np.ndarray,
    constants: np.ndarray,
    first: np.ndarray,
    freedom: float,
    scratch: np.ndarray,
    out: np.ndarray,
    shares: np.ndarray,
) -> None:
    """The log-density of each segment's mixture, into `out` (segment, n).

    Segment s owns components `first[s]:first[s + 1]`. Component c has the squared distance
    d = |whitening[c] x + offsets[c]|², with a lower triangular matrix, and the log-density
    `constants[c] - d / 2`, or that of Student's t if `freedom` is positive. Unless it is empty,
    `shares` (2, component, n) receives each component's share of its segment, and that share
    times Student's weight for outliers. `scratch` is (2 * components + bands, 64).
    """
    bands, count = pixels.shape
    components = len(constants)
    buffer = pointer(scratch)
    distances, values = components * WIDE, 2 * components * WIDE
    for i in range(0, count, WIDE):
        for band in range(bands):
            store(buffer, values + band * WIDE, load_wide(pointer(pixels), band * count + i))
        for segment in range(len(out)):
            start, stop = first[segment], first[segment + 1]
            best = splat_wide(-np.inf)
            for c in range(start, stop):
                distance = splat_wide(0.0)
                for row in range(bands):
                    white = splat_wide(offsets[c, row])
                    for band in range(row + 1):
                        value = load_wide(buffer, values + band * WIDE)
                        white = fma(whitening[c, row, band], value, white)
                    distance = fma(white, white, distance)
                if freedom > 0:
                    # The last term carries NaN, which the bit tricks of log2 drop.
                    decay = fma(distance, 0.0, log2(fma(distance, 1 / freedom, 1.0)))
                    term = fma(decay, -0.5 * (freedom + bands) * _LN2, constants[c])
                else:
                    term = fma(distance, -0.5, constants[c])
                store(buffer, c * WIDE, term)
                store(buffer, distances + c * WIDE, distance)
                best = maximum(best, term)
            if stop - start > 1 or len(shares):
                mass = splat_wide(0.0)
                for c in range(start, stop):
                    part = exp2(maximum((load_wide(buffer, c * WIDE) - best) * (1 / _LN2), -60.0))
                    store(buffer, c * WIDE, part)
                    mass += part
                best = fma(log2(mass), _LN2, best)
                for c in range(start, stop if len(shares) else start):
                    share = load_wide(buffer, c * WIDE) / mass
                    store(pointer(shares), c * count + i, share)
                    if freedom > 0:
                        distance = load_wide(buffer, distances + c * WIDE)
                        share *= (freedom + bands) / (distance + freedom)
                    store(pointer(shares), (components + c) * count + i, share)
            store(pointer(out), segment * count + i, best)


@helper
def bin_of(value: float, lowest: float, gain: float, last: int) -> int:
    """A value's bin, for learning and for mapping alike: an outer one beyond them, -1 for NaN."""
    place = (value - lowest) * gain
    return int(min(max(place, 0), last)) if place == place else -1


@kernel
def histogram_terms(
    pixels: np.ndarray, lowest: np.ndarray, gains: np.ndarray, table: np.ndarray, out: np.ndarray
) -> None:
    """Add `table[segment, band, bin]` to `out` for each value that is not NaN."""
    last = table.shape[2] - 1
    for band in range(len(pixels)):
        for i in range(pixels.shape[1]):
            index = bin_of(pixels[band, i], lowest[band], gains[band], last)
            if index >= 0:
                for segment in range(len(out)):
                    out[segment, i] += table[segment, band, index]


@kernel
def add_moments(
    pixels: np.ndarray, weights: np.ndarray, means: np.ndarray, scratch: np.ndarray, out: np.ndarray
) -> None:
    """Add Σ w d dᵀ to the lower triangle of `out[c]`, where d = (1, x - means[c]).

    `weights` is (component, n), no pixel is NaN, and `scratch` is (2, bands + 1, RUN).
    """
    bands, count = pixels.shape
    buffer = pointer(scratch)
    weighted = (bands + 1) * RUN
    for start in range(0, count, RUN):
        length = min(RUN, count - start)
        for c in range(len(weights)):
            for i in range(0, length, WIDE):
                weight = load_wide(pointer(weights), c * count + start + i)
                store(buffer, i, splat_wide(1.0))
                store(buffer, weighted + i, weight)
                for band in range(bands):
                    value = load_wide(pointer(pixels), band * count + start + i) - means[c, band]
                    store(buffer, (band + 1) * RUN + i, value)
                    store(buffer, weighted + (band + 1) * RUN + i, value * weight)
            for row in range(bands + 1):
                for column in range(row + 1):
                    sums = splat_wide(0.0)
                    for i in range(0, length, WIDE):
                        value = load_wide(buffer, column * RUN + i)
                        sums = fma(load_wide(buffer, weighted + row * RUN + i), value, sums)
                    out[c, row, column] += total(sums)


@kernel
def add_histograms(
    pixels: np.ndarray, weights: np.ndarray, lowest: np.ndarray, gains: np.ndarray, out: np.ndarray
) -> None:
    """Add `weights[segment]` to `out[segment, band, bin]` for each value that is not NaN."""
    last = out.shape[2] - 1
    for band in range(len(pixels)):
        for i in range(pixels.shape[1]):
            index = bin_of(pixels[band, i], lowest[band], gains[band], last)
            if index >= 0:
                for segment in range(len(out)):
                    out[segment, band, index] += weights[segment, i]


@kernel
def add_node_sums(
    pixels: np.ndarray, weights: np.ndarray, rows: np.ndarray, columns: np.ndarray, out: np.ndarray
) -> None:
    """Add Σ w (1, x) over each lattice node's pixels to `out[node row, node column, component]`.

    Here `pixels` is (band, y, x) and `weights` (component, y, x). Pixel (y, x) belongs to node
    (rows[y], columns[x]).
    """
    width = len(columns)
    sums = np.zeros(width, np.float32)
    for c in range(len(weights)):
        for term in range(len(pixels) + 1):
            for y in range(len(rows)):
                weight, value = weights[c, y], pixels[term - 1, y]
                for x in range(width):
                    sums[x] += weight[x] * value[x] if term else weight[x]
                if y + 1 == len(rows) or rows[y + 1] != rows[y]:
                    for x in range(width):
                        out[rows[y], columns[x], c, term] += sums[x]
                        sums[x] = 0


@kernel
def add_level_costs(
    places: np.ndarray,
    weights: np.ndarray,
    log_density: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    lowest: np.ndarray,
    spacing: float,
    out: np.ndarray,
) -> None:
    """Add one band's Σ γ, then -Σ γ ln q(x - level) for each level, to `out[node row, column]`.

    This is equation 28 of Schlesinger and Flach, with `log_density` (segment, bin). `places`
    (y, x) holds x - h, and a node's levels rise by `spacing` from h + `lowest`, all in bins.
    Pixel (y, x) belongs to node (rows[y], columns[x]).
    """
    last = log_density.shape[1] - 1
    for y in range(len(rows)):
        for x in range(len(columns)):
            place = places[y, x] - lowest[rows[y], columns[x]]
            for segment in range(len(weights)):
                weight = weights[segment, y, x]
                if weight > _NEGLIGIBLE and place == place:
                    out[rows[y], columns[x], 0] += weight
                    for level in range(out.shape[2] - 1):
                        index = int(min(max(place - level * spacing, 0), last))
                        out[rows[y], columns[x], 1 + level] -= weight * log_density[segment, index]
