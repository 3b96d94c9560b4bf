"""Rounds of EM on 2 x 3 pixels, against sums over every segmentation and every shading."""

import itertools

import numpy as np
import pytest
from scipy.stats import norm
from support.slow_kernels import grid_edges

from rasterseg.classifiers.histogram import Histograms
from rasterseg.classifiers.mixture import Mixture
from rasterseg.learning.em import State, TrainingArea, em_round
from rasterseg.learning.shading.step import choose_levels
from rasterseg.model.inference import Inference
from rasterseg.model.model import Model, ModelBand
from rasterseg.model.statistics import StatisticsRequest, expect, floating
from rasterseg.model.tile import Tile, marginals
from rasterseg.raster.legend import MapClass
from rasterseg.raster.window import Window
from rasterseg.shading.lattice import Lattice, Shading

WINDOW, POTTS, CHANGE = Window(0, 2, 0, 3), 1.5, 0.15
IMAGE = np.array([[-0.93, -0.21, 0.82], [-0.64, 0.13, 1.07]], np.float32)
LABELS = np.array([[0, 0, 1], [0, 1, 1]])
EDGES = [(a, b) for a, b, _ in grid_edges(np.ones((2, 3), bool))]
CENTRES = -4 + 0.02 * (np.arange(400) + 0.5)


def make_q(family):
    if family == "gaussian":
        variances = np.array([0.16, 0.25])[:, None, None]
        return Mixture(np.arange(3), np.ones(2), np.array([[-0.7], [0.7]]), variances)
    # Skewed, so that the mean of the shading is not its mode.
    shares = [norm.pdf(CENTRES, m, 0.25) + norm.pdf(CENTRES, m + 0.5, 0.4) for m in (-0.9, 0.5)]
    shares = np.array(shares)[:, None] / np.sum(shares, 1)[:, None, None]
    return Histograms(np.array([-4.0]), np.array([0.02]), shares)


def log_q(q, segment, values):
    if isinstance(q, Mixture):
        return norm.logpdf(values, q.means[segment, 0], q.covariances[segment, 0, 0] ** 0.5)
    return q.log_density[segment, 0, ((values + 4) / 0.02).astype(int).clip(0, 399)].astype(float)


def make_model(family, prior, estimate, levels=64, per_segment=False):
    levels = None if (family, prior) == ("gaussian", "smooth") else levels
    change = np.array([CHANGE])
    return Model(
        bands=(ModelBand("grey"),),
        classes=(MapClass(1, "dark"), MapClass(2, "light")),
        first_segment=np.arange(3),
        bias=np.zeros(2),
        q=make_q(family),
        inference=Inference(iterations=10, potts=POTTS),
        shading=Shading(per_segment, np.ones((1, 1)), change, 1, estimate, prior, change, levels),
    )


def make_tile(labelled):
    codes = (LABELS + 1).astype(np.uint8) * labelled
    return Tile(WINDOW, IMAGE[None], codes=codes, permits=np.array([[1, 1], [1, 0], [0, 1]], bool))


def after_rounds(model, tile, rounds):
    state = State(model, [model.shading.flat_lattice((2, 3), 2)])
    for _ in range(rounds):
        state = em_round(
            state, [TrainingArea(tile, 0)], StatisticsRequest(q=False, shading=True), "test"
        )
    return state.lattices[0]


def prior_weights(prior, gaps):
    if prior == "smooth":
        return np.exp(-((gaps / CHANGE) ** 2) / 2)
    return (abs(gaps) <= CHANGE * (1 + 1e-6)).astype(float)


def joint_posterior(model, labellings):
    """p(segment, shading) per pixel, as (segment, y, x, level), and the levels.

    They cover all of the posterior. Sums over them run along the columns, and are exact.
    """
    bound = 3
    if model.shading.prior == "bounded":
        bound = choose_levels(model, model.shading.flat_lattice((2, 3), 2))[1][0][0].bound
    values = CHANGE / bound * np.arange(-40, 41)
    g = prior_weights(model.shading.prior, values[:, None] - values)
    joint = np.zeros((2, 2, 3, len(values)))
    densities = [np.exp(log_q(model.q, s, IMAGE[:, :, None] - values)) for s in range(2)]
    for f in labellings:
        terms = np.where(f[:, :, None], densities[1], densities[0])
        columns = [np.outer(*terms[:, x]) * g for x in range(3)]  # over (upper, lower) level
        before, after = [1.0], [1.0]
        for x in range(2):
            before.append(g @ (before[-1] * columns[x]) @ g)
            after.insert(0, g @ (after[0] * columns[2 - x]) @ g)
        weight = POTTS ** sum(f[a] == f[b] for a, b in EDGES)
        for y, x in np.ndindex(2, 3):
            joint[f[y, x], y, x] += weight * (before[x] * columns[x] * after[x]).sum(1 - y)
    return joint / joint.sum((0, 3), keepdims=True), values


def moments(joint, values):
    mean = joint.sum(0) @ values
    return mean, np.sqrt(joint.sum(0) @ values**2 - mean**2)


