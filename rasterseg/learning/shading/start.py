"""A start for the shading, from which EM avoids poor local optima.

The fields begin as the image itself, heavily smoothed. A few rounds then refit them with the
stiffest local-linear trend that follows the data, which is too stiff to absorb a misclassified
region. The paper's own estimates take over from there.
"""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from rasterseg.chunked.plan import PlannedPass
from rasterseg.classifiers.families import family_of
from rasterseg.classifiers.mixture import Mixture
from rasterseg.learning.em import EM_TITLE, State, TrainingArea, em_round, em_rounds, expect_all
from rasterseg.learning.inputs import FitInputs, weight_for_share
from rasterseg.learning.shading.segment_start import best_surfaces
from rasterseg.learning.shading.settings import FINAL_SOLVER_ROUNDS, shading_for
from rasterseg.learning.shading.step import ShadingStep, channel_noise
from rasterseg.mapping.fingerprint import FINGERPRINT_TITLE
from rasterseg.mapping.matching import MatchedScene
from rasterseg.model.inference import Inference
from rasterseg.model.model import Model
from rasterseg.model.statistics import StatisticsRequest, floating
from rasterseg.sampling.sample import Piece, SampleMosaic, build_mosaic, draw_sample
from rasterseg.shading.lattice import Lattice, Shading, resampled
from rasterseg.shading.trend import trend

# In pixels. The first scale averages over several regions; no trend is looser than the second.
_FIRST_SCALE, _LEAST_SCALE = 80.0, 16.0
_COARSE_NODES, _COARSEST_STEP = 64, 32
# In units of the noise: how far a trend may typically miss, and a change too small to matter.
_MISFIT, _SETTLED = 0.1, 0.15
# The smooth prior averages over noise / σ pixels. That length is kept within these.
_SHORTEST, _LONGEST = 3.0, 24.0
# Light and quick: the shading needs only roughly right marginals.
_SETTLING = Inference(iterations=3, potts=3.0, power=0.4)
_MOST_ROUNDS = 10
_FLAT_START_MARGIN, _AS_GOOD = 0.25, 0.02  # nats per pixel and channel
_START, _TRENDS, _MAP = "shading: start", "shading: round", "shading: MAP"
SHADING_ONLY = StatisticsRequest(q=False, shading=True)


def plan_start(optional: bool = False) -> list[PlannedPass]:
    """The passes of `find_shading`."""
    least = 0 if optional else 1
    most = {_START: 1, _TRENDS: _MOST_ROUNDS, _MAP: 1}
    return [PlannedPass(title, least, count) for title, count in most.items()]


def plan_new_scene(shading: Shading) -> list[PlannedPass]:
    """The passes that tell a scene from those known, and of `shading_of_new_scene`."""
    passes = [PlannedPass(FINGERPRINT_TITLE, 0, 1), *plan_start()]
    if shading.is_linear_map:
        return passes
    return [*passes, PlannedPass(EM_TITLE, FINAL_SOLVER_ROUNDS, FINAL_SOLVER_ROUNDS)]


def find_shading(inputs: FitInputs, per_segment: bool) -> State:
    """The smooth MAP shading of each scene, with one Gaussian per segment."""
    areas = inputs.whole
    pieces = inputs.sample.patches if inputs.labelled else inputs.sample.areas
    weight = weight_for_share(1.0, areas) if inputs.labelled else 1.0
    state = first_state(inputs, areas, pieces, per_segment)
    request = StatisticsRequest(shading=True, unlabelled_weight=weight)
    state = _settle(state, areas, request, inputs.options.shading_sigma is None)
    model, lattices = state.model, state.lattices
    if model.shading and per_segment and family_of(inputs.options).means_in_shading:
        offsets = model.q.means @ np.linalg.pinv(model.shading.basis).T
        shift = offsets[:, :, None, None].astype(np.float32)
        lattices = [old and Lattice(old.step, old.values + shift) for old in lattices]
        means = model.q.means - offsets @ model.shading.basis.T
        model = model.replace(q=replace(model.q, means=means))
    return State(model, lattices)


def first_state(
    inputs: FitInputs, areas: Sequence[TrainingArea], pieces: Sequence[Piece], per_segment: bool
) -> State:
    """First fields for the areas, and a first q from the pieces under them."""
    shading = shading_for(inputs.untrained, inputs.options, per_segment)
    model = inputs.untrained.replace(shading=shading)
    lattices, apart = _first_fields(model, areas, pieces if inputs.labelled else (), inputs.seed)
    return _likelier_start(State(model, lattices), apart, pieces, inputs)


