"""Calibrate probabilities, so that they match the frequency of being right.

Loopy BP is overconfident, and its beliefs level off inside regions: a pixel near a doubtful
boundary looks almost as certain as one far inside. One temperature cannot mend both. So each
class's log-odds against the best class pass through one increasing, piecewise linear curve,
which changes no label.
"""

import numpy as np

_QUANTILES = (0.04, 0.12, 0.25, 0.4, 0.6, 0.8)
_LEAST_SLOPE = 0.02
_MOST_PIXELS = 12_000
_NEWTON_STEPS = 8


def fit_curve(
    probabilities: np.ndarray,
    truth: np.ndarray,
    weights: np.ndarray,
    sharpness: float,
    observations: float,
) -> np.ndarray:
    """(2, n) knots in bits, and the slope after each, by penalised maximum likelihood.

    `probabilities` is (class, n) on held-out pixels. The curve is drawn towards the line of slope
    `sharpness`, the less so the more independent `observations` there are.
    """
    every = slice(None, None, 1 + len(truth) // _MOST_PIXELS)
    truth = truth[every]
    weights = weights[every] / weights[every].sum()
    logs = np.log2(np.maximum(probabilities[:, every], 1e-30), dtype=float)
    gaps = logs.max(0) - logs
    knots = np.unique(np.r_[0, np.quantile(np.sort(gaps, 0)[1], _QUANTILES)].round(3))
    widths = np.diff(knots, append=np.inf)
    ramps = np.log(2) * np.clip(gaps - knots[:, None, None], 0, widths[:, None, None])
    at_truth = ramps[:, truth, np.arange(len(truth))] @ weights
    # A piece that spans few bits may be steep at little cost.
    penalty = np.minimum(widths, 2.0) ** 2 / observations

    def objective(slopes: np.ndarray) -> tuple[float, np.ndarray]:
        odds = np.exp(-np.einsum("j,jkn->kn", slopes, ramps))
        loss = slopes @ at_truth + (np.log(odds.sum(0)) * weights).sum()
        return loss + 0.5 * penalty @ (slopes - sharpness) ** 2, odds / odds.sum(0)

    slopes = np.full(len(knots), sharpness)
    loss, p = objective(slopes)
    for _ in range(_NEWTON_STEPS):
        expected = np.einsum("jkn,kn->jn", ramps, p)
        gradient = at_truth - expected @ weights + penalty * (slopes - sharpness)
        centred = ((ramps - expected[:, None]) * np.sqrt(p * weights)).reshape(len(knots), -1)
        free = (slopes > _LEAST_SLOPE) | (gradient < 0)
        step = np.zeros(len(knots))
        hessian = centred[free] @ centred[free].T + np.diag(penalty[free])
        step[free] = np.linalg.solve(hessian, gradient[free])
        for length in (1, 0.3, 0.1):
            trial = np.clip(slopes - length * step, _LEAST_SLOPE, 100)
            trial_loss, trial_p = objective(trial)
            if trial_loss < loss - 1e-5:
                slopes, loss, p = trial, trial_loss, trial_p
                break
        else:
            break
    return np.stack([knots, slopes.round(3)])