@pytest.mark.parametrize("per_segment", [False, True])
@pytest.mark.parametrize(
    ("family", "prior"),
    [("histogram", "smooth"), ("histogram", "bounded"), ("gaussian", "bounded")],
)
def test_a_map_step_minimises_equation_29(family, prior, per_segment):
    model, tile = make_model(family, prior, "map", 6, per_segment), make_tile(False)
    start = model.shading.flat_lattice((2, 3), 2)
    start.values[:] = np.random.default_rng(0).normal(0, 0.15, start.values.shape)
    weights = marginals(model, start, tile, WINDOW)[WINDOW.slices]
    levels, _ = choose_levels(model, start)
    found = em_round(
        State(model, [start]), [TrainingArea(tile, 0)], StatisticsRequest(False, True), "test"
    )
    choices = np.indices((6,) * 6).reshape(2, 3, -1)
    for field, segments in enumerate(model.fields):
        options = start.values[field, 0, :, :, None] + levels.offsets(field, 0)
        fields = np.take_along_axis(options, choices, 2)
        gain = sum(
            (weights[s, :, :, None] * log_q(model.q, s, IMAGE[:, :, None] - fields)).sum((0, 1))
            for s in range(2)[segments]
        )
        gain += sum(np.log(prior_weights(prior, fields[a] - fields[b]) + 1e-300) for a, b in EDGES)
        chosen = abs(fields - found.lattices[0].values[field, 0, :, :, None]).max((0, 1)) < 1e-6
        # Histograms are flat within a bin, so several fields may tie.
        assert gain[chosen] == pytest.approx([gain.max()], abs=1e-4)


SOLVERS = list(itertools.product(["gaussian", "histogram"], ["smooth", "bounded"]))


@pytest.mark.parametrize(("family", "prior"), SOLVERS)
def test_given_the_segments_only_sampling_errs(family, prior):
    model = make_model(family, prior, "mean")
    lattice = after_rounds(model, make_tile(True), 1)
    mean, deviation = moments(*joint_posterior(model, [LABELS]))
    linear = (family, prior) == ("gaussian", "smooth")
    np.testing.assert_allclose(lattice.values[0, 0], mean, atol=1e-5 if linear else 0.04)
    np.testing.assert_allclose(lattice.spread[0, 0, 0], deviation, rtol=0.25 if linear else 0.1)


@pytest.mark.parametrize(("family", "prior"), SOLVERS)
def test_the_joint_posterior_is_near_the_true_one(family, prior):
    """Equations 14 and 32. Taking segments and shading as independent makes both too certain.

    This is a hard case: six pixels leave the shading nearly as uncertain as the noise.
    """
    model, tile = make_model(family, prior, "mean"), make_tile(False)
    lattice = after_rounds(model, tile, 8)
    labellings = np.indices((2,) * 6).reshape(6, -1).T.reshape(-1, 2, 3)
    joint, values = joint_posterior(model, labellings)
    found = marginals(model, lattice, tile, WINDOW)[WINDOW.slices]
    errors = abs(found - joint.sum(3))
    assert errors.max() < 0.3 and errors.mean() < 0.09
    np.testing.assert_allclose(lattice.values[0, 0], moments(joint, values)[0], atol=0.13)


def test_mean_and_map_differ_under_a_skewed_q():
    mean, best = (
        after_rounds(make_model("histogram", "bounded", estimate), make_tile(True), 2).values
        for estimate in ("mean", "map")
    )
    assert abs(mean - best).max() > 0.2


@pytest.mark.parametrize("prior", ["smooth", "bounded"])
def test_q_learns_with_the_shading_summed_out(prior):
    """Equation 23 has the variance of x - h over the posterior, and not only at its mean."""
    model, tile = make_model("histogram", prior, "mean"), make_tile(True)
    lattice = after_rounds(model, tile, 1)
    joint, values = joint_posterior(model, [LABELS])
    residuals = (IMAGE[:, :, None] - values).ravel()
    exact = [np.cov(residuals, aweights=part.ravel(), ddof=0) for part in joint]

    def variances(lattice):
        counts = floating(expect(model, lattice, StatisticsRequest(), WINDOW, tile).q)[:, 0]
        return np.array([np.cov(CENTRES, aweights=part, ddof=0) for part in counts])

    np.testing.assert_allclose(variances(lattice), exact, atol=0.008)
    assert (exact - variances(Lattice(1, lattice.values)) > 0.025).all()


def test_tiles_average_a_gaussian_exactly_over_correlated_channels():
    rng = np.random.default_rng(4)
    roots = rng.normal(size=(2, 4, 6))
    q = Mixture(np.arange(3), np.ones(2), rng.normal(size=(2, 4)), roots @ roots.mT)
    model = make_model("gaussian", "smooth", "mean").replace(
        bands=tuple(ModelBand(name) for name in "abcd"),
        q=q,
        inference=Inference("none"),
        shading=Shading(False, np.eye(4), np.ones(4), 1, "mean"),
    )
    image, mean, *spread = rng.normal(0, 0.5, (6, 1, 4, 2, 3)).astype(np.float32)
    found = marginals(model, Lattice(1, mean, np.array(spread)), Tile(WINDOW, image[0]), WINDOW)
    gaps = (image - mean) - q.means[:, :, None, None]
    precisions, directions = np.linalg.inv(q.covariances), np.array(spread)[:, 0]
    distances = np.einsum("siyx,sij,sjyx->syx", gaps, precisions, gaps)
    distances += np.einsum("diyx,sij,djyx->syx", directions, precisions, directions)
    odds = np.exp(-distances / 2) * np.linalg.det(precisions)[:, None, None] ** 0.5
    np.testing.assert_allclose(found[WINDOW.slices], odds / odds.sum(0), atol=1e-4)
