"""Learning without labels: cluster a sample, then run EM under the spatial prior."""

import numpy as np

from rasterseg.classifiers.candidates import Hyperparameters
from rasterseg.classifiers.families import fit_classifier
from rasterseg.classifiers.mixture_fitting import cluster
from rasterseg.classifiers.pixels import Examples
from rasterseg.learning.em import State
from rasterseg.learning.inputs import FitInputs, final_rounds
from rasterseg.learning.shading_settings import OWN_ROUNDS, shading_choices, shading_for
from rasterseg.learning.shading_start import (
    first_fields,
    likelier_start,
    mean_log_likelihood,
    settle,
    with_means_in_fields,
)
from rasterseg.model.inference import Inference, infer
from rasterseg.model.model import Model, Report
from rasterseg.model.statistics import StatisticsRequest
from rasterseg.options import Options
from rasterseg.raster.window import Window
from rasterseg.sampling.mosaic import SampleMosaic, build_mosaic
from rasterseg.shading.lattice import Lattice
from rasterseg.tuning.search import simplest_family
from rasterseg.tuning.smoothing import estimate_without_labels
from rasterseg.tuning.validation import examples_on

_ROUNDS, _ROUNDS_AFTER_SETTLING = 6, 2
_CLUSTERED, _EXAMPLES = 12_000, 100_000


def learn_without_labels(inputs: FitInputs) -> State:
    """Classes come out in order of brightness."""
    options, (model, lattices) = inputs.options, (inputs.untrained, inputs.unshaded.lattices)
    mode = options.shading if options.shading in ("shared", "segment") else "none"
    if mode == "none":
        mosaic = build_mosaic(model, lattices, inputs.sample.areas)
        model = _first_q(model, mosaic, inputs, apart=False)
    else:
        start = _shaded_start(inputs, per_segment=mode == "segment")
        adapt = options.shading_sigma is None
        state = settle(start, inputs.whole, StatisticsRequest(shading=True), adapt_sigma=adapt)
        if options.distribution == "zero-mean":
            state = with_means_in_fields(state)
        model, lattices = state.model, state.lattices
        mosaic = build_mosaic(model, lattices, inputs.sample.areas)

    family = simplest_family(options)
    model = model.replace(
        inference=estimate_without_labels(model, mosaic, options, inputs.pairwise)
    )
    if family != simplest_family(Options()):
        value_steps = inputs.value_steps * (mode == "none")
        model = model.replace(
            q=fit_classifier(family, _mapped_examples(model, mosaic), value_steps, inputs.seed)
        )
    rounds = options.em_rounds
    if rounds is None:
        rounds = _ROUNDS if mode == "none" else _ROUNDS_AFTER_SETTLING
        if model.shading is not None and not model.shading.settles_at_once:
            rounds = OWN_ROUNDS
    choices = {"distribution": family.distribution, "shading": mode, "em_rounds": rounds}
    report = Report(choices=choices | shading_choices(model.shading))  # type: ignore[arg-type]
    state = State(model.replace(report=report), lattices)
    return final_rounds(state, inputs.plots_for_q(mode != "none"), rounds, 1.0)


def _shaded_start(inputs: FitInputs, per_segment: bool) -> State:
    model = inputs.untrained.replace(
        shading=shading_for(inputs.untrained, inputs.options, per_segment)
    )
    lattices, apart = first_fields(model, inputs.whole, seed=inputs.seed)

    def fit(start: list[Lattice | None]) -> tuple[Model, float]:
        mosaic = build_mosaic(model, start, inputs.sample.areas)
        fitted = _first_q(model, mosaic, inputs, apart)
        return fitted, mean_log_likelihood(fitted, mosaic)

    return likelier_start(lattices, apart, fit)


def _first_q(model: Model, mosaic: SampleMosaic, inputs: FitInputs, apart: bool) -> Model:
    """Group pixels by the nearest field if the fields lie `apart`, and else by their colour."""
    rng, index = np.random.default_rng(inputs.seed), np.flatnonzero(mosaic.observed)
    index = rng.choice(index, min(len(index), _CLUSTERED), replace=False)
    if apart:
        misses = [np.nansum(_typical(mosaic, s, index) ** 2, 0) for s in range(model.segments)]
        groups = np.argmin(misses, 0)
    else:
        groups = cluster(_typical(mosaic, 0, index), model.segments, inputs.seed)
    members = [index[groups == s] if (groups == s).any() else index for s in range(model.segments)]
    family = Hyperparameters(shrinkage=0.02)
    return model.replace(
        q=fit_classifier(family, examples_on(mosaic, members), inputs.value_steps, inputs.seed)
    )


def _typical(mosaic: SampleMosaic, segment: int, index: np.ndarray) -> np.ndarray:
    """Medians of 3 x 3 pixels, in which classes that noise would merge stand apart.

    A mean would make the boundaries a class of their own.
    """
    pixels, width = mosaic.pixels_of(segment), mosaic.observed.shape[1]
    offsets = (width * np.arange(-1, 2)[:, None] + np.arange(-1, 2)).ravel()
    around = pixels.take(index + offsets[:, None], axis=1, mode="clip")
    return np.sort(np.where(np.isnan(around), pixels[:, None, index], around), axis=1)[:, 4]


def _mapped_examples(model: Model, mosaic: SampleMosaic) -> list[Examples]:
    """The sample's pixels, weighted by their marginals under the present q."""
    marginals = mosaic.log_likelihood(model)
    infer(marginals, model.bias, Inference(iterations=4), Window.of(marginals.shape))
    index = np.flatnonzero(mosaic.observed)
    index = index[:: 1 + len(index) // _EXAMPLES]
    examples = []
    for segment, weights in enumerate(marginals.reshape(len(marginals), -1)[:, index]):
        likely = weights >= min(0.01, weights.max())
        pixels = mosaic.pixels_of(segment)[:, index[likely]]
        examples.append(Examples.of(pixels, weights[likely]))
    return examples
