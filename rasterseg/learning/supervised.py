"""Learning with labels: tune on the sample, find the shading if there is one, then run EM."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rasterseg.classifiers.candidates import Hyperparameters
from rasterseg.classifiers.families import fit_classifier
from rasterseg.classifiers.mixture import VARIANCE_FLOOR
from rasterseg.classifiers.mixture_fitting import refine
from rasterseg.learning.em import State, TrainingArea
from rasterseg.learning.inputs import FitInputs, final_rounds, weight_for_share
from rasterseg.learning.shading_settings import OWN_ROUNDS, shading_choices, shading_for
from rasterseg.learning.shading_start import (
    first_fields,
    follow_trends,
    likelier_start,
    mean_log_likelihood,
    settle,
    with_means_in_fields,
)
from rasterseg.model.model import Model, Report
from rasterseg.model.statistics import StatisticsRequest
from rasterseg.options import Options
from rasterseg.raster.window import Window
from rasterseg.sampling.mosaic import build_mosaic
from rasterseg.sampling.sample import Piece, usable_counts
from rasterseg.shading.lattice import Lattice
from rasterseg.tuning.search import Tuned, Tuner, refinement_steps, segment_bias
from rasterseg.tuning.validation import Validation, choose_examples, examples_on, prepare

log = logging.getLogger(__name__)

_ROUNDS, _ROUNDS_AFTER_SETTLING = 5, 1
# With --fit-on all every pixel counts, however little the held-out labels favour that.
_LEAST_SHARE = 0.05
_WORTH_SHADING = 0.03  # the least gain in held-out accuracy


def learn_with_labels(inputs: FitInputs, frequencies: np.ndarray) -> State:
    """`frequencies` are the labelled pixels per class, over the whole of the scenes."""
    options = inputs.options
    mode, state = options.shading or "auto", inputs.unshaded
    if mode in ("auto", "none"):
        validation, tuned = _tune(inputs, state, frequencies)
        if mode == "auto":
            helps = options.distribution != "histogram" and _shading_helps(
                inputs, tuned, frequencies
            )
            mode = "shared" if helps else "none"
    if mode != "none":
        state = _find_shading(inputs, mode == "segment")
        if options.distribution == "zero-mean":
            state = with_means_in_fields(state)
        validation, tuned = _tune(inputs, state, frequencies)

    model = state.model.replace(
        q=fit_classifier(
            tuned.family, validation.training(), inputs.value_steps * (mode == "none"), inputs.seed
        ),
        bias=segment_bias(validation, frequencies, tuned.prior_weight),
        inference=tuned.inference,
        pixel_power=tuned.pixel_power,
    )
    plots = inputs.plots_for_q(mode != "none")
    share = max(tuned.unlabelled_share, _LEAST_SHARE * (options.fit_on == "all"))
    weight = options.unlabelled_weight
    weight = weight_for_share(share, plots) if weight is None else weight
    # Otherwise the labels say which segment each pixel has, and the examples have taught all.
    hidden = model.segments > len(model.classes) or validation.mosaic.codes.max() > len(
        model.classes
    )
    rounds = options.em_rounds
    if rounds is None:
        rounds = _ROUNDS if weight or hidden else _ROUNDS_AFTER_SETTLING * (mode != "none")
        if model.shading is not None and not model.shading.settles_at_once:
            rounds = OWN_ROUNDS
    state = final_rounds(State(model, state.lattices), plots, rounds, weight)

    family = tuned.family
    if steps := refinement_steps(family, options, rounds > 0):
        q = refine(state.model.q, family, validation.training(), model.bias, steps, inputs.seed)
        state = State(state.model.replace(q=q), state.lattices)
    choices: dict[str, str | int | float] = {"distribution": family.distribution}
    if family.distribution != "histogram":
        choices |= {
            "components": family.components,
            "shrinkage": family.shrinkage,
            "refinements": steps,
        }
        choices |= {"ridge": family.ridge} if family.ridge != VARIANCE_FLOOR else {}
        choices |= {"slack": float(max(family.slack))} if family.slack else {}
    else:
        choices |= {"blur": family.blur}
    choices |= {"prior_weight": tuned.prior_weight, "unlabelled_weight": weight}
    choices |= {"shading": mode, "em_rounds": rounds} | shading_choices(model.shading)
    accuracy = None if np.isnan(tuned.score.error) else round(1 - tuned.score.error, 4)
    report = Report(choices=choices, held_out_accuracy=accuracy)
    return State(state.model.replace(report=report), state.lattices)


def _tune(inputs: FitInputs, state: State, frequencies: np.ndarray) -> tuple[Validation, Tuned]:
    mosaic = build_mosaic(state.model, state.lattices, inputs.sample.patches)
    validation = prepare(state.model, mosaic, frequencies, inputs.seed, inputs.options.is_committee)
    value_steps = inputs.value_steps * (state.model.shading is None)
    return validation, Tuner(
        validation, frequencies, value_steps, inputs.options, inputs.pairwise
    ).tune()


def _shaded_start(
    inputs: FitInputs, plots: Sequence[TrainingArea], patches: Sequence[Piece], per_segment: bool
) -> State:
    """First fields, and one Gaussian per segment: a mixture would absorb them."""
    model = inputs.untrained.replace(
        shading=shading_for(inputs.untrained, inputs.options, per_segment)
    )
    lattices, apart = first_fields(model, plots, patches, inputs.seed)

    def fit(start: list[Lattice | None]) -> tuple[Model, float]:
        mosaic = build_mosaic(model, start, patches)
        examples = examples_on(mosaic, choose_examples(model, mosaic, inputs.seed))
        fitted = model.replace(
            q=fit_classifier(
                Hyperparameters(shrinkage=0.5), examples, inputs.value_steps, inputs.seed
            )
        )
        return fitted, mean_log_likelihood(fitted, mosaic)

    return likelier_start(lattices, apart, fit)


def _find_shading(inputs: FitInputs, per_segment: bool) -> State:
    start = _shaded_start(inputs, inputs.whole, inputs.sample.patches, per_segment)
    wanted = StatisticsRequest(shading=True, unlabelled_weight=weight_for_share(1.0, inputs.whole))
    return settle(start, inputs.whole, wanted, adapt_sigma=inputs.options.shading_sigma is None)


def _shading_helps(inputs: FitInputs, tuned: Tuned, frequencies: np.ndarray) -> bool:
    """Whether shading, found on the sample's areas without their labels, gains clearly.

    It costs several passes over the scene, so a small gain does not justify it.
    """
    areas = [piece.tile for piece in inputs.sample.areas]
    seen = sum(usable_counts(tile, inputs.untrained.image_bands) for tile in areas)
    if not (tuned.score.error > _WORTH_SHADING and np.all(seen)):
        return False
    # Each area is a little scene with a coarse lattice of its own.
    pieces = [
        Piece(i, replace(tile, window=Window.of(tile.block.shape))) for i, tile in enumerate(areas)
    ]
    plots = [TrainingArea(tile.without_labels(), scene) for scene, tile in pieces]
    state = _shaded_start(inputs, plots, pieces, per_segment=False)
    state = follow_trends(state, plots, StatisticsRequest(q=False, shading=True), rounds=3)
    validation = prepare(
        state.model, build_mosaic(state.model, state.lattices, pieces), frequencies, inputs.seed
    )
    tuner = Tuner(validation, frequencies, inputs.value_steps, Options(), None)
    score = tuner.quick_score(tuned)
    log.debug("held-out error %.3f, and %.3f with shading", tuned.score.error, score.error)
    # The two scores are of different pixels, so their errors of chance add up.
    chance = np.sqrt((score.by_block**2).sum() + (tuned.score.by_block**2).sum())
    gain = tuned.score.error - score.error
    return gain > max(0.3 * tuned.score.error, _WORTH_SHADING, 2.5 * chance)