def shading_of_new_scene(
    model: Model, scene: MatchedScene, earlier: Sequence[Lattice] = ()
) -> Lattice | None:
    """Estimate another scene's shading, with q frozen. One `earlier` that fits as well is kept."""
    assert model.shading is not None
    q: Mixture = model.q.as_gaussians()
    gaussian = model.replace(q=q)
    areas = [TrainingArea(scene, 0)]
    (lattice,), apart = _first_fields(gaussian, areas, (), model.inference.seed)
    assert lattice is not None
    # The first fields include the segments' means, which q already has.
    means = np.add.reduceat(q.weights[:, None] * q.means, q.first[:-1])
    if not apart:
        means = np.average(means, 0, np.exp(model.bias), keepdims=True)
    offsets = (means @ np.linalg.pinv(model.shading.basis).T)[:, :, None, None]
    state = State(gaussian, [Lattice(lattice.step, (lattice.values - offsets).astype("f4"))])
    pieces = draw_sample([scene.without_labels()], model.image_bands, 0).areas
    state = _likelier_start(state, apart, pieces)
    state = _settle(state, areas, SHADING_ONLY, adapt_sigma=False)
    rounds = 0 if model.shading.is_linear_map else FINAL_SOLVER_ROUNDS
    fresh = em_rounds(State(model, state.lattices), areas, SHADING_ONLY, rounds).lattices[0]
    assert fresh is not None
    earlier = [h for h in earlier if (h.step, h.values.shape) == (fresh.step, fresh.values.shape)]
    if not (earlier and pieces):
        return fresh

    def fit(lattice: Lattice) -> float:
        return _mean_log_likelihood(model, build_mosaic(model, [lattice], pieces))

    best = max(earlier, key=fit)
    return best if fit(best) > fit(fresh) - _AS_GOOD * fresh.values.shape[1] else fresh


def _first_fields(
    model: Model, areas: Sequence[TrainingArea], labelled: Sequence[Piece], seed: int
) -> tuple[list[Lattice | None], bool]:
    """Each scene's first lattice, and whether its fields differ. If so, they include the means."""
    assert model.shading is not None
    bands = len(model.bands)
    one_segment = model.replace(
        classes=model.classes[:1],
        first_segment=np.arange(2),
        bias=np.zeros(1),
        q=Mixture(np.arange(2), np.ones(1), np.zeros((1, bands)), np.eye(bands)[None]),
        inference=Inference("none"),
        shading=model.shading.for_start(),
    )
    flat = [_coarse_lattice(model, area.pixels.window.shape) for area in areas]
    unlabelled = [TrainingArea(area.pixels.without_labels(), area.scene) for area in areas]
    sums = expect_all(State(one_segment, list(flat)), unlabelled, SHADING_ONLY, _START)
    lattices: list[Lattice | None] = []
    apart = False
    for scene, (lattice, part) in enumerate(zip(flat, sums, strict=True)):
        (values,), (weights,) = _targets(lattice, floating(part.lattice))
        scale = min(_FIRST_SCALE, max(areas[scene].pixels.window.shape) / 3) / lattice.step
        fields = np.repeat(trend(values, weights, scale)[None], len(model.fields), 0)
        # Without labels, nothing would tell which surface of one scene is which of another.
        if len(fields) > 1 and (labelled or len(areas) == 1):
            own = [piece for piece in labelled if piece.scene == scene]
            surfaces = best_surfaces(model, lattice.step, values, weights, fields[0], own, seed)
            if surfaces is not None:
                fields, apart = surfaces, True
        lattices.append(Lattice(lattice.step, fields.astype(np.float32)))
    return lattices, apart


def _likelier_start(
    state: State, apart: bool, pieces: Sequence[Piece], inputs: FitInputs | None = None
) -> State:
    """Start from the smoothed image or from no shading, whichever makes the pieces more likely.

    Where regions are large and their contrast is above the shading's, the smoothed image is
    mostly classes, and a bad start. Fields that lie `apart` were already chosen by their fit.
    With `inputs`, q is fitted anew under each start.
    """

    def attempt(lattices: list[Lattice | None]) -> tuple[State, float]:
        if not pieces:  # A new scene may have no observed pixel.
            return State(state.model, lattices), 0.0
        mosaic = build_mosaic(state.model, lattices, pieces)
        model = inputs.first_q(state.model, mosaic, apart) if inputs else state.model
        return State(model, lattices), _mean_log_likelihood(model, mosaic)

    smoothed, smoothed_fit = attempt(state.lattices)
    if apart:
        return smoothed
    zeros = [old and Lattice(old.step, np.zeros_like(old.values)) for old in state.lattices]
    flat, flat_fit = attempt(zeros)
    # EM recovers from too little shading more surely than from too much.
    margin = _FLAT_START_MARGIN * max(old.values.shape[1] for old in state.lattices if old)
    return flat if flat_fit + margin > smoothed_fit else smoothed


def _mean_log_likelihood(model: Model, mosaic: SampleMosaic) -> float:
    """Of each observed pixel, under the best segment that its label permits."""
    values = mosaic.log_likelihood(model)
    known = mosaic.codes > 0 if mosaic.codes.any() else mosaic.observed
    permitted = mosaic.permits[mosaic.codes[known]].T[model.class_of_segment]
    best = np.where(permitted, values[:, known], -np.inf).max(0)
    return float(best.sum(dtype=float)) / max(known.sum(), 1)


