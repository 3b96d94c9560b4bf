import numpy as np
import pytest
from scipy import ndimage
from support.slow_kernels import diffusion, padded

from rasterseg.kernels.diffusion import diffuse

BETA = 0.05
# The largest g, and g itself, of each flow.
FLOWS = {
    "isotropic": (1, lambda norm: 1),
    "tv": (1 / BETA, lambda norm: 1 / norm),
    "robust": (1, lambda norm: BETA**2 / norm**2),
}


def field(shape, seed=0, holes=0.1):
    rng = np.random.default_rng(seed)
    return np.moveaxis(rng.dirichlet([0.5] * 3, shape), -1, 0) * (rng.random(shape) >= holes)


def diffused(p, steps, flow="tv"):
    values = padded(p)
    seen = values.any(0)
    affinity = np.zeros((2, *seen.shape), np.float32)
    affinity[0, :, :-1], affinity[1, :-1] = seen[:, 1:] & seen[:, :-1], seen[1:] & seen[:-1]
    diffuse(values, affinity, steps, BETA, 0.25, flow)
    return values[:, : p.shape[1], : p.shape[2]]


@pytest.mark.parametrize("flow", FLOWS)
@pytest.mark.parametrize(
    ("shape", "steps"), [((8, 32), 3), ((5, 9), 23), ((1, 40), 2), ((9, 1), 1)]
)
def test_equals_equation_4(flow, shape, steps):
    largest, conductance = FLOWS[flow]
    p = field(shape)
    expected = diffusion(p, steps, BETA, 0.25 / largest, conductance)
    np.testing.assert_allclose(diffused(p, steps, flow), expected, atol=2e-5)  # float32


@pytest.mark.parametrize("flow", FLOWS)
def test_stays_on_the_simplex_and_conserves_mass(flow):
    p = field((40, 50))
    result = diffused(p, 200, flow)
    assert result.min() >= 0
    np.testing.assert_allclose(result.sum(0), p.sum(0), atol=2e-5)  # 200 roundings of 6e-8
    np.testing.assert_allclose(result.sum((1, 2), float), p.sum((1, 2)), rtol=1e-5)


@pytest.mark.parametrize("flow", FLOWS)
def test_obeys_the_maximum_principle_with_the_centre_included(flow):
    p = field((20, 30), holes=0)
    cross = ndimage.generate_binary_structure(2, 1)[None]
    result = diffused(p, 1, flow)
    assert (result <= ndimage.maximum_filter(p, footprint=cross) + 1e-6).all()
    assert (result >= ndimage.minimum_filter(p, footprint=cross) - 1e-6).all()
