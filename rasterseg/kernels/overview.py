"""Halve a raster of even height and width, for overviews."""

import numpy as np

from rasterseg.kernels.compile import kernel


@kernel
def halve_by_mode(block: np.ndarray, nodata: int, masked: bool, out: np.ndarray) -> None:
    """The commonest value of each 2 x 2 square, the first among equals.

    If `masked`, `nodata` wins only where it is alone.
    """
    for layer in range(out.shape[0]):
        for y in range(out.shape[1]):
            upper, lower, row = block[layer, 2 * y], block[layer, 2 * y + 1], out[layer, y]
            for x in range(out.shape[2]):
                a, b, c, d = upper[2 * x], upper[2 * x + 1], lower[2 * x], lower[2 * x + 1]
                has_a = (a != nodata) | (not masked)
                has_b = (b != nodata) | (not masked)
                has_c = (c != nodata) | (not masked)
                best = c if has_c else d
                best = b if has_b else best
                best = a if has_a else best
                best = c if has_c & (c == d) else best
                best = b if has_b & ((b == c) | (b == d)) else best
                row[x] = a if has_a & ((a == b) | (a == c) | (a == d)) else best


@kernel
def halve_by_mean(block: np.ndarray, out: np.ndarray) -> None:
    """The mean of the values in each 2 x 2 square that are not NaN, or NaN."""
    zero, one = np.float32(0), np.float32(1)
    for layer in range(out.shape[0]):
        for y in range(out.shape[1]):
            upper, lower, row = block[layer, 2 * y], block[layer, 2 * y + 1], out[layer, y]
            for x in range(out.shape[2]):
                total, count = zero, zero
                for value in (upper[2 * x], upper[2 * x + 1], lower[2 * x], lower[2 * x + 1]):
                    total += value if value == value else zero
                    count += one if value == value else zero
                row[x] = total / count if count else np.float32(np.nan)
