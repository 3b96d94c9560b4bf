"""The solvers over levels, against every possible field."""

import numpy as np
import pytest

from rasterseg.shading import levels
from rasterseg.shading.levels import Ties, best_levels, level_marginals, within_reach


def energies(costs, ties, fields):
    """Of (y, x, n) fields."""
    total, heights = np.take_along_axis(costs, fields, 2).sum((0, 1)), fields + ties.base[..., None]
    for axis in (0, 1):
        gaps = abs(np.diff(heights, axis=axis))
        total += np.where(gaps > ties.reach, np.inf, ties.stiffness * gaps**2 / 2).sum((0, 1))
    return total


def every_field(costs):
    height, width, count = costs.shape
    return np.indices((count,) * (height * width)).reshape(height, width, -1)


def enumerated(costs, ties):
    fields = every_field(costs)
    weights = np.exp(-energies(costs, ties, fields))
    shares = np.stack([(fields == k) @ weights for k in range(costs.shape[2])], axis=2)
    return shares / weights.sum()


def random_ties(rng, shape, prior):
    base = 2 * rng.normal(size=shape)
    if prior == "smooth":
        return Ties(base / 2, stiffness=rng.uniform(0.05, 1))
    reach = rng.integers(1, 3)
    return Ties(np.floor(within_reach(np.rint(base), reach)), reach=reach)


@pytest.mark.parametrize("convex", [False, True])
@pytest.mark.parametrize("prior", ["smooth", "bounded"])
@pytest.mark.parametrize("shape", [(2, 3, 5), (3, 3, 3), (1, 4, 9), (3, 1, 8), (1, 1, 4)])
def test_the_cut_finds_the_best_of_all_fields(shape, prior, convex):
    rng = np.random.default_rng(0)
    for _ in range(15):
        costs, ties = 3 * rng.normal(size=shape), random_ties(rng, shape[:2], prior)
        costs = np.sort(costs).cumsum(2) if convex else costs
        fields = every_field(costs)
        best = fields[..., energies(costs, ties, fields).argmin()]
        np.testing.assert_array_equal(best_levels(costs, ties), best)


@pytest.mark.parametrize("prior", ["smooth", "bounded"])
def test_descent_and_the_whole_graph_agree_on_a_larger_lattice(prior):
    rng = np.random.default_rng(1)
    costs = (np.arange(12) - rng.normal(6, 4, (30, 40, 1))) ** 2 * rng.random((30, 40, 1)) / 8
    ties = random_ties(rng, (30, 40), prior)
    found = [
        best_levels(costs, ties),
        levels._cut(np.diff(costs), ties, 11 if ties.stiffness else 1),
    ]
    descended, whole = energies(costs, ties, np.stack(found, 2))
    assert descended == pytest.approx(whole, abs=1e-3)  # Capacities are float32.


def test_a_cut_too_large_to_be_exact_says_so(monkeypatch, caplog):
    monkeypatch.setattr(levels, "MOST_ARCS", 1)
    costs = -50 * np.eye(12)[None, [1, 10]]
    assert best_levels(costs, Ties(np.zeros((1, 2)), stiffness=0.1)).tolist() == [[1, 10]]
    assert "too rough for an exact cut" in caplog.text


def test_nodes_without_data_stay_where_they_are():
    assert (best_levels(np.zeros((4, 5, 9)), Ties(np.zeros((4, 5)), reach=1)) == 4).all()


@pytest.mark.parametrize("prior", ["smooth", "bounded"])
def test_sampled_marginals_are_those_of_all_fields(prior):
    rng = np.random.default_rng(2)
    for seed in range(4):
        costs, ties = rng.normal(size=(2, 3, 5)), random_ties(rng, (2, 3), prior)
        found = level_marginals(costs, ties, 400_000, seed)
        np.testing.assert_allclose(found, enumerated(costs, ties), atol=0.015)  # sampling error


def test_the_mean_is_not_the_map():
    """A narrow, deep well holds the best field, and a wide, shallow one most of the mass."""
    costs = np.tile([-0.3, 0.5, 0, 0, 0, 0, 0], (2, 2, 1))
    ties = Ties(np.zeros((2, 2)), reach=1)
    exact = enumerated(costs, ties) @ np.arange(7)
    assert (best_levels(costs, ties) == 0).all() and (exact > 3).all()
    found = level_marginals(costs, ties, 400_000, 0) @ np.arange(7)
    np.testing.assert_allclose(found, exact, atol=0.05)


def test_a_field_is_brought_within_reach_and_then_left_alone():
    tamed = within_reach(np.random.default_rng(3).integers(-20, 20, (9, 13)).astype(float), 2)
    assert max(abs(np.diff(tamed, axis=axis)).max() for axis in (0, 1)) <= 2
    np.testing.assert_array_equal(within_reach(tamed, 2), tamed)
