"""Finding the shading: a start for EM, and the rounds that settle it."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from rasterseg.learning.em import Plot, State, em_round
from rasterseg.model.inference import Inference
from rasterseg.model.mixture import Mixture
from rasterseg.model.record import Model
from rasterseg.model.shading import Lattice
from rasterseg.model.statistics import Wanted

# The prior smooths over noise / σ pixels. These are that length at the start and at the end.
_START_LENGTH, _LONGEST, _SHORTEST = 64.0, 24.0, 3.0
# A stiff field that loosens round by round is slow to take up a misjudged region.
_ANNEALING = (6.0, 4.0, 2.0, 1.0, 1.0, 1.0)
# Light and quick: the shading needs only roughly right marginals.
SETTLING = Inference(iterations=4, potts=4.0, power=0.7)


def smooth_fit(model: Model, plots: Sequence[Plot], mean: np.ndarray) -> list[Lattice | None]:
    """The start: each scene's image itself, heavily smoothed, less `mean`."""
    assert model.shading is not None
    shading, bands = model.shading, len(model.bands)
    flat = [shading.flat_lattice(plot.ground.window.shape, model.segments) for plot in plots]
    blind = model.replace(
        classes=model.classes[:1],
        first_segment=np.arange(2),
        bias=np.zeros(1),
        q=Mixture(np.arange(2), np.ones(1), mean[None], np.eye(bands)[None]),
        inference=Inference("none"),
        shading=replace(shading, sigma=1 / _START_LENGTH / np.sqrt((shading.basis**2).sum(0))),
    )
    start = State(blind, [Lattice(lattice.step, lattice.values[:1]) for lattice in flat])
    unlabelled = [Plot(plot.ground.without_labels(), plot.scene) for plot in plots]
    fitted = em_round(start, unlabelled, Wanted(q=False, shading=True), "shading: start").lattices
    return [Lattice(f.step, np.repeat(f.values, len(model.fields), 0)) for f in fitted if f]


def settle(
    state: State, plots: Sequence[Plot], wanted: Wanted, *, adapt_sigma: bool, rounds: int = 6
) -> State:
    """EM from a start, under a prior that loosens."""
    inference = state.model.inference
    state = State(state.model.replace(inference=SETTLING), state.lattices)
    for number, stiffer in enumerate(_ANNEALING[:rounds], 1):
        if adapt_sigma:
            state = _with_fitting_sigma(state)
        state = em_round(state, plots, wanted, f"shading: round {number}", stiffer)
    return State(state.model.replace(inference=inference), state.lattices)


def shading_of_new_scene(model: Model, plot: Plot) -> Lattice | None:
    """Estimate another scene's shading, with q frozen."""
    q: Mixture = model.q
    shares = np.repeat(np.exp(model.bias), np.diff(q.first)) * q.weights
    start = State(model, smooth_fit(model, [plot], shares @ q.means / shares.sum()))
    return settle(start, [plot], Wanted(q=False, shading=True), adapt_sigma=False).lattices[0]


def _with_fitting_sigma(state: State) -> State:
    """Loosen the prior where the field is steep.

    At a border the estimate lags by its smoothing length times its slope: keep that to a third
    of the noise.
    """
    model = state.model
    assert model.shading is not None
    basis, q = model.shading.basis, model.q
    precision = np.einsum("bi,cbd,di->i", basis, np.linalg.inv(q.covariances), basis)
    noise = np.sqrt(len(q.covariances) / precision)
    lattices = [lattice for lattice in state.lattices if lattice is not None]
    squares = sum(
        (np.diff(lattice.values.astype(float), axis=axis) ** 2).sum((0, 2, 3)) / lattice.step**2
        for lattice in lattices
        for axis in (2, 3)
    )
    slope = np.sqrt(squares / sum(2 * lattice.values[:, 0].size for lattice in lattices))
    length = np.clip(noise / (3 * slope + 1e-12), _SHORTEST, _LONGEST)
    shading = replace(model.shading, sigma=noise / length)
    return State(model.replace(shading=shading), state.lattices)
