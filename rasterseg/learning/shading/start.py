"""A start for the shading, from which EM avoids poor local optima.

The fields begin as the image itself, heavily smoothed. A few rounds then refit them with the
stiffest local-linear trend that follows the data, which is too stiff to absorb a misclassified
region. The paper's own estimates take over from there.
"""

from collections.abc import Callable, Sequence

import numpy as np
from msgspec.structs import replace

from rasterseg.chunked.plan import PlannedPass
from rasterseg.classifiers.mixture import Mixture
from rasterseg.learning.em import EM_TITLE, State, TrainingArea, em_round, em_rounds, expect_all
from rasterseg.learning.inputs import FitInputs
from rasterseg.learning.shading.segment_start import Thumbnail, best_surfaces
from rasterseg.learning.shading.settings import FINAL_SOLVER_ROUNDS, shading_for
from rasterseg.learning.shading.step import ShadingStep, channel_noise
from rasterseg.mapping.matching import MatchedScene
from rasterseg.model.inference import Inference
from rasterseg.model.model import Model
from rasterseg.model.statistics import StatisticsRequest, floating
from rasterseg.sampling.sample import Piece, SampleMosaic, build_mosaic, draw_sample
from rasterseg.shading.lattice import Lattice, Shading
from rasterseg.shading.trend import trend

# In pixels. The first scale averages over several regions; no trend is looser than the second.
_FIRST_SCALE, _LEAST_SCALE = 80.0, 16.0
_COARSE_NODES, _COARSEST_STEP, _THUMBNAIL_NODES = 64, 32, 64
# In units of the noise: how far a trend may typically miss, and a change too small to matter.
_MISFIT, _SETTLED = 0.1, 0.15
# The smooth prior averages over noise / σ pixels. That length is kept within these.
_SHORTEST, _LONGEST = 3.0, 24.0
# Light and quick: the shading needs only roughly right marginals.
_SETTLING = Inference(iterations=3, potts=3.0, power=0.4)
_MOST_ROUNDS = 10
_FLAT_START_MARGIN = 0.25  # nats per pixel and channel
_START, _TRENDS, _MAP = "shading: start", "shading: round", "shading: MAP"


def plan_start(optional: bool = False) -> list[PlannedPass]:
    """The passes of `first_state` and `settle`."""
    least, most = 0 if optional else 1, {_START: 1, _TRENDS: _MOST_ROUNDS, _MAP: 1}
    return [PlannedPass(title, least, count) for title, count in most.items()]


def plan_new_scene(shading: Shading) -> list[PlannedPass]:
    """The passes of `shading_of_new_scene`."""
    if shading.is_linear_map:
        return plan_start()
    return [*plan_start(), PlannedPass(EM_TITLE, FINAL_SOLVER_ROUNDS, FINAL_SOLVER_ROUNDS)]


def first_state(
    inputs: FitInputs,
    areas: Sequence[TrainingArea],
    pieces: Sequence[Piece],
    per_segment: bool,
    fit: Callable[[FitInputs, Model, SampleMosaic, bool], Model],
) -> State:
    """First fields for the areas, and the q that `fit` finds on the pieces under them."""
    shading = shading_for(inputs.untrained, inputs.options, per_segment)
    model = inputs.untrained.replace(shading=shading)
    lattices, apart = _first_fields(model, areas, pieces if inputs.labelled else (), inputs.seed)
    state = State(model, lattices)
    return _likelier_start(state, apart, pieces, lambda mosaic: fit(inputs, model, mosaic, apart))


