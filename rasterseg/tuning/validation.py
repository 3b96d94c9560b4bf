"""Spatially blocked validation: every labelled pixel is judged by a model that never saw it.

Folds keep neighbouring labels together, since they are strongly correlated.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from rasterseg.chunked.resources import in_threads
from rasterseg.classifiers.candidates import Hyperparameters
from rasterseg.classifiers.families import USUAL_BUDGET, SampleBudget
from rasterseg.classifiers.mixture_fitting import cluster
from rasterseg.classifiers.pixels import Examples, gather
from rasterseg.kernels.pixelwise import to_classes
from rasterseg.kernels.simd import aligned
from rasterseg.model.inference import Inference, calibrate, infer
from rasterseg.model.model import Model
from rasterseg.raster.window import Window
from rasterseg.sampling.sample import SampleMosaic
from rasterseg.tuning.folds import FOLDS, assign_folds

_ALL_EXAMPLES, _LEAST_EXAMPLES = 48_000, 8_000  # in all, and per segment; for up to 10 bands
_MOST_JUDGED = 40_000
_BLOCK = 48
_INFERRED_PIXELS = 700_000
_SHARPNESS = 2.0 ** np.arange(-5, 5.1, 0.25)


@dataclass(frozen=True)
class SearchPoint:
    """One point of the search."""

    hyperparameters: Hyperparameters
    prior_weight: float
    inference: Inference
    unlabelled_share: float = 0.0  # mass of the unlabelled pixels over that of the labelled


class Score(NamedTuple):
    error: float
    brier: float  # after calibration
    sharpness: float
    by_block: np.ndarray  # the error, split among blocks of the mosaic
    missed: tuple[int, ...] = ()  # the classes that get under a fifth of their own pixels

    @property
    def loss(self) -> float:
        """Mostly the error. A little of the Brier score steadies it where labels are few."""
        return 0.8 * self.error + 0.1 * self.brier

    def beats(self, other: Score, factor: float = 1.0) -> bool:
        """Whether the error is under `factor` times the other's, and not by chance.

        Errors come in patches, so each block counts as one observation. The gain must be at
        least two standard errors.
        """
        gains = other.by_block - self.by_block
        return self.error < factor * other.error and gains.sum() > 2 * np.sqrt((gains**2).sum())


class CrossFit(NamedTuple):
    """A q per fold, each applied to the fold that it did not learn from."""

    qs: Sequence[Any]
    likelihood: np.ndarray  # (segment, y, x), as logarithms
    mean_log_likelihood: float  # of the judged pixels, under their true class


class Validation:
    """A mosaic with its examples and folds. Its upper part is inferred, and judged by labels.

    `frequencies` are those of the classes in all the labels. Every class must have an observed
    pixel that permits it.
    """

    def __init__(
        self,
        model: Model,
        mosaic: SampleMosaic,
        frequencies: np.ndarray,
        seed: int,
        budget: SampleBudget = USUAL_BUDGET,
    ) -> None:
        self.model = model
        self.mosaic = mosaic
        self.frequencies = frequencies
        self.examples = choose_examples(model, mosaic, seed, budget)
        self.folds = assign_folds(mosaic, _members(mosaic))
        codes = mosaic.codes.ravel()
        classes = len(model.classes)
        single = np.flatnonzero((codes > 0) & (codes <= classes))
        height, width = mosaic.observed.shape
        share = min(1, budget.validation_bands / len(model.bands), 8 / model.segments)
        height = min(height, max(int(_INFERRED_PIXELS * share / width) // 2 * 2, 256))
        if not (single < height * width).any():
            height = len(mosaic.observed)
        self.shape = height, width
        size = height * width
        self.judged = _some(single[single < size], _MOST_JUDGED, np.random.default_rng(seed))
        self.truth = codes[self.judged].astype(np.intp) - 1
        # Weights restore the labels' class frequencies. A class that the judged part happens to
        # lack must not pass its weight to a few pixels.
        counts = np.bincount(self.truth, minlength=classes) + 0.01 * len(self.truth)
        weights = (frequencies / counts)[self.truth]
        self.weights = (weights / weights.sum()).astype(np.float32)
        rows, columns = np.divmod(self.judged, width)
        self.blocks = rows // _BLOCK * -(-width // _BLOCK) + columns // _BLOCK
        self._packed = []  # each fold's pixels as the kernels take them
        for fold in range(FOLDS):
            index = np.flatnonzero(mosaic.observed.ravel()[:size] & (self.folds[:size] == fold))
            fields = [(segments, gather(pixels.flat, index)) for segments, pixels in mosaic.fields]
            self._packed.append((index, fields, np.flatnonzero(np.isnan(fields[0][1]).any(0))))

    @property
    def has_ambiguous_labels(self) -> bool:
        """Whether any label permits more than one segment."""
        return max(self.model.segments, int(self.mosaic.codes.max())) > len(self.model.classes)

    def bias(self, prior_weight: float) -> np.ndarray:
        """Log priors: of the class, to a power, and of the segment within its class."""
        sizes = np.array([len(index) for index in self.examples], float)
        owner = self.model.class_of_segment
        of_class = np.log(self.frequencies / self.frequencies.max())[owner]
        return prior_weight * of_class + np.log(sizes / np.bincount(owner, sizes)[owner])

    def smooth_bands(self) -> tuple[bool, ...]:
        """Per band, whether it hardly changes from a pixel to the next, as elevation does.

        Such a band gives one observation per polygon, not one per pixel. With few polygons it can
        separate the classes by chance, and smoothing does not average that error away.
        """
        steps, spreads = np.zeros((2, len(self.model.bands)))
        for segment, index in enumerate(self.examples):
            pixels = self.mosaic.pixels_of(segment)
            some = index[:: 1 + len(index) // 500]
            here = np.nan_to_num(pixels[:, some])
            beside = pixels.take(some + 1, 1, mode="clip")
            steps += (np.nan_to_num(beside - here) ** 2).mean(1)
            spreads += here.var(1)
        return tuple((steps < 0.02 * spreads).tolist())

    def training(self, fold: int | None = None) -> list[Examples]:
        """Each segment's examples outside a fold. A segment too small to split keeps them all."""
        rests = [index[self.folds[index] != fold] for index in self.examples]
        pairs = zip(rests, self.examples, strict=True)
        return examples_on(self.mosaic, [rest if len(rest) else index for rest, index in pairs])

    def held_out(self, qs: Sequence[Any]) -> np.ndarray:
        """(segment, y, x) log-likelihoods, each fold's under the q that was trained without it."""
        out = aligned((self.model.segments, self.shape[0] * self.shape[1]))
        out.fill(np.nan)

        def fill(fold: int) -> None:
            index, fields, partial = self._packed[fold]
            values = aligned((len(out), fields[0][1].shape[1]))
            for segments, pixels in fields:
                qs[fold].log_likelihood(pixels, segments, partial, values[segments])
            for plane, row in zip(out, values, strict=True):
                plane[index] = row[: len(index)]

        in_threads(fill, range(FOLDS))
        return out.reshape(-1, *self.shape)

    def cross_fit(self, qs: Sequence[Any]) -> CrossFit:
        likelihood = self.held_out(qs)
        flat = likelihood.reshape(len(likelihood), -1)[:, self.judged]
        own = self.model.class_of_segment[:, None] == self.truth
        # A floor keeps a few stray pixels from deciding.
        best = np.where(own, flat, -np.inf).max(0).clip(-20 * len(self.model.bands))
        return CrossFit(qs, likelihood, float((best * self.weights).sum()))

    def marginals(self, likelihood: np.ndarray, settings: SearchPoint) -> np.ndarray:
        """Flat marginals at a bounded cost."""
        inference = settings.inference
        if inference.method == "gibbs":
            inference = replace(inference, method="bp", iterations=8)
        elif inference.method != "diffusion":
            inference = replace(inference, iterations=min(inference.iterations, 24))
        values = aligned(likelihood.shape)
        values[:] = likelihood
        return flat_marginals(values, self.bias(settings.prior_weight), inference)

    def predict(self, likelihood: np.ndarray, settings: SearchPoint) -> np.ndarray:
        """Padded (class, judged pixel) probabilities, before calibration."""
        values = gather(self.marginals(likelihood, settings), self.judged)
        to_classes(values, self.model.first_segment)
        return values[: len(self.model.classes)]

    def score(self, likelihood: np.ndarray, settings: SearchPoint) -> Score:
        return judge(self.predict(likelihood, settings), self.truth, self.blocks, self.weights)

    def pixel_power(self, likelihood: np.ndarray, prior: float) -> float:
        """The power of the likelihood that calibrates it without any smoothing."""
        alone = Inference("none", power=0.25)
        score = self.score(likelihood, SearchPoint(Hyperparameters(), prior, alone))
        return round(min(alone.power * score.sharpness, 1.0), 3)


