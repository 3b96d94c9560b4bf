"""A start for one shading field per segment, for segments that colour alone cannot tell apart.

Each attempt grows one plane per segment from a random neighbourhood of a thumbnail of the scene,
and refits planes and regions in turn. The best few may then bend. Planes come first because two
flexible surfaces that cross could swap their halves at the crossing, and fit just as well.
"""

from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from rasterseg.kernels.pixelwise import FORBIDDEN
from rasterseg.model.inference import Inference, infer
from rasterseg.model.model import Model
from rasterseg.model.tile import padded
from rasterseg.raster.window import Window
from rasterseg.sampling.sample import Piece
from rasterseg.shading.lattice import resampled
from rasterseg.shading.trend import trend

_THUMBNAIL_NODES = 64
_ATTEMPTS, _FINALISTS = 24, 3
_BY_COST = attrgetter("cost")
_PRIOR = Inference(iterations=4, potts=4.0)
_FREEDOM = 3.0  # Heavy tails, since nodes on a boundary mix two surfaces.


class SurfaceFit(NamedTuple):
    cost: float  # the negative log-probability of the fields with their best regions
    fields: np.ndarray  # (segment, channel, y, x)
    marginals: np.ndarray


class Thumbnail:
    """Block means (channel, y, x) of a scene, with the share of each block that was observed.

    `permitted` is (segment, y, x), and False where a label rules the segment out.
    """

    def __init__(self, values: np.ndarray, weights: np.ndarray, permitted: np.ndarray) -> None:
        self.values = values
        self.weights = weights
        self.permitted = permitted
        # The noise per channel comes from differences that any plane cancels.
        both = np.diff(np.diff(np.where(weights > 0, values, np.nan), axis=1), axis=2)
        both = abs(both[:, np.isfinite(both[0])])
        typical = 0.74 * np.median(both, axis=1) if both.size else np.ones(len(both))
        self.noise = np.maximum(typical, 0.01)[:, None, None]

    def evaluate(self, fields: np.ndarray) -> SurfaceFit:
        squares = (((self.values - fields) / self.noise) ** 2).sum(1)
        misfit = (_FREEDOM + len(self.noise)) / 2 * np.log1p(squares / _FREEDOM) * self.weights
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

    def improve(self, fields: np.ndarray, scales: list[float]) -> SurfaceFit:
        """Refit the fields as trends at each scale in turn."""
        found = self.evaluate(fields)
        for scale in scales:
            fields = np.stack([trend(self.values, own, scale) for own in found.marginals])
            found = self.evaluate(fields)
        return found

    def with_offsets(self, shared: np.ndarray, weights: np.ndarray) -> SurfaceFit:
        for _ in range(6):
            sums = np.einsum("syx,cyx->sc", weights, self.values - shared)
            offsets = sums / (weights.sum((1, 2))[:, None] + 1e-12)
            found = self.evaluate(shared + offsets[:, :, None, None])
            weights = found.marginals
        return found

    def seed_windows(self, rng: np.random.Generator) -> np.ndarray:
        """For each segment, weights around one node: a labelled one, if it has any."""
        y, x = np.indices(self.weights.shape)
        seen = self.weights > 0
        radius = max(1.5, max(y.shape) / 20)
        labelled = seen & ~self.permitted.all(0)
        windows = []
        for permitted in self.permitted:
            own = labelled & permitted
            centre = rng.choice(np.flatnonzero(own if own.any() else seen))
            near = np.hypot(y - y.flat[centre], x - x.flat[centre]) <= radius
            weights = np.where(near & permitted, self.weights, 0)
            windows.append(weights + np.where(own, 0.1 / max(own.sum(), 1), 0))
        return np.stack(windows)


def best_surfaces(
    model: Model,
    step: int,
    values: np.ndarray,
    weights: np.ndarray,
    shared: np.ndarray,
    labelled: Sequence[Piece],
    seed: int,
) -> np.ndarray | None:
    """Each segment's field, or None if one `shared` field plus an offset each does as well."""
    factor = -(-max(weights.shape) // _THUMBNAIL_NODES)

    def pooled(array: np.ndarray) -> np.ndarray:
        for axis in (-2, -1):
            array = np.add.reduceat(array, np.arange(0, array.shape[axis], factor), axis)
        return array

    mass = pooled(weights)
    permitted = _permitted(model, labelled, step * factor, mass.shape)
    values, shared = (pooled(weights * array) / (mass + 1e-12) for array in (values, shared))
    thumbnail = Thumbnail(values, mass / (mass.max() + 1e-12), permitted)
    rng = np.random.default_rng(seed)
    side = max(mass.shape)
    seeds = [thumbnail.seed_windows(rng) for _ in range(_ATTEMPTS)]
    planes = [np.stack([trend(values, w) for w in windows]) for windows in seeds]
    attempts = sorted((thumbnail.improve(fields, [np.inf] * 4) for fields in planes), key=_BY_COST)
    bending = [np.inf, side / 2, side / 3, side / 4, side / 4]
    finalists = [thumbnail.improve(found.fields, bending) for found in attempts[:_FINALISTS]]
    best = min(finalists, key=_BY_COST)
    single = min(thumbnail.with_offsets(shared, w).cost for w in seeds[: 2 * _FINALISTS])
    return resampled(best.fields, factor, weights.shape) if best.cost < single else None


def _permitted(model: Model, labelled: Sequence[Piece], step: int, shape: tuple) -> np.ndarray:
    labelled_as = np.zeros((model.segments, *shape), bool)
    for _, tile in labelled:
        assert tile.codes is not None and tile.permits is not None
        y, x = np.nonzero(tile.codes)
        rows, columns = (y + tile.window.top) // step, (x + tile.window.left) // step
        for plane, k in zip(labelled_as, model.class_of_segment, strict=True):
            allows = tile.permits[tile.codes[y, x], k]
            plane[rows[allows], columns[allows]] = True
    return labelled_as | ~labelled_as.any(0)
