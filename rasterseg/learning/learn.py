"""The order of learning, with labels or without, and the passes over a scene that it needs."""

import logging
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from rasterseg.chunked.plan import PlannedPass
from rasterseg.classifiers.candidates import THRESHOLDS, Hyperparameters
from rasterseg.classifiers.families import family_of, refinement_steps
from rasterseg.classifiers.mixture import VARIANCE_FLOOR
from rasterseg.classifiers.pixels import Examples
from rasterseg.learning.em import EM_TITLE, State, TrainingArea, em_rounds
from rasterseg.learning.inputs import ONE_GAUSSIAN, FitInputs, weight_for_share
from rasterseg.learning.shading import settings, start
from rasterseg.mapping.fingerprint import FINGERPRINT_TITLE
from rasterseg.model.inference import Inference
from rasterseg.model.model import Model, Report
from rasterseg.model.statistics import StatisticsRequest
from rasterseg.options import Options, ShadingMode
from rasterseg.raster.window import Window
from rasterseg.sampling.sample import Piece, build_mosaic, usable_counts
from rasterseg.tuning.search import Tuned, Tuner
from rasterseg.tuning.smoothing import estimate_without_labels
from rasterseg.tuning.validation import Validation, flat_marginals

log = logging.getLogger(__name__)

# With `fit_on="all"` every pixel counts, however little the held-out labels favour that.
_LEAST_SHARE = 0.05
_MAPPED_EXAMPLES = 100_000


def learn(inputs: FitInputs) -> State:
    """Find the shading if there is any, fit a first q to the sample, and improve both by EM."""
    options = inputs.options
    tuned = None
    state = State(inputs.untrained, [None] * len(inputs.scenes))
    mode = _shading_mode(options, inputs.labelled)
    if mode == "auto":
        tuned = _tune(inputs, state)
        mode = "shared" if _shading_helps(inputs, tuned) else "none"
    shaded = mode != "none"
    if shaded:
        state = start.find_shading(inputs, per_segment=mode == "segment")
        tuned = None

    areas = inputs.whole if _visits_all(options, shaded) else inputs.sampled
    if inputs.labelled:
        tuned = tuned or _tune(inputs, state)
        best, _, pixel_power, validation = tuned
        model = inputs.fitted(state.model, best.hyperparameters, validation.training())
        bias = validation.bias(best.prior_weight)
        model = model.replace(bias=bias, inference=best.inference, pixel_power=pixel_power)
        weight = options.unlabelled_weight
        if weight is None:
            least = _LEAST_SHARE if options.fit_on == "all" else 0.0
            weight = weight_for_share(max(best.unlabelled_share, least), areas)
        hidden = weight > 0 or validation.has_ambiguous_labels
    else:
        model = _clustered(inputs, state)
        weight = 1.0
        hidden = True

    rounds = _rounds(options, inputs.labelled, shaded, hidden)
    request = StatisticsRequest(shading=shaded, unlabelled_weight=weight)
    state = em_rounds(State(model, state.lattices), areas, request, rounds, damped=True)

    model = state.model
    if tuned:
        model = _finish(inputs, model, tuned, weight, after_em=rounds > 0)
    choices = {"distribution": options.distribution or "gaussian"} | model.report.choices
    choices |= {"shading": mode, "em_rounds": rounds} | settings.reported(model.shading)
    report = msgspec.structs.replace(model.report, choices=choices)
    return State(model.replace(report=report), state.lattices, tuned.score.missed if tuned else ())


def plan_learning(options: Options, labelled: bool) -> list[PlannedPass]:
    """The passes of `learn` over each scene. One that the sample holds whole is not read again."""
    if not family_of(options).is_density:
        options = settings.corrector_options(options)
    mode = _shading_mode(options, labelled)
    outcomes = [False, True] if mode == "auto" else [mode != "none"]
    rounds = [
        _rounds(options, labelled, shaded, hidden) if _visits_all(options, shaded) else 0
        for shaded in outcomes
        for hidden in (False, True)
    ]
    passes = [] if mode == "none" else start.plan_start(optional=mode == "auto")
    if max(rounds):
        passes.append(PlannedPass(EM_TITLE, min(rounds), max(rounds)))
    if mode != "none":
        passes.append(PlannedPass(FINGERPRINT_TITLE, int(mode != "auto"), 1))
    return passes


def _shading_mode(options: Options, labelled: bool) -> ShadingMode:
    """It stays "auto" only if labels can judge the shading, and the linear solver can find it."""
    if options.shading not in (None, "auto"):
        return options.shading
    return "auto" if labelled and not family_of(options).shading_over_levels else "none"


