"""Weighted sums over pixels, for the M-step. Pixels are (band, n), with n a multiple of 64."""

import numpy as np

from rasterseg.kernels.compile import kernel
from rasterseg.kernels.likelihood import bin_of
from rasterseg.kernels.simd import WIDE, fma, load_wide, pointer, splat_wide, store, total

RUN = 512  # Pixels summed in float32 before they join the float64 total: 8 terms per lane.


@kernel
def add_moments(
    pixels: np.ndarray, weights: np.ndarray, means: np.ndarray, scratch: np.ndarray, out: np.ndarray
) -> None:
    """Add Σ w d dᵀ to the lower triangle of `out[c]`, where d = (1, x - means[c]).

    `weights` is (component, n), no pixel is NaN, and `scratch` is (2, bands + 1, RUN).
    """
    bands, count = pixels.shape
    buffer, weighted = pointer(scratch), (bands + 1) * RUN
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
