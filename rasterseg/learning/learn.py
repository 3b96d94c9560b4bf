"""The order of learning, with labels or without, and the passes over a scene that it needs."""

import msgspec

from rasterseg.chunked.plan import PlannedPass
from rasterseg.classifiers.families import family_of
from rasterseg.learning import supervised, unsupervised
from rasterseg.learning.em import EM_TITLE, State, em_rounds
from rasterseg.learning.inputs import FitInputs, weight_for_share
from rasterseg.learning.shading import settings, start
from rasterseg.model.model import Report
from rasterseg.model.statistics import StatisticsRequest
from rasterseg.options import Options, ShadingMode


def learn(inputs: FitInputs) -> State:
    """Find the shading if there is any, fit a first q to the sample, and improve both by EM."""
    options, state, tuned = inputs.options, inputs.unshaded, None
    mode = _shading_mode(options, inputs.labelled)
    if mode == "auto":
        tuned = supervised.tune(inputs, state)
        mode = "shared" if supervised.shading_helps(inputs, tuned) else "none"
    shaded = mode != "none"
    if shaded:
        state, tuned = _find_shading(inputs, per_segment=mode == "segment"), None

    areas = inputs.whole if _visits_all(options, shaded) else inputs.sampled
    if inputs.labelled:
        tuned = tuned or supervised.tune(inputs, state)
        model = supervised.first_model(inputs, state.model, tuned)
        weight = supervised.unlabelled_weight(options, tuned, areas)
        hidden = weight > 0 or tuned.validation.has_ambiguous_labels
    else:
        model, weight, hidden = unsupervised.first_model(inputs, state), 1.0, True

    rounds = _rounds(options, inputs.labelled, shaded, hidden)
    request = StatisticsRequest(shading=shaded, unlabelled_weight=weight)
    state = em_rounds(State(model, state.lattices), areas, request, rounds, damped=True)

    model, report = (
        state.model,
        Report(choices={"distribution": options.distribution or "gaussian"}),
    )
    if tuned:
        model, report = supervised.finish(inputs, model, tuned, weight, after_em=rounds > 0)
    choices = report.choices | {"shading": mode, "em_rounds": rounds}
    report = msgspec.structs.replace(report, choices=choices | settings.reported(model.shading))
    return State(model.replace(report=report), state.lattices)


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


def _find_shading(inputs: FitInputs, per_segment: bool) -> State:
    if inputs.labelled:
        pieces, fit = inputs.sample.patches, supervised.first_q
        weight = weight_for_share(1.0, inputs.whole)
    else:
        pieces, fit, weight = inputs.sample.areas, unsupervised.first_q, 1.0
    state = start.first_state(inputs, inputs.whole, pieces, per_segment, fit)
    request = StatisticsRequest(shading=True, unlabelled_weight=weight)
    state = start.settle(state, inputs.whole, request, inputs.options.shading_sigma is None)
    if per_segment and family_of(inputs.options).means_in_shading:
        return start.with_means_in_fields(state)
    return state
