"""What a date of a series starts from: the earlier date that explains it best.

The date before is usually that one. After cloud, haze or another season it is not, and then
nothing of it is handed on.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import dask.array as da
import msgspec
import numpy as np

from rasterseg.chunked.windows import map_pixels, read_windows
from rasterseg.classifiers.mixture import Mixture
from rasterseg.classifiers.pixels import VALUE_LIMIT, Examples, by_bands_present
from rasterseg.kernels.simd import aligned
from rasterseg.model.model import Model
from rasterseg.raster.grid import sample_windows

# The share of every prior that is spread evenly. A prior of 0 would keep a class out for ever.
EVEN_SHARE = 0.05
_MOST_DATES = 12  # beside the labelled one
_PIXELS, _LEAST_PIXELS = 8192, 100
# How much better another start must be: in nats per pixel, and in standard errors of that.
_MARGIN, _ERRORS = 0.005, 4
_MOST_GAIN = 3.0
_FREEDOM = 8.0  # Heavy tails, since labels give narrower classes than a whole map does.
# The least correlation with an earlier map, for a date to count as the same ground in other light.
_RELATED = 0.1


class Estimate(NamedTuple):
    """The classes on one date, in the model's standardised units."""

    means: np.ndarray
    covariances: np.ndarray
    gains: np.ndarray  # of each band, against the labelled date
    levels: np.ndarray  # (2, band): the date's medians and interquartile ranges

    def q(self, labelled: Mixture) -> Mixture:
        return msgspec.structs.replace(labelled, means=self.means, covariances=self.covariances)

    def scaled(self, gains: np.ndarray, offsets: np.ndarray | float = 0) -> Estimate:
        covariances = self.covariances * gains * gains[:, None]
        return Estimate(self.means * gains + offsets, covariances, self.gains * gains, self.levels)

    def relit(self, levels: np.ndarray, images: np.ndarray) -> list[Estimate]:
        """On a date with those levels: moved by an offset, and by a gain as well."""
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = np.nan_to_num(levels[1] / self.levels[1], nan=1)
        gains = np.where(images, ratios.clip(1 / _MOST_GAIN, _MOST_GAIN), 1)
        return [
            self.scaled(gain, images * np.nan_to_num(levels[0] - gain * self.levels[0]))
            for gain in (np.ones(len(gains)), gains)
        ]


def first_history(model: Model, bands: da.Array) -> list[Estimate]:
    """That of the labelled date."""
    levels = _levels(_sample(model, bands, [])[0])
    return [Estimate(model.q.means, model.q.covariances, np.ones(len(model.bands)), levels)]


def extended(history: Sequence[Estimate], latest: Estimate) -> list[Estimate]:
    """The labelled date stays, however long the series."""
    return [history[0], *[*history[1:], latest][-_MOST_DATES:]]


def save_history(history: Sequence[Estimate], path: Path) -> None:
    np.savez(path, *map(np.array, zip(*history, strict=True)))


def load_history(path: Path) -> list[Estimate]:
    with np.load(path) as stored:
        return list(map(Estimate, *stored.values(), strict=True))


def best_start(
    model: Model, history: Sequence[Estimate], bands: da.Array, memories: Sequence[da.Array]
) -> tuple[Estimate, da.Array]:
    """The estimate and the memory that suit this date. Ties go to the last of each.

    The first of each is the labelled date's. If no memory beats even odds, it is an empty one.
    """
    pixels, priors = _sample(model, bands, memories)
    levels = _levels(pixels)
    if pixels.shape[1] < _LEAST_PIXELS:
        return history[-1]._replace(levels=levels), memories[-1]
    examples, present = Examples(pixels), np.isfinite(pixels).sum(0)
    reach = _reach(present)

    def tails(squares: np.ndarray) -> np.ndarray:
        return -(_FREEDOM + present) / 2 * np.log1p(squares / _FREEDOM)

    def measured(q: Mixture) -> list[np.ndarray]:
        parts = _distances(q, examples.pixels, examples.partial)
        return [part[:, : examples.count].astype(float) for part in parts]

    # What no class explains costs every candidate the same, so cloud favours none.
    floor = measured(model.q)[1].min(0) + tails(reach)

    def likelihoods(estimate: Estimate) -> np.ndarray:
        squares, peaks = measured(estimate.q(model.q))
        return 1 + np.exp((peaks + tails(squares) - floor).clip(-50, 600))

    def anchored(estimate: Estimate) -> np.ndarray:
        # After a bad date, classes that have traded places may fit as well. The labels tell.
        values = likelihoods(estimate)
        return np.logaddexp(_explained(values, priors), np.log((priors[0] * values).sum(0)))

    # Classes that overlap wander when they are estimated from their own maps, date after date. So
    # the labelled ones get a lead, in nats, as large as the share of labels that they get wrong.
    doubt = 1 - (model.report.held_out_accuracy or 1)
    leads = [doubt] + [0.0] * (len(history) - 1)
    chosen, best = len(history) - 1, anchored(history[-1]) + leads[-1]
    for index in reversed(range(chosen)):
        if _beats(found := anchored(history[index]) + leads[index], best):
            chosen, best = index, found
    start = history[chosen]
    best = _explained(likelihoods(start), priors) + leads[chosen]
    is_lost = np.median(measured(start.q(model.q))[0].min(0) - reach) > 0
    images = np.array([not band.derived for band in model.bands])
    for index in dict.fromkeys([chosen, 0]):
        # A gain narrows the classes, which reshapes any that overlap.
        for one, cost in zip(history[index].relit(levels, images), (0, doubt), strict=True):
            found = _explained(values := likelihoods(one), priors) + leads[index] - cost
            # Fresh snow also moves the levels, but it hides the ground's pattern.
            if _beats(found, best) and (is_lost or _related(values, priors, doubt)):
                start, best = one, found
    values = likelihoods(start)
    first, last = (np.log((priors[i] * values).sum(0)) for i in (0, -1))
    memory, best = (memories[0], first) if _beats(first, last) else (memories[-1], last)
    if _beats(np.log(values.mean(0)), best + doubt):
        memory = map_pixels(np.zeros_like, memory, memory.dtype, len(memory))
    return start._replace(levels=levels), memory