def follow_trends(
    state: State, areas: Sequence[TrainingArea], request: StatisticsRequest, rounds: int
) -> State:
    """EM with the start's quick settings and a trend per field, until the fields stop moving."""
    assert state.model.shading is not None
    quick = state.model.replace(inference=_SETTLING, shading=state.model.shading.for_start())
    state = State(quick, state.lattices)
    scales = [_FIRST_SCALE] * len(areas)
    well_known: dict[int, np.ndarray] = {}  # per scene, the nodes with enough pixels to judge by

    def refit(scene: int, terms: np.ndarray) -> ShadingStep:
        targets, weights = _targets(old[scene], terms)
        fields, scales[scene] = _stiffest(targets, weights, noise, scales[scene], old[scene].step)
        well_known[scene] = weights[:, None] > 0.2 * weights.mean()
        return ShadingStep(fields - old[scene].values, weights[:, None])

    for number in range(1, rounds + 1):
        old = list(filter(None, state.lattices))
        noise = channel_noise(state.model)[:, None, None]
        state = em_round(state, areas, request, f"{_TRENDS} {number}", solve=refit)
        moved = (
            np.where(well_known[scene], abs(new.values - old[scene].values), 0)
            for scene, new in enumerate(filter(None, state.lattices))
        )
        if all((distance < _SETTLED * noise).all() for distance in moved):
            break
    return state


def _settle(
    state: State, areas: Sequence[TrainingArea], request: StatisticsRequest, adapt_sigma: bool
) -> State:
    """From first fields to the MAP ones under the smooth prior, on the model's own lattice."""
    model, shading = state.model, state.model.shading
    assert shading is not None
    state = follow_trends(state, areas, request, _MOST_ROUNDS)
    coarse = list(filter(None, state.lattices))
    if adapt_sigma:
        shading = replace(shading, sigma=_fitting_sigma(coarse, channel_noise(state.model)))
    lattices: list[Lattice | None] = []
    for old, area in zip(coarse, areas, strict=True):
        fine = shading.flat_lattice(area.pixels.window.shape, model.segments)
        values = resampled(old.values, old.step / fine.step, fine.values.shape[2:])
        lattices.append(Lattice(fine.step, values.astype(np.float32)))
    quick = state.model.replace(shading=shading.for_start())
    state = em_round(State(quick, lattices), areas, request, _MAP, damped=True)
    return State(model.replace(q=state.model.q, shading=shading), state.lattices)


def _coarse_lattice(model: Model, shape: tuple[int, int]) -> Lattice:
    """One flat field, on a lattice that fits the budget and is only as fine as a trend needs."""
    assert model.shading is not None
    default = replace(model.shading.for_start(), step=None).flat_lattice(shape, model.segments)
    step = min(_COARSEST_STEP, -(-max(shape) // _COARSE_NODES))
    step = max(step, default.step if default.step > _COARSEST_STEP else 1)
    nodes = (-(-length // step) for length in shape)
    return Lattice(step, np.zeros((1, len(model.shading.sigma), *nodes), np.float32))


def _targets(lattice: Lattice, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each node's own pixels would put it (field, channel, y, x), and their weight."""
    blocks = terms[..., 1:] + 1e-6 * np.eye(terms.shape[-2])
    shifts = np.linalg.solve(blocks, terms[..., :1])[..., 0]
    return lattice.values + np.moveaxis(shifts, -1, 1), np.einsum("fyxii->fyx", terms[..., 1:])


def _stiffest(
    targets: np.ndarray, weights: np.ndarray, noise: np.ndarray, scale: float, step: int
) -> tuple[np.ndarray, float]:
    """The trends at this scale, or the next one up or down, and the scale taken."""
    # Even the true field misses a node's mean by this much.
    allowed = np.hypot(_MISFIT, 0.8 / step)
    well_known = weights >= 0.5 * np.quantile(weights, 0.99)
    for candidate in (1.3 * scale, scale, max(scale / 1.5, _LEAST_SCALE)):
        pairs = zip(targets, weights, strict=True)
        fields = np.stack([trend(values, weight, candidate / step) for values, weight in pairs])
        misses = np.moveaxis(abs(targets - fields) / noise, 1, 0)[:, well_known]
        if np.median(misses) <= allowed:
            break
    return fields, candidate


def _fitting_sigma(lattices: Sequence[Lattice], noise: np.ndarray) -> np.ndarray:
    """Loosen the prior where the fields are steep.

    At a border the estimate lags by its smoothing length times its slope: keep that to a third
    of the noise.
    """
    squares = sum(
        (np.diff(lattice.values.astype(float), axis=axis) ** 2).sum((0, 2, 3)) / lattice.step**2
        for lattice in lattices
        for axis in (2, 3)
    )
    slope = np.sqrt(squares / sum(2 * lattice.values[:, 0].size for lattice in lattices))
    return noise / np.clip(noise / (3 * slope + 1e-12), _SHORTEST, _LONGEST)
