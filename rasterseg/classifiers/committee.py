"""q as a committee: a mixture, boosted trees and small networks, which average their log-odds.

The voters tell the segments apart and describe no density. Their log-odds, less those of their
examples, are the log-likelihood up to a term that all segments share, and BP needs no more.
In fitting them every draw is seeded, and no sum goes through BLAS.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import ClassVar

import msgspec
import numpy as np

from rasterseg.chunked.resources import in_threads
from rasterseg.classifiers.candidates import Hyperparameters, Progress
from rasterseg.classifiers.mixture import Mixture, StoredMixture
from rasterseg.classifiers.mixture_fitting import MANY_COMPONENTS, fit_mixture, most_components
from rasterseg.classifiers.pixels import VALUE_LIMIT, Examples, gather
from rasterseg.classifiers.protocols import ModelShape, require
from rasterseg.kernels.simd import LANES, WIDE, aligned
from rasterseg.kernels.voters import (
    add_by_bin,
    add_network,
    add_trees,
    apply_layer,
    layer_gradient,
    squash,
)

# The kernel counts leaves in float32, which is exact this far.
MAX_TREES, MAX_DEPTH = 4096, 8
# In metres. Wide context finds debris, but also lets a voter recognise the places that it learned
# from; so the mixture and two of the networks see no farther than these.
_LOCAL, _NEAR = 60, 100
_HIDDEN = (64, 32)
_BATCH = 256
_RATE = 0.01
_DECAY = 0.05
_EPOCHS = 6
_LEAST_STEPS = 300
_MOST_STEPS = 2500
_NOISE_NEAR = 0.05
_NOISE_FAR = 0.12
_WRONG_LABELS = 0.02
_TREES = 120
_DEPTH = 6
_BINS = 32
_TREE_RATE = 0.15
_TREE_ROWS = 8000
_LEAF_RIDGE = 2.0
_SHARE_OF_BANDS = 0.15
_LEAST_EXAMPLES = 20


class Network(msgspec.Struct, frozen=True):
    """Two rectified layers and a linear one, each (unit, input + 1) with the offsets last."""

    type: ClassVar[str] = "network"  # the tag of its stored form
    bands: np.ndarray
    layers: tuple[np.ndarray, np.ndarray, np.ndarray]

    def vote(self, pixels: np.ndarray, out: np.ndarray) -> None:
        scratch = aligned((len(self.bands) + sum(map(len, self.layers)), WIDE))
        layers = tuple(np.ascontiguousarray(layer, np.float32) for layer in self.layers)
        add_network(pixels, self.bands, layers, scratch, out)


class Trees(msgspec.Struct, frozen=True, dict=True):
    """Oblivious trees: all nodes of a level ask the same question."""

    type: ClassVar[str] = "trees"
    bands: np.ndarray  # (tree, level)
    thresholds: np.ndarray  # (tree, level)
    leaves: np.ndarray  # (tree, segment - 1, leaf): log-odds against the first segment

    @cached_property
    def _packed(self) -> list[np.ndarray]:
        """The leaves of 16 segments at a time, as (tree, leaf, 16)."""
        trees, segments, leaves = self.leaves.shape
        tables = aligned((-(-segments // LANES), trees, leaves, LANES))
        tables.fill(0)
        for segment in range(segments):
            tables[segment // LANES, :, :, segment % LANES] = self.leaves[:, segment]
        return list(tables)

    def vote(self, pixels: np.ndarray, out: np.ndarray) -> None:
        thresholds = self.thresholds.astype(np.float32)
        scratch = aligned((len(self.bands) + 1, WIDE))
        for first, table in zip(range(1, len(out), LANES), self._packed, strict=True):
            add_trees(pixels, self.bands, thresholds, table, scratch, out[first : first + LANES])


class Committee(msgspec.Struct, frozen=True, dict=True):
    """The mixture's log-likelihood times its `share`, plus the votes, which carry their own."""

    value_limit: ClassVar[float] = VALUE_LIMIT

    bands: np.ndarray  # those of the mixture, with every image band among them
    mixture: Mixture
    share: float
    voters: tuple[Network | Trees, ...]

    @cached_property
    def _needed(self) -> np.ndarray:
        return np.unique(np.concatenate([self.bands[:0], *(v.bands.ravel() for v in self.voters)]))

    def log_likelihood(
        self, pixels: np.ndarray, segments: slice, partial: np.ndarray, out: np.ndarray
    ) -> None:
        """Where a voter lacks a band, as in a DEM's void, the mixture decides alone."""
        own = aligned((len(self.bands), pixels.shape[1]))
        pixels.take(self.bands, 0, own, "clip")
        self.mixture.log_likelihood(own, segments, partial, out)
        lacking = partial[np.isnan(pixels[self._needed[:, None], partial]).any(0)]
        alone = out[:, lacking]
        out *= np.float32(self.share)
        for voter in self.voters:
            voter.vote(pixels, out)
        out[:, lacking] = alone


