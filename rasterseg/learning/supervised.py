"""The steps of learning that use labels. learn.py has their order."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rasterseg.classifiers.candidates import THRESHOLDS, Hyperparameters
from rasterseg.classifiers.families import family_of, refinement_steps
from rasterseg.classifiers.mixture import VARIANCE_FLOOR
from rasterseg.learning.em import State, TrainingArea
from rasterseg.learning.inputs import FitInputs, weight_for_share
from rasterseg.learning.shading.start import first_state, follow_trends
from rasterseg.model.model import Model, Report
from rasterseg.model.statistics import StatisticsRequest
from rasterseg.options import Options
from rasterseg.raster.window import Window
from rasterseg.sampling.sample import Piece, SampleMosaic, build_mosaic, usable_counts
from rasterseg.tuning.search import Tuned, Tuner
from rasterseg.tuning.validation import choose_examples, examples_on, prepare

log = logging.getLogger(__name__)

# With `fit_on="all"` every pixel counts, however little the held-out labels favour that.
_LEAST_SHARE = 0.05


def tune(inputs: FitInputs, state: State) -> Tuned:
    """Choose the settings on the labelled patches, with the state's shading subtracted."""
    model, options = state.model, inputs.options
    mosaic = build_mosaic(model, state.lattices, inputs.sample.patches)
    validation = prepare(model, mosaic, inputs.frequencies, inputs.seed, family_of(options).sample)
    return Tuner(validation, inputs.value_steps(model), options, inputs.pairwise).tune()


def first_q(inputs: FitInputs, model: Model, mosaic: SampleMosaic, apart: bool) -> Model:
    """For the shading's start, one Gaussian per segment: a mixture would absorb the shading."""
    examples = examples_on(mosaic, choose_examples(model, mosaic, inputs.seed))
    return inputs.fitted(model, Hyperparameters(shrinkage=0.5), examples)


def first_model(inputs: FitInputs, model: Model, tuned: Tuned) -> Model:
    """The tuned model, fitted to the examples of every fold."""
    settings, validation = tuned.settings, tuned.validation
    return inputs.fitted(model, settings.hyperparameters, validation.training()).replace(
        bias=validation.bias(settings.prior_weight),
        inference=settings.inference,
        pixel_power=tuned.pixel_power,
    )


def unlabelled_weight(options: Options, tuned: Tuned, areas: Sequence[TrainingArea]) -> float:
    if options.unlabelled_weight is not None:
        return options.unlabelled_weight
    least = _LEAST_SHARE if options.fit_on == "all" else 0.0
    return weight_for_share(max(tuned.settings.unlabelled_share, least), areas)


def finish(
    inputs: FitInputs, model: Model, tuned: Tuned, weight: float, after_em: bool
) -> tuple[Model, Report]:
    """Refine q, and report what was chosen. `weight` is that of an unlabelled pixel in EM."""
    chosen = tuned.settings.hyperparameters
    family, steps = family_of(chosen), refinement_steps(chosen, inputs.options, after_em)
    if family.refine and steps:
        examples = tuned.validation.training()
        q = family.refine(model.q, chosen, examples, model.bias, steps, inputs.seed)
        model = model.replace(q=q)
    choices: dict[str, Any] = {
        "distribution": chosen.distribution,
        "components": chosen.components,
        "shrinkage": chosen.shrinkage,
        "refinements": steps,
        "ridge": None if chosen.ridge == VARIANCE_FLOOR else chosen.ridge,
        "slack": max(chosen.slack, default=None),
        "blur": chosen.blur,
        "prior_weight": tuned.settings.prior_weight,
        "unlabelled_weight": weight,
    }
    choices = {name: v for name, v in choices.items() if v is not None and name not in family.idle}
    accuracy = None if np.isnan(tuned.score.error) else round(1 - tuned.score.error, 4)
    return model, Report(choices=choices, held_out_accuracy=accuracy)


def shading_helps(inputs: FitInputs, tuned: Tuned) -> bool:
    """Whether shading, found on the sample's areas without their labels, gains clearly.

    It costs several passes over the scene, so a small gain does not justify it.
    """
    plain, tiles = tuned.score, [piece.tile for piece in inputs.sample.areas]
    bands = inputs.untrained.image_bands
    seen = sum(usable_counts(tile, bands) for tile in tiles if tile.codes is not None)
    if not (plain.error > THRESHOLDS.shading_accuracy and np.all(seen)):
        return False
    # Each area is a little scene with a coarse lattice of its own.
    pieces = [Piece(i, replace(t, window=Window.of(t.block.shape))) for i, t in enumerate(tiles)]
    areas = [TrainingArea(tile.without_labels(), scene) for scene, tile in pieces]
    state = first_state(inputs, areas, pieces, per_segment=False, fit=first_q)
    state = follow_trends(state, areas, StatisticsRequest(q=False, shading=True), rounds=3)
    mosaic = build_mosaic(state.model, state.lattices, pieces)
    validation = prepare(state.model, mosaic, inputs.frequencies, inputs.seed)
    cheapest = replace(tuned.settings, hyperparameters=Hyperparameters.simplest(Options()))
    shaded = Tuner(validation, inputs.value_steps(state.model), Options()).trial(cheapest).score
    log.debug("held-out error %.3f, and %.3f with shading", plain.error, shaded.error)
    # The two scores are of different pixels, so their variances add up.
    deviation = np.sqrt((shaded.by_block**2).sum() + (plain.by_block**2).sum())
    return plain.error - shaded.error > max(
        THRESHOLDS.shading_accuracy,
        THRESHOLDS.shading_share * plain.error,
        THRESHOLDS.shading_deviations * deviation,
    )
