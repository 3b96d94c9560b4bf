"""Vector probability diffusion: equation 4 of Pardo and Sapiro (1999).

With Δ the forward differences, m the minmod of forward and backward differences, and sums over
the classes, the edge to the right of a pixel has s² = β² + Σ Δx² + Σ my², and the edge below it
s² = β² + Σ Δy² + Σ mx². A step replaces each pixel by a convex combination of itself and its
neighbours, with weights Δt g(s), so the result stays on the simplex without projection.

Steps follow each other one row apart, back and forth between two rings of rows in cache.
"""

from typing import Any

import numpy as np

from rasterseg.kernels.compile import helper, kernel
from rasterseg.kernels.simd import (
    LANES,
    aligned,
    fma,
    load,
    maximum,
    minimum,
    pointer,
    splat,
    sqrt,
    store,
)

# g relative to its largest value is (β / s) to this power: the heat equation, total variation,
# and the Lorentzian ρ of Perona and Malik.
STEEPNESS = {"isotropic": 0, "tv": 1, "robust": 2}
_STEPS_IN_CACHE = 20


def diffuse(
    probabilities: np.ndarray,
    affinity: np.ndarray,
    steps: int,
    beta: float,
    rate: float = 0.25,
    flow: str = "tv",
) -> None:
    """Diffuse in place. The result depends on pixels `steps` away.

    Parameters
    ----------
    probabilities
        (class, y, x) float32, the width a multiple of 16.
    affinity
        (2, y, x) in [0, 1], for each pixel's right and lower edges: 0 where an edge touches an
        unobserved pixel or the border, so that it carries no flux and enters no gradient.
    rate
        Δt times the largest g, which is Δt / β for total variation. Stable up to 1/4.
    """
    classes, _, width = probabilities.shape
    pitch = ((width // LANES + 1) | 1) * LANES
    passes = -(-steps // _STEPS_IN_CACHE)
    for index in range(passes):
        count = (steps + index) // passes
        # One spare row in front lets column 0 read the float before it.
        rings = aligned((count + 4, 2 * classes + 2, pitch))
        weights = aligned((count + 3, pitch))
        rings.fill(0)
        weights.fill(0)
        _flow(probabilities, affinity, count, beta, rate, STEEPNESS[flow], rings, weights)


@kernel
def _flow(
    image: np.ndarray,
    affinity: np.ndarray,
    steps: int,
    beta: float,
    rate: float,
    steepness: int,
    rows: np.ndarray,
    weights: np.ndarray,
) -> None:
    classes, height, width = image.shape
    slots, pitch = len(rows) - 1, rows.shape[2]
    ring = pointer(rows)
    group = classes * pitch
    row_size = rows.shape[1] * pitch
    sizes = (classes, width, pitch)
    for tick in range(-1, height + steps - 1):
        y = tick + 1
        row = (1 + y % slots) * row_size
        if y < height:
            for k in range(classes):
                _copy(pointer(image), (k * height + y) * width, ring, row + k * pitch, width)
            for axis in range(2):
                at = row + 2 * group + axis * pitch
                _copy(pointer(affinity), (axis * height + y) * width, ring, at, width)
        for step in range(max(0, tick - height + 1), min(steps, tick + 1)):
            y = tick - step
            old, new = group * (step & 1), group * (1 - (step & 1))
            row = (1 + y % slots) * row_size
            above = (1 + (y - 1) % slots) * row_size if y else 0
            below = (1 + (y + 1) % slots) * row_size if y + 1 < height else 0
            near = (above + old, row + old, below + old)
            # Rows of `weights`: padding, rightward, downward, then the upward ones of each step.
            edges = (above + 2 * group + pitch, row + 2 * group)
            _conduct(ring, near, edges, pointer(weights), sizes, beta, rate, steepness)
            _mix(ring, near, row + new, pointer(weights), (3 + step) * pitch, sizes)
            if step == steps - 1:
                for k in range(classes):
                    at = (k * height + y) * width
                    _copy(ring, row + new + k * pitch, pointer(image), at, width)


@helper
def _copy(source: Any, start: int, target: Any, to: int, count: int) -> None:
    for i in range(0, count, LANES):
        store(target, to + i, load(source, start + i))


@helper
def _minmod(a: Any, b: Any) -> Any:
    return maximum(minimum(a, b), minimum(maximum(a, b), 0.0))


@helper
def _weight(squared: Any, beta: float, rate: float, steepness: int) -> Any:
    if steepness == 0:
        return splat(rate)
    if steepness == 1:
        return rate * beta / sqrt(squared)
    return rate * beta * beta / squared


@helper
def _conduct(
    ring: Any,
    near: tuple[int, int, int],
    edges: tuple[int, int],
    weights: Any,
    sizes: tuple[int, int, int],
    beta: float,
    rate: float,
    steepness: int,
) -> None:
    classes, width, pitch = sizes
    above, row, below = near
    for i in range(0, width, LANES):
        # Starting above zero keeps the sums clear of denormals, which are slow on some CPUs.
        along_x = along_y = across_x = across_y = splat(1e-30)
        for at in range(i, classes * pitch, pitch):
            centre = load(ring, row + at)
            dx, dy = load(ring, row + at + 1) - centre, load(ring, below + at) - centre
            mx = _minmod(dx, centre - load(ring, row + at - 1))
            my = _minmod(dy, centre - load(ring, above + at))
            along_x, along_y = fma(dx, dx, along_x), fma(dy, dy, along_y)
            across_x, across_y = fma(mx, mx, across_x), fma(my, my, across_y)
        up, down = load(ring, edges[0] + i), load(ring, edges[1] + pitch + i)
        left, right = load(ring, edges[1] + i - 1), load(ring, edges[1] + i)
        rightward = fma(across_y, up * down, along_x + beta * beta)
        downward = fma(across_x, left * right, along_y + beta * beta)
        store(weights, pitch + i, right * _weight(rightward, beta, rate, steepness))
        store(weights, 2 * pitch + i, down * _weight(downward, beta, rate, steepness))


@helper
def _mix(
    ring: Any,
    near: tuple[int, int, int],
    out: int,
    weights: Any,
    upward: int,
    sizes: tuple[int, int, int],
) -> None:
    classes, width, pitch = sizes
    above, row, below = near
    for i in range(0, width, LANES):
        left, right = load(weights, pitch + i - 1), load(weights, pitch + i)
        up, down = load(weights, upward + i), load(weights, 2 * pitch + i)
        store(weights, upward + i, down)
        stay = maximum(1.0 - ((left + right) + (up + down)), 0.0)
        for at in range(i, classes * pitch, pitch):
            value = fma(left, load(ring, row + at - 1), stay * load(ring, row + at))
            value = fma(right, load(ring, row + at + 1), value)
            value = fma(up, load(ring, above + at), value)
            store(ring, out + at, fma(down, load(ring, below + at), value))
