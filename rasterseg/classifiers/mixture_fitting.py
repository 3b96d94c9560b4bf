"""Fit mixtures to examples: by EM, then discriminatively. Also what the tuner tries for them."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from rasterseg.chunked.resources import in_threads
from rasterseg.classifiers.candidates import THRESHOLDS, Candidate, Hyperparameters, Progress
from rasterseg.classifiers.mixture import Mixture
from rasterseg.classifiers.pixels import Examples
from rasterseg.classifiers.protocols import refit
from rasterseg.kernels.simd import aligned

STUDENT_FREEDOM = 8.0
_PIXELS_PER_COMPONENT_AND_BAND = 10
_FEW_COMPONENTS = 6
# In all segments together, which bounds the cost per pixel; then the range for one segment.
_ALL_COMPONENTS, MANY_COMPONENTS = 96, (12, 48)
_PAIRED_FROM = 12  # components
_POWER = 0.7  # Softer posteriors let more pixels than the few wrong ones take part.
_RATE, _INERTIA = 2.0, 50.0  # the latter in pixels: a component with few of them moves little


def fit_mixture(
    chosen: Hyperparameters, examples: Sequence[Examples], value_steps: np.ndarray, seed: int
) -> Mixture:
    """Maximum likelihood by EM. One Gaussian on complete pixels needs a single round."""
    q = _seeded_mixture(chosen, examples, np.random.default_rng(seed))
    if len(q.weights) > len(examples):
        return refit(q, examples, 14)
    complete = all(part.index is None for part in examples)
    return refit(q, examples, 1 if complete and not q.freedom else 5)


def cluster(pixels: np.ndarray, count: int, seed: int, starts: int = 8) -> np.ndarray:
    """Split pixels in `count` groups, darkest first: the best of several Gaussian mixtures."""
    examples = Examples(pixels)
    rng = np.random.default_rng(seed)
    filled = examples.filled

    def terms(q: Mixture) -> np.ndarray:
        """Each component as a segment of its own."""
        out = aligned((count, examples.pixels.shape[1]))
        apart = replace(q, first=np.arange(count + 1))
        apart.log_likelihood(examples.pixels, slice(0, count), examples.partial, out)
        return out[:, : examples.count]

    def log_likelihood(q: Mixture) -> float:
        values = terms(q)
        best = values.max(0)
        return float((best + np.log(np.exp(values - best).sum(0))).sum(dtype=float))

    def attempt() -> Mixture:
        means = _spread_seeds(filled, count, rng)
        spread = np.tile(0.1 * np.eye(len(pixels)), (count, 1, 1))
        q = Mixture(np.array([0, count]), np.ones(count), means, spread, 0, 0.05)
        return refit(q, [examples], 12)

    q = refit(max((attempt() for _ in range(starts)), key=log_likelihood), [examples], 25)
    return np.argsort(np.argsort(q.means.sum(1)))[terms(q).argmax(0)]


def _spread_seeds(pixels: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """k-means++ on a few thousand pixels, each seed the best of three draws."""
    some = pixels[:, :: 1 + pixels.shape[1] // 1500]
    nearest = np.full(some.shape[1], 1e30)
    seeds = []
    for _ in range(count):
        cumulative = np.cumsum(nearest + 1e-12)
        drawn = some[:, np.searchsorted(cumulative, rng.random(3) * cumulative[-1])]
        distances = np.minimum(nearest, ((some[:, None] - drawn[:, :, None]) ** 2).sum(0))
        best = distances.sum(1).argmin()
        nearest = distances[best]
        seeds.append(drawn[:, best])
    return np.array(seeds)


def _seeded_mixture(
    chosen: Hyperparameters, examples: Sequence[Examples], rng: np.random.Generator
) -> Mixture:
    counts, means, covariances = [0], [], []
    zero_mean = chosen.distribution == "zero-mean"
    for part in examples:
        pixels = part.filled
        supported = part.count // (_PIXELS_PER_COMPONENT_AND_BAND * len(pixels))
        count = 1 if zero_mean else max(1, min(chosen.components, supported))
        counts.append(count)
        means.append(pixels.mean(1)[None] if count == 1 else _spread_seeds(pixels, count, rng))
        # EM hardly moves a band that most pixels lack, so its start must be right. One that the
        # segment never saw is taken to vary as it does over the scene.
        present = part.present
        variances = pixels.var(1) / present.clip(1e-9) / np.sqrt(count) + 0.01
        covariances += [np.diag(np.where(present > 0, variances, 1))] * count
    return Mixture(
        np.cumsum(counts),
        np.ones(sum(counts)),
        np.concatenate(means),
        np.array(covariances),
        STUDENT_FREEDOM if chosen.distribution == "student" else 0.0,
        chosen.shrinkage,
        chosen.ridge,
        zero_mean,
        np.array(chosen.slack) if chosen.slack else None,
    )


def refine(
    q: Mixture,
    chosen: Hyperparameters,
    examples: Sequence[Examples],
    bias: np.ndarray,
    steps: int,
    seed: int,
) -> Mixture:
    """The mixture made discriminative and, if it is large, paired with a coarser one.

    Which size generalises better changes from split to split, and the labels cannot tell. The
    pair does about as well as the better.
    """
    q = _ascend(q, examples, bias, steps)
    if chosen.components < _PAIRED_FROM:
        return q
    coarser = dataclasses.replace(chosen, components=chosen.components // 4)
    partner = fit_mixture(coarser, examples, np.empty(0), seed)
    return replace(q, partner=_ascend(partner, examples, bias, steps))


def _ascend(q: Mixture, examples: Sequence[Examples], bias: np.ndarray, steps: int) -> Mixture:
    """Ascend the likelihood of the labels given the pixels, as in extended Baum-Welch.

    Each mean moves towards its own segment's misclassified pixels, and away from other
    segments' pixels that it wins.
    """
    every = slice(0, len(examples))
    shares = np.exp(bias) / np.exp(bias).sum() * sum(part.count for part in examples)

    def sums(segment: int) -> np.ndarray:
        part = examples[segment]
        weights = part.weights * np.float32(shares[segment] / part.count)
        posterior = aligned((len(examples), part.pixels.shape[1]))
        q.log_likelihood(part.pixels, every, part.partial, posterior)
        posterior += bias.astype(np.float32)[:, None]
        posterior = np.exp(_POWER * (posterior - posterior.max(0)).clip(-50))
        posterior *= weights / posterior.sum(0)
        own, predicted = q.no_statistics(), q.no_statistics()
        q.add_statistics(part.pixels, slice(segment, segment + 1), weights, part.index, own)
        q.add_statistics(part.pixels, every, posterior, part.index, predicted)
        return np.stack([own[:, :, 0], predicted[:, :, 0]])

    for _ in range(steps):
        own, predicted = np.sum(in_threads(sums, range(len(examples))), 0)
        shift = (own - predicted)[:, 1:] / ((own + predicted)[:, :1] + _INERTIA)
        q = replace(q, means=q.means + _RATE * shift)
    return q


def most_components(segments: int) -> int:
    return int(np.clip(_ALL_COMPONENTS // segments, *MANY_COMPONENTS))


def simple_changes(at: Progress) -> Iterator[Candidate]:
    """The candidates that keep the number of components."""
    if at.options.shrinkage is None and np.median(at.sizes) < 50 * len(at.smooth):
        for share in (0.4, 0.95):
            yield Candidate({"shrinkage": share}, THRESHOLDS.regularisation)
        if at.options.ridge is None:
            for ridge in (0.003, 0.03):
                yield Candidate({"ridge": ridge}, THRESHOLDS.regularisation)
    # A smooth band can separate a few polygons by chance, so try trusting it less.
    if at.options.slack is None and not at.dense and any(at.smooth) and not all(at.smooth):
        for variance in (1.0, 10.0):
            yield Candidate({"slack": at.slack(variance)}, THRESHOLDS.slack)
    if at.options.distribution is None:
        yield Candidate({"distribution": "student"}, THRESHOLDS.heavy_tails)


def few_components(at: Progress) -> Iterator[Candidate]:
    if not at.options.components and max(at.sizes) >= 40 * len(at.smooth):
        yield _with_components(at, _FEW_COMPONENTS, THRESHOLDS.few_components)


def many_components(at: Progress) -> Iterator[Candidate]:
    """Only if a few components fitted the held-out pixels clearly better than one."""
    fits = at.log_likelihoods
    one = max(fits["start"], fits.get("distribution", -np.inf))
    if fits.get("components", -np.inf) > one + THRESHOLDS.multimodal:
        yield _with_components(at, most_components(len(at.sizes)), THRESHOLDS.many_components)


def _with_components(at: Progress, count: int, factor: float) -> Candidate:
    tails = at.options.distribution or "student"
    changes: dict[str, Any] = {"components": count, "distribution": tails}
    if at.options.shrinkage is None:
        changes["shrinkage"] = max(at.best.shrinkage, 0.1)
    return Candidate(changes, factor)
