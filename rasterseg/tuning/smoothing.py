"""How strongly to smooth.

What decides a map is nearly one number, the *strength* log(potts) / power: how much log-likelihood
one disagreeing neighbour outweighs. So the search runs over one list of levels, not a grid.
"""

import logging
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from rasterseg.model.inference import Inference, default_iterations
from rasterseg.model.model import Model
from rasterseg.model.outputs import winners
from rasterseg.options import MAX_WEIGHT_RATIO, Options
from rasterseg.sampling.sample import SampleMosaic
from rasterseg.tuning.validation import SearchPoint, Validation, flat_marginals

log = logging.getLogger(__name__)

# Strength, Potts weight, and the iterations that evidence needs to travel by BP and by diffusion.
_LEVELS = [
    (0.6, 1.8, 2, 8),
    (1.2, 3.3, 3, 16),
    (2.2, 9.0, 3, 30),
    (3.2, 5.0, 6, 38),
    (4.6, 5.0, 8, 46),
    (7.0, 5.0, 12, 54),
    (10.0, 6.0, 16, 62),
    (16.0, 7.0, 16, 70),
    (28.0, 8.0, 16, 78),
    (50.0, 12.0, 20, 86),
    (100.0, 20.0, 24, 96),
]
# The level that suits independent noise and regions a few dozen pixels across.
NEUTRAL = 2
# Only labels that reach the boundaries can show that heavy smoothing does no harm. Without them,
# the noise's correlation and the level are capped at these.
_MOST_CORRELATION, _HEAVIEST_LEVEL = 0.5, 6
_MOST_ITERATIONS, _SETTLED = 24, 0.002
_MODERATE = Inference(iterations=6, potts=5.0, power=0.4)


class SmoothingPlan(NamedTuple):
    """Where the search for a level of smoothing starts, and how far it may go."""

    levels: list[Inference]
    allowed: range
    expected: int
    penalty: float  # the loss that each step away from the expected level must save
    dense: bool  # whether the labels reach the boundaries between classes
    prior_weight: float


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
    levels = []
    for strength, weight, iterations, steps in _LEVELS:
        if method in ("none", "diffusion"):
            level = Inference(method, steps, power=pixel_power)
        else:
            if options.power is not None:
                weight = min(np.exp(min(strength * options.power, 20)), MAX_WEIGHT_RATIO)
            power = _rounded(max(np.log(potts or weight) / strength, 0) or 1)
            iterations = default_iterations(method) if method == "gibbs" else iterations
            level = Inference(method, iterations, _rounded(weight), power=power)
        levels.append(replace(level.overridden(options), pairwise=pairwise))
    return levels


def first_inference(options: Options, pairwise: np.ndarray | None = None) -> Inference:
    """The likeliest settings before any pixel is seen."""
    return smoothing_levels(options, pairwise, 1.0)[NEUTRAL]


def plan_smoothing(
    validation: Validation, likelihood: np.ndarray, settings: SearchPoint, options: Options
) -> SmoothingPlan:
    """From the noise in held-out likelihoods, and the boundaries in a first map and the labels."""
    prior_weight = settings.prior_weight
    pairwise = settings.inference.pairwise
    without_prior = options.method in ("none", "diffusion")
    power = validation.pixel_power(likelihood, prior_weight) if without_prior else 1.0
    parts = [index[index < likelihood[0].size] for index in validation.examples]
    parts = [index[:: 1 + len(index) // 3000] for index in parts]
    segments = np.repeat(np.arange(len(parts)), [len(index) for index in parts])
    correlation = noise_correlation(likelihood, np.concatenate(parts), segments)
    mapped = first_map(likelihood, validation.bias(prior_weight))
    classes = validation.model.class_of_segment.astype(np.uint8).take(mapped, mode="clip")
    in_map, _ = boundary_rate(classes, mapped < len(likelihood))
    codes = validation.mosaic.codes[: len(mapped)]
    in_labels, crossings = boundary_rate(codes, codes > 0)
    log.debug("correlation %.2f, boundaries %.3f of %.3f", correlation, in_labels, in_map)
    dense = crossings >= 20 and in_labels >= 0.1 * in_map
    if dense:
        expected = level_for(correlation)
        allowed = range(len(_LEVELS))
        penalty = 0.0
        if options.prior_weight is None:
            # Strongly correlated neighbours are one observation, which needs the full prior.
            prior_weight = 1.0 if correlation > 0.8 else 0.5
    else:
        # Labels inside regions always favour more smoothing. The penalty stands for the edges and
        # small objects that each level would cost.
        expected = level_for(min(correlation, _MOST_CORRELATION))
        penalty = 0.001 + 0.4 * in_map
        allowed = range(expected, _HEAVIEST_LEVEL + 1)
    if _user_fixed_level(options, pairwise):
        allowed = range(expected, expected + 1)
    levels = smoothing_levels(options, pairwise, power)
    return SmoothingPlan(levels, allowed, expected, penalty, dense, prior_weight)


def level_for(correlation: float) -> int:
    """The level that noise with this correlation between neighbours calls for.

    Correlated neighbours repeat their evidence, so each counts for less.
    """
    correlation = float(np.clip(correlation, 0, 0.98))
    # In a chain it counts 1 - ρ times. On real scenes a little less smoothing was better.
    strength = _LEVELS[NEUTRAL][0] * (1 - 0.4 * correlation**2) / (1 - correlation)
    return int(np.argmin([abs(np.log(level[0] / strength)) for level in _LEVELS]))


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
    pairs = pairs[:, seen]
    segments = segments[seen]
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
    return winners(flat_marginals(likelihood.copy(), bias, inference)).reshape(likelihood.shape[1:])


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
    """The level that the noise calls for, measured inside the regions of a first map."""
    likelihood = mosaic.log_likelihood(model)
    flat = first_map(likelihood, model.bias).ravel()
    index = np.flatnonzero(mosaic.observed.ravel()[:-1] & (flat[:-1] == flat[1:]))
    index = index[:: 1 + len(index) // 50_000]
    correlation = noise_correlation(likelihood, index, flat[index])
    level = level_for(min(correlation, _MOST_CORRELATION))
    inference = smoothing_levels(options, pairwise, 1.0)[level]
    return with_enough_iterations(inference, likelihood, model.bias, options)


def _user_fixed_level(options: Options, pairwise: np.ndarray | None) -> bool:
    if options.method == "diffusion":
        return options.iterations is not None
    has_weights = options.potts is not None or pairwise is not None
    return options.method == "none" or (has_weights and options.power is not None)


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
