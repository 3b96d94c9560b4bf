"""Fit q to lists of example pixels, one list per segment."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from rasterseg.classifiers.committee import Committee
from rasterseg.classifiers.histogram import Histograms
from rasterseg.classifiers.mixture import VARIANCE_FLOOR, Mixture
from rasterseg.classifiers.pixels import gather
from rasterseg.classifiers.voters import LOCAL, fit_committee
from rasterseg.kernels.simd import aligned
from rasterseg.options import Distribution

STUDENT_FREEDOM = 8.0
_MOST_BINS = 256
_PIXELS_PER_COMPONENT_AND_BAND = 10


@dataclass(frozen=True)
class Family:
    """The form of q."""

    distribution: Distribution = "gaussian"
    components: int = 1
    shrinkage: float = 0.0
    ridge: float = VARIANCE_FLOOR
    slack: tuple[float, ...] = ()  # more variance, per band
    blur: float = 1.0  # of histograms, relative to Silverman's rule
    radii: tuple[int, ...] = ()  # of a committee's bands; see `Band.radius`


@dataclass(frozen=True)
class Examples:
    """Weighted pixels of one segment, padded for the kernels."""

    pixels: np.ndarray
    weights: np.ndarray
    count: int
    index: np.ndarray | None  # None if no band is missing

    @classmethod
    def of(cls, pixels: np.ndarray, weights: np.ndarray | None = None) -> Examples:
        everything = np.arange(pixels.shape[1])
        weights = np.ones(len(everything)) if weights is None else weights
        index = everything if np.isnan(pixels).any() else None
        packed = gather(pixels, everything), gather(weights[None], everything)
        return cls(*packed, len(everything), index)

    @property
    def filled(self) -> np.ndarray:
        """The pixels, with their own mean for what is missing or, failing that, the scene's."""
        pixels = self.pixels[:, : self.count].astype(float)
        if self.index is None:
            return pixels
        means = np.nansum(pixels, 1) / (self.count * self.present).clip(1)
        return np.where(np.isnan(pixels), means[:, None], pixels)

    @property
    def present(self) -> np.ndarray:
        """Per band, the share of the pixels that have it."""
        return 1 - np.isnan(self.pixels[:, : self.count]).mean(1)


def fit_q(
    family: Family, examples: Sequence[Examples], value_steps: np.ndarray, seed: int
) -> Mixture | Histograms | Committee:
    """Maximum likelihood by EM. `quanta` is each band's smallest step in value, or 0."""
    if family.distribution == "committee":
        return _committee(family, examples, value_steps, seed)
    if family.distribution == "histogram":
        return refit(_empty_histograms(family, examples, value_steps), examples, 1)
    q = _seeded_mixture(family, examples, np.random.default_rng(seed))
    if len(q.weights) > len(examples):
        return refit(q, examples, 14)
    complete = all(part.index is None for part in examples)
    return refit(q, examples, 1 if complete and not q.freedom else 5)


def _committee(
    family: Family, examples: Sequence[Examples], value_steps: np.ndarray, seed: int
) -> Committee:
    local = np.array(family.radii) <= LOCAL
    pixels = [part.pixels[:, : part.count] for part in examples]
    own = Family("student", family.components, family.shrinkage, family.ridge)
    mixture = fit_q(own, [Examples.of(part[local]) for part in pixels], value_steps[local], seed)
    assert isinstance(mixture, Mixture)
    return fit_committee(mixture, pixels, np.array(family.radii), seed)


def refit(
    q: Mixture | Histograms, examples: Sequence[Examples], rounds: int
) -> Mixture | Histograms:
    """More rounds of EM within the segments."""
    for _ in range(rounds):
        statistics = q.no_statistics()
        for segment, part in enumerate(examples):
            own = slice(segment, segment + 1)
            q.add_statistics(part.pixels, own, part.weights, part.index, statistics)
        q = q.maximise(statistics)
    return q


