"""The Gibbs sampler of Geman and Geman, as a second engine for marginals."""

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
                rest, state = uniform(seed, top + y, left + x, half_sweep) * mass, 0
                for k in range(segments - 1):
                    rest -= odds[k]
                    state += rest >= 0
                states[y + 1, x + 1] = state
                if half_sweep >= 2 * burn_in:
                    share = 1 / (mass * (sweeps - burn_in))
                    for k in range(segments):
                        out[k, y, x] += odds[k] * share
