import numpy as np
import pytest
from scipy import special, stats

from rasterseg.classifiers.histogram import FLOOR, Histograms
from rasterseg.classifiers.mixture import Mixture
from rasterseg.classifiers.pixels import Examples
from rasterseg.classifiers.protocols import refit
from rasterseg.kernels.pixelwise import (
    FORBIDDEN,
    most_probable,
    recalibrate,
    to_classes,
    to_evidence,
)

NONE = np.empty(0, int)


def mixture(freedom=0.0, bands=4):
    rng = np.random.default_rng(0)
    roots = rng.standard_normal((4, bands, 2 * bands))
    weights, means = np.array([1, 0.2, 0.3, 0.5]), rng.standard_normal((4, bands))
    return Mixture(np.array([0, 1, 4]), weights, means, roots @ roots.mT / bands, freedom)


def log_density(q, pixels):
    """SciPy's, pixel by pixel, over the bands that each one has."""
    out = np.full((len(q.weights), pixels.shape[1]), np.nan)
    for c, i in np.ndindex(out.shape):
        if (has := ~np.isnan(pixels[:, i])).any():
            shape = q.means[c, has], q.covariances[c][np.ix_(has, has)]
            law = (
                stats.multivariate_t(*shape, q.freedom)
                if q.freedom
                else stats.multivariate_normal(*shape)
            )
            out[c, i] = np.log(q.weights[c]) + law.logpdf(pixels[has, i])
    return np.stack([special.logsumexp(part, 0) for part in np.split(out, q.first[1:-1])])


@pytest.mark.parametrize("freedom", [0.0, 5.0])
def test_mixture_equals_scipy_with_any_bands_missing(freedom):
    rng = np.random.default_rng(1)
    pixels = (3 * rng.standard_normal((4, 128))).astype("f4")
    pixels[rng.random(pixels.shape) < 0.2], pixels[:, 5] = np.nan, np.nan
    partial = np.flatnonzero(np.isnan(pixels).any(0) & ~np.isnan(pixels).all(0))
    out, q = np.empty((2, 128), "f4"), mixture(freedom)
    q.log_likelihood(pixels, slice(0, 2), partial, out)
    np.testing.assert_allclose(out, log_density(q, pixels), rtol=2e-5)  # float32


def test_histograms_multiply_the_bands_that_a_pixel_has():
    shares = np.random.default_rng(2).dirichlet(np.ones(4), (2, 2))
    q = Histograms(np.array([0.0, -2]), np.array([1, 0.5]), shares)
    pixels = np.full((2, 64), np.nan, "f4")
    pixels[:, :3] = [[0.5, 99, 2.5], [-1.2, -99, np.nan]]
    out = np.empty((2, 64), "f4")
    q.log_likelihood(pixels, slice(0, 2), np.array([2]), out)
    density = ((1 - FLOOR) * shares + FLOOR / 4) / np.array([[1], [0.5]])
    expected = [
        density[:, 0, 0] * density[:, 1, 1],
        density[:, 0, 3] * density[:, 1, 0],
        density[:, 0, 2],
    ]
    np.testing.assert_allclose(np.exp(out[:, :3]).T, expected, rtol=1e-5)
    assert np.isnan(out[:, 3:]).all()


def test_em_recovers_a_covariance_from_pixels_that_each_lack_a_band():
    rng = np.random.default_rng(3)
    covariance = np.array([[1, 0.8, 0.3], [0.8, 1, -0.2], [0.3, -0.2, 2]])
    pixels = rng.multivariate_normal([1, -1, 0], covariance, 30_000).T
    pixels[rng.integers(0, 3, 30_000), np.arange(30_000)] = np.nan
    q = Mixture(np.arange(2), np.ones(1), np.zeros((1, 3)), np.eye(3)[None])
    q = refit(q, [Examples(pixels)], 40)
    np.testing.assert_allclose(q.means[0], [1, -1, 0], atol=0.03)  # three standard errors
    np.testing.assert_allclose(q.covariances[0], covariance, atol=0.06)


def test_evidence_is_the_tempered_posterior_and_keeps_zeros():
    values = np.random.default_rng(4).normal(0, 8, (3, 64)).astype("f4")
    bias = np.array([0, -1, 2], "f4")
    values[0, 1] += FORBIDDEN
    expected = special.softmax(0.4 * (values + bias[:, None]).astype(float), 0)
    values[:, 2], expected[:, 2] = np.nan, 0
    to_evidence(values, bias, 0.4)
    to_classes(values, np.arange(4))
    np.testing.assert_allclose(values, expected, rtol=1e-5)


def test_segments_add_up_to_classes_and_calibration_changes_no_label():
    values = np.random.default_rng(5).dirichlet(np.ones(5), 64).T.astype("f4", order="C")
    values[:, 0] = 0
    classes = np.add.reduceat(values, [0, 2, 3])
    to_classes(values, np.array([0, 2, 3, 5]))
    np.testing.assert_allclose(values[:3], classes, rtol=1e-6)
    tempered, bent, index = values[:3].copy(), values[:3].copy(), np.empty(64, "f4")
    recalibrate(tempered, np.zeros(1, "f4"), np.full(1, 0.5, "f4"))
    roots = np.sqrt(classes[:, 1:])
    np.testing.assert_allclose(tempered[:, 1:], roots / roots.sum(0), rtol=1e-5)
    recalibrate(bent, np.array([0, 1], "f4"), np.array([0.1, 3], "f4"))
    most_probable(bent, index)
    assert index.tolist() == [3, *classes.argmax(0)[1:]]