class StoredNetwork(msgspec.Struct, tag="network", forbid_unknown_fields=True):
    bands: np.ndarray
    layers: tuple[np.ndarray, np.ndarray, np.ndarray]

    def load(self, segments: int) -> Network:
        require(self.bands.ndim == 1 and all(layer.ndim == 2 for layer in self.layers), "voters")
        inputs = [layer.shape[1] - 1 for layer in self.layers]
        require([*inputs, segments] == [len(self.bands), *map(len, self.layers)], "voters")
        return Network(self.bands, self.layers)


class StoredTrees(msgspec.Struct, tag="trees", forbid_unknown_fields=True):
    bands: np.ndarray
    thresholds: np.ndarray
    leaves: np.ndarray

    def load(self, segments: int) -> Trees:
        require(self.bands.ndim == 2 and self.thresholds.shape == self.bands.shape, "voters")
        trees, depth = self.bands.shape
        small = trees <= MAX_TREES and depth <= MAX_DEPTH
        require(small and self.leaves.shape == (trees, segments - 1, 2**depth), "voters")
        return Trees(self.bands, self.thresholds, self.leaves)


class StoredCommittee(msgspec.Struct, tag="committee", forbid_unknown_fields=True):
    bands: np.ndarray
    mixture: StoredMixture
    share: float
    voters: tuple[StoredNetwork | StoredTrees, ...]

    def load(self, shape: ModelShape) -> Committee:
        for index in (self.bands, *(voter.bands for voter in self.voters)):
            known = index.dtype.kind == "i" and 0 <= index.min() <= index.max() < shape.bands
            require(known, "voters' bands")
        has_image = np.isin(shape.image_bands, self.bands).all()
        require(self.bands.ndim == 1 and has_image, "mixture's bands")
        require(0 < self.share <= 1, "committee's settings")
        mixture = self.mixture.load(shape._replace(bands=len(self.bands)))
        voters = tuple(voter.load(shape.segments) for voter in self.voters)
        return Committee(self.bands, mixture, self.share, voters)


def start(at: Progress) -> Hyperparameters:
    """Of two classes, each is a blend of many materials. Of more, each tends to be one."""
    components = most_components(2) if len(at.sizes) == 2 else MANY_COMPONENTS[0]
    return replace(
        at.best,
        components=at.options.components or components,
        shrinkage=0.1 if at.options.shrinkage is None else at.options.shrinkage,
        radii=at.radii,
    )


def fit_committee(
    chosen: Hyperparameters, examples: Sequence[Examples], value_steps: np.ndarray, seed: int
) -> Committee:
    """A mixture of the local bands, trees and networks, with a third of the vote each."""
    radii = np.array(chosen.radii)
    parts = [part.pixels[:, : part.count] for part in examples]
    local = np.flatnonzero(radii <= _LOCAL)
    student = Hyperparameters("student", chosen.components, chosen.shrinkage, chosen.ridge)
    mixture = fit_mixture(student, [Examples(p[local]) for p in parts], value_steps[local], seed)
    usual = np.all([np.isnan(part).mean(1) < 0.5 for part in parts], 0)
    complete = [part[:, ~np.isnan(part[usual]).any(0)] for part in parts]
    counts = [part.shape[1] for part in complete]
    if min(counts) < _LEAST_EXAMPLES or not usual[local].any():
        return Committee(local, mixture, 1.0, ())
    pixels = np.hstack(complete)
    truth = np.repeat(np.arange(len(counts)), counts)
    far, near = np.flatnonzero(usual), np.flatnonzero(usual & (radii <= _NEAR))
    views = [(far, _NOISE_FAR), (near, _NOISE_NEAR), (near, _NOISE_NEAR)]

    def train(number: int) -> Network | Trees:
        rng = np.random.default_rng([seed, number])
        if not number:
            return fit_trees(pixels, far, truth, 1 / 3, rng)
        bands, noise = views[number - 1]
        return fit_network(pixels, bands, truth, 1 / 3 / len(views), noise, rng)

    return Committee(local, mixture, 1 / 3, tuple(in_threads(train, range(len(views) + 1))))


