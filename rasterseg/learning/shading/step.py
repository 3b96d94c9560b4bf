"""The shading's step of EM: from one scene's statistics to its next lattice.

With Gaussian or Student q, a node's cost is quadratic in its shading, and under the smooth prior
the step is linear. Histograms and the bounded prior work over discrete levels instead.

For the posterior mean, the joint posterior is approximated by Q(segments) Q(shading). This module
finds Q(shading) given Q(segments), and keeps each node's mean and covariance for the tiles.
"""

from typing import NamedTuple

import numpy as np

from rasterseg.chunked.resources import in_threads
from rasterseg.model.model import Model
from rasterseg.shading.lattice import CHANGES, Lattice, Levels
from rasterseg.shading.levels import LevelPrior, best_levels, level_marginals, within_bound
from rasterseg.shading.multigrid import covariances, laplacian, solve

_LEVELS_PER_NOISE, _LEVELS_PER_SIGMA = 8, 4
# Small lattices can afford a long chain.
_PROPOSALS, _FEWEST_SWEEPS, _MOST_SWEEPS = 4_000_000, 400, 40_000

type _ChangeAndSpread = tuple[np.ndarray, np.ndarray | None]


class ShadingStep(NamedTuple):
    change: np.ndarray  # of a lattice's values, (field, channel, y, x)
    weights: np.ndarray  # how much the data say about each, up to a factor
    spread: np.ndarray | None = None


def channel_noise(model: Model, segments: slice = slice(None)) -> np.ndarray:
    """Per channel, the deviation of a pixel about its segment's mean."""
    assert model.shading is not None
    q = model.q.as_gaussians()
    basis = model.shading.basis
    start, stop, _ = segments.indices(model.segments)
    precisions = np.linalg.inv(q.covariances[q.first[start] : q.first[stop]])
    return np.sqrt(len(precisions) / np.einsum("bi,cbd,di->i", basis, precisions, basis))


def choose_levels(model: Model, lattice: Lattice) -> tuple[Levels, list[list[LevelPrior]]]:
    """Levels centred on each node's present value, and the prior per field and channel."""
    shading = model.shading
    assert shading is not None and shading.levels is not None
    bounded = shading.prior == "bounded"
    change = np.clip(shading.bound * lattice.step if bounded else shading.sigma, *CHANGES)
    widest = np.array([channel_noise(model, field) for field in model.fields]) / _LEVELS_PER_NOISE
    spans = np.ceil(change / widest)  # levels per σ or δ
    if not bounded and shading.estimate == "map":
        # Levels a whole σ apart would freeze a fine lattice: the prior outweighs any move.
        spans = np.maximum(spans, _LEVELS_PER_SIGMA / lattice.step)
    spacing = change / spans
    values = lattice.values.astype(float)
    heights = (values - values[:, :, :1, :1]) / spacing[:, :, None, None]
    base = heights.copy()
    priors: list[list[LevelPrior]] = [[] for _ in values]
    for f, c in np.ndindex(spacing.shape):
        if bounded:
            base[f, c] = np.floor(within_bound(np.floor(heights[f, c] + 0.5), spans[f, c]))
            priors[f].append(LevelPrior(base[f, c], bound=spans[f, c]))
        else:
            priors[f].append(LevelPrior(base[f, c], stiffness=spans[f, c] ** -2))
    lowest = (base - heights - shading.levels // 2) * spacing[:, :, None, None]
    return Levels(shading.levels, spacing, lowest), priors


def next_shading(model: Model, lattice: Lattice, terms: np.ndarray, damped: bool) -> ShadingStep:
    """`terms` is `Statistics.lattice` as floats."""
    shading = model.shading
    quadratic = not model.q.over_levels
    assert shading is not None
    if quadratic:
        weights = np.einsum("fyxii->fiyx", terms[..., 1:])
    else:
        weights = np.moveaxis(terms[..., 0], -1, 1)
    if damped and quadratic and shading.per_segment and shading.estimate == "map":
        terms = _damped_where_empty(terms)
    solver = _linear if quadratic and shading.prior == "smooth" else _over_levels
    change, spread = solver(model, lattice, terms)
    # A copy of the weights, since a view would keep all the terms in memory.
    return ShadingStep(change, weights.copy(), None if spread is None else spread.astype("f4", "C"))


def _damped_where_empty(terms: np.ndarray) -> np.ndarray:
    """Slow a field down where its segment is absent. EM's fixed points stay the same.

    Both priors flatten a field beyond its region. Done at once, that can lay it exactly on
    another segment's region, which it then takes over.
    """
    weights = np.einsum("fyxii->fyxi", terms[..., 1:])
    lacking = (0.1 * weights.max((1, 2), keepdims=True) - weights).clip(0)
    damped = terms.copy()
    damped[..., 1:] += lacking[..., None] * np.eye(terms.shape[-2])
    return damped


def _linear(model: Model, lattice: Lattice, terms: np.ndarray) -> _ChangeAndSpread:
    """Q(shading) is Gaussian, so its mean and its mode solve the same equations."""
    assert model.shading is not None
    stiffness = 1 / model.shading.sigma**2
    changes = []
    spreads = []
    for field, own in zip(lattice.values, terms.transpose(0, 3, 4, 1, 2), strict=True):
        blocks = np.ascontiguousarray(own[:, 1:])
        right = own[:, 0] - stiffness[:, None, None] * laplacian(field.astype(float))
        changes.append(solve(blocks, stiffness, right)[0])
        if model.shading.estimate == "mean":
            roots = np.linalg.cholesky(covariances(blocks, stiffness, seed=model.inference.seed))
            spreads.append(roots.transpose(3, 2, 0, 1))
    return np.array(changes), np.stack(spreads, 1) if spreads else None


def _over_levels(model: Model, lattice: Lattice, terms: np.ndarray) -> _ChangeAndSpread:
    """Channel by channel, each given the others. With channelwise q they are independent."""
    assert model.shading is not None
    levels, priors = choose_levels(model, lattice)
    channelwise = model.q.over_levels
    mean = model.shading.estimate == "mean"
    changes, deviations = np.zeros((2, *lattice.values.shape))
    sweeps = int(np.clip(_PROPOSALS // changes[0, 0].size, _FEWEST_SWEEPS, _MOST_SWEEPS))

    def improve(field: int) -> None:
        for channel, own in enumerate(np.moveaxis(terms[field], 2, 0)):
            offsets = levels.offsets(field, channel)
            costs = own[..., 1:]
            prior = priors[field][channel]
            if not channelwise:
                gradient = own[..., 0] - np.einsum("yxi,iyx->yx", own[..., 1:], changes[field])
                costs = offsets * (own[..., 1 + channel, None] * offsets / 2 - gradient[..., None])
            if mean:
                shares = level_marginals(costs, prior, sweeps, model.inference.seed)
            else:
                shares = np.eye(levels.count)[best_levels(costs, prior)]
            changes[field, channel] = centre = (shares * offsets).sum(2)
            squares = (offsets - centre[..., None]) ** 2
            deviations[field, channel] = np.sqrt((shares * squares).sum(2))

    # One graph at a time: it is the largest thing in memory.
    list((in_threads if mean else map)(improve, range(len(changes))))
    if not mean:
        return changes, None
    # A sum over bands does not care whether its channels vary together, which saves directions.
    directions = np.ones((1, 1)) if channelwise else np.eye(changes.shape[1])
    return changes, directions[:, None, :, None, None] * deviations
