"""Choose the form of q, the priors and the smoothing from held-out labels.

The search is by coordinates. It starts from the cheapest model, and leaves it only for a gain that
meets `THRESHOLDS`. The `best_*` functions decide, and `Tuner` fits and scores for them.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
import numpy as np

from rasterseg.chunked.resources import in_threads
from rasterseg.classifiers.candidates import THRESHOLDS, Hyperparameters, Progress
from rasterseg.classifiers.families import family_of, refinement_steps
from rasterseg.classifiers.pixels import Examples
from rasterseg.classifiers.protocols import refit
from rasterseg.model.inference import Inference
from rasterseg.options import Options
from rasterseg.tuning.calibration import fit_curve
from rasterseg.tuning.smoothing import (
    SmoothingPlan,
    first_inference,
    plan_smoothing,
    with_enough_iterations,
)
from rasterseg.tuning.validation import FOLDS, CrossFit, Score, SearchPoint, Validation

log = logging.getLogger(__name__)

PRIOR_WEIGHTS = (0.0, 0.5, 1.0)
UNLABELLED_SHARES = (1.0, 10.0)
_BLOCKS_FOR_A_CURVE = 12  # that hold an error
_SCARCE = 400  # Examples per segment below which unlabelled pixels are tried.
_UNLABELLED_PIXELS = 20_000


class Trial(NamedTuple):
    settings: SearchPoint
    fitted: CrossFit
    score: Score


class Tuned(NamedTuple):
    """The best settings found, with their held-out score and the labels that gave it."""

    settings: SearchPoint
    score: Score
    pixel_power: float
    validation: Validation


def best_classifier(
    best: Trial, progress: Progress, attempt: Callable[[Hyperparameters], Trial]
) -> Trial:
    """Walk the family's stages. Each lists its candidates from the results so far."""
    if best.score.brier < THRESHOLDS.good_enough:
        return best
    fits = {"start": best.fitted.mean_log_likelihood}
    for stage in family_of(progress.best).stages:
        progress = replace(progress, best=best.settings.hyperparameters, log_likelihoods={**fits})
        for changes, factor in stage(progress):
            trial = attempt(replace(best.settings.hyperparameters, **changes))
            fits[next(iter(changes))] = trial.fitted.mean_log_likelihood
            favoured = factor > 1 and progress.dense
            failed = best.score.beats(trial.score, THRESHOLDS.clear_failure)
            if (favoured and not failed) or trial.score.brier < factor * best.score.brier:
                best = trial
    return best


def best_prior(first: Trial, dense: bool, attempt: Callable[[float], Trial]) -> Trial:
    """Try the other weights of the class priors."""
    others = [weight for weight in PRIOR_WEIGHTS if weight != first.settings.prior_weight]
    trials = in_threads(attempt, others)
    rival = min(trials, key=lambda trial: trial.score.loss)
    equal = trials[0]
    best = rival if rival.score.beats(first.score, THRESHOLDS.prior) else first
    if first.settings.prior_weight == 1:  # The noise is strongly correlated, so scores are too.
        return best
    # Ties go to equal priors. A prior acts on every pixel of a region, so it can erase a class
    # with few labels at little cost to the score. And sparse labels do not show true frequencies.
    margin = 0.0 if dense else THRESHOLDS.unequal_prior
    return equal if equal.score.error < best.score.error + margin else best


def best_level(first: Trial, plan: SmoothingPlan, attempt: Callable[[Inference], Trial]) -> Trial:
    """Descend from the plan's expected level of smoothing, with a penalty per step from it."""
    penalty = max(plan.penalty, THRESHOLDS.level * first.score.loss)
    if first.score.loss <= penalty:
        return first
    tried = {plan.expected: first}
    while True:
        best = min(tried, key=lambda at: tried[at].score.loss + penalty * abs(at - plan.expected))
        near = [at for at in (best - 1, best + 1) if at in plan.allowed and at not in tried]
        if not near:
            return tried[best]
        tried.update(zip(near, in_threads(attempt, [plan.levels[at] for at in near]), strict=True))


