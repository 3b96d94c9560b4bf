"""Slow, obvious versions of the kernels, in float64."""

import itertools

import numpy as np


def padded(values, fill=0.0):
    """A float32 copy with the even height and whole vectors per row that kernels need."""
    *_, height, width = values.shape
    margins = [(0, 0)] * (values.ndim - 2) + [(0, height % 2), (0, -width % 32)]
    return np.ascontiguousarray(np.pad(values, margins, constant_values=fill), np.float32)


def grid_edges(observed):
    """Each edge between observed pixels, as (pixel, neighbour, axis), right being axis 0."""
    height, width = observed.shape
    for y, x in np.ndindex(height, width):
        for axis, other in enumerate([(y, x + 1), (y + 1, x)]):
            if other[0] < height and other[1] < width and observed[y, x] and observed[other]:
                yield (y, x), other, axis


def enumerated_marginals(evidence, pairwise):
    """Exact marginals, by summing over every labelling."""
    observed = evidence.any(0)
    pixels = [tuple(pixel) for pixel in np.argwhere(observed)]
    edges = list(grid_edges(observed))
    marginals = np.zeros(evidence.shape)
    for states in itertools.product(range(len(evidence)), repeat=len(pixels)):
        state = dict(zip(pixels, states, strict=True))
        weight = np.prod([evidence[s][p] for p, s in state.items()])
        weight *= np.prod([pairwise[state[a], state[b]] for a, b, _ in edges])
        for pixel, segment in state.items():
            marginals[segment][pixel] += weight
    return marginals / np.where(observed, marginals.sum(0), 1)


def belief_propagation(evidence, pairwise, iterations, affinity=None):
    """Textbook sum-product, black pixels sending first."""
    observed = evidence.any(0)
    potentials = {}
    for a, b, axis in grid_edges(observed):
        tie = 1 if affinity is None else affinity[axis][a]
        potentials[a, b] = potentials[b, a] = 1 + tie * (pairwise / pairwise.min() - 1)
    inbox = {pixel: {} for pixel in np.ndindex(observed.shape)}

    def belief(pixel, without=None):
        product = evidence[:, pixel[0], pixel[1]].astype(float)
        for sender, message in inbox[pixel].items():
            product = product if sender == without else product * message
        return product / (product.sum() or 1)

    for sweep in range(2 * iterations):
        for (sender, receiver), potential in potentials.items():
            if sum(sender) % 2 == sweep % 2:
                inbox[receiver][sender] = potential @ belief(sender, without=receiver)
    return np.stack([belief(pixel) for pixel in inbox], axis=1).reshape(evidence.shape)


def diffusion(p, steps, beta, time_step, conductance):
    """Equation 4 of Pardo and Sapiro, with `conductance` the function g of the gradient norm."""
    observed = p.any(0)
    edges = list(grid_edges(observed))

    def difference(p, pixel, axis, sign):
        y, x = pixel[0] + sign * axis, pixel[1] + sign * (1 - axis)
        inside = 0 <= y < p.shape[1] and 0 <= x < p.shape[2] and observed[y, x]
        return sign * (p[:, y, x] - p[:, pixel[0], pixel[1]]) if inside else np.zeros(len(p))

    for _ in range(steps):
        new = p.astype(float)
        for a, b, axis in edges:
            along = difference(p, a, axis, 1)
            forward, backward = (difference(p, a, 1 - axis, sign) for sign in (1, -1))
            minmod = np.minimum(abs(forward), abs(backward)) * (
                np.sign(forward) + np.sign(backward)
            )
            norm = np.sqrt(beta**2 + (along**2).sum() + ((minmod / 2) ** 2).sum())
            flux = time_step * conductance(norm) * along
            new[:, a[0], a[1]] += flux
            new[:, b[0], b[1]] -= flux
        p = new
    return p
