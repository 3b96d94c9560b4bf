"""One channel of one shading field over discrete levels: its MAP, and its posterior.

Costs are (y, x, level). A node's *height* is its `base` plus its level, in steps between levels.
"""

import logging
from typing import NamedTuple

import numpy as np

from rasterseg.kernels.cut import source_side
from rasterseg.kernels.samplers import count_visits
from rasterseg.shading.multigrid import laplacian

log = logging.getLogger(__name__)

MOST_ARCS = 80_000_000  # of one graph: 320 MB
# A cost per level away from the middle, which keeps a node without data where it is.
_INERTIA = 1e-6


class LevelPrior(NamedTuple):
    """The prior between neighbours whose heights differ by d: one of equations 5 and 6."""

    base: np.ndarray  # (y, x); under the bounded prior, whole numbers that obey it
    stiffness: float = 0.0  # the smooth prior costs stiffness * d² / 2
    bound: float = np.inf  # the bounded prior demands |d| <= bound, a whole number


def within_bound(field: np.ndarray, bound: float) -> np.ndarray:
    """A field near this one whose neighbours differ by at most `bound`; itself, if it obeys."""

    def highest_below(values: np.ndarray) -> np.ndarray:
        for _ in range(4):  # One direction at a time.
            ramp = bound * np.arange(values.shape[1])
            values = np.rot90(np.minimum.accumulate(values - ramp, axis=1) + ramp)
        return values

    return (highest_below(field) - highest_below(-field)) / 2


def best_levels(costs: np.ndarray, prior: LevelPrior) -> np.ndarray:
    """The levels (y, x) of least energy: equation 29 of Schlesinger and Flach."""
    middle = costs.shape[2] // 2
    rises = np.diff(costs) + np.where(np.arange(costs.shape[2] - 1) < middle, -_INERTIA, _INERTIA)
    if (np.diff(rises) > -_INERTIA / 10).all():
        return _descend(rises, prior, np.full(prior.base.shape, middle))
    # Equation 5 in full takes arcs between all pairs of levels. With fewer, large differences
    # cost too little; so a minimum without large differences is equation 5's too.
    most = min(max(2, (MOST_ARCS // rises.size - 2) // 8), rises.shape[2])
    hinges = 2 if prior.stiffness else 1
    while True:
        levels = _cut(rises, prior, hinges)
        widest = max(int(abs(np.diff(levels, axis=axis)).max(initial=0)) for axis in (0, 1))
        if not prior.stiffness or widest <= hinges:
            return levels
        if hinges == most:
            log.warning("the shading is too rough for an exact cut; use a larger `shading_step`")
            return _descend(rises, prior, levels)
        hinges = min(max(2 * hinges, widest), most)


def level_marginals(costs: np.ndarray, prior: LevelPrior, sweeps: int, seed: int) -> np.ndarray:
    """Each node's posterior over its levels (equation 33), sampled."""
    typical = prior.stiffness**-0.5 if prior.stiffness else prior.bound
    stride = int(np.clip(typical, 2 if prior.stiffness else 1, max(costs.shape[2] // 4, 2)))
    costs = np.ascontiguousarray(costs - costs.min(2, keepdims=True), np.float32)
    visits = count_visits(costs, prior.base, prior.stiffness, prior.bound, stride, sweeps, seed)
    return visits / visits.sum(2, keepdims=True)


def _descend(rises: np.ndarray, prior: LevelPrior, levels: np.ndarray) -> np.ndarray:
    """Raise, then lower, the best set of nodes by one level for as long as that gains.

    Each move is a cut with two levels. With convex costs they end at the best of all fields.
    """
    padded = np.pad(rises, [(0, 0), (0, 0), (1, 1)], constant_values=(-np.inf, np.inf))
    for sign, above in ((1, 1), (-1, 0)):
        for _ in range(rises.shape[2]):
            rise = sign * np.take_along_axis(padded, levels[:, :, None] + above, 2)
            moved = _cut(rise, prior._replace(base=sign * (prior.base + levels)), 1)
            if not moved.any():
                break
            levels = levels + sign * moved
    return levels


def _cut(rises: np.ndarray, prior: LevelPrior, hinges: int) -> np.ndarray:
    """Ishikawa's graph: vertex t of a node is on the source side if the node's level exceeds t.

    Arcs from each vertex t to a neighbour's t - m cost max(0, d - m) for a difference d in level.
    The bounded prior is one such hinge of infinite weight, and d² / 2 is a sum of them.
    """
    height, width, depth = rises.shape
    supply = -(rises + prior.stiffness * laplacian(prior.base)[:, :, None])
    capacity = np.zeros((height, width, depth, 2 + 8 * hinges), np.float32)
    jumps = np.full((height, width, capacity.shape[3], 2), depth, np.int32)
    capacity[:, :, 1:, 0] = np.inf
    jumps[:, :, :2] = [(0, -1), (0, 1)]
    arc = 2
    for earlier, later, apart in ((np.s_[:-1], np.s_[1:], width), (np.s_[:, :-1], np.s_[:, 1:], 1)):
        for tail, head, jump in ((earlier, later, apart), (later, earlier, -apart)):
            for hinge in range(hinges):
                if prior.stiffness:
                    drop = np.array(hinge)
                    weight = prior.stiffness * (1 if hinge else 0.5)
                else:
                    spare = prior.bound - prior.base[tail] + prior.base[head]
                    drop = np.minimum(spare, depth).astype(int)
                    weight = np.inf
                capacity[tail][..., arc] = np.where(np.arange(depth) >= drop[..., None], weight, 0)
                jumps[tail][..., arc, 0], jumps[tail][..., arc, 1] = jump, -drop
                jumps[head][..., arc + 1, 0], jumps[head][..., arc + 1, 1] = -jump, drop
                arc += 2
    graph = supply.astype(np.float32).ravel(), capacity.reshape(-1, arc), jumps.reshape(-1, arc, 2)
    return source_side(*graph).reshape(rises.shape).sum(2)
