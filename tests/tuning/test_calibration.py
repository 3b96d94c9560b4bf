"""Calibration undoes distortions of probabilities that are known to be right."""

import numpy as np
import pytest

from rasterseg.model.inference import calibrate
from rasterseg.tuning.calibration import fit_curve
from rasterseg.tuning.validation import judge

COUNT = 11_520  # whole vectors of 64
WEIGHTS = np.full(COUNT, 1 / COUNT)
RNG = np.random.default_rng(0)
LOG_ODDS = 1.5 * RNG.standard_normal((3, COUNT))
TRUTH = (LOG_ODDS + RNG.gumbel(size=LOG_ODDS.shape)).argmax(0)  # a draw from the softmax
GAPS = LOG_ODDS.max(0) - LOG_ODDS


def softmax(odds):
    return (np.exp(odds) / np.exp(odds).sum(0)).astype(np.float32)


@pytest.mark.parametrize("power", [0.25, 1.0, 2.0])
def test_the_score_finds_the_power_that_calibrates(power):
    score = judge(softmax(-GAPS / power), TRUTH, np.zeros(COUNT, int), WEIGHTS)
    assert score.sharpness == pytest.approx(power)
    assert score.error == pytest.approx((LOG_ODDS.argmax(0) != TRUTH).mean())
    squares = ((softmax(-GAPS) - np.eye(3)[:, TRUTH]) ** 2).sum(0)
    assert score.brier == pytest.approx(squares.mean(), abs=1e-4)  # the penalty on the power


@pytest.mark.parametrize(
    "distort",
    [lambda gaps: 3 * gaps, lambda gaps: gaps / 2, lambda gaps: np.minimum(4 * gaps, 3 + gaps)],
)
def test_the_curve_recovers_the_true_probabilities_and_keeps_the_labels(distort):
    p, true = softmax(-distort(GAPS)), softmax(-GAPS)
    assert abs(p - true).mean() > 0.07
    calibrate(p, 1.0, fit_curve(p, TRUTH, WEIGHTS, 1.0, COUNT))
    assert abs(p - true).mean() < 0.01  # sampling error
    np.testing.assert_array_equal(p.argmax(0), LOG_ODDS.argmax(0))


def test_with_few_observations_the_curve_keeps_to_the_given_line():
    _, slopes = fit_curve(softmax(-3 * GAPS), TRUTH, WEIGHTS, 0.8, 1e-4)
    np.testing.assert_allclose(slopes, 0.8, atol=0.01)


def test_the_curve_rises_even_if_the_probabilities_are_wrong():
    _, slopes = fit_curve(softmax(GAPS), TRUTH, WEIGHTS, 1.0, COUNT)
    assert (slopes > 0).all()