@dataclass(frozen=True)
class Tuner:
    """Fits and scores settings on one set of folds."""

    validation: Validation
    value_steps: np.ndarray
    options: Options

    def tune(self, pairwise: np.ndarray | None) -> Tuned:
        options = self.options
        validation = self.validation
        progress = self._start()
        prior_weight = 0.5 if options.prior_weight is None else options.prior_weight
        settings = SearchPoint(progress.best, prior_weight, first_inference(options, pairwise))
        if not len(validation.judged):  # Every label is a set of classes.
            unscored = Score(np.nan, np.nan, 1.0, np.empty(0))
            return Tuned(replace(settings, unlabelled_share=1.0), unscored, 1.0, validation)
        plan, first = self._planned(settings, self._cross_fit(settings.hyperparameters))
        progress = replace(progress, dense=plan.dense)
        best = best_classifier(first, progress, self._varying(first, "hyperparameters"))
        if best is not first:
            plan, best = self._planned(best.settings, best.fitted)
        best = self._refined(self._with_unlabelled(best))
        if options.prior_weight is None and np.ptp(validation.bias(1) - validation.bias(0)) > 0.3:
            best = best_prior(best, plan.dense, self._varying(best, "prior_weight"))
        best = best_level(best, plan, self._varying(best, "inference"))
        if not plan.dense:
            best = self._with_enough_iterations(best)
        pixel_power = validation.pixel_power(best.fitted.likelihood, best.settings.prior_weight)
        return Tuned(self._calibrated(best, plan.dense), best.score, pixel_power, validation)

    def trial(self, settings: SearchPoint, fitted: CrossFit | None = None) -> Trial:
        """Score the settings, with q fitted anew unless it is given."""
        fitted = fitted or self._cross_fit(settings.hyperparameters)
        score = self.validation.score(fitted.likelihood, settings)
        log.debug("%s: error %.4f, Brier score %.4f", settings, score.error, score.brier)
        return Trial(settings, fitted, score)

    @cached_property
    def _training(self) -> list[list[Examples]]:
        return [self.validation.training(fold) for fold in range(FOLDS)]

    def _start(self) -> Progress:
        options, validation = self.options, self.validation
        sizes = tuple(map(len, validation.examples))
        bands = validation.model.bands
        smooth = validation.smooth_bands()
        radii = tuple(band.radius for band in bands)
        progress = Progress(options, Hyperparameters.simplest(options), sizes, smooth, radii)
        start = family_of(options).start(progress)
        if options.slack:
            start = replace(start, slack=progress.slack(options.slack))
        return replace(progress, best=start)

    def _cross_fit(self, chosen: Hyperparameters) -> CrossFit:
        fit = family_of(chosen).fit
        seed = self.options.seed or 0
        qs = in_threads(lambda part: fit(chosen, part, self.value_steps, seed), self._training)
        return self.validation.cross_fit(qs)

    def _varying(self, trial: Trial, name: str) -> Callable[[Any], Trial]:
        """A function that scores other values of one setting, with the same q if it can."""
        fitted = None if name == "hyperparameters" else trial.fitted
        return lambda value: self.trial(replace(trial.settings, **{name: value}), fitted)

    def _planned(self, settings: SearchPoint, fitted: CrossFit) -> tuple[SmoothingPlan, Trial]:
        """The smoothing that suits this q, and its trial at the expected level."""
        plan = plan_smoothing(self.validation, fitted.likelihood, settings, self.options)
        inference = plan.levels[plan.expected]
        settings = replace(settings, prior_weight=plan.prior_weight, inference=inference)
        return plan, self.trial(settings, fitted)

    def _with_unlabelled(self, best: Trial) -> Trial:
        """Try a few rounds of EM in which unlabelled pixels count. It helps only scarce labels."""
        validation = self.validation
        mosaic = self.validation.mosaic
        settings, fitted, _ = best
        scarce = np.median([len(index) for index in validation.examples]) < _SCARCE
        if self.options.unlabelled_weight is not None or not scarce:
            return best
        size = fitted.likelihood[0].size
        index = np.flatnonzero(mosaic.observed.ravel()[:size] & (mosaic.codes.ravel()[:size] == 0))
        index = index[:: 1 + len(index) // _UNLABELLED_PIXELS]
        if not len(index) or best.score.brier < THRESHOLDS.good_enough:
            return best

        def learn(q: Any, labelled: list[Examples], share: float) -> Any:
            weight = min(1, share * sum(part.count for part in labelled) / len(index))
            for _ in range(2):
                own = validation.held_out([q] * FOLDS)
                marginals = validation.marginals(own, settings)
                examples = [
                    Examples(
                        np.hstack([part.pixels, mosaic.pixels_of(segment)[:, index]]),
                        np.hstack([part.weights[0], weight * marginals[segment, index]]),
                    )
                    for segment, part in enumerate(labelled)
                ]
                q = refit(q, examples, 2)
            return q

        for share in UNLABELLED_SHARES:
            qs = [learn(q, part, share) for q, part in zip(fitted.qs, self._training, strict=True)]
            learned = fitted._replace(likelihood=validation.held_out(qs))
            trial = self.trial(replace(settings, unlabelled_share=share), learned)
            if trial.score.brier >= THRESHOLDS.unlabelled * best.score.brier:
                break
            best = trial
        return best

    def _refined(self, best: Trial) -> Trial:
        settings = best.settings
        chosen = settings.hyperparameters
        steps = refinement_steps(chosen, self.options, after_em=settings.unlabelled_share > 0)
        refine = family_of(chosen).refine
        bias = self.validation.bias(settings.prior_weight)
        if not (refine and steps):
            return best
        pairs = zip(best.fitted.qs, self._training, strict=True)
        qs = [refine(q, chosen, part, bias, steps, self.options.seed or 0) for q, part in pairs]
        return self.trial(settings, self.validation.cross_fit(qs))

    def _with_enough_iterations(self, best: Trial) -> Trial:
        inference = best.settings.inference
        bias = self.validation.bias(best.settings.prior_weight)
        longer = with_enough_iterations(inference, best.fitted.likelihood, bias, self.options)
        return best if longer is inference else self._varying(best, "inference")(longer)

    def _calibrated(self, best: Trial, dense: bool) -> SearchPoint:
        validation = self.validation
        settings, fitted, score = best
        if self.options.sharpness is not None:
            return settings
        sharpness = round(score.sharpness, 2)
        if not dense:  # Labels inside regions miss the errors at edges, so they overstate it.
            sharpness = min(sharpness, 1.0)
        curve = None
        blocks = int(np.count_nonzero(score.by_block))
        if blocks >= _BLOCKS_FOR_A_CURVE:
            truth, weights = validation.truth, validation.weights
            p = validation.predict(fitted.likelihood, settings)
            curve = fit_curve(p[:, : len(truth)], truth, weights, sharpness, 10 * blocks)
        inference = msgspec.structs.replace(settings.inference, sharpness=sharpness, curve=curve)
        return replace(settings, inference=inference)
