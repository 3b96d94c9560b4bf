"""Fit a committee. Every draw is seeded, and no sum goes through BLAS."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from rasterseg.chunked.resources import in_threads
from rasterseg.classifiers.candidates import Hyperparameters, Progress
from rasterseg.classifiers.committee import Committee, Network, Trees
from rasterseg.classifiers.mixture_fitting import MANY_COMPONENTS, fit_mixture, most_components
from rasterseg.classifiers.pixels import Examples, gather
from rasterseg.kernels.simd import aligned
from rasterseg.kernels.voters import add_by_bin, apply_layer, layer_gradient, squash

# In metres. Wide context finds debris, but also lets a voter recognise the places that it learned
# from; so the mixture and two of the networks see no farther than these.
_LOCAL, _NEAR = 60, 100
_HIDDEN, _BATCH, _RATE, _DECAY = (64, 32), 256, 0.01, 0.05
_EPOCHS, _LEAST_STEPS, _MOST_STEPS = 6, 300, 2500
_NOISE_NEAR, _NOISE_FAR, _WRONG_LABELS = 0.05, 0.12, 0.02
_TREES, _DEPTH, _BINS, _TREE_RATE, _TREE_ROWS, _LEAF_RIDGE = 120, 6, 32, 0.15, 8000, 2.0
_SHARE_OF_BANDS = 0.15
_LEAST_EXAMPLES = 20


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
    radii, parts = np.array(chosen.radii), [part.pixels[:, : part.count] for part in examples]
    local = np.flatnonzero(radii <= _LOCAL)
    student = Hyperparameters("student", chosen.components, chosen.shrinkage, chosen.ridge)
    mixture = fit_mixture(student, [Examples.of(p[local]) for p in parts], value_steps[local], seed)
    usual = np.all([np.isnan(part).mean(1) < 0.5 for part in parts], 0)
    complete = [part[:, ~np.isnan(part[usual]).any(0)] for part in parts]
    counts = [part.shape[1] for part in complete]
    if min(counts) < _LEAST_EXAMPLES or not usual[local].any():
        return Committee(local, mixture, 1.0, ())
    pixels, truth = np.hstack(complete), np.repeat(np.arange(len(counts)), counts)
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
    rows, priors = np.ascontiguousarray(inputs.T), np.bincount(truth) / len(truth)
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
            later, errors = errors, aligned(values[depth].shape)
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
    segments, tried = len(priors), max(round(_SHARE_OF_BANDS * len(bands)), min(len(bands), 3))
    odds = np.repeat(np.log(priors)[:, None], len(truth), 1).astype(np.float32)
    questions, leaves = np.zeros((2, _TREES, _DEPTH), int), []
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