def judge(raw: np.ndarray, truth: np.ndarray, blocks: np.ndarray, weights: np.ndarray) -> Score:
    """Score padded (class, n) probabilities, at the sharpness that gives the best Brier score."""
    count = len(truth)
    at_truth = truth * raw.shape[1] + np.arange(count)

    @cache
    def brier(step: int) -> float:
        p = raw.copy()
        calibrate(p, _SHARPNESS[step])
        squares = np.einsum("kn,kn->n", p, p)[:count] - 2 * p.ravel()[at_truth] + 1
        # A small penalty favours 1. It decides if the pixels cannot, as when all are right.
        return float((squares * weights).sum()) + 1e-5 * np.log2(_SHARPNESS[step]) ** 2

    step = len(_SHARPNESS) // 2
    for stride in (4, 1):
        for sign in (-stride, stride):
            while 0 <= step + sign < len(_SHARPNESS) and brier(step + sign) < brier(step):
                step += sign
    wrong = (raw[:, :count] >= raw.ravel()[at_truth]).sum(0) > 1
    by_block = np.bincount(blocks, np.where(wrong, weights, 0))
    missed = tuple(np.flatnonzero(np.bincount(truth, wrong) > 0.8 * np.bincount(truth)).tolist())
    return Score(float(by_block.sum()), brier(step), float(_SHARPNESS[step]), by_block, missed)