def shading_of_new_scene(model: Model, scene: MatchedScene) -> Lattice | None:
    """Estimate another scene's shading, with q frozen."""
    assert model.shading is not None
    q: Mixture = model.q.as_gaussians()
    gaussian, areas = model.replace(q=q), [TrainingArea(scene, 0)]
    (lattice,), apart = _first_fields(gaussian, areas, (), model.inference.seed)
    assert lattice is not None
    # The first fields include the segments' means, which q already has.
    means = np.add.reduceat(q.weights[:, None] * q.means, q.first[:-1])
    if not apart:
        means = np.average(means, 0, np.exp(model.bias), keepdims=True)
    offsets = (means @ np.linalg.pinv(model.shading.basis).T)[:, :, None, None]
    state = State(gaussian, [Lattice(lattice.step, (lattice.values - offsets).astype("f4"))])
    pieces = draw_sample([scene.without_labels()], model.image_bands, 0).areas
    state = _likelier_start(state, apart, pieces, lambda _: gaussian)
    request = StatisticsRequest(q=False, shading=True)
    state = settle(state, areas, request, adapt_sigma=False)
    rounds = 0 if model.shading.is_linear_map else FINAL_SOLVER_ROUNDS
    return em_rounds(State(model, state.lattices), areas, request, rounds).lattices[0]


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
    request = StatisticsRequest(q=False, shading=True)
    sums = expect_all(State(one_segment, list(flat)), unlabelled, request, _START)
    lattices: list[Lattice | None] = []
    apart = False
    for scene, (lattice, part) in enumerate(zip(flat, sums, strict=True)):
        (values,), (weights,) = _targets(lattice, floating(part.lattice))
        scale = min(_FIRST_SCALE, max(areas[scene].pixels.window.shape) / 3) / lattice.step
        fields = np.repeat(trend(values, weights, scale)[None], len(model.fields), 0)
        # Without labels, nothing would tell which surface of one scene is which of another.
        if len(fields) > 1 and (labelled or len(areas) == 1):
            own = [piece for piece in labelled if piece.scene == scene]
            surfaces = _surfaces(model, lattice.step, values, weights, fields[0], own, seed)
            if surfaces is not None:
                fields, apart = surfaces, True
        lattices.append(Lattice(lattice.step, fields.astype(np.float32)))
    return lattices, apart


def _likelier_start(
    state: State, apart: bool, pieces: Sequence[Piece], fit: Callable[[SampleMosaic], Model]
) -> State:
    """Start from the smoothed image or from no shading, whichever makes the pieces more likely.

    Where regions are large and their contrast is above the shading's, the smoothed image is
    mostly classes, and a bad start. Fields that lie `apart` were already chosen by their fit.
    """

    def attempt(lattices: list[Lattice | None]) -> tuple[State, float]:
        if not pieces:  # A new scene may have no observed pixel.
            return State(state.model, lattices), 0.0
        mosaic = build_mosaic(state.model, lattices, pieces)
        model = fit(mosaic)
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
    state: State,
    areas: Sequence[TrainingArea],
    request: StatisticsRequest,
    rounds: int = _MOST_ROUNDS,
) -> State:
    """EM in which each field is refitted as a trend, until the fields stop moving."""
    given = state.model
    assert given.shading is not None
    quick = given.replace(inference=_SETTLING, shading=given.shading.for_start())
    state, scales = State(quick, state.lattices), [_FIRST_SCALE] * len(areas)
    well_known: dict[int, np.ndarray] = {}  # per scene, the nodes with enough pixels to judge by

    def refit(scene: int, terms: np.ndarray) -> ShadingStep:
        targets, weights = _targets(old[scene], terms)
        fields, scales[scene] = _stiffest(targets, weights, noise, scales[scene], old[scene].step)
        well_known[scene] = weights[:, None] > 0.2 * weights.mean()
        return ShadingStep(fields - old[scene].values, weights[:, None])

    for number in range(1, rounds + 1):
        old, noise = list(filter(None, state.lattices)), channel_noise(state.model)[:, None, None]
        state = em_round(state, areas, request, f"{_TRENDS} {number}", solve=refit)
        moved = (
            np.where(well_known[scene], abs(new.values - old[scene].values), 0)
            for scene, new in enumerate(filter(None, state.lattices))
        )
        if all((distance < _SETTLED * noise).all() for distance in moved):
            break
    return State(given.replace(q=state.model.q), state.lattices)