def _visits_all(options: Options, shaded: bool) -> bool:
    """Whether EM reads whole scenes. Shading is a field over the scene, so with it EM must."""
    return shaded or options.fit_on == "all"


def _rounds(options: Options, labelled: bool, shaded: bool, hidden: bool) -> int:
    """Rounds of EM. `hidden` says whether q learns from any pixel whose segment is unknown."""
    if options.em_rounds is not None:
        return options.em_rounds
    if shaded and not settings.starts_with_final_solver(options):
        return settings.FINAL_SOLVER_ROUNDS
    if not labelled:
        return 2 if shaded else 6  # The shading's start has already run EM.
    if hidden:
        return 5
    return 1 if shaded else 0


def _tune(inputs: FitInputs, state: State) -> Tuned:
    """Choose the settings on the labelled patches, with the state's shading subtracted."""
    model = state.model
    options = inputs.options
    mosaic = build_mosaic(model, state.lattices, inputs.sample.patches)
    budget = family_of(options).sample
    validation = Validation(model, mosaic, inputs.frequencies, inputs.seed, budget)
    return Tuner(validation, inputs.value_steps(model), options).tune(inputs.pairwise)


def _clustered(inputs: FitInputs, state: State) -> Model:
    """Without labels: choose the smoothing, and give q the user's form."""
    model = state.model
    chosen = Hyperparameters.simplest(inputs.options)
    mosaic = build_mosaic(model, state.lattices, inputs.sample.areas)
    if model.shading is None:  # Otherwise the shading's start has fitted one.
        model = inputs.first_q(model, mosaic)
    inference = estimate_without_labels(model, mosaic, inputs.options, inputs.pairwise)
    model = model.replace(inference=inference)
    if chosen == ONE_GAUSSIAN:
        return model
    # The examples are the sample's pixels, weighted by their marginals under the present q.
    marginals = flat_marginals(mosaic.log_likelihood(model), model.bias, Inference(iterations=4))
    index = np.flatnonzero(mosaic.observed)
    index = index[:: 1 + len(index) // _MAPPED_EXAMPLES]
    examples = []
    for segment, weights in enumerate(marginals[:, index]):
        likely = weights >= min(0.01, weights.max())
        examples.append(Examples(mosaic.pixels_of(segment)[:, index[likely]], weights[likely]))
    return inputs.fitted(model, chosen, examples)


def _finish(inputs: FitInputs, model: Model, tuned: Tuned, weight: float, after_em: bool) -> Model:
    """Refine q, and report what was chosen. `weight` is that of an unlabelled pixel in EM."""
    chosen = tuned.settings.hyperparameters
    family = family_of(chosen)
    steps = refinement_steps(chosen, inputs.options, after_em)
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
    return model.replace(report=Report(choices=choices, held_out_accuracy=accuracy))


def _shading_helps(inputs: FitInputs, tuned: Tuned) -> bool:
    """Whether shading, found on the sample's areas without their labels, gains clearly.

    It costs several passes over the scene, so a small gain does not justify it.
    """
    plain = tuned.score
    tiles = [piece.tile for piece in inputs.sample.areas]
    bands = inputs.untrained.image_bands
    seen = sum(usable_counts(tile, bands) for tile in tiles if tile.codes is not None)
    if not (plain.error > THRESHOLDS.shading_accuracy and np.all(seen)):
        return False
    # Each area is a little scene with a coarse lattice of its own.
    pieces = [Piece(i, replace(t, window=Window.of(t.block.shape))) for i, t in enumerate(tiles)]
    areas = [TrainingArea(tile.without_labels(), scene) for scene, tile in pieces]
    state = start.first_state(inputs, areas, pieces, per_segment=False)
    state = start.follow_trends(state, areas, start.SHADING_ONLY, rounds=3)
    mosaic = build_mosaic(state.model, state.lattices, pieces)
    validation = Validation(state.model, mosaic, inputs.frequencies, inputs.seed)
    cheapest = replace(tuned.settings, hyperparameters=ONE_GAUSSIAN)
    shaded = Tuner(validation, inputs.value_steps(state.model), Options()).trial(cheapest).score
    log.debug("held-out error %.3f, and %.3f with shading", plain.error, shaded.error)
    # The two scores are of different pixels, so their variances add up.
    deviation = np.sqrt((shaded.by_block**2).sum() + (plain.by_block**2).sum())
    return plain.error - shaded.error > max(
        THRESHOLDS.shading_accuracy,
        THRESHOLDS.shading_share * plain.error,
        THRESHOLDS.shading_deviations * deviation,
    )
