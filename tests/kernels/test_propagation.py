import numpy as np
import pytest
from support.slow_kernels import belief_propagation, enumerated_marginals, padded

from rasterseg.kernels.propagation import propagate
from rasterseg.options import MAX_SEGMENTS

ROUNDING = 2e-5  # float32, over a few dozen products
UNEQUAL = np.array([[6, 1, 0.05], [1, 3, 2], [0.05, 2, 4]])


def potts(weight, segments=3):
    return 1 + (weight - 1) * np.eye(segments)


def marginals(evidence, iterations, pairwise, affinity=None):
    values = padded(evidence)
    propagate(values, iterations, pairwise, None if affinity is None else padded(affinity))
    return values[:, : evidence.shape[1], : evidence.shape[2]]


@pytest.mark.parametrize("shape", [(1, 7), (7, 1), (1, 1)])
@pytest.mark.parametrize(("pairwise", "matrix"), [(4.0, potts(4)), (UNEQUAL, UNEQUAL)])
def test_equals_brute_force_on_chains(shape, pairwise, matrix):
    evidence = np.random.default_rng(0).random((3, *shape))
    expected = enumerated_marginals(evidence, matrix)
    np.testing.assert_allclose(marginals(evidence, 4, pairwise), expected, atol=ROUNDING)


def test_is_exact_on_a_tree_cut_out_by_unobserved_pixels():
    tree = np.array([[1, 1, 1], [0, 1, 0], [1, 1, 1]])
    evidence = np.random.default_rng(1).random((3, 3, 3)) * tree
    expected = enumerated_marginals(evidence, potts(5))
    np.testing.assert_allclose(marginals(evidence, 4, 5.0), expected, atol=ROUNDING)


def test_is_close_to_enumeration_on_a_grid_with_loops():
    evidence = np.random.default_rng(2).random((2, 3, 4))
    expected = enumerated_marginals(evidence, potts(2, 2))
    np.testing.assert_allclose(marginals(evidence, 10, 2.0), expected, atol=0.02)  # the loops


@pytest.mark.parametrize("shape", [(9, 32), (6, 37), (13, 64)])
@pytest.mark.parametrize("iterations", [1, 3, 9])
@pytest.mark.parametrize(("pairwise", "matrix"), [(4.0, potts(4)), (UNEQUAL, UNEQUAL)])
def test_equals_the_textbook_algorithm(shape, iterations, pairwise, matrix):
    rng = np.random.default_rng(3)
    evidence = rng.random((3, *shape)) * (rng.random(shape) > 0.1)
    for affinity in (None, rng.random((2, *shape))):
        expected = belief_propagation(evidence, matrix, iterations, affinity)
        found = marginals(evidence, iterations, pairwise, affinity)
        np.testing.assert_allclose(found, expected, atol=ROUNDING)


def test_reaches_exactly_twice_the_iterations():
    evidence = np.random.default_rng(4).random((3, 40, 40))
    changed = evidence.copy()
    changed[:, 20, 20] = [1, 0, 0]
    differs = (marginals(evidence, 2, 20.0) != marginals(changed, 2, 20.0)).any(0)
    assert abs(np.argwhere(differs) - 20).sum(1).max() == 4


def test_the_stack_buffer_holds_as_many_segments_as_the_options_allow_and_no_more():
    evidence = np.ones((MAX_SEGMENTS, 2, 32), np.float32)
    propagate(evidence, 2, 3.0)
    np.testing.assert_allclose(evidence, 1 / MAX_SEGMENTS, rtol=1e-5)
    with pytest.raises(ValueError, match="at most"):
        propagate(np.ones((MAX_SEGMENTS + 1, 2, 32), np.float32), 2, 3.0)