def settle(
    state: State, areas: Sequence[TrainingArea], request: StatisticsRequest, adapt_sigma: bool
) -> State:
    """From first fields to the MAP ones under the smooth prior, on the model's own lattice."""
    state = follow_trends(state, areas, request)
    model = _with_fitting_sigma(state) if adapt_sigma else state.model
    assert model.shading is not None
    lattices: list[Lattice | None] = []
    for coarse, area in zip(state.lattices, areas, strict=True):
        assert coarse is not None
        fine = model.shading.flat_lattice(area.pixels.window.shape, model.segments)
        values = _resampled(coarse.values, coarse.step / fine.step, fine.values.shape[2:])
        lattices.append(Lattice(fine.step, values.astype(np.float32)))
    quick = model.replace(inference=_SETTLING, shading=model.shading.for_start())
    state = em_round(State(quick, lattices), areas, request, _MAP, damped=True)
    return State(model.replace(q=state.model.q), state.lattices)


def with_means_in_fields(state: State) -> State:
    """The same model, in which each segment's own field carries the mean of its one Gaussian."""
    model = state.model
    assert model.shading is not None
    basis, means = model.shading.basis, model.q.means
    offsets = means @ np.linalg.pinv(basis).T
    shift = offsets[:, :, None, None].astype(np.float32)
    lattices = [old and Lattice(old.step, old.values + shift) for old in state.lattices]
    return State(model.replace(q=replace(model.q, means=means - offsets @ basis.T)), lattices)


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


def _surfaces(
    model: Model,
    step: int,
    values: np.ndarray,
    weights: np.ndarray,
    shared: np.ndarray,
    labelled: Sequence[Piece],
    seed: int,
) -> np.ndarray | None:
    factor = -(-max(weights.shape) // _THUMBNAIL_NODES)

    def pooled(array: np.ndarray) -> np.ndarray:
        for axis in (-2, -1):
            array = np.add.reduceat(array, np.arange(0, array.shape[axis], factor), axis)
        return array

    mass = pooled(weights)
    permitted = np.ones((model.segments, *mass.shape), bool)
    if labelled:
        labelled_as = np.zeros_like(permitted)
        for _, tile in labelled:
            assert tile.codes is not None and tile.permits is not None
            y, x = np.nonzero(tile.codes)
            nodes = (
                (y + tile.window.top) // (step * factor),
                (x + tile.window.left) // (step * factor),
            )
            for plane, k in zip(labelled_as, model.class_of_segment, strict=True):
                allows = tile.permits[tile.codes[y, x], k]
                plane[nodes[0][allows], nodes[1][allows]] = True
        permitted = labelled_as | ~labelled_as.any(0)
    values, shared = (pooled(weights * array) / (mass + 1e-12) for array in (values, shared))
    thumbnail = Thumbnail(values, mass / (mass.max() + 1e-12), permitted)
    fields = best_surfaces(thumbnail, shared, np.random.default_rng(seed))
    return None if fields is None else _resampled(fields, factor, weights.shape)


def _resampled(values: np.ndarray, factor: float, shape: tuple[int, ...]) -> np.ndarray:
    """The same fields on nodes `factor` times closer together."""
    for length in shape[::-1]:
        position = (np.arange(length) + 0.5) / factor - 0.5
        before = np.clip(position.astype(int), 0, max(values.shape[-1] - 2, 0))
        low, high = values[..., before], values.take(before + 1, -1, mode="clip")
        values = (low + (position - before) * (high - low)).swapaxes(-1, -2)
    return np.ascontiguousarray(values)


def _with_fitting_sigma(state: State) -> Model:
    """Loosen the prior where the fields are steep.

    At a border the estimate lags by its smoothing length times its slope: keep that to a third
    of the noise.
    """
    model, lattices = state.model, [lattice for lattice in state.lattices if lattice is not None]
    assert model.shading is not None
    squares = sum(
        (np.diff(lattice.values.astype(float), axis=axis) ** 2).sum((0, 2, 3)) / lattice.step**2
        for lattice in lattices
        for axis in (2, 3)
    )
    slope = np.sqrt(squares / sum(2 * lattice.values[:, 0].size for lattice in lattices))
    noise = channel_noise(model)
    length = np.clip(noise / (3 * slope + 1e-12), _SHORTEST, _LONGEST)
    return model.replace(shading=replace(model.shading, sigma=noise / length))
