"""The table of classifier families. Nothing else needs to know one from another.

To add a family, write its file, enter it here, and add its name to `options.Distribution`.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Union

import msgspec
import numpy as np

from rasterseg.classifiers import committee, histogram, mixture_fitting
from rasterseg.classifiers.candidates import Hyperparameters, Progress, Stage
from rasterseg.classifiers.mixture import Mixture, StoredMixture
from rasterseg.classifiers.mixture_fitting import few_components, many_components, simple_changes
from rasterseg.classifiers.pixels import Examples
from rasterseg.classifiers.protocols import Classifier
from rasterseg.errors import InputError, option
from rasterseg.options import Distribution, Options

log = logging.getLogger(__name__)


class SampleBudget(NamedTuple):
    """How much of a large scene a family learns from."""

    values: int = 20_000_000  # band values around the labels
    blocks: int = 48  # read even if fewer would cover every class
    spread: bool = False  # whether to take a quarter of each block, and so reach more places
    example_factor: int = 1  # times the usual number of examples
    example_bands: int = 10  # with more bands there are fewer examples,
    validation_bands: int = 12  # and fewer pixels are validated


USUAL_BUDGET = SampleBudget()


@dataclass(frozen=True)
class Family:
    """One kind of q."""

    classifier: Any  # the class that `fit` returns
    stored: Any  # its stored form; see protocols.py
    # From each segment's examples, each band's smallest step in value (or 0), and a seed.
    fit: Callable[[Hyperparameters, Sequence[Examples], np.ndarray, int], Classifier]
    start: Callable[[Progress], Hyperparameters] = lambda progress: progress.best
    stages: tuple[Stage, ...] = ()  # each lists the candidates that the tuner tries next
    refine: Callable[..., Classifier] | None = None  # as `mixture_fitting.refine`
    is_density: bool = True
    means_in_shading: bool = False  # whether the fields carry the segments' means
    fixed: Mapping[str, Any] = field(default_factory=dict)  # options that take one value only
    idle: tuple[str, ...] = ("blur",)  # options without effect
    sample: SampleBudget = USUAL_BUDGET

    @property
    def shading_over_levels(self) -> bool:
        return self.is_density and self.classifier.over_levels


_MIXTURE = Family(
    Mixture,
    StoredMixture,
    mixture_fitting.fit_mixture,
    stages=(simple_changes, few_components, many_components),
    refine=mixture_fitting.refine,
)
FAMILIES: dict[Distribution, Family] = {
    "gaussian": _MIXTURE,
    "student": _MIXTURE,
    "histogram": Family(
        histogram.Histograms,
        histogram.StoredHistograms,
        histogram.fit_histograms,
        stages=(histogram.blurs,),
        idle=("components", "shrinkage", "ridge", "slack", "refinements"),
    ),
    "zero-mean": replace(_MIXTURE, stages=(simple_changes,), refine=None, means_in_shading=True),
    "committee": Family(
        committee.Committee,
        committee.StoredCommittee,
        committee.fit_committee,
        start=committee.start,
        is_density=False,
        fixed={
            "em_rounds": 0,
            "unlabelled_weight": 0.0,
            "fit_on": "sample",
            "slack": 0.0,
            "refinements": 0,
        },
        # Context varies slowly over a scene, so its examples must come from many places.
        sample=SampleBudget(
            40_000_000, 96, spread=True, example_factor=2, example_bands=100, validation_bands=48
        ),
    ),
}
_STORED_FORMS = {family.classifier: family.stored for family in FAMILIES.values()}
StoredClassifier: Any = Union[*_STORED_FORMS.values()]


def family_of(chosen: Options | Hyperparameters) -> Family:
    return FAMILIES[chosen.distribution or "gaussian"]


def refinement_steps(chosen: Hyperparameters, options: Options, after_em: bool) -> int:
    """By default only mixtures of several components, and never what EM learned from the scene."""
    if family_of(chosen).refine is None:
        return 0
    if options.refinements is not None:
        return options.refinements
    return 4 if chosen.components > 1 and not after_em else 0


def stored_form(q: Classifier) -> StoredClassifier:
    """The struct that a model's file holds. Its `load` gives the classifier back."""
    return msgspec.convert(q, _STORED_FORMS[type(q)], from_attributes=True)


def options_for_family(options: Options, labelled: bool) -> Options:
    """The options with those that the family fixes. Others are refused, or named if idle."""
    family = family_of(options)
    named = option("distribution", options.distribution or "auto")
    for name in family.idle:
        if getattr(options, name) is not None:
            log.warning("%s has no effect with %s", option(name), named)
    if not (labelled or family.is_density):
        raise InputError(None, f"{named} learns from labels", "give `labels`")
    problem = f"does not apply to a {options.distribution}"
    if options.shading == "segment" and not family.is_density:
        raise InputError(option("shading", "segment"), problem, "use `shading='shared'`")
    for name, value in family.fixed.items():
        if (given := getattr(options, name)) not in (None, value):
            remedy = "leave it out, or use `distribution='student'`"
            raise InputError(option(name, given), problem, remedy)
    return msgspec.structs.replace(options, **family.fixed)
