"""Sum-product belief propagation on the 4-connected grid.

Black and white pixels of a checkerboard send in turn, so each edge holds one message, which is
overwritten in place. The message from a pixel with cavity distribution c is `1 + w c` under a
Potts prior of weight 1 + w, and `1 + w E c` under the pairwise matrix 1 + E: no exp or log.
Sweeps follow each other one row apart through a ring of rows that stays in cache.

A row of the ring is a stack of planes, each half an image row long: the evidence of its black
and white pixels, the white beliefs, then for each of a black pixel's four edges a plane per
segment and one of edge weights. Padding has weight 0, so the raster's border sends nothing.
"""

from typing import Any

import numpy as np

from rasterseg.kernels.compile import helper, kernel
from rasterseg.kernels.simd import (
    LANES,
    aligned,
    evens,
    fill,
    fma,
    load,
    odds,
    on_stack,
    pointer,
    splat,
    store,
    weave_first,
    weave_second,
)

# The size of a stack buffer. It is not imported, since Numba's cache watches only this file.
MOST_SEGMENTS = 64
_CAVITIES = 4 * MOST_SEGMENTS
_MOST_UNROLLED = 8
_TINY = 1e-30  # Keeps 0 / 0 at 0 for unobserved pixels, which then send all ones.


def propagate(
    evidence: np.ndarray,
    iterations: int,
    pairwise: float | np.ndarray,
    affinity: np.ndarray | None = None,
) -> None:
    """Replace evidence by posterior marginals. They depend on pixels `2 * iterations` away.

    Parameters
    ----------
    evidence
        (segment, y, x) float32, at most 1, and all 0 at unobserved pixels, where it stays so.
        The width is a multiple of 32, and the origin is an even pixel of the raster.
    pairwise
        The Potts weight, or a symmetric matrix of positive weights.
    affinity
        (2, y, x) in [0, 1]: how strongly each pixel is tied to its right and lower neighbours.
    """
    segments, height, width = evidence.shape
    if segments > MOST_SEGMENTS:
        raise ValueError(f"belief propagation takes at most {MOST_SEGMENTS} segments")
    if isinstance(pairwise, np.ndarray):
        weight = 1.0
        excess = (pairwise / pairwise.min() - 1).astype(np.float32)
    else:
        weight, excess = pairwise - 1.0, None
    # An odd number of cache lines per plane keeps the planes out of each other's cache sets.
    pitch = ((width // 2 // LANES + 1) | 1) * LANES
    ring = aligned((min(2 * iterations, height) + 3, 7 * segments + 4, pitch))
    if affinity is None:
        affinity = np.empty((0, 0, 0), np.float32)
    # A tuple's length is part of its type: with few segments, their loops unroll into registers.
    unrolled = (0,) * segments if segments <= _MOST_UNROLLED and excess is None else ()
    _sweep(evidence, 2 * iterations, weight, excess, affinity, ring, unrolled)


@kernel
def _sweep(
    image: np.ndarray,
    sweeps: int,
    weight: float,
    excess: np.ndarray | None,
    affinity: np.ndarray,
    rows: np.ndarray,
    unrolled: tuple[int, ...],
) -> None:
    _, height, width = image.shape
    segments = len(unrolled) or len(image)
    slots, planes, pitch = rows.shape
    ring = pointer(rows)
    half = width // 2
    group = segments * pitch
    edge, row_size = group + pitch, planes * pitch
    up = 3 * group
    down = 3 * group + edge
    left = 3 * group + 2 * edge
    right = 3 * group + 3 * edge
    sizes = (segments, half, pitch)
    for step in range(-2, height + sweeps):
        y = step + 1
        row = (y + slots) % slots * row_size
        if y <= height:
            _begin_row(ring, row, pointer(image), y, height, width, sizes)
        if 0 <= y < height:
            _weigh_edges(ring, row + up + group, edge, y, height, half, weight, affinity)
        for sweep in range(max(0, step - height + 1), min(sweeps, step) + 1):
            y = step - sweep
            row, odd = y % slots * row_size, y & 1
            if sweep & 1:
                above, below = (y + slots - 1) % slots * row_size, (y + 1) % slots * row_size
                own = row + group
                edges = (above + down, below + up, row + right - odd, row + left + 1 - odd)
            else:
                own = row
                edges = (row + up, row + down, row + left, row + right)
            if sweep >= sweeps - 1:
                _believe(ring, own, edges, row + 2 * group * (sweep & 1), sizes)
            if sweep < sweeps:
                _send(ring, own, edges, sizes, excess)
            else:
                even_at, odd_at = row + 2 * group * odd, row + 2 * group * (1 - odd)
                _end_row(ring, even_at, odd_at, pointer(image), y * width, height * width, sizes)


@helper
def _begin_row(
    ring: Any, row: int, image: Any, y: int, height: int, width: int, sizes: tuple[int, int, int]
) -> None:
    segments, half, pitch = sizes
    group = segments * pitch
    for direction in range(4):
        at = row + 3 * group + direction * (group + pitch)
        fill(ring, at, group, 1.0)
        fill(ring, at + group, pitch, 0.0)
    # A white pixel in column 0 reads the float before each plane of the right edges.
    right = row + 3 * group + 3 * (group + pitch)
    ring[right - 1], ring[right + group - 1] = 1.0, 0.0
    if 0 <= y < height:
        even_at, odd_at = row + group * (y & 1), row + group * (1 - (y & 1))
        for k in range(segments):
            for i in range(0, half, LANES):
                at = (k * height + y) * width + 2 * i
                first, second = load(image, at), load(image, at + LANES)
                store(ring, even_at + k * pitch + i, evens(first, second))
                store(ring, odd_at + k * pitch + i, odds(first, second))


@helper
def _weigh_edges(
    ring: Any, at: int, edge: int, y: int, height: int, half: int, weight: float, affinity: Any
) -> None:
    odd = y & 1
    for direction in range(4):
        outside = (direction == 0 and y == 0) or (direction == 1 and y == height - 1)
        fill(ring, at + direction * edge, half, 0.0 if outside else weight)
    ring[at + (3 * edge + half - 1 if odd else 2 * edge)] = 0.0
    if len(affinity):
        for i in range(half):
            x = 2 * i + odd
            ring[at + i] *= affinity[1, y - 1, x]
            ring[at + edge + i] *= affinity[1, y, x]
            ring[at + 2 * edge + i] *= affinity[0, y, x - 1]
            ring[at + 3 * edge + i] *= affinity[0, y, x]


@helper
def _send(
    ring: Any,
    own: int,
    edges: tuple[int, int, int, int],
    sizes: tuple[int, int, int],
    excess: np.ndarray | None,
) -> None:
    segments, half, pitch = sizes
    a, b, c, d = edges
    cavities = on_stack(_CAVITIES)
    for i in range(0, half, LANES):
        sum_a = sum_b = sum_c = sum_d = splat(_TINY)
        for k in range(segments):
            at, keep = k * pitch + i, 4 * LANES * k
            from_a, from_b = load(ring, a + at), load(ring, b + at)
            from_c, from_d = load(ring, c + at), load(ring, d + at)
            evidence = load(ring, own + at)
            vertical, horizontal = evidence * from_a * from_b, evidence * from_c * from_d
            to_a, to_b = horizontal * from_b, horizontal * from_a
            to_c, to_d = vertical * from_d, vertical * from_c
            store(cavities, keep, to_a)
            store(cavities, keep + LANES, to_b)
            store(cavities, keep + 2 * LANES, to_c)
            store(cavities, keep + 3 * LANES, to_d)
            sum_a, sum_b, sum_c, sum_d = sum_a + to_a, sum_b + to_b, sum_c + to_c, sum_d + to_d
        at = segments * pitch + i
        gain_a, gain_b = load(ring, a + at) / sum_a, load(ring, b + at) / sum_b
        gain_c, gain_d = load(ring, c + at) / sum_c, load(ring, d + at) / sum_d
        for k in range(segments):
            if excess is not None:
                to_a = to_b = to_c = to_d = splat(0.0)
                for other in range(segments):
                    factor, keep = excess[k, other], 4 * LANES * other
                    to_a = fma(factor, load(cavities, keep), to_a)
                    to_b = fma(factor, load(cavities, keep + LANES), to_b)
                    to_c = fma(factor, load(cavities, keep + 2 * LANES), to_c)
                    to_d = fma(factor, load(cavities, keep + 3 * LANES), to_d)
            else:
                keep = 4 * LANES * k
                to_a, to_b = load(cavities, keep), load(cavities, keep + LANES)
                to_c, to_d = load(cavities, keep + 2 * LANES), load(cavities, keep + 3 * LANES)
            at = k * pitch + i
            store(ring, a + at, fma(to_a, gain_a, 1.0))
            store(ring, b + at, fma(to_b, gain_b, 1.0))
            store(ring, c + at, fma(to_c, gain_c, 1.0))
            store(ring, d + at, fma(to_d, gain_d, 1.0))


@helper
def _believe(
    ring: Any, own: int, edges: tuple[int, int, int, int], out: int, sizes: tuple[int, int, int]
) -> None:
    segments, half, pitch = sizes
    a, b, c, d = edges
    for i in range(0, half, LANES):
        mass = splat(_TINY)
        for at in range(i, segments * pitch, pitch):
            vertical = load(ring, a + at) * load(ring, b + at)
            belief = load(ring, own + at) * vertical * (load(ring, c + at) * load(ring, d + at))
            store(ring, out + at, belief)
            mass += belief
        for at in range(out + i, out + segments * pitch, pitch):
            store(ring, at, load(ring, at) / mass)


@helper
def _end_row(
    ring: Any, even_at: int, odd_at: int, image: Any, at: int, plane: int, sizes: tuple[int, ...]
) -> None:
    segments, half, pitch = sizes
    for k in range(segments):
        for i in range(0, half, LANES):
            even, odd = load(ring, even_at + k * pitch + i), load(ring, odd_at + k * pitch + i)
            store(image, at + k * plane + 2 * i, weave_first(even, odd))
            store(image, at + k * plane + 2 * i + LANES, weave_second(even, odd))
