"""The engines, through the public API, against sums over every labelling."""

import numpy as np
import pytest
from support.slow_kernels import enumerated_marginals
from support.synthetic_scenes import scene_of

import rasterseg

PAIRWISE = np.array([[5, 1, 0.1], [1, 3, 2], [0.1, 2, 4]])


def probabilities(shape):
    return np.moveaxis(np.random.default_rng(0).dirichlet([2] * 3, shape), -1, 0).astype("f4")


def marginals(p, **options):
    return rasterseg.smooth(scene_of(p), **options).probabilities.values


def test_bp_is_exact_on_a_chain_under_any_pairwise_matrix():
    p = probabilities((1, 7))
    expected = enumerated_marginals(p, PAIRWISE)
    np.testing.assert_allclose(marginals(p, pairwise=PAIRWISE), expected, atol=1e-5)  # float32


@pytest.mark.parametrize("prior", [{"potts": 3}, {"pairwise": PAIRWISE}])
def test_gibbs_agrees_with_enumeration_on_a_grid_with_loops(prior):
    p = probabilities((3, 3))
    p[:, 0, 0] = 0
    expected = enumerated_marginals(p, prior.get("pairwise", 1 + 2 * np.eye(3)))
    found = np.nan_to_num(marginals(p, method="gibbs", iterations=100_000, **prior))
    np.testing.assert_allclose(found, expected, atol=0.015)  # Monte Carlo error


def test_a_loss_matrix_gives_the_decision_of_least_risk():
    p, loss = probabilities((20, 30)), np.array([[0, 1, 8], [1, 0, 1], [0.2, 3, 0]])
    result = rasterseg.smooth(scene_of(p), potts=1.5, loss=loss).compute()
    risk = np.tensordot(loss, result.probabilities.values, 1)
    assert (result.labels.values == risk.argmin(0) + 1).all()
    assert (result.labels.values != result.probabilities.values.argmax(0) + 1).any()


def test_two_classes_that_never_touch_are_kept_apart():
    p = np.zeros((3, 12, 12), "f4")
    p[:, :, :6], p[:, :, 6:] = [[[0.7]], [[0.2]], [[0.1]]], [[[0.1]], [[0.2]], [[0.7]]]
    options = {"class_names": ["lake", "rock", "snow"], "potts": 2}

    def touches(**more):
        labels = rasterseg.smooth(scene_of(p), **options, **more).labels.values.astype(int)
        return (abs(np.diff(labels, axis=1)) == 2).sum()

    assert touches() == 12
    assert touches(pairwise={("lake", "snow"): 0}) == 0


def test_margin_and_entropy_follow_from_the_probabilities():
    names = ["probabilities", "confidence", "margin", "entropy"]
    result = rasterseg.smooth(scene_of(probabilities((9, 9))), potts=1.2, outputs=names).compute()
    p = np.sort(result.probabilities.values, 0)
    np.testing.assert_array_equal(result.confidence, p[2])
    np.testing.assert_array_equal(result.margin, p[2] - p[1])
    np.testing.assert_allclose(result.entropy, -(p * np.log(p)).sum(0) / np.log(3), rtol=1e-5)