def choose_examples(
    model: Model, mosaic: SampleMosaic, seed: int, budget: SampleBudget = USUAL_BUDGET
) -> list[np.ndarray]:
    """Flat indices of each segment's examples: a bounded number of its class's pixels."""
    rng = np.random.default_rng(seed)
    most = max(_ALL_EXAMPLES // model.segments, _LEAST_EXAMPLES)
    most = int(most * min(budget.example_factor, budget.example_bands / len(model.bands) + 0.15))
    examples = []
    for k, index in enumerate(_members(mosaic)):
        first, stop = model.first_segment[k : k + 2]
        index = _some(index, most * (stop - first), rng)
        if stop - first == 1:
            examples.append(index)
        else:
            groups = cluster(mosaic.pixels_of(first)[:, index], stop - first, seed, starts=3)
            examples += members_of(groups, index, stop - first)
    return examples


def members_of(groups: np.ndarray, index: np.ndarray, count: int) -> list[np.ndarray]:
    """The part of `index` in each group. An empty group gets all of it."""
    return [index[groups == s] if (groups == s).any() else index for s in range(count)]


def flat_marginals(likelihood: np.ndarray, bias: np.ndarray, inference: Inference) -> np.ndarray:
    """From (segment, y, x) log-likelihoods, which are used up."""
    infer(likelihood, bias, inference, Window.of(likelihood.shape))
    return likelihood.reshape(len(likelihood), -1)


def examples_on(mosaic: SampleMosaic, indices: Sequence[np.ndarray]) -> list[Examples]:
    return [Examples(mosaic.pixels_of(s)[:, index]) for s, index in enumerate(indices)]


def _members(mosaic: SampleMosaic) -> list[np.ndarray]:
    """Each class's own pixels or, failing those, the pixels whose label permits it."""
    labelled = np.flatnonzero(mosaic.codes)
    codes = mosaic.codes.ravel()[labelled]
    own = [labelled[codes == k + 1] for k in range(mosaic.permits.shape[1])]
    return [o if len(o) else labelled[mosaic.permits[codes, k]] for k, o in enumerate(own)]


def _some(index: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    return index if len(index) <= most else np.sort(rng.choice(index, most, replace=False))
