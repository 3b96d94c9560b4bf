"""From per-pixel log-likelihoods to spatially coherent marginals, on one tile."""

import msgspec
import numpy as np

from rasterseg.errors import InputError
from rasterseg.kernels.diffusion import diffuse
from rasterseg.kernels.pixelwise import recalibrate, to_classes, to_evidence
from rasterseg.kernels.propagation import propagate
from rasterseg.kernels.samplers import sample_marginals
from rasterseg.options import Flow, Method, Options, parse_options
from rasterseg.raster.window import Window

# Longer diffusions go in rounds that exchange their state, so that halos stay thin.
STEPS_PER_ROUND = 96


class Inference(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The prior and its engine, with every choice made. `Options` describes the fields."""

    method: Method = "bp"
    iterations: int = 8
    potts: float = 8.0
    pairwise: np.ndarray | None = None  # between segments
    power: float = 1.0
    flow: Flow = "tv"
    beta: float = 0.05
    time_step: float | None = None
    diffusion_steps: int = 10
    sharpness: float = 1.0
    # In place of the sharpness: knots in bits of log-odds, and the slope after each.
    curve: np.ndarray | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        numbers = {name: getattr(self, name) for name in _OPTIONS}
        parse_options(numbers)  # The same ranges hold for a saved model.
        if self.rate > 0.25 * (1 + 1e-9):
            stable = self.beta / 4 if self.flow in ("tv", "scalar") else 0.25
            remedy = f"the {self.flow} flow with `beta={self.beta:g}` allows at most {stable:g}"
            raise InputError(None, f"`time_step={self.time_step:g}` is unstable", remedy)

    def overridden(self, options: Options) -> Inference:
        """These settings, except for those that the user gave."""
        given = {name: getattr(options, name) for name in _OPTIONS}
        changes = {name: value for name, value in given.items() if value is not None}
        if options.potts is not None:
            changes["pairwise"] = None
        changed = {name for name in given if given[name] not in (None, getattr(self, name))}
        if changed - {"seed"} or options.sharpness:
            changes["curve"] = None  # It was fitted to the marginals that the old settings give.
        return msgspec.structs.replace(self, **changes)

    @property
    def rate(self) -> float:
        """The time step times the largest conductance (equation 5 of Pardo and Sapiro)."""
        if self.time_step is None:
            # At the limit of 1/4 a checkerboard pattern never decays under the heat equation.
            return 0.2 if self.flow == "isotropic" else 0.25
        return self.time_step / self.beta if self.flow in ("tv", "scalar") else self.time_step

    @property
    def sweeps(self) -> int:
        """Iterations of the engine of the Markov field."""
        return 0 if self.method in ("diffusion", "none") else self.iterations

    @property
    def steps(self) -> int:
        """Steps of diffusion."""
        by_method = {"diffusion": self.iterations, "bp+diffusion": self.diffusion_steps}
        return by_method.get(self.method, 0)

    @property
    def reach(self) -> int:
        """How far a pixel's marginals look in the first round: the depth of the halo."""
        depth = 2 * self.sweeps + min(self.steps, STEPS_PER_ROUND)
        # Tiles start on even pixels, so that the checkerboard is the raster's and not the tile's.
        return depth + depth % 2


_OPTIONS = [name for name in Inference.__struct_fields__ if name not in ("pairwise", "curve")]


def default_iterations(method: Method) -> int:
    """Enough iterations for a method, where nothing was tuned."""
    return {"diffusion": 40, "gibbs": 60}.get(method, 8)


def infer(
    values: np.ndarray,
    bias: np.ndarray,
    inference: Inference,
    window: Window,
    affinity: np.ndarray | None = None,
) -> None:
    """Replace padded (segment, y, x) log-likelihoods by marginals, and NaN by 0."""
    segments = len(values)
    flat = values.reshape(segments, -1)
    to_evidence(flat, np.asarray(bias, np.float32), float(inference.power))
    pairwise = float(inference.potts) if inference.pairwise is None else inference.pairwise
    if not inference.sweeps:
        to_classes(flat, np.arange(segments + 1))
    elif inference.method == "gibbs":
        _sample(values, pairwise, inference, window)
    else:
        propagate(values, inference.sweeps, pairwise, affinity)
    if steps := min(inference.steps, STEPS_PER_ROUND):
        spread(values, inference, steps, affinity)


def spread(
    values: np.ndarray, inference: Inference, steps: int, affinity: np.ndarray | None = None
) -> None:
    """Diffuse padded marginals in place."""
    observed = values.max(0) > 0
    ties = np.zeros((2, *observed.shape), np.float32)
    ties[0, :, :-1], ties[1, :-1] = observed[:, :-1] & observed[:, 1:], observed[:-1] & observed[1:]
    if affinity is not None:
        ties *= affinity
    beta, rate = float(inference.beta), inference.rate
    if inference.flow != "scalar":
        diffuse(values, ties, steps, beta, rate, inference.flow)
        return
    # Teo, Sapiro and Wandell: each class on its own, then back to the simplex after every step.
    for _ in range(steps):
        for plane in values:
            diffuse(plane[None], ties, 1, beta, rate, "tv")
        to_classes(values.reshape(len(values), -1), np.arange(len(values) + 1))


def calibrate(probabilities: np.ndarray, sharpness: float, curve: np.ndarray | None = None) -> None:
    """Calibrate padded (class, n) probabilities in place."""
    if curve is not None or sharpness != 1:
        knots, slopes = np.array([[0], [sharpness]]) if curve is None else curve
        bends = np.diff(slopes, prepend=0)
        recalibrate(probabilities, knots.astype(np.float32), bends.astype(np.float32))


def _sample(
    values: np.ndarray, pairwise: float | np.ndarray, inference: Inference, window: Window
) -> None:
    segments = len(values)
    matrix = 1 + (pairwise - 1) * np.eye(segments) if isinstance(pairwise, float) else pairwise
    start = np.where(values.any(0), values.argmax(0), segments).astype(np.uint8)
    states = np.pad(start, 1, constant_values=segments)
    ties, marginals = np.vstack([matrix, np.ones(segments)]), np.zeros_like(values)
    sweeps, seed = inference.sweeps, inference.seed
    sample_marginals(values, ties, sweeps, seed, window.top, window.left, states, marginals)
    values[:] = marginals
