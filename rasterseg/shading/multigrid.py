"""Solve (W + λ L) h = r on a lattice, in time linear in its nodes however stiff the prior.

W is a symmetric block per node, L the grid's Laplacian, and λ a stiffness per channel: the normal
equations of the MAP shading (equation 29 of Schlesinger and Flach) with Gaussian q and the smooth
prior. Conjugate gradients are preconditioned by one multigrid V-cycle.
"""

import numpy as np

_DAMPING = 0.8
_MOST_ITERATIONS = 200


class _Multigrid:
    """The operator on one lattice and on ever coarser ones. W is (channel, channel, y, x)."""

    def __init__(self, blocks: np.ndarray, stiffness: np.ndarray) -> None:
        channels, _, *shape = blocks.shape
        neighbours = 2 * sum(length > 1 for length in shape)
        diagonal = blocks.transpose(2, 3, 0, 1) + neighbours * stiffness[:, 0] * np.eye(channels)
        inverse = 1 / diagonal if channels == 1 else np.linalg.inv(diagonal)
        damping = _DAMPING if neighbours else 1
        self.relaxation = np.ascontiguousarray(damping * inverse.transpose(2, 3, 0, 1))
        self.blocks = blocks
        self.stiffness = stiffness
        self.coarser = _Multigrid(_restrict(blocks), stiffness) if neighbours else None

    def apply(self, field: np.ndarray) -> np.ndarray:
        return _times(self.blocks, field) + self.stiffness * laplacian(field)

    def cycle(self, right: np.ndarray) -> np.ndarray:
        field = _times(self.relaxation, right)
        if self.coarser:
            coarse = self.coarser.cycle(_restrict(right - self.apply(field)))
            field += _prolong(coarse, field.shape)
            field += _times(self.relaxation, right - self.apply(field))
        return field

    def solve(self, right: np.ndarray, tolerance: float) -> tuple[np.ndarray, int]:
        solution = np.zeros_like(right)
        residual = right.copy()
        direction = self.cycle(residual)
        energy = first_energy = (residual * direction).sum()
        iterations = 0
        while energy > tolerance**2 * first_energy and iterations < _MOST_ITERATIONS:
            image = self.apply(direction)
            length = energy / (direction * image).sum()
            solution += length * direction
            residual -= length * image
            corrected = self.cycle(residual)
            energy, previous = (residual * corrected).sum(), energy
            direction = corrected + energy / previous * direction
            iterations += 1
        return solution, iterations


def laplacian(field: np.ndarray) -> np.ndarray:
    """Each node's sum of differences from its neighbours, over the last two axes."""
    out = np.zeros_like(field)
    down, across = np.diff(field, axis=-2), np.diff(field, axis=-1)
    out[..., :-1, :] -= down
    out[..., 1:, :] += down
    out[..., :-1] -= across
    out[..., 1:] += across
    return out


def solve(
    blocks: np.ndarray, stiffness: np.ndarray, right: np.ndarray, tolerance: float = 1e-5
) -> tuple[np.ndarray, int]:
    """The solution (channel, y, x), and the number of iterations that it took."""
    stiffness = stiffness[:, None, None]
    # A trace of weight everywhere keeps a field without any data solvable.
    blocks = blocks + 1e-12 * stiffness * np.eye(len(right))[:, :, None, None]
    return _Multigrid(blocks, stiffness).solve(right, tolerance)


def covariances(
    blocks: np.ndarray, stiffness: np.ndarray, draws: int = 16, seed: int = 0
) -> np.ndarray:
    """Each node's block (y, x, channel, channel) of the inverse of W + λ L, estimated.

    A solve with a random right side is a draw from the Gaussian with that precision. A node's
    covariance is its known one given its neighbours, plus that of its mean given them.
    """
    channels, _, *shape = blocks.shape
    rng = np.random.default_rng(seed)
    identity = np.eye(channels)
    stiffness = stiffness[:, None, None]
    # The mean of a field without any data is known to the scene's standard deviation. The
    # second term outweighs the rounding of the blocks.
    least = 1 / np.prod(shape) + 1e-8 * np.einsum("iiyx->yx", blocks)
    blocks = blocks + (least + 1e-12 * stiffness) * identity[:, :, None, None]
    multigrid = _Multigrid(blocks, stiffness)
    own = blocks.transpose(2, 3, 0, 1)
    roots = np.linalg.cholesky(own).transpose(2, 3, 0, 1)
    signs = (-1.0) ** np.indices(shape).sum(0)
    neighbours = signs * laplacian(signs) / 2
    given = np.linalg.inv(own + neighbours[:, :, None, None] * stiffness[:, 0] * identity)
    total = np.zeros_like(blocks)
    for _ in range(draws):
        at_nodes, down, across = rng.standard_normal((3, channels, *shape))
        down[:, -1] = across[:, :, -1] = 0
        on_edges = np.diff(down, axis=1, prepend=0) + np.diff(across, axis=2, prepend=0)
        right = _times(roots, at_nodes) + np.sqrt(stiffness) * on_edges
        draw = multigrid.solve(right, 0.03)[0]
        from_neighbours = stiffness * (neighbours * draw - laplacian(draw))
        mean = _times(given.transpose(2, 3, 0, 1), from_neighbours)
        total += mean[:, None] * mean
    return given + total.transpose(2, 3, 0, 1) / draws


def _times(blocks: np.ndarray, field: np.ndarray) -> np.ndarray:
    return np.einsum("ijyx,jyx->iyx", blocks, field)


def _prolong(field: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Bilinear interpolation to nodes half as far apart."""
    for length in (shape[-1], shape[-2]):
        padded = np.concatenate([field[..., :1], field, field[..., -1:]], -1)
        fine = np.repeat(0.75 * field, 2, -1)
        fine[..., ::2] += 0.25 * padded[..., :-2]
        fine[..., 1::2] += 0.25 * padded[..., 2:]
        field = fine[..., :length].swapaxes(-1, -2)
    return field


def _restrict(field: np.ndarray) -> np.ndarray:
    """The transpose of `_prolong`, which keeps the preconditioner symmetric."""
    for _ in range(2):
        if field.shape[-1] % 2:
            field = np.concatenate([field, np.zeros_like(field[..., :1])], -1)
        first, second = field[..., ::2], field[..., 1::2]
        before = np.concatenate([first[..., :1], second[..., :-1]], -1)
        after = np.concatenate([first[..., 1:], second[..., -1:]], -1)
        field = (0.75 * (first + second) + 0.25 * (before + after)).swapaxes(-1, -2)
    return np.ascontiguousarray(field)