def cluster(pixels: np.ndarray, count: int, seed: int, starts: int = 8) -> np.ndarray:
    """Split pixels in `count` groups, darkest first: the best of several Gaussian mixtures."""
    examples, rng = Examples.of(pixels), np.random.default_rng(seed)
    filled = examples.filled

    def terms(q: Mixture) -> np.ndarray:
        """Each component as a segment of its own."""
        out = aligned((count, examples.pixels.shape[1]))
        partial = np.flatnonzero(np.isnan(examples.pixels).any(0))
        apart = replace(q, first=np.arange(count + 1))
        apart.log_likelihood(examples.pixels, slice(0, count), partial, out)
        return out[:, : examples.count]

    def merit(q: Mixture) -> float:
        values = terms(q)
        best = values.max(0)
        return float((best + np.log(np.exp(values - best).sum(0))).sum(dtype=float))

    def improved(q: Mixture, rounds: int) -> Mixture:
        better = refit(q, [examples], rounds)
        assert isinstance(better, Mixture)
        return better

    def attempt() -> Mixture:
        means = _spread_seeds(filled, count, rng)
        spread = np.tile(0.1 * np.eye(len(pixels)), (count, 1, 1))
        return improved(Mixture(np.array([0, count]), np.ones(count), means, spread, 0, 0.05), 12)

    q = improved(max((attempt() for _ in range(starts)), key=merit), 25)
    return np.argsort(np.argsort(q.means.sum(1)))[terms(q).argmax(0)]


def _spread_seeds(pixels: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """k-means++ on a few thousand pixels, each seed the best of three draws."""
    some = pixels[:, :: 1 + pixels.shape[1] // 1500]
    nearest, seeds = np.full(some.shape[1], 1e30), []
    for _ in range(count):
        reach = np.cumsum(nearest + 1e-12)
        drawn = some[:, np.searchsorted(reach, rng.random(3) * reach[-1])]
        distances = np.minimum(nearest, ((some[:, None] - drawn[:, :, None]) ** 2).sum(0))
        best = distances.sum(1).argmin()
        nearest = distances[best]
        seeds.append(drawn[:, best])
    return np.array(seeds)


def _seeded_mixture(
    family: Family, examples: Sequence[Examples], rng: np.random.Generator
) -> Mixture:
    counts, means, covariances = [0], [], []
    zero_mean = family.distribution == "zero-mean"
    for part in examples:
        pixels = part.filled
        affordable = part.count // (_PIXELS_PER_COMPONENT_AND_BAND * len(pixels))
        count = 1 if zero_mean else max(1, min(family.components, affordable))
        counts.append(count)
        means.append(pixels.mean(1)[None] if count == 1 else _spread_seeds(pixels, count, rng))
        # EM hardly moves a band that most pixels lack, so its start must be right. One that the
        # segment never saw is taken to vary as it does over the scene.
        present = part.present
        variances = pixels.var(1) / present.clip(1e-9) / np.sqrt(count) + 0.01
        covariances += count * [np.diag(np.where(present > 0, variances, 1))]
    return Mixture(
        np.cumsum(counts),
        np.ones(sum(counts)),
        np.concatenate(means),
        np.array(covariances),
        STUDENT_FREEDOM if family.distribution == "student" else 0.0,
        family.shrinkage,
        family.ridge,
        zero_mean,
        np.array(family.slack) if family.slack else None,
    )


def _empty_histograms(
    family: Family, examples: Sequence[Examples], value_steps: np.ndarray
) -> Histograms:
    """Bins that span the examples. Over whole numbers they are a whole number wide: no comb."""
    parts = [part.filled for part in examples]
    pixels = np.concatenate(parts, axis=1)
    low, high = np.quantile(pixels, [0.0005, 0.9995], axis=1, method="nearest")
    widths = np.maximum(1.2 * (high - low) / _MOST_BINS, 1e-3)
    whole = value_steps > 0
    steps = np.ceil((high - low)[whole] / value_steps[whole] / (_MOST_BINS - 1) - 1e-3).clip(1)
    widths[whole] = steps * value_steps[whole]
    spare = np.floor((_MOST_BINS - 1 - (high - low) / widths).clip(0) / 2)
    silverman = [1.06 * part.std(1) / widths * part.shape[1] ** -0.2 for part in parts]
    shares = np.full((len(examples), len(pixels), _MOST_BINS), 1 / _MOST_BINS)
    blur = family.blur * float(np.median(silverman))
    return Histograms(low - value_steps / 2 - spare * widths, widths, shares, blur)
