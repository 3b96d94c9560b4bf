"""How strongly to smooth.

What decides a map is nearly one number, the *strength* log(potts) / power: how much log-likelihood
one disagreeing neighbour outweighs. So the search runs along one ladder, not over a grid.
"""

import numpy as np
from msgspec.structs import replace

from rasterseg.model.inference import Inference, default_iterations, infer
from rasterseg.model.model import Model
from rasterseg.model.outputs import winners
from rasterseg.options import MAX_WEIGHT_RATIO, Options
from rasterseg.raster.window import Window
from rasterseg.sampling.mosaic import SampleMosaic

# Strength, Potts weight, and the iterations that evidence needs to travel at that strength.
_LADDER = [
    (0.6, 1.8, 2),
    (1.2, 3.3, 3),
    (2.2, 9.0, 3),
    (3.2, 5.0, 6),
    (4.6, 5.0, 8),
    (7.0, 5.0, 12),
    (10.0, 6.0, 16),
    (16.0, 7.0, 16),
    (28.0, 8.0, 16),
    (50.0, 12.0, 20),
    (100.0, 20.0, 24),
]
_DIFFUSION_STEPS = [8, 16, 30, 38, 46, 54, 62, 70, 78, 86, 96]
# The rung that suits independent noise and regions a few dozen pixels across.
NEUTRAL = 2
# Unless labels show boundaries, nothing can vouch for more than these: a correlation that is
# taken on trust, and a rung.
TRUSTED_CORRELATION, HEAVIEST_UNPROVEN = 0.5, 6
_MOST_ITERATIONS, _SETTLED = 24, 0.002
_MODERATE = Inference(iterations=6, potts=5.0, power=0.4)


def smoothing_levels(
    options: Options, pairwise: np.ndarray | None, pixel_power: float
) -> list[Inference]:
    """Settings from light to heavy, each with whatever the user fixed."""
    method = options.method or "bp"
    potts = options.potts
    if pairwise is not None:
        logs = np.log(pairwise)
        apart = ~np.eye(len(logs), dtype=bool)
        # The usual pair sets the strength: one that seldom touches must not weaken the others.
        potts = float(np.exp(np.diag(logs).mean() - np.median(logs[apart])))
    rungs = []
    for (strength, weight, iterations), steps in zip(_LADDER, _DIFFUSION_STEPS, strict=True):
        if method in ("none", "diffusion"):
            rung = Inference(method, steps, power=pixel_power)
        else:
            if options.power is not None:
                weight = min(np.exp(min(strength * options.power, 20)), MAX_WEIGHT_RATIO)
            power = np.log(potts or weight) / strength
            iterations = default_iterations(method) if method == "gibbs" else iterations
            rung = Inference(
                method, iterations, _rounded(weight), power=_rounded(max(power, 0) or 1)
            )
        rungs.append(replace(rung.overridden(options), pairwise=pairwise))
    return rungs


def for_trials(inference: Inference) -> Inference:
    """Settings that give about the same marginals, at a bounded cost."""
    if inference.method == "gibbs":
        return replace(inference, method="bp", iterations=8)
    if inference.method == "diffusion":
        return inference
    return replace(inference, iterations=min(inference.iterations, 24))


def rung_for(correlation: float) -> int:
    """The rung that noise with this correlation between neighbours calls for.

    Correlated neighbours repeat their evidence, which so counts for less.
    """
    correlation = float(np.clip(correlation, 0, 0.98))
    # In a chain it counts 1 - ρ times. On real scenes a little less smoothing was better.
    strength = _LADDER[NEUTRAL][0] * (1 - 0.4 * correlation**2) / (1 - correlation)
    return int(np.argmin([abs(np.log(rung[0] / strength)) for rung in _LADDER]))


def noise_correlation(likelihood: np.ndarray, index: np.ndarray, segments: np.ndarray) -> float:
    """Correlation between the evidence at the given pixels and at their right neighbours.

    The evidence is the lead of each pixel's segment over the best other one.
    """
    flat = likelihood.reshape(len(likelihood), -1)
    inside = index + 1 < flat.shape[1]
    index, segments = index[inside], segments[inside]
    leads = []
    for values in (flat[:, index], flat[:, index + 1]):
        own = values[segments, np.arange(len(index))]
        values[segments, np.arange(len(index))] = -np.inf
        leads.append(np.arcsinh(own - values.max(0)).astype(float))
    pairs = np.array(leads)
    seen = np.isfinite(pairs).all(0)
    pairs, segments = pairs[:, seen], segments[seen]
    for row in pairs:
        row -= (np.bincount(segments, row) / np.bincount(segments).clip(1))[segments]
    return float((pairs[0] * pairs[1]).sum() / (np.sqrt((pairs**2).sum(1).prod()) + 1e-12))


def boundary_rate(image: np.ndarray, valid: np.ndarray) -> tuple[float, int]:
    """The share of steps along rows that cross a boundary, and their number.

    A boundary has three like pixels on each side, so that a stray wrong label is none.
    """
    width = image.shape[1] - 5
    same = image[:, 1:] == image[:, :-1]
    sides = np.logical_and.reduce([same[:, i : i + width] for i in (0, 1, 3, 4)])
    sides &= valid[:, :width] & valid[:, 5:]
    crossings = int(np.count_nonzero(sides & ~same[:, 2 : 2 + width]))
    return crossings / max(int(np.count_nonzero(sides)), 1), crossings


def first_map(
    likelihood: np.ndarray, bias: np.ndarray, inference: Inference = _MODERATE
) -> np.ndarray:
    """The most probable segments, as (y, x)."""
    values = likelihood.copy()
    infer(values, bias, inference, Window.of(values.shape))
    return winners(values.reshape(len(values), -1)).reshape(values.shape[1:])


def with_enough_iterations(
    inference: Inference, likelihood: np.ndarray, bias: np.ndarray, options: Options
) -> Inference:
    """Double BP's iterations while that still changes the map. Weak evidence must travel far."""
    if options.iterations is not None or inference.method not in ("bp", "bp+diffusion"):
        return inference
    labels = first_map(likelihood, bias, inference)
    observed = np.count_nonzero(labels < len(bias))
    while inference.iterations < _MOST_ITERATIONS:
        longer = replace(inference, iterations=min(2 * inference.iterations, _MOST_ITERATIONS))
        labels, before = first_map(likelihood, bias, longer), labels
        if np.count_nonzero(labels != before) < _SETTLED * observed:
            break
        inference = longer
    return inference


def estimate_without_labels(
    model: Model, mosaic: SampleMosaic, options: Options, pairwise: np.ndarray | None
) -> Inference:
    """The rung that the noise calls for, measured inside the regions of a first map."""
    likelihood = mosaic.log_likelihood(model)
    flat = first_map(likelihood, model.bias).ravel()
    index = np.flatnonzero(mosaic.observed.ravel()[:-1] & (flat[:-1] == flat[1:]))
    index = index[:: 1 + len(index) // 50_000]
    correlation = noise_correlation(likelihood, index, flat[index])
    inference = smoothing_levels(options, pairwise, 1.0)[
        rung_for(min(correlation, TRUSTED_CORRELATION))
    ]
    return with_enough_iterations(inference, likelihood, model.bias, options)


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
