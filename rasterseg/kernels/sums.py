"""Weighted sums over pixels, for the M-step. Pixels are (band, n), with n a multiple of 64."""

import numpy as np

from rasterseg.kernels.compile import kernel
from rasterseg.kernels.lanes import WIDE, fma, load_wide, pointer, splat_wide, store, total

RUN = 512  # Pixels summed in float32 before they join the float64 total: 8 terms per lane.


@kernel
def add_moments(
    pixels: np.ndarray, weights: np.ndarray, means: np.ndarray, scratch: np.ndarray, out: np.ndarray
) -> None:
    """Add Σ w d dᵀ to the lower triangle of `out[c]`, where d = (1, x - means[c]).

    `weights` is (component, n), no pixel is NaN, and `scratch` is (2, bands + 1, RUN).
    """
    bands, count = pixels.shape
    room, weighted = pointer(scratch), (bands + 1) * RUN
    for start in range(0, count, RUN):
        length = min(RUN, count - start)
        for c in range(len(weights)):
            for i in range(0, length, WIDE):
                weight = load_wide(pointer(weights), c * count + start + i)
                store(room, i, splat_wide(1.0))
                store(room, weighted + i, weight)
                for band in range(bands):
                    value = load_wide(pointer(pixels), band * count + start + i) - means[c, band]
                    store(room, (band + 1) * RUN + i, value)
                    store(room, weighted + (band + 1) * RUN + i, value * weight)
            for row in range(bands + 1):
                for column in range(row + 1):
                    sums = splat_wide(0.0)
                    for i in range(0, length, WIDE):
                        value = load_wide(room, column * RUN + i)
                        sums = fma(load_wide(room, weighted + row * RUN + i), value, sums)
                    out[c, row, column] += total(sums)


@kernel
def add_histograms(
    pixels: np.ndarray, weights: np.ndarray, lowest: np.ndarray, gains: np.ndarray, out: np.ndarray
) -> None:
    """Add `weights[segment]` to `out[segment, band, bin]` for each value that is not NaN."""
    last = out.shape[2] - 1
    for band in range(len(pixels)):
        for i in range(pixels.shape[1]):
            place = (pixels[band, i] - lowest[band]) * gains[band]
            if place == place:
                index = int(min(max(place, 0), last))
                for segment in range(len(out)):
                    out[segment, band, index] += weights[segment, i]


@kernel
def add_node_sums(
    pixels: np.ndarray, weights: np.ndarray, nodes: np.ndarray, out: np.ndarray
) -> None:
    """Add Σ w (1, x) over each node's pixels to `out[node, component]`.

    Pixels of one node usually follow each other, so each run of them is summed in registers.
    """
    bands, count = pixels.shape
    start = 0
    while start < count:
        node, stop = nodes[start], start + 1
        while stop < count and nodes[stop] == node:
            stop += 1
        whole = start + (stop - start) // WIDE * WIDE
        for c in range(len(weights)):
            for band in range(-1, bands):
                sums, value = splat_wide(0.0), 0.0
                for i in range(start, whole, WIDE):
                    weight = load_wide(pointer(weights), c * count + i)
                    if band >= 0:
                        weight *= load_wide(pointer(pixels), band * count + i)
                    sums += weight
                for i in range(whole, stop):
                    value += weights[c, i] * (pixels[band, i] if band >= 0 else np.float32(1))
                out[node, c, band + 1] += value + (total(sums) if whole > start else 0.0)
        start = stop
