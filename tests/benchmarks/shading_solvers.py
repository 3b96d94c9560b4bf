"""Time one solve of one field on 256 x 256 nodes with 32 levels, for docs/shading.md."""

from functools import partial
from time import perf_counter

import numpy as np

from rasterseg.shading.levels import LevelPrior, best_levels, level_marginals

SIDE, LEVELS, NOISE = 256, 32, 8


def main():
    y, x = np.indices((SIDE, SIDE))
    observed = np.random.default_rng(0).normal(4 * np.sin(x / 30) * np.cos(y / 20), NOISE)
    owned = (np.hypot(y - 128, x - 128) > 70)[:, :, None]  # The rest is another segment's.
    misses = (observed[:, :, None] - np.arange(LEVELS) + LEVELS // 2) / NOISE
    gaussian = owned * misses**2 / 2
    two_peaks = owned * -np.log(
        np.exp(-(misses**2) / 2) + np.exp(-4 * (misses - 2) ** 2) / 3 + 0.01
    )
    solvers = {
        "cut, convex costs": (best_levels, gaussian),
        "cut, any costs": (best_levels, two_peaks),
        "sampler, 400 sweeps": (partial(level_marginals, sweeps=400, seed=0), two_peaks),
    }
    for prior, strength in (("bounded", {"bound": 1}), ("smooth", {"stiffness": 1.0})):
        for name, (solver, costs) in solvers.items():
            solver(costs[:4, :4], LevelPrior(np.zeros((4, 4)), **strength))  # Compiles.
            start = perf_counter()
            solver(costs, LevelPrior(np.zeros((SIDE, SIDE)), **strength))
            print(f"{prior:8} {name:20} {perf_counter() - start:5.1f} s")


if __name__ == "__main__":
    main()
