"""Whole-scene EM on 20 chunks against the same mathematics on whole arrays."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sparse
import scipy.sparse.linalg
from support.synthetic_scenes import landscape, scene_of, squares

import rasterseg
from rasterseg.classifiers.histogram import FLOOR
from rasterseg.learning.em import State, TrainingArea, em_round
from rasterseg.learning.expectation import gather_statistics
from rasterseg.mapping.matching import MatchedScene
from rasterseg.model.statistics import StatisticsRequest, floating
from rasterseg.shading.lattice import Lattice

SHAPE, STEP = (400, 530), 24  # Neither is whole cells, so nodes straddle the seams.
FIXED = {"potts": 3.0, "power": 0.8, "iterations": 3}


@pytest.fixture(scope="module")
def labelled_scene():
    image, truth = landscape(SHAPE, shading=10)
    image = image.round()
    image[:, 120:140, 250:262] = np.nan
    labels = squares(truth, 20)
    opened = rasterseg.open_labels(labels, scene_of(image))
    return image, labels, MatchedScene(da.from_array(image, (3, 128, 128)), np.nan, opened)


def standardised(image, model):
    centres, scales = np.array([(band.centre, band.scale) for band in model.bands]).T
    return (image - centres[:, None, None]) / scales[:, None, None]


def whole_array_marginals(log_q, labels, model):
    """Checkerboard BP, with the message from each side as a whole plane."""
    tempered = FIXED["power"] * (log_q + model.bias[:, None, None])
    allowed = (labels == 0) | (labels == np.arange(1, 4)[:, None, None])
    evidence = np.nan_to_num(np.exp(tempered - tempered.max(0))) * allowed
    messages, colour = np.ones((4, *evidence.shape)), np.indices(SHAPE).sum(0) % 2
    for sweep in range(2 * FIXED["iterations"]):
        belief, old = evidence * messages.prod(0), messages.copy()
        for side, (axis, shift) in enumerate([(1, 1), (1, -1), (2, 1), (2, -1)]):
            cavity = belief / old[side ^ 1]
            sent = np.roll(
                1 + (FIXED["potts"] - 1) * cavity / (cavity.sum(0) + 1e-300), shift, axis
            )
            np.moveaxis(sent, axis, 0)[0 if shift > 0 else -1] = 1
            messages[side] = np.where(colour != sweep % 2, sent, old[side])
    belief = evidence * messages.prod(0)
    return belief / (belief.sum(0) + 1e-300)


def interpolation(pixels, nodes):
    position = (np.arange(pixels) + 0.5) / STEP - 0.5
    before = np.clip(np.floor(position), 0, nodes - 2).astype(int)
    matrix = np.zeros((pixels, nodes))
    matrix[np.arange(pixels), before] = 1 - (position - before)
    matrix[np.arange(pixels), before + 1] = position - before
    return matrix


def test_reduced_histograms_are_equations_20_and_21(labelled_scene):
    image, labels, scene = labelled_scene
    model = rasterseg.fit(scene_of(image), labels, distribution="histogram", **FIXED)
    q, x = model.q, standardised(image, model)
    seen = ~np.isnan(x[0])
    bins = (
        np.nan_to_num((x - q.lowest[:, None, None]) / q.widths[:, None, None])
        .clip(0, 255)
        .astype(int)
    )
    density = (1 - FLOOR) * q.shares + FLOOR / 256
    log_q = sum(np.log(density[:, band][:, bins[band]]) for band in range(3)) + 0 * x[0]
    marginals = whole_array_marginals(log_q, labels, model)
    expected = np.array([[np.bincount(b[seen], m[seen], 256) for b in bins] for m in marginals])

    assert scene.bands.npartitions >= 16
    sums = gather_statistics(model, None, StatisticsRequest(), scene, "")
    np.testing.assert_allclose(floating(sums.q), expected, rtol=1e-5, atol=1e-4)  # float32 kernels
    np.testing.assert_allclose(floating(sums.q).sum((0, 2)), seen.sum(), rtol=1e-6)
    plain = type(q)(q.lowest, q.widths, q.shares).maximise(floating(sums.q))
    np.testing.assert_allclose(plain.shares, expected / expected.sum(2, keepdims=True), atol=1e-6)


def test_reduced_shading_and_moments_equal_a_direct_solve(labelled_scene):
    image, labels, scene = labelled_scene
    options = {"distribution": "gaussian", "components": 1, "shrinkage": 0, "shading_step": STEP}
    model = rasterseg.fit(scene_of(image), labels, shading="shared", **options, **FIXED)
    (fitted,) = model.scenes.values()
    start = Lattice(STEP, 0.5 * fitted.values)  # Far enough from the optimum for a real step.
    nodes, q = start.values.shape[2:], model.q
    rows, columns = map(interpolation, SHAPE, nodes, strict=True)
    x = standardised(image, model) - rows @ start.values[0] @ columns.T
    residuals, precisions = x - q.means[:, :, None, None], np.linalg.inv(q.covariances)
    pulls = np.einsum("sij,sjyx->siyx", precisions, residuals)
    log_q = np.linalg.slogdet(precisions)[1][:, None, None] / 2 - (pulls * residuals).sum(1) / 2
    marginals = whole_array_marginals(log_q, labels, model)

    def per_node(values):
        for axis, length in zip((-2, -1), SHAPE, strict=True):
            values = np.add.reduceat(np.nan_to_num(values), np.arange(0, length, STEP), axis)
        return values.reshape(*values.shape[:-2], -1)

    def path(length):
        differences = sparse.diags([-1.0, 1.0], [0, 1], (length - 1, length))
        return differences.T @ differences

    prior = sparse.kron(
        sparse.diags(model.shading.sigma**-2.0), sparse.kronsum(*map(path, nodes[::-1]))
    )
    blocks = np.einsum("sn,sij->ijn", per_node(marginals), precisions)
    system = sparse.bmat([[sparse.diags(cell) for cell in row] for row in blocks]) + prior
    right = per_node((marginals[:, None] * pulls).sum(0)).ravel() - prior @ start.values.ravel()
    expected = start.values.ravel() + scipy.sparse.linalg.spsolve(system.tocsc(), right)

    state, plots = State(model, [start]), [TrainingArea(scene, 0)]
    (found,) = em_round(state, plots, StatisticsRequest(q=False, shading=True), "").lattices
    assert abs(expected - start.values.ravel()).max() > 0.1
    np.testing.assert_allclose(found.values.ravel(), expected, atol=1e-4)  # the solver's tolerance

    learned = em_round(state, plots, StatisticsRequest(), "").model.q
    pixels = np.nan_to_num(x).reshape(3, -1)
    for segment, weights in enumerate(marginals.reshape(3, -1)):
        np.testing.assert_allclose(
            learned.means[segment], np.average(pixels, 1, weights), atol=1e-5
        )
        scatter = np.cov(pixels, aweights=weights, ddof=0) + q.ridge * np.eye(3)
        np.testing.assert_allclose(learned.covariances[segment], scatter, atol=5e-5)


def test_with_fit_on_all_a_single_far_pixel_enters_the_model(monkeypatch):
    monkeypatch.setattr("rasterseg.sampling.sample._WHOLE_SCENE", 0)
    image, truth = landscape((300, 700))
    labels = np.zeros_like(truth)
    labels[:200, :200] = squares(truth[:200, :200])
    changed = image.copy()
    changed[:, -1, -1] += 30

    def means(values, fit_on):
        return rasterseg.fit(scene_of(values), labels, fit_on=fit_on, em_rounds=1).q.means

    assert (means(image, "sample") == means(changed, "sample")).all()
    assert (means(image, "all") != means(changed, "all")).any()
