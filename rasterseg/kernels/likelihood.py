"""Log-likelihoods of segments. Pixels are (band, n), with n a multiple of 64; NaN gives NaN."""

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
)

_LN2 = float(np.log(2))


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
