"""Choose the form of q, the priors and the smoothing from held-out labels."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import msgspec
import numpy as np

from rasterseg.chunked.resources import in_threads
from rasterseg.classifiers.candidates import Hyperparameters
from rasterseg.classifiers.families import family_of, fit_classifier
from rasterseg.classifiers.mixture import VARIANCE_FLOOR
from rasterseg.classifiers.mixture_fitting import refine
from rasterseg.classifiers.pixels import Examples
from rasterseg.classifiers.protocols import refit
from rasterseg.model.inference import Inference
from rasterseg.options import Options
from rasterseg.tuning.calibration import fit_curve
from rasterseg.tuning.folds import FOLDS
from rasterseg.tuning.smoothing import (
    HEAVIEST_UNPROVEN,
    NEUTRAL,
    TRUSTED_CORRELATION,
    boundary_rate,
    first_map,
    for_trials,
    noise_correlation,
    rung_for,
    smoothing_levels,
    with_enough_iterations,
)
from rasterseg.tuning.validation import Score, Validation

log = logging.getLogger(__name__)

_FEW_COMPONENTS = 6
# In all segments together, which bounds the cost per pixel; then the range for one segment.
_ALL_COMPONENTS, _MANY_COMPONENTS = 96, (12, 48)
_DENSITY_GAIN = 0.15  # nats per held-out pixel that show classes to be more than one lump
_GOOD_ENOUGH = 0.002  # A Brier score that leaves nothing for a costlier model to gain.
_WORTH_A_PRIOR = 0.005  # the least gain in accuracy on sparse labels
_BLOCKS_FOR_A_CURVE = 12  # that hold an error
_SCARCE = 400  # Examples per segment below which unlabelled pixels are tried.
_UNLABELLED_PIXELS = 20_000


@dataclass(frozen=True)
class Tuned:
    """The best settings found, with their held-out score."""

    family: Hyperparameters
    prior_weight: float
    rung: int
    score: Score
    inference: Inference = Inference()
    pixel_power: float = 1.0
    unlabelled_share: float = 0.0  # mass of the unlabelled pixels over that of the labelled


class _CrossFit(NamedTuple):
    qs: list[Any]  # one per fold
    likelihood: np.ndarray
    density: float  # mean held-out log-likelihood under the true class


def simplest_family(options: Options) -> Hyperparameters:
    """One component per segment, unless the user asked for more."""
    shrinkage = 0.02 if options.shrinkage is None else options.shrinkage
    return Hyperparameters(
        options.distribution or "gaussian",
        options.components or 1,
        shrinkage,
        options.ridge or VARIANCE_FLOOR,
        blur=1.0 if options.blur is None else options.blur,
    )


def refinement_steps(chosen: Hyperparameters, options: Options, after_em: bool) -> int:
    """By default only mixtures of several components, and never what EM learned from the scene."""
    if family_of(chosen).refine is None:
        return 0
    if options.refinements is not None:
        return options.refinements
    return 4 if chosen.components > 1 and not after_em else 0


def segment_bias(
    validation: Validation, frequencies: np.ndarray, prior_weight: float
) -> np.ndarray:
    """Log priors: of the class, to a power, and of the segment within its class."""
    model = validation.model
    sizes = np.array([len(index) for index in validation.examples], float)
    owner = model.class_of_segment
    within = sizes / np.bincount(owner, sizes)[owner]
    return prior_weight * np.log(frequencies / frequencies.max())[owner] + np.log(within)


class Tuner:
    """A coordinate search that starts from the cheapest model, and leaves it only for a gain."""

    def __init__(
        self,
        validation: Validation,
        frequencies: np.ndarray,
        value_steps: np.ndarray,
        options: Options,
        pairwise: np.ndarray | None,
    ) -> None:
        self.validation, self.frequencies, self.value_steps = validation, frequencies, value_steps
        self.options, self.pairwise = options, pairwise
        self.training = [validation.training(fold) for fold in range(FOLDS)]
        self.rungs = smoothing_levels(options, pairwise, 1.0)
        # What `_set_ladder` finds: the rungs to try, the likeliest, and the error that each step
        # away from it must save.
        self.allowed, self.expected, self.toll = range(len(self.rungs)), NEUTRAL, 0.0
        self.dense = False
        self.prior_weight = 0.5 if options.prior_weight is None else options.prior_weight

    def tune(self) -> Tuned:
        options, family = self.options, simplest_family(self.options)
        prior_weight = self.prior_weight
        if family.distribution == "committee":
            family = replace(
                family,
                components=options.components or self._committee_components(),
                shrinkage=0.1 if options.shrinkage is None else options.shrinkage,
                radii=tuple(band.radius for band in self.validation.model.bands),
            )
        if options.slack:
            family = replace(family, slack=tuple(options.slack * _smooth_bands(self.validation)))
        if not len(self.validation.judged):  # Every label is a set of classes.
            score = Score(np.nan, np.nan, 1.0, np.empty(0))
            return Tuned(family, prior_weight, NEUTRAL, score, self.rungs[NEUTRAL], 1.0, 1.0)
        fitted = self._cross_fit(family)
        self._set_ladder(fitted.likelihood)
        first = self._trial(fitted.likelihood, family, self.prior_weight, self.expected)
        best, better = self._best_family(first, fitted)
        if better is not fitted:
            self._set_ladder(better.likelihood)
            best = self._retried(
                better.likelihood, best, rung=self.expected, prior_weight=self.prior_weight
            )
        best, likelihood = self._with_unlabelled(better.qs, better.likelihood, best)
        if steps := refinement_steps(best.family, options, bool(best.unlabelled_share)):
            bias = self._bias(best.prior_weight)
            pairs = zip(better.qs, self.training, strict=True)
            qs = [refine(q, best.family, part, bias, steps, options.seed or 0) for q, part in pairs]
            likelihood = self.validation.held_out(qs)
            best = self._retried(likelihood, best)
        best = self._smoothing(likelihood, best)
        inference = self.rungs[best.rung]
        if not self.dense:
            bias = self._bias(best.prior_weight)
            inference = with_enough_iterations(inference, likelihood, bias, options)
        if inference.iterations != self.rungs[best.rung].iterations:
            self.rungs[best.rung] = inference
            best = self._retried(likelihood, best)
        if options.sharpness is None:
            inference = self._calibrated(inference, likelihood, best)
        pixel_power = self._pixel_power(likelihood, best.prior_weight)
        return replace(best, inference=inference, pixel_power=pixel_power)

    def quick_score(self, like: Tuned) -> Score:
        """The score of the cheapest q, under the priors and inference of another tuning."""
        likelihood = self._cross_fit(simplest_family(self.options)).likelihood
        bias = self._bias(like.prior_weight)
        return self.validation.score(likelihood, bias, for_trials(like.inference))

    def _cross_fit(self, family: Hyperparameters) -> _CrossFit:
        seed = self.options.seed or 0
        qs = in_threads(
            lambda examples: fit_classifier(family, examples, self.value_steps, seed), self.training
        )
        validation = self.validation
        likelihood = validation.held_out(qs)
        flat = likelihood.reshape(len(likelihood), -1)[:, validation.judged]
        own = validation.model.class_of_segment[:, None] == validation.truth
        # A floor keeps a few stray pixels from deciding.
        density = np.where(own, flat, -np.inf).max(0).clip(-20 * len(self.value_steps))
        return _CrossFit(qs, likelihood, float((density * validation.weights).sum()))

    def _bias(self, prior_weight: float) -> np.ndarray:
        return segment_bias(self.validation, self.frequencies, prior_weight)

    def _trial(
        self, likelihood: np.ndarray, family: Hyperparameters, prior_weight: float, rung: int
    ) -> Tuned:
        inference = for_trials(self.rungs[rung])
        score = self.validation.score(likelihood, self._bias(prior_weight), inference)
        log.debug("%s, prior weight %g, rung %d: %s", family, prior_weight, rung, score[:3])
        return Tuned(family, prior_weight, rung, score)

    def _retried(self, likelihood: np.ndarray, known: Tuned, **changes: Any) -> Tuned:
        new = replace(known, **changes)
        return replace(
            new, score=self._trial(likelihood, new.family, new.prior_weight, new.rung).score
        )

    def _calibrated(self, inference: Inference, likelihood: np.ndarray, best: Tuned) -> Inference:
        validation, sharpness = self.validation, round(best.score.sharpness, 2)
        if not self.dense:  # Interiors say nothing of the doubt at edges, nor a few errors of much.
            sharpness = min(sharpness, 1.0)
        curve, trust = None, int(np.count_nonzero(best.score.by_block))
        if trust >= _BLOCKS_FOR_A_CURVE:
            p = validation.probabilities(
                likelihood, self._bias(best.prior_weight), for_trials(inference)
            )
            truth = validation.truth
            curve = fit_curve(p[:, : len(truth)], truth, validation.weights, sharpness, 10 * trust)
        return msgspec.structs.replace(inference, sharpness=sharpness, curve=curve)

    def _pixel_power(self, likelihood: np.ndarray, prior_weight: float) -> float:
        alone = Inference("none", power=0.25)
        score = self.validation.score(likelihood, self._bias(prior_weight), alone)
        return round(min(alone.power * score.sharpness, 1.0), 3)

    def _set_ladder(self, likelihood: np.ndarray) -> None:
        validation, options, prior_weight = self.validation, self.options, self.prior_weight
        if options.method in ("none", "diffusion"):
            self.rungs = smoothing_levels(
                options, self.pairwise, self._pixel_power(likelihood, prior_weight)
            )
        size = likelihood[0].size
        parts = [index[index < size] for index in validation.examples]
        parts = [index[:: 1 + len(index) // 3000] for index in parts]
        segments = np.repeat(np.arange(len(parts)), [len(index) for index in parts])
        correlation = noise_correlation(likelihood, np.concatenate(parts), segments)
        mapped = first_map(likelihood, self._bias(prior_weight))
        classes = validation.model.class_of_segment.astype(np.uint8).take(mapped, mode="clip")
        in_map, _ = boundary_rate(classes, mapped < len(likelihood))
        codes = validation.mosaic.codes[: len(mapped)]
        in_labels, crossings = boundary_rate(codes, codes > 0)
        self.dense = crossings >= 20 and in_labels >= 0.1 * in_map
        if self.dense:
            self.allowed, self.expected, self.toll = (
                range(len(self.rungs)),
                rung_for(correlation),
                0.0,
            )
            if options.prior_weight is None:
                # Neighbours that repeat each other are one observation, with one whole prior.
                self.prior_weight = 1.0 if correlation > 0.8 else 0.5
        else:
            # Labels that keep to interiors always favour more smoothing. Each rung is charged
            # for the edges and small objects that it would cost.
            self.expected = rung_for(min(correlation, TRUSTED_CORRELATION))
            self.allowed = range(self.expected, HEAVIEST_UNPROVEN + 1)
            self.toll = 0.001 + 0.4 * in_map
        log.debug("correlation %.2f, boundaries %.3f of %.3f", correlation, in_labels, in_map)
        fixed = options.power and (options.potts or self.pairwise is not None)
        if options.method == "diffusion":
            fixed = options.iterations is not None
        if fixed or options.method == "none":
            self.allowed = range(self.expected, self.expected + 1)

    def _smoothing(self, likelihood: np.ndarray, best: Tuned) -> Tuned:
        """Try other class priors, then other rungs."""
        if self.options.prior_weight is None and np.ptp(self._bias(1) - self._bias(0)) > 0.3:
            others = [w for w in (0.0, 0.5, 1.0) if w != best.prior_weight]
            trials = in_threads(lambda w: self._retried(likelihood, best, prior_weight=w), others)
            rival, equal = min(trials, key=_loss), trials[0]
            best = rival if rival.score.beats(best.score, 0.98) else best
            # A prior weighs on every pixel of a region, so it can erase a class with few labels,
            # at little cost to the score. And sparse labels count only what was drawn.
            # Where strongly correlated noise called for a whole prior, scores are too noisy.
            allowance = 0.0 if self.dense else _WORTH_A_PRIOR
            if self.prior_weight < 1 and equal.score.error < best.score.error + allowance:
                best = equal
        toll = max(self.toll, 0.01 * _loss(best))
        tried = {best.rung: best}
        while _loss(tried[self.expected]) > toll:
            best = min(tried.values(), key=lambda t: _loss(t) + toll * abs(t.rung - self.expected))
            near = [
                r for r in (best.rung - 1, best.rung + 1) if r in self.allowed and r not in tried
            ]
            if not near:
                break
            trials = in_threads(
                lambda r: self._retried(likelihood, tried[self.expected], rung=r), near
            )
            tried.update({trial.rung: trial for trial in trials})
        return best

    def _best_family(self, best: Tuned, fitted: _CrossFit) -> tuple[Tuned, _CrossFit]:
        options, start, densest = self.options, best.family, fitted.density

        def consider(family: Hyperparameters, allowance: float) -> float:
            """Adopt it if its Brier score is under `allowance` times the best's."""
            nonlocal best, fitted
            other = self._cross_fit(family)
            trial = self._trial(other.likelihood, family, best.prior_weight, best.rung)
            unrefuted = allowance > 1 and self.dense and not best.score.beats(trial.score, 0.8)
            if unrefuted or trial.score.brier < allowance * best.score.brier:
                best, fitted = trial, other
            return other.density

        if best.score.brier < _GOOD_ENOUGH or start.distribution == "committee":
            return best, fitted
        if start.distribution == "histogram":
            for blur in (0.3, 2.0) if options.blur is None else ():
                consider(replace(start, blur=blur), 0.99)
            return best, fitted
        sizes, bands = [len(index) for index in self.validation.examples], len(self.value_steps)
        if options.shrinkage is None and np.median(sizes) < 50 * bands:
            for shrinkage in (0.4, 0.95):
                consider(replace(start, shrinkage=shrinkage), 0.95)
            for ridge in (0.003, 0.03) if options.ridge is None else ():
                consider(replace(best.family, ridge=ridge), 0.95)
        smooth = _smooth_bands(self.validation)
        if options.slack is None and not self.dense and 0 < smooth.sum() < bands:
            for slack in (1.0, 10.0):
                consider(replace(best.family, slack=tuple(slack * smooth)), 0.8)
        tails = options.distribution or "student"
        if options.distribution is None:
            densest = max(densest, consider(replace(best.family, distribution=tails), 0.92))
        if options.components or tails == "zero-mean" or max(sizes) < 40 * bands:
            return best, fitted
        shrinkage = max(best.family.shrinkage, 0.1 * (options.shrinkage is None))
        few = replace(
            best.family, distribution=tails, components=_FEW_COMPONENTS, shrinkage=shrinkage
        )
        if consider(few, 0.85) > densest + _DENSITY_GAIN:
            # Half of the labels undersell a large mixture, and their score is noisy. Where they
            # cover the classes right up to their edges, only a clear failure rules it out.
            consider(replace(few, components=self._many_components()), 1.05)
        return best, fitted

    def _committee_components(self) -> int:
        """Two classes are each a blend of many materials. More classes each name one."""
        return (
            self._many_components() if len(self.validation.examples) == 2 else _MANY_COMPONENTS[0]
        )

    def _many_components(self) -> int:
        return int(np.clip(_ALL_COMPONENTS // len(self.validation.examples), *_MANY_COMPONENTS))

    def _with_unlabelled(
        self, qs: Sequence[Any], likelihood: np.ndarray, best: Tuned
    ) -> tuple[Tuned, np.ndarray]:
        """Try a few rounds of EM in which unlabelled pixels count. It helps only scarce labels."""
        validation = self.validation
        scarce = np.median([len(index) for index in validation.examples]) < _SCARCE
        if self.options.unlabelled_weight is not None or not scarce:
            return best, likelihood
        mosaic, size = validation.mosaic, likelihood[0].size
        index = np.flatnonzero(mosaic.observed.ravel()[:size] & (mosaic.codes.ravel()[:size] == 0))
        index = index[:: 1 + len(index) // _UNLABELLED_PIXELS]
        if not len(index) or best.score.brier < _GOOD_ENOUGH:
            return best, likelihood
        bias, inference = self._bias(best.prior_weight), for_trials(self.rungs[best.rung])

        def learn(fold: int, share: float) -> Any:
            q, labelled = qs[fold], self.training[fold]
            weight = min(1, share * sum(part.count for part in labelled) / len(index))
            for _ in range(2):
                own = validation.held_out([q] * FOLDS)
                guesses = weight * validation.marginals(own, bias, inference)[:, index]
                examples = [
                    Examples.of(
                        np.hstack([part.pixels, mosaic.pixels_of(segment)[:, index]]),
                        np.hstack([part.weights[0], guesses[segment]]),
                    )
                    for segment, part in enumerate(labelled)
                ]
                q = refit(q, examples, 2)
            return q

        for share in (1.0, 10.0):
            other = validation.held_out([learn(fold, share) for fold in range(FOLDS)])
            trial = self._retried(other, best, unlabelled_share=share)
            if trial.score.brier >= 0.95 * best.score.brier:
                break
            best, likelihood = trial, other
        return best, likelihood


def _smooth_bands(validation: Validation) -> np.ndarray:
    """The bands, such as elevation, that hardly change from a pixel to the next.

    Such a band gives one observation per polygon, not one per pixel. With few polygons it can
    separate the classes by chance, and smoothing does not average that error away.
    """
    steps = spreads = np.zeros(len(validation.model.bands))
    for segment, index in enumerate(validation.examples):
        pixels, some = validation.mosaic.pixels_of(segment), index[:: 1 + len(index) // 500]
        here, beside = np.nan_to_num(pixels[:, some]), pixels.take(some + 1, 1, mode="clip")
        steps = steps + (np.nan_to_num(beside - here) ** 2).mean(1)
        spreads = spreads + here.var(1)
    return steps < 0.02 * spreads


def _loss(trial: Tuned) -> float:
    # The error is the aim. A little of the Brier score steadies it where labels are few.
    return 0.8 * trial.score.error + 0.1 * trial.score.brier
