import numpy as np
import pytest
from support.slow_kernels import diffusion

import rasterseg

BETA = 0.05
VECTOR_FLOWS = ["tv", "isotropic", "robust"]
FLOWS = [*VECTOR_FLOWS, "scalar"]


def field(shape, classes=3, holes=0.0):
    rng = np.random.default_rng(0)
    p = np.moveaxis(rng.dirichlet([0.7] * classes, shape), -1, 0)
    return np.where(rng.random(shape) < holes, np.nan, p).astype(np.float32)


def diffused(p, flow, steps, **options):
    options = {"method": "diffusion", "flow": flow, "iterations": steps, "beta": BETA} | options
    return rasterseg.smooth(p, **options).probabilities.values


def total_variation(norm):
    return 1 / norm


@pytest.mark.parametrize("flow", VECTOR_FLOWS)
def test_vector_flows_need_no_projection(flow):
    # Outputs are normalised, so their sum proves little. But a projection that did anything
    # would change each class's total, and equation 4 only moves it about.
    p = field((40, 50), holes=0.1)
    result = diffused(p, flow, 150)
    assert np.array_equal(np.isnan(result), np.isnan(p)) and np.nanmin(result) >= 0
    assert np.nanstd(result[0]) < 0.8 * np.nanstd(p[0])
    np.testing.assert_allclose(np.nansum(result, (1, 2)), np.nansum(p, (1, 2)), rtol=2e-5)


def test_the_scalar_schemes_projection_moves_mass_between_classes():
    p = field((40, 50)) * np.array([1, 1, 0.1], np.float32)[:, None, None]
    p /= p.sum(0)
    assert abs(diffused(p, "scalar", 60).sum((1, 2)) / p.sum((1, 2)) - 1).max() > 1e-3


@pytest.mark.parametrize(
    ("flow", "conductance", "time_step"),
    [
        ("tv", total_variation, 0.01),
        ("isotropic", lambda norm: 1, 0.1),
        ("robust", lambda norm: BETA**2 / norm**2, 0.2),
    ],
)
def test_vector_flows_equal_the_unprojected_equation(flow, conductance, time_step):
    p = field((7, 9))
    expected = diffusion(p, 8, BETA, time_step, conductance)
    np.testing.assert_allclose(expected.sum(0), 1, atol=1e-6)
    result = diffused(p, flow, 8, time_step=time_step)
    np.testing.assert_allclose(result, expected, atol=2e-5)  # float32


def test_scalar_scheme_equals_the_reference():
    p = field((7, 9), holes=0.1)
    expected = np.nan_to_num(p)
    for _ in range(8):
        planes = [diffusion(plane[None], 1, BETA, BETA / 4, total_variation) for plane in expected]
        expected = np.concatenate(planes)
        expected /= np.where(expected.any(0), expected.sum(0), 1)
    np.testing.assert_allclose(np.nan_to_num(diffused(p, "scalar", 8)), expected, atol=2e-5)


def test_only_with_two_classes_is_the_vector_flow_the_scalar_one():
    # With two classes |∇p|² = 2 |∇p₁|², which rescales β and time by √2.
    def gap(p):
        return abs(diffused(p, "tv", 30) - diffused(p, "scalar", 30, beta=BETA / 2**0.5)).max()

    assert gap(field((30, 40), classes=2)) < 2e-5  # float32
    assert gap(field((30, 40), classes=3)) > 0.02


@pytest.mark.parametrize("flow", FLOWS)
def test_runs_of_several_rounds_ignore_the_chunks(flow):
    p = field((270, 400), holes=0.02)
    whole = diffused(p, flow, 201)
    for chunk, workers in ((128, 2), (256, 1)):
        with rasterseg.running(chunk=chunk, workers=workers):
            np.testing.assert_array_equal(diffused(p, flow, 201), whole)


def test_rounds_add_up_to_the_steps_asked_for():
    p = field((5, 6))
    expected = diffusion(p, 201, BETA, 0.0005, total_variation)
    assert abs(expected - diffusion(p, 200, BETA, 0.0005, total_variation)).max() > 2e-4
    np.testing.assert_allclose(diffused(p, "tv", 201, time_step=0.0005), expected, atol=3e-5)


@pytest.mark.parametrize("flow", FLOWS)
def test_an_unstable_time_step_is_refused(flow):
    p, limit = field((8, 8)), BETA / 4 if flow in ("tv", "scalar") else 0.25
    assert np.isfinite(diffused(p, flow, 5, time_step=limit)).all()
    with pytest.raises(rasterseg.InputError, match=f"unstable.*at most {limit:g}"):
        diffused(p, flow, 5, time_step=1.01 * limit)
