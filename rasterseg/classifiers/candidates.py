"""The records in which a family tells the tuner what to try, and what a trial must gain."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rasterseg.classifiers.mixture import VARIANCE_FLOOR
from rasterseg.options import Distribution, Options


@dataclass(frozen=True)
class Thresholds:
    """When the tuner accepts a change. Costlier and riskier changes must gain more."""

    # A candidate's Brier score must be under the best one's times its factor.
    blur: float = 0.99
    regularisation: float = 0.95
    slack: float = 0.8
    heavy_tails: float = 0.92
    few_components: float = 0.85
    many_components: float = 1.05  # A large mixture suffers most from learning on one fold.
    unlabelled: float = 0.95
    # With dense labels, a candidate whose factor is above 1 is refused only if the best one's
    # error is under its own times this, and not by chance.
    clear_failure: float = 0.8
    good_enough: float = 0.002  # a Brier score under which no other classifier is tried
    multimodal: float = 0.15  # nats per pixel that a few components must gain to try many
    prior: float = 0.98  # another prior's error, over the best one's
    unequal_prior: float = 0.005  # the accuracy that unequal priors must gain on sparse labels
    level: float = 0.01  # the share of the loss that each step in smoothing must save
    # Shading must gain this accuracy, this share of the error, and this many standard errors.
    shading_accuracy: float = 0.03
    shading_share: float = 0.3
    shading_deviations: float = 2.5


THRESHOLDS = Thresholds()


@dataclass(frozen=True)
class Hyperparameters:
    """The form of q. Each family reads the fields that apply to it."""

    distribution: Distribution = "gaussian"
    components: int = 1
    shrinkage: float = 0.0
    ridge: float = VARIANCE_FLOOR
    slack: tuple[float, ...] = ()  # more variance, per band
    blur: float = 1.0  # of histograms, relative to Silverman's rule
    radii: tuple[int, ...] = ()  # of each band's context, in metres

    @classmethod
    def simplest(cls, options: Options) -> Hyperparameters:
        """One component per segment, unless the user asked for more."""
        return cls(
            options.distribution or "gaussian",
            options.components or 1,
            0.02 if options.shrinkage is None else options.shrinkage,
            options.ridge or VARIANCE_FLOOR,
            blur=1.0 if options.blur is None else options.blur,
        )


class Candidate(NamedTuple):
    """Changes to the best hyperparameters so far, and the factor that they must meet."""

    changes: dict[str, Any]  # The first one names the candidate.
    factor: float


@dataclass(frozen=True)
class Progress:
    """All that the next candidates may depend on."""

    options: Options
    best: Hyperparameters
    sizes: tuple[int, ...]  # examples per segment
    smooth: tuple[bool, ...]  # per band, whether it hardly changes between neighbours
    radii: tuple[int, ...] = ()  # per band
    dense: bool = False  # whether the labels reach the boundaries between classes
    # The mean held-out log-likelihood of "start", and of each candidate so far by its name.
    log_likelihoods: Mapping[str, float] = field(default_factory=dict)

    def slack(self, variance: float) -> tuple[float, ...]:
        """That variance in the smooth bands, and none in the others."""
        return tuple(variance if smooth else 0.0 for smooth in self.smooth)


type Stage = Callable[[Progress], Iterable[Candidate]]
