"""Markov chains: Gibbs's sampler for segments (Geman and Geman), Metropolis's for shading."""

import numpy as np

from rasterseg.kernels.compile import helper, kernel


@helper
def uniform(seed: int, y: int, x: int, draw: int) -> float:
    """A number in [0, 1) that depends on the global position alone (SplitMix64's mixer)."""
    state = np.uint64(seed)
    for part in ((y << 32) | x, draw):
        state += np.uint64(part) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(1)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state ^= state >> np.uint64(31)
    return float(state >> np.uint64(11)) / 2.0**53


@kernel
def sample_marginals(
    evidence: np.ndarray,
    pairwise: np.ndarray,
    sweeps: int,
    seed: int,
    top: int,
    left: int,
    states: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add to `out` the mean conditional distribution of each pixel over the last 3/4 of the sweeps.

    Averaging conditionals has less variance than counting states. `states` is (y + 2, x + 2) and
    holds the start, with the number of segments at unobserved pixels and around the border;
    `pairwise` has a last row of ones for that state. The result depends on pixels `2 * sweeps`
    away. `top` and `left` are the even position of the tile in the raster.
    """
    segments, height, width = evidence.shape
    burn_in = sweeps // 4
    odds = np.empty(segments)
    for half_sweep in range(2 * sweeps):
        for y in range(height):
            for x in range((y + half_sweep) & 1, width, 2):
                if states[y + 1, x + 1] == segments:
                    continue
                above, below = states[y, x + 1], states[y + 2, x + 1]
                before, after = states[y + 1, x], states[y + 1, x + 2]
                mass = 0.0
                for k in range(segments):
                    prior = pairwise[above, k] * pairwise[below, k]
                    odds[k] = evidence[k, y, x] * prior * pairwise[before, k] * pairwise[after, k]
                    mass += odds[k]
                rest = uniform(seed, top + y, left + x, half_sweep) * mass
                state = 0
                for k in range(segments - 1):
                    rest -= odds[k]
                    state += rest >= 0
                states[y + 1, x + 1] = state
                if half_sweep >= 2 * burn_in:
                    share = 1 / (mass * (sweeps - burn_in))
                    for k in range(segments):
                        out[k, y, x] += odds[k] * share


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
                        widest = max(widest, abs(gap + move))
                        slope = slope + gap + move / 2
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
