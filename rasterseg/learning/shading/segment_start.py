"""A start for one shading field per segment, when no segment has a colour of its own.

Each attempt grows one plane per segment from a random neighbourhood of a thumbnail of the scene,
and lets planes and regions settle against each other. The best few then bend. Stiff surfaces come
first because two that cross can be cut and rejoined at the crossing, and only stiffness tells
the right pairing from the wrong one.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rasterseg.kernels.simplex import FORBIDDEN
from rasterseg.model.inference import Inference, infer
from rasterseg.model.tile import padded
from rasterseg.raster.window import Window
from rasterseg.shading.trend import trend

_ATTEMPTS, _FINALISTS = 24, 3
_PRIOR = Inference(iterations=4, potts=4.0)
_FREEDOM = 3.0  # Heavy tails, since nodes on a boundary mix two surfaces.


class Surfaces(NamedTuple):
    cost: float  # the negative log-probability of the fields with their best regions
    fields: np.ndarray  # (segment, channel, y, x)
    marginals: np.ndarray


@dataclass(frozen=True)
class Thumbnail:
    """Block means of a scene, with the share of each block that was observed."""

    values: np.ndarray  # (channel, y, x)
    weights: np.ndarray
    permitted: np.ndarray  # (segment, y, x); False where a label rules the segment out

    @property
    def noise(self) -> np.ndarray:
        """Per channel, from differences that any plane cancels."""
        both = np.diff(np.diff(np.where(self.weights > 0, self.values, np.nan), axis=1), axis=2)
        both = abs(both[:, np.isfinite(both[0])])
        typical = 0.74 * np.median(both, axis=1) if both.size else np.ones(len(both))
        return np.maximum(typical, 0.01)[:, None, None]

    def judge(self, fields: np.ndarray, noise: np.ndarray) -> Surfaces:
        squares = (((self.values - fields) / noise) ** 2).sum(1)
        misfit = (_FREEDOM + len(noise)) / 2 * np.log1p(squares / _FREEDOM) * self.weights
        values = padded(
            np.where(self.weights > 0, FORBIDDEN * ~self.permitted - misfit, np.nan), np.nan
        )
        infer(values, np.zeros(len(fields)), _PRIOR, Window.of(values.shape))
        marginals = values[Window.of(misfit.shape).slices]
        regions = marginals.argmax(0)
        seen = np.where(self.weights > 0, regions, np.nan)
        boundary = sum((abs(np.diff(seen, axis=axis)) > 0).sum() for axis in (0, 1))
        cost = np.take_along_axis(misfit, regions[None], 0).sum() + np.log(_PRIOR.potts) * boundary
        # Outliers count less in the next fit, as in Student's t.
        return Surfaces(float(cost), fields, marginals * self.weights / (_FREEDOM + squares))


def best_surfaces(
    thumbnail: Thumbnail, shared: np.ndarray, rng: np.random.Generator
) -> np.ndarray | None:
    """Each segment's field, or None if one `shared` field plus a level each does as well."""
    noise, side = thumbnail.noise, max(thumbnail.weights.shape)

    def improve(fields: np.ndarray, scales: list[float]) -> Surfaces:
        found = thumbnail.judge(fields, noise)
        for scale in scales:
            fields = np.stack([trend(thumbnail.values, own, scale) for own in found.marginals])
            found = thumbnail.judge(fields, noise)
        return found

    seeds = [_seed_windows(thumbnail, rng) for _ in range(_ATTEMPTS)]
    planes = [np.stack([trend(thumbnail.values, w) for w in windows]) for windows in seeds]
    attempts = sorted((improve(fields, 4 * [np.inf]) for fields in planes), key=_cost)
    bending = [np.inf, side / 2, side / 3, side / 4, side / 4]
    best = min((improve(found.fields, bending) for found in attempts[:_FINALISTS]), key=_cost)
    rival = min((_levels(thumbnail, shared, w, noise) for w in seeds[: 2 * _FINALISTS]), key=_cost)
    return best.fields if best.cost < rival.cost else None


def _cost(found: Surfaces) -> float:
    return found.cost


def _seed_windows(thumbnail: Thumbnail, rng: np.random.Generator) -> np.ndarray:
    """For each segment, weights around one node: a labelled one, if it has any."""
    y, x = np.indices(thumbnail.weights.shape)
    seen, radius = thumbnail.weights > 0, max(1.5, max(y.shape) / 20)
    labelled = seen & ~thumbnail.permitted.all(0)
    windows = []
    for permitted in thumbnail.permitted:
        own = labelled & permitted
        centre = rng.choice(np.flatnonzero(own if own.any() else seen))
        near = np.hypot(y - y.flat[centre], x - x.flat[centre]) <= radius
        windows.append(near * thumbnail.weights * permitted + 0.1 * own / max(own.sum(), 1))
    return np.stack(windows)


def _levels(
    thumbnail: Thumbnail, shared: np.ndarray, weights: np.ndarray, noise: np.ndarray
) -> Surfaces:
    for _ in range(6):
        sums = np.einsum("syx,cyx->sc", weights, thumbnail.values - shared)
        levels = sums / (weights.sum((1, 2))[:, None] + 1e-12)
        found = thumbnail.judge(shared + levels[:, :, None, None], noise)
        weights = found.marginals
    return found
