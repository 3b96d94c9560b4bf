"""A shading field as a choice of one level per lattice node: its costs, and a sampler."""

import numpy as np

from rasterseg.kernels.compile import kernel

_NEGLIGIBLE = 1e-7  # A marginal that float32 cannot tell from 0 beside 1.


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


@kernel
def count_visits(
    costs: np.ndarray,
    base: np.ndarray,
    stiffness: float,
    bound: float,
    stride: int,
    sweeps: int,
    seed: int,
) -> np.ndarray:
    """How often Metropolis's sampler is at each of (y, x, level), over the last 3/4 of its sweeps.

    A node's height is its `base` plus its level. Neighbours whose heights differ by d cost
    `stiffness` d² / 2, and |d| is at most `bound`. The chain starts at the middle level, and
    every second proposal moves by one level, the others by up to `stride`.
    """
    height, width, count = costs.shape
    visits = np.zeros(costs.shape, np.int32)
    levels = np.full((height, width), count // 2)
    heights = base + levels
    since = np.full((height, width), sweeps // 4)
    state = np.uint64(seed)
    for sweep in range(sweeps):
        longest = stride if sweep & 1 else 1
        for y in range(height):
            for x in range(width):
                # The upper bits of Knuth's 64-bit congruential generator.
                state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
                bits = np.int64(state >> np.uint64(20))
                move = (1 + ((bits & 4095) * longest >> 12)) * (2 * (bits >> 43) - 1)
                old, here = levels[y, x], heights[y, x]
                widest = slope = 0.0
                for v, u in ((y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1)):
                    if 0 <= v < height and 0 <= u < width:
                        gap = here - heights[v, u]
                        widest, slope = max(widest, abs(gap + move)), slope + gap + move / 2
                if widest > bound or not 0 <= old + move < count:
                    continue
                rise = costs[y, x, old + move] - costs[y, x, old] + stiffness * move * slope
                chance = ((bits >> 12) & 0x7FFFFFFF) / 2.0**31
                if chance < 1 - rise or (chance * (1 + rise) < 1 and chance < np.exp(-rise)):
                    if sweep > since[y, x]:
                        visits[y, x, old] += sweep - since[y, x]
                        since[y, x] = sweep
                    levels[y, x], heights[y, x] = old + move, here + move
    for y in range(height):
        for x in range(width):
            visits[y, x, levels[y, x]] += sweeps - since[y, x]
    return visits
