"""Choose the form of q, the priors and the smoothing from held-out labels."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np

from rasterseg.learning.examples import Examples, Family, fit_q, refit
from rasterseg.learning.ground import in_threads
from rasterseg.learning.smoothing import (
    NEUTRAL,
    for_trials,
    labels_show_boundaries,
    ladder,
    noise_correlation,
    rung_for,
)
from rasterseg.learning.validation import FOLDS, Score, Validation
from rasterseg.model.decision import winners
from rasterseg.model.inference import Inference
from rasterseg.options import Options

log = logging.getLogger(__name__)

_COMPONENTS = (6, 32)
_GOOD_ENOUGH = 0.002  # A Brier score that leaves nothing for a costlier model to gain.
_SCARCE = 400  # Examples per segment below which unlabelled pixels are tried.
_UNLABELLED_PIXELS = 20_000


@dataclass(frozen=True)
class Tuned:
    """The best settings found, with their held-out score."""

    family: Family
    prior_weight: float
    rung: int
    score: Score
    inference: Inference = Inference()
    pixel_power: float = 1.0
    unlabelled_share: float = 0.0  # mass of the unlabelled pixels over that of the labelled


def simplest_family(options: Options) -> Family:
    """One component per segment, unless the user asked for more."""
    shrinkage = 0.02 if options.shrinkage is None else options.shrinkage
    return Family(options.distribution or "gaussian", options.components or 1, shrinkage)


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
        quanta: np.ndarray,
        options: Options,
        pairwise: np.ndarray | None,
    ) -> None:
        self.validation, self.frequencies, self.quanta = validation, frequencies, quanta
        self.options, self.pairwise = options, pairwise
        self.training = [validation.training(fold) for fold in range(FOLDS)]
        self.rungs = ladder(options, pairwise, 1.0)
        self.allowed = range(len(self.rungs))

    def tune(self) -> Tuned:
        options, family = self.options, simplest_family(self.options)
        prior_weight = 0.5 if options.prior_weight is None else options.prior_weight
        if not len(self.validation.judged):  # Every label is a set of classes.
            score = Score(np.nan, np.nan, 1.0)
            return Tuned(family, prior_weight, NEUTRAL, score, self.rungs[NEUTRAL], 1.0, 1.0)
        qs, likelihood = self._cross_fit(family)
        self._set_ladder(likelihood, prior_weight)
        start = min(max(self.allowed.start, NEUTRAL + 2), self.allowed[-1])
        best = self._smoothing(likelihood, self._trial(likelihood, family, prior_weight, start))
        for family, allowance in self._richer_families(lambda: best):
            other_qs, other = self._cross_fit(family)
            trial = self._trial(other, family, best.prior_weight, best.rung)
            trial = self._smoothing(other, trial)
            if trial.score.brier < allowance * best.score.brier:
                best, qs, likelihood = trial, other_qs, other
        best, likelihood = self._with_unlabelled(qs, likelihood, best)
        pixel_power = self._pixel_power(likelihood, best.prior_weight)
        if options.method in ("none", "diffusion"):
            self.rungs = ladder(options, self.pairwise, pixel_power)
            best = self._smoothing(likelihood, self._retried(likelihood, best))
        sharpness = options.sharpness or round(best.score.sharpness, 3)
        inference = msgspec.structs.replace(self.rungs[best.rung], sharpness=sharpness)
        return replace(best, inference=inference, pixel_power=pixel_power)

    def quick_score(self, prior_weight: float) -> Score:
        """The score of the cheapest model under moderate smoothing."""
        family = simplest_family(self.options)
        return self._trial(self._cross_fit(family)[1], family, prior_weight, NEUTRAL + 2).score

    def _cross_fit(self, family: Family) -> tuple[list[Any], np.ndarray]:
        seed = self.options.seed or 0
        qs = in_threads(lambda examples: fit_q(family, examples, self.quanta, seed), self.training)
        return qs, self.validation.held_out(qs)

    def _bias(self, prior_weight: float) -> np.ndarray:
        return segment_bias(self.validation, self.frequencies, prior_weight)

    def _trial(
        self, likelihood: np.ndarray, family: Family, prior_weight: float, rung: int
    ) -> Tuned:
        inference = for_trials(self.rungs[rung])
        score = self.validation.score(likelihood, self._bias(prior_weight), inference)
        log.debug("%s, prior weight %g, rung %d: %s", family, prior_weight, rung, score)
        return Tuned(family, prior_weight, rung, score)

    def _retried(self, likelihood: np.ndarray, known: Tuned, **changes: Any) -> Tuned:
        new = replace(known, **changes)
        return replace(
            new, score=self._trial(likelihood, new.family, new.prior_weight, new.rung).score
        )

    def _pixel_power(self, likelihood: np.ndarray, prior_weight: float) -> float:
        alone = Inference("none", power=0.25)
        score = self.validation.score(likelihood, self._bias(prior_weight), alone)
        return round(min(alone.power * score.sharpness, 1.0), 3)

    def _set_ladder(self, likelihood: np.ndarray, prior_weight: float) -> None:
        validation, options = self.validation, self.options
        if options.method == "diffusion":
            power = self._pixel_power(likelihood, prior_weight)
            self.rungs = ladder(options, self.pairwise, power)
        fixed = options.power and (options.potts or self.pairwise is not None)
        if options.method == "none" or (
            options.iterations if options.method == "diffusion" else fixed
        ):
            self.allowed = range(NEUTRAL + 2, NEUTRAL + 3)
            return
        light = Inference(iterations=4, potts=5, power=0.35)
        marginals = validation.marginals(likelihood, self._bias(prior_weight), light)
        predicted = validation.model.class_of_segment.take(winners(marginals), mode="clip")
        if labels_show_boundaries(validation.canvas, predicted.reshape(validation.shape)):
            return
        size = marginals.shape[1]
        parts = [index[index < size][:4000] for index in validation.examples]
        segments = np.repeat(np.arange(len(parts)), [len(index) for index in parts])
        correlation = noise_correlation(likelihood, np.concatenate(parts), segments)
        heaviest = rung_for(correlation)
        log.debug("labels keep to interiors; noise correlation %.2f", correlation)
        self.allowed = range(min(heaviest, NEUTRAL + 1), heaviest + 1)

    def _smoothing(self, likelihood: np.ndarray, best: Tuned) -> Tuned:
        """Climb the ladder, try other priors, and climb again if they changed."""
        best = self._climb(likelihood, best)
        if self.options.prior_weight is not None or np.ptp(self._bias(1) - self._bias(0)) < 0.3:
            return best
        others = [weight for weight in (0.0, 0.5, 1.0) if abs(weight - best.prior_weight) == 0.5]
        trials = in_threads(lambda w: self._retried(likelihood, best, prior_weight=w), others)
        rival = min(trials, key=_loss)
        return self._climb(likelihood, rival) if _gains(rival, best) else best

    def _climb(self, likelihood: np.ndarray, best: Tuned) -> Tuned:
        """Of the rungs that score about as well as the best, the lightest."""
        tried = {best.rung: best}
        while True:
            centre = min(tried.values(), key=_loss).rung
            near = [
                r for r in range(centre - 1, centre + 3) if r in self.allowed and r not in tried
            ]
            if not near:
                break
            for trial in in_threads(lambda r: self._retried(likelihood, best, rung=r), near):
                tried[trial.rung] = trial
        return next(tried[r] for r in sorted(tried) if not _gains(tried[centre], tried[r]))

    def _richer_families(self, current: Callable[[], Tuned]) -> Iterator[tuple[Family, float]]:
        """Candidates, each with the multiple of the best Brier score that it must beat."""
        options, start = self.options, current().family
        if current().score.brier < _GOOD_ENOUGH:
            return
        if start.distribution == "histogram":
            yield from ((replace(start, blur=blur), 0.99) for blur in (0.3, 2.0))
            return
        fewest = min(len(index) for index in self.validation.examples)
        most = max(len(index) for index in self.validation.examples)
        bands = len(self.quanta)
        if options.shrinkage is None and fewest < 50 * bands:
            for shrinkage in (0.4, 0.95):
                yield replace(start, shrinkage=shrinkage), 0.98
            for ridge in (0.003, 0.03):
                yield replace(current().family, ridge=ridge), 0.98
        if options.distribution is None:
            yield replace(current().family, distribution="student"), 0.96
        if options.components is not None or start.distribution == "zero-mean":
            return
        allowance = 0.97
        for components in _COMPONENTS:
            if most < 4 * components * bands:
                return
            before = current()
            shrinkage = max(before.family.shrinkage, 0.05 * (options.shrinkage is None))
            tails = options.distribution or "student"
            yield Family(tails, components, shrinkage, before.family.ridge), allowance
            if current() is before:
                return
            # Half the labels undersell a large mixture, so once mixtures help, a tie goes to it.
            allowance = 1.03

    def _with_unlabelled(
        self, qs: Sequence[Any], likelihood: np.ndarray, best: Tuned
    ) -> tuple[Tuned, np.ndarray]:
        """Try a few rounds of EM in which unlabelled pixels count. It helps only scarce labels."""
        validation = self.validation
        scarce = np.median([len(index) for index in validation.examples]) < _SCARCE
        if self.options.unlabelled_weight is not None or not scarce:
            return best, likelihood
        canvas, size = validation.canvas, likelihood[0].size
        index = np.flatnonzero(canvas.observed.ravel()[:size] & (canvas.codes.ravel()[:size] == 0))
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
                        np.hstack([part.pixels, canvas.pixels_of(segment)[:, index]]),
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


def _loss(trial: Tuned) -> float:
    # The error is the aim, but is noisy; the Brier score is steadier, and about twice as large.
    return trial.score.error + trial.score.brier / 2


def _gains(trial: Tuned, over: Tuned) -> bool:
    return _loss(trial) < 0.995 * _loss(over) - 1e-4