def fit_network(
    pixels: np.ndarray,
    bands: np.ndarray,
    truth: np.ndarray,
    share: float,
    noise: float,
    rng: np.random.Generator,
) -> Network:
    """Minimise the cross-entropy by AdamW, with noise on the inputs."""
    inputs = gather(pixels[bands], np.arange(len(truth)))
    squash(inputs)
    rows = np.ascontiguousarray(inputs.T)
    priors = np.bincount(truth) / len(truth)
    sizes = [len(bands), *_HIDDEN, len(priors)]
    shapes = [(units, count + 1) for count, units in pairwise(sizes)]
    ends = np.cumsum([np.prod(shape) for shape in shapes])
    weights, gradient, mean, square = np.zeros((4, ends[-1]), np.float32)
    layers, gradients = (
        [part.reshape(shape) for part, shape in zip(np.split(flat, ends[:-1]), shapes, strict=True)]
        for flat in (weights, gradient)
    )
    for layer in layers:
        layer[:, :-1] = rng.standard_normal(layer[:, :-1].shape) / np.sqrt(layer.shape[1])
    targets = (1 - _WRONG_LABELS) * np.eye(len(priors)) + _WRONG_LABELS * priors[:, None]
    jitter = noise * rng.standard_normal((len(bands), 16 * _BATCH), np.float32)
    values = [aligned((size, _BATCH)) for size in sizes]
    steps = min(max(_EPOCHS * len(truth) // _BATCH, _LEAST_STEPS), _MOST_STEPS)
    for step in range(1, steps + 1):
        batch, at = rng.integers(len(truth), size=_BATCH), rng.integers(15 * _BATCH)
        np.add(rows[batch].T, jitter[:, at : at + _BATCH], out=values[0])
        backpropagate(layers, values, targets[:, truth[batch]], gradients)
        mean += 0.1 * (gradient - mean)
        square += 0.01 * (gradient**2 - square)
        rate = _RATE * min(step / 20, 1) * (1 - step / (steps + 1))
        weights -= rate * (mean / (np.sqrt(square / (1 - 0.99**step)) + 1e-6) + _DECAY * weights)
    layers[-1][:, -1] -= np.log(priors)
    return Network(bands, (_rounded(layers[0]), _rounded(layers[1]), _rounded(share * layers[2])))


def backpropagate(
    layers: Sequence[np.ndarray],
    values: Sequence[np.ndarray],
    targets: np.ndarray,
    gradients: Sequence[np.ndarray],
) -> None:
    """The gradients of the summed cross-entropy at `values[0]`. The other values are scratch."""
    for layer, inputs, out in zip(layers, values, values[1:], strict=False):
        apply_layer(layer, -1e30 if layer is layers[-1] else 0.0, inputs, out)
    errors = np.ascontiguousarray(_softmax(values[-1]) - targets, np.float32)
    for depth in reversed(range(len(layers))):
        layer_gradient(errors, values[depth], gradients[depth])
        if depth:
            back = np.zeros((len(values[depth]), len(errors) + 1), np.float32)
            back[:, :-1] = layers[depth][:, :-1].T
            later = errors
            errors = aligned(values[depth].shape)
            apply_layer(back, -1e30, later, errors)
            errors *= values[depth] > 0


def fit_trees(
    pixels: np.ndarray, bands: np.ndarray, truth: np.ndarray, share: float, rng: np.random.Generator
) -> Trees:
    """Newton boosting of the cross-entropy. A tree sees some examples, and a level some bands."""
    some = pixels[bands, :: 1 + len(truth) // _TREE_ROWS]
    edges = _rounded(np.quantile(some, np.arange(1, _BINS) / _BINS, axis=1).T).astype(np.float32)
    bins = np.array(
        [np.searchsorted(e, pixels[b]) for e, b in zip(edges, bands, strict=True)], "u1"
    )
    priors = np.bincount(truth) / len(truth)
    segments = len(priors)
    tried = max(round(_SHARE_OF_BANDS * len(bands)), min(len(bands), 3))
    odds = np.repeat(np.log(priors)[:, None], len(truth), 1).astype(np.float32)
    questions = np.zeros((2, _TREES, _DEPTH), int)
    leaves = []
    for tree in range(_TREES):
        rows = np.sort(rng.integers(len(truth), size=min(_TREE_ROWS, len(truth))))
        p = _softmax(odds[:, rows])
        terms = np.vstack([(truth[rows] == np.arange(segments)[:, None]) - p, p * (1 - p)]).T.copy()
        leaf = np.zeros(len(truth), np.uint8)
        for level in range(_DEPTH):
            candidates = rng.permutation(len(bands))[:tried]
            sums = np.zeros((tried, _BINS, 2**level, 2 * segments), np.float32)
            for candidate, out in zip(candidates, sums, strict=True):
                add_by_bin(rows, leaf, bins[candidate], terms, out)
            below = sums.cumsum(1)
            sides = np.stack([below[:, :-1], below[:, -1:] - below[:, :-1]], 3)
            steps = sides[..., :segments] / (sides[..., segments:] + _LEAF_RIDGE)
            gains = (steps * sides[..., :segments]).sum((2, 3, 4))
            best, edge = np.unravel_index(gains.argmax(), gains.shape)
            questions[:, tree, level] = candidates[best], edge
            leaf = 2 * leaf + (bins[candidates[best]] > int(edge))
        update = _TREE_RATE * steps[best, edge].reshape(-1, segments).T
        odds += update.take(leaf, 1)
        leaves.append(share * (update[1:] - update[0]))
    return Trees(bands[questions[0]], _rounded(edges[*questions]), _rounded(np.array(leaves)))


def _softmax(odds: np.ndarray) -> np.ndarray:
    p = np.exp(np.maximum(odds - odds.max(0), -30))
    return p / p.sum(0)


def _rounded(values: np.ndarray) -> np.ndarray:
    """Rounded, so that a model's file is a third as long."""
    return values.astype(float).round(5)
