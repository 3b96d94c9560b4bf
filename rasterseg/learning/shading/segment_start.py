"""A start for one shading field per segment, for segments that colour alone cannot tell apart.

Each attempt grows one plane per segment from a random neighbourhood of a thumbnail of the scene,
and refits planes and regions in turn. The best few may then bend. Planes come first because two
flexible surfaces that cross could swap their halves at the crossing, and fit just as well.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rasterseg.kernels.pixelwise import FORBIDDEN
from rasterseg.model.inference import Inference, infer
from rasterseg.model.tile import padded
from rasterseg.raster.window import Window
from rasterseg.shading.trend import trend

_ATTEMPTS, _FINALISTS = 24, 3
_PRIOR = Inference(iterations=4, potts=4.0)
_FREEDOM = 3.0  # Heavy tails, since nodes on a boundary mix two surfaces.


class SurfaceFit(NamedTuple):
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

    def evaluate(self, fields: np.ndarray, noise: np.ndarray) -> SurfaceFit:
        squares = (((self.values - fields) / noise) ** 2).sum(1)
        misfit = (_FREEDOM + len(noise)) / 2 * np.log1p(squares / _FREEDOM) * self.weights
        scores = np.where(self.permitted, -misfit, FORBIDDEN)
        values = padded(np.where(self.weights > 0, scores, np.nan), np.nan)
        infer(values, np.zeros(len(fields)), _PRIOR, Window.of(values.shape))
        marginals = values[Window.of(misfit.shape).slices]
        regions = marginals.argmax(0)
        seen = np.where(self.weights > 0, regions, np.nan)
        boundary = sum((abs(np.diff(seen, axis=axis)) > 0).sum() for axis in (0, 1))
        cost = np.take_along_axis(misfit, regions[None], 0).sum() + np.log(_PRIOR.potts) * boundary
        # Outliers count less in the next fit, as in Student's t.
        return SurfaceFit(float(cost), fields, marginals * self.weights / (_FREEDOM + squares))


def best_surfaces(
    thumbnail: Thumbnail, shared: np.ndarray, rng: np.random.Generator
) -> np.ndarray | None:
    """Each segment's field, or None if one `shared` field plus an offset each does as well."""
    noise, side = thumbnail.noise, max(thumbnail.weights.shape)

    def improve(fields: np.ndarray, scales: list[float]) -> SurfaceFit:
        found = thumbnail.evaluate(fields, noise)
        for scale in scales:
            fields = np.stack([trend(thumbnail.values, own, scale) for own in found.marginals])
            found = thumbnail.evaluate(fields, noise)
        return found

    seeds = [_seed_windows(thumbnail, rng) for _ in range(_ATTEMPTS)]
    planes = [np.stack([trend(thumbnail.values, w) for w in windows]) for windows in seeds]
    attempts = sorted((improve(fields, [np.inf] * 4) for fields in planes), key=_cost)
    bending = [np.inf, side / 2, side / 3, side / 4, side / 4]
    best = min((improve(found.fields, bending) for found in attempts[:_FINALISTS]), key=_cost)
    single = min(
        (_with_offsets(thumbnail, shared, w, noise) for w in seeds[: 2 * _FINALISTS]), key=_cost
    )
    return best.fields if best.cost < single.cost else None


def _cost(found: SurfaceFit) -> float:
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
        weights = np.where(near & permitted, thumbnail.weights, 0)
        windows.append(weights + np.where(own, 0.1 / max(own.sum(), 1), 0))
    return np.stack(windows)


def _with_offsets(
    thumbnail: Thumbnail, shared: np.ndarray, weights: np.ndarray, noise: np.ndarray
) -> SurfaceFit:
    for _ in range(6):
        sums = np.einsum("syx,cyx->sc", weights, thumbnail.values - shared)
        offsets = sums / (weights.sum((1, 2))[:, None] + 1e-12)
        found = thumbnail.evaluate(shared + offsets[:, :, None, None], noise)
        weights = found.marginals
    return found
