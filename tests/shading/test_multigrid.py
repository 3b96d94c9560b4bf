"""The linear solver, against SciPy's direct one."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import spsolve

from rasterseg.shading.multigrid import covariances, solve


def problem(shape, channels, seed=0):
    """Correlated channels, with data only in a disc and a stripe, as under one segment."""
    rng = np.random.default_rng(seed)
    y, x = (np.indices(shape) + 0.5) / np.reshape(shape, (2, 1, 1))
    seen = (np.hypot(y - 0.4, x - 0.4) < 0.25) | (x > 0.9)
    roots = rng.normal(size=(channels, channels + 2, *shape)) + rng.normal(
        size=(channels + 2, *shape)
    )
    blocks = np.einsum("ikyx,jkyx->ijyx", roots, roots) * seen / (channels + 2)
    return blocks, np.einsum("ijyx,jyx->iyx", blocks, rng.normal(size=(channels, *shape)) + 3 * x)


def matrix(blocks, stiffness):
    def chain(length):
        differences = sparse.csr_array(np.diff(np.eye(length), axis=0))
        return differences.T @ differences

    grid = sparse.kronsum(chain(blocks.shape[3]), chain(blocks.shape[2]))
    data = sparse.block_array([[sparse.diags_array(b.ravel()) for b in row] for row in blocks])
    return (data + sparse.kron(sparse.diags_array(stiffness, dtype=float), grid)).tocsc()


@pytest.mark.parametrize("stiffness", [0.01, 10, 1e5])
@pytest.mark.parametrize(("shape", "channels"), [((37, 50), 1), ((21, 16), 3), ((1, 40), 2)])
def test_it_solves_the_equations(shape, channels, stiffness):
    blocks, right = problem(shape, channels)
    stiffnesses = stiffness * np.arange(1.0, channels + 1)
    direct = spsolve(matrix(blocks, stiffnesses), right.ravel())
    found, _ = solve(blocks, stiffnesses, right, 1e-9)
    # The solver adds a trace of weight, 1e-12 of the stiffness.
    np.testing.assert_allclose(found.ravel(), direct, atol=1e-5)


@pytest.mark.parametrize("shape", [(16, 16), (65, 63), (257, 257), (9, 1025)])
def test_iterations_grow_with_neither_size_nor_stiffness(shape):
    blocks, right = problem(shape, 1)
    counts = [solve(blocks, np.array([10.0**power]), right)[1] for power in (-2, 0, 2, 4, 8)]
    assert max(counts) <= 18, counts


@pytest.mark.parametrize("stiffness", [0.3, 30])
def test_covariances_are_the_blocks_of_the_inverse(stiffness):
    blocks, _ = problem((9, 11), 2)
    stiffnesses = np.array([stiffness, 2 * stiffness])
    blocks = 10 * blocks + np.eye(2)[:, :, None, None]
    inverse = np.linalg.inv(matrix(blocks, stiffnesses).toarray()).reshape(2, 9, 11, 2, 9, 11)
    exact = np.einsum("iyxjyx->yxij", inverse)
    scale = np.einsum("yxii->yx", exact)[..., None, None] / 2
    for draws, typical in ((16, 0.25), (400, 0.05)):  # The error falls with the root of the draws.
        errors = (covariances(blocks, stiffnesses, draws) - exact) / scale
        assert np.sqrt((errors**2).mean()) < typical