def unexplained(q: Mixture, pixels: np.ndarray, partial: np.ndarray) -> np.ndarray:
    """Which of the padded (band, n) pixels are far from every class, as cloud is."""
    return _distances(q, pixels, partial)[0].min(0) > _reach(np.isfinite(pixels).sum(0))


def _reach(bands: np.ndarray) -> np.ndarray:
    """A squared distance that real classes seldom pass: 6 deviations in one band."""
    return 20 + 4 * bands + 12 * np.sqrt(bands)


def _distances(q: Mixture, pixels: np.ndarray, partial: np.ndarray) -> list[np.ndarray]:
    """As (class, n): squared Mahalanobis distances, and the log-density at distance 0."""
    values = aligned((len(q.means), pixels.shape[1]))
    q.log_likelihood(pixels, slice(0, len(values)), partial, values)
    peaks = np.repeat(q.marginal(np.arange(len(pixels)))[2][:, None], pixels.shape[1], 1)
    for bands, index in by_bands_present(pixels, partial):
        peaks[:, index] = q.marginal(bands)[2][:, None]
    return [2 * (peaks - values).clip(0), peaks]


def _explained(likelihoods: np.ndarray, priors: Sequence[np.ndarray]) -> np.ndarray:
    """Log-likelihoods of the pixels, under the best blend of the priors and any shares of classes.

    So a class that spreads over the scene costs little, and one that stays in place gains.
    """
    terms = np.vstack([*((prior * likelihoods).sum(0) for prior in priors), likelihoods])
    weights = np.full((len(terms), 1), 1 / len(terms))
    for _ in range(12):
        shares = weights * terms
        weights = (shares / shares.sum(0)).mean(1, keepdims=True)
    return np.log((weights * terms).sum(0))


def _beats(first: np.ndarray, second: np.ndarray) -> bool:
    gains = first - second
    return bool(gains.mean() > max(_MARGIN, _ERRORS * gains.std() / np.sqrt(len(gains))))


def _related(likelihoods: np.ndarray, priors: Sequence[np.ndarray], doubt: float) -> bool:
    """Whether the classes lie where one of the priors has them, more than by chance.

    Less is asked of classes that are in doubt, since they show little of any pattern.
    """
    shares = likelihoods / likelihoods.sum(0)
    now, *earlier = (p - p.mean(1, keepdims=True) for p in (shares, *priors))
    return any(
        (now * p).sum() > (_RELATED - doubt) * np.sqrt((now**2).sum() * (p**2).sum())
        for p in earlier
    )


def _sample(
    model: Model, bands: da.Array, memories: Sequence[da.Array]
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Observed pixels from all over the scene, standardised, and each memory's priors there."""
    windows = sample_windows(bands.shape, 48, 6)
    values, *counts = (
        np.hstack([block.reshape(len(block), -1) for block in read_windows(array, windows)])
        for array in (bands, *memories)
    )
    index = np.flatnonzero(np.isfinite(values[model.image_bands]).any(0))
    index = index[:: (len(index) // _PIXELS) | 1]
    centres, gains = (part[:, None] for part in model.scaling)
    values = np.where(np.isinf(values[:, index]), np.nan, values[:, index])
    priors = [part[:, index] + 255 * EVEN_SHARE / len(part) for part in counts]
    pixels = ((values - centres) * gains).clip(-VALUE_LIMIT, VALUE_LIMIT)
    return pixels, [prior / prior.sum(0) for prior in priors]


def _levels(pixels: np.ndarray) -> np.ndarray:
    levels = np.full((2, len(pixels)), np.nan)
    for band, values in enumerate(pixels):
        if len(values := values[np.isfinite(values)]) >= _LEAST_PIXELS:
            low, middle, high = np.quantile(values, [0.25, 0.5, 0.75])
            levels[:, band] = middle, high - low
    return levels
