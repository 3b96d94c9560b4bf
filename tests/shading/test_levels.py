"""The solvers over levels, against every possible field."""

import numpy as np
import pytest

from rasterseg.shading import levels
from rasterseg.shading.levels import LevelPrior, best_levels, level_marginals, within_bound


def energies(costs, prior, fields):
    """Of (y, x, n) fields."""
    total, heights = (
        np.take_along_axis(costs, fields, 2).sum((0, 1)),
        fields + prior.base[..., None],
    )
    for axis in (0, 1):
        gaps = abs(np.diff(heights, axis=axis))
        total += np.where(gaps > prior.bound, np.inf, prior.stiffness * gaps**2 / 2).sum((0, 1))
    return total


def every_field(costs):
    height, width, count = costs.shape
    return np.indices((count,) * (height * width)).reshape(height, width, -1)


def enumerated(costs, prior):
    fields = every_field(costs)
    weights = np.exp(-energies(costs, prior, fields))
    shares = np.stack([(fields == k) @ weights for k in range(costs.shape[2])], axis=2)
    return shares / weights.sum()


def random_prior(rng, shape, kind):
    base = 2 * rng.normal(size=shape)
    if kind == "smooth":
        return LevelPrior(base / 2, stiffness=rng.uniform(0.05, 1))
    bound = rng.integers(1, 3)
    return LevelPrior(np.floor(within_bound(np.rint(base), bound)), bound=bound)


@pytest.mark.parametrize("convex", [False, True])
@pytest.mark.parametrize("kind", ["smooth", "bounded"])
@pytest.mark.parametrize("shape", [(2, 3, 5), (3, 3, 3), (1, 4, 9), (3, 1, 8), (1, 1, 4)])
def test_the_cut_finds_the_best_of_all_fields(shape, kind, convex):
    rng = np.random.default_rng(0)
    for _ in range(15):
        costs, prior = 3 * rng.normal(size=shape), random_prior(rng, shape[:2], kind)
        costs = np.sort(costs).cumsum(2) if convex else costs
        fields = every_field(costs)
        best = fields[..., energies(costs, prior, fields).argmin()]
        np.testing.assert_array_equal(best_levels(costs, prior), best)


@pytest.mark.parametrize("kind", ["smooth", "bounded"])
def test_descent_and_the_whole_graph_agree_on_a_larger_lattice(kind):
    rng = np.random.default_rng(1)
    costs = (np.arange(12) - rng.normal(6, 4, (30, 40, 1))) ** 2 * rng.random((30, 40, 1)) / 8
    prior = random_prior(rng, (30, 40), kind)
    found = [
        best_levels(costs, prior),
        levels._cut(np.diff(costs), prior, 11 if prior.stiffness else 1),
    ]
    descended, whole = energies(costs, prior, np.stack(found, 2))
    assert descended == pytest.approx(whole, abs=1e-3)  # Capacities are float32.


def test_a_cut_too_large_to_be_exact_says_so(monkeypatch, caplog):
    monkeypatch.setattr(levels, "MOST_ARCS", 1)
    costs = -50 * np.eye(12)[None, [1, 10]]
    assert best_levels(costs, LevelPrior(np.zeros((1, 2)), stiffness=0.1)).tolist() == [[1, 10]]
    assert "too rough for an exact cut" in caplog.text


def test_nodes_without_data_stay_where_they_are():
    assert (best_levels(np.zeros((4, 5, 9)), LevelPrior(np.zeros((4, 5)), bound=1)) == 4).all()


@pytest.mark.parametrize("kind", ["smooth", "bounded"])
def test_sampled_marginals_are_those_of_all_fields(kind):
    rng = np.random.default_rng(2)
    for seed in range(4):
        costs, prior = rng.normal(size=(2, 3, 5)), random_prior(rng, (2, 3), kind)
        found = level_marginals(costs, prior, 400_000, seed)
        np.testing.assert_allclose(found, enumerated(costs, prior), atol=0.015)  # sampling error


def test_the_mean_is_not_the_map():
    """A narrow, deep well holds the best field, and a wide, shallow one most of the mass."""
    costs = np.tile([-0.3, 0.5, 0, 0, 0, 0, 0], (2, 2, 1))
    prior = LevelPrior(np.zeros((2, 2)), bound=1)
    exact = enumerated(costs, prior) @ np.arange(7)
    assert (best_levels(costs, prior) == 0).all() and (exact > 3).all()
    found = level_marginals(costs, prior, 400_000, 0) @ np.arange(7)
    np.testing.assert_allclose(found, exact, atol=0.05)


def test_a_field_is_brought_within_reach_and_then_left_alone():
    tamed = within_bound(np.random.default_rng(3).integers(-20, 20, (9, 13)).astype(float), 2)
    assert max(abs(np.diff(tamed, axis=axis)).max() for axis in (0, 1)) <= 2
    np.testing.assert_array_equal(within_bound(tamed, 2), tamed)
