"""Small networks and oblivious trees. Pixels are (band, n), with n a multiple of 64."""

from typing import Any

import numpy as np

from rasterseg.kernels.compile import helper, kernel
from rasterseg.kernels.simd import (
    LANES,
    WIDE,
    fma,
    load,
    load_wide,
    maximum,
    pointer,
    splat,
    splat_wide,
    sqrt,
    store,
    total,
    where_greater,
)


@helper
def _squashed(x: Any) -> Any:
    """Like a square root far out: curvatures and deviations have long tails."""
    return x * 1.6 / sqrt(sqrt(fma(x * 4.0, x, 1.0)))


@helper
def _layer(
    weights: np.ndarray, floor: float, source: Any, start: int, step: int, target: Any, to: int
) -> None:
    """Rows lie `step` apart in both. Taking two units at a time halves the loads."""
    units, inputs = weights.shape[0], weights.shape[1] - 1
    for unit in range(0, units, 2):
        other = min(unit + 1, units - 1)
        first, second = splat_wide(weights[unit, inputs]), splat_wide(weights[other, inputs])
        for row in range(inputs):
            value = load_wide(source, start + row * step)
            first = fma(weights[unit, row], value, first)
            second = fma(weights[other, row], value, second)
        store(target, to + unit * step, maximum(first, floor))
        store(target, to + other * step, maximum(second, floor))


@kernel
def add_network(
    pixels: np.ndarray, bands: np.ndarray, layers: tuple, scratch: np.ndarray, out: np.ndarray
) -> None:
    """Add to `out` (segment, n) the result of the layers on the squashed `bands`.

    A layer is (unit, input + 1), with the offsets last. `scratch` is (bands + all units, 64).
    """
    count, buffer = pixels.shape[1], pointer(scratch)
    for i in range(0, count, WIDE):
        for row, band in enumerate(bands):
            store(buffer, row * WIDE, _squashed(load_wide(pointer(pixels), band * count + i)))
        start = 0
        for depth, layer in enumerate(layers):
            floor = 0.0 if depth + 1 < len(layers) else -1e30
            end = start + (layer.shape[1] - 1) * WIDE
            _layer(layer, floor, buffer, start, WIDE, buffer, end)
            start = end
        for segment in range(len(out)):
            at = segment * count + i
            vote = load_wide(buffer, start + segment * WIDE)
            store(pointer(out), at, load_wide(pointer(out), at) + vote)


@kernel
def squash(values: np.ndarray) -> None:
    """What a network does to its inputs, in place."""
    for at in range(0, values.size, WIDE):
        store(pointer(values), at, _squashed(load_wide(pointer(values), at)))


@kernel
def apply_layer(weights: np.ndarray, floor: float, inputs: np.ndarray, out: np.ndarray) -> None:
    """One layer on (input, n), no lower than `floor`."""
    count = inputs.shape[1]
    for i in range(0, count, WIDE):
        _layer(weights, floor, pointer(inputs), i, count, pointer(out), i)


@kernel
def layer_gradient(errors: np.ndarray, inputs: np.ndarray, out: np.ndarray) -> None:
    """The gradient of a layer's weights and offsets, from the (unit, n) `errors` of its results."""
    count = inputs.shape[1]
    for unit in range(len(errors)):
        for row in range(len(inputs) + 1):
            sums = splat_wide(0.0)
            for i in range(0, count, WIDE):
                error = load_wide(pointer(errors), unit * count + i)
                if row < len(inputs):
                    error *= load_wide(pointer(inputs), row * count + i)
                sums += error
            out[unit, row] = total(sums)


@kernel
def add_trees(
    pixels: np.ndarray,
    bands: np.ndarray,
    thresholds: np.ndarray,
    leaves: np.ndarray,
    scratch: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add each tree's `leaves[tree, leaf]` to `out`, which has up to 16 segments.

    All nodes of a level ask whether `bands[tree, level]` exceeds `thresholds[tree, level]`, and
    the answers are the bits of the leaf's number, the first one highest. A leaf is one vector,
    so that a pixel takes one look-up for all segments. `scratch` is (trees + 1, 64).
    """
    count = pixels.shape[1]
    trees = len(bands)
    table = pointer(leaves)
    for i in range(0, count, WIDE):
        for tree in range(trees):
            leaf = splat_wide(tree)
            for level in range(bands.shape[1]):
                value = load_wide(pointer(pixels), bands[tree, level] * count + i)
                leaf = fma(leaf, 2.0, where_greater(value, thresholds[tree, level], 1.0, 0.0))
            store(pointer(scratch), tree * WIDE, leaf * LANES)
        places = pointer(scratch)
        for lane in range(0, WIDE, 4):  # Four pixels at a time, so that no sum waits.
            a = b = c = d = splat(0.0)
            for at in range(lane, trees * WIDE, WIDE):
                a += load(table, np.intp(places[at]))
                b += load(table, np.intp(places[at + 1]))
                c += load(table, np.intp(places[at + 2]))
                d += load(table, np.intp(places[at + 3]))
            for pixel, sums in enumerate((a, b, c, d)):
                store(places, trees * WIDE, sums)
                for segment in range(len(out)):
                    out[segment, i + lane + pixel] += places[trees * WIDE + segment]


@kernel
def add_by_bin(
    rows: np.ndarray, leaves: np.ndarray, bins: np.ndarray, terms: np.ndarray, out: np.ndarray
) -> None:
    """Add the `terms` (n, term) of the examples `rows` to `out[bin, leaf]`."""
    for i, row in enumerate(rows):
        for term in range(terms.shape[1]):
            out[bins[row], leaves[row], term] += terms[i, term]
