"""The E-step on one tile: small sums that merge, in any order, to the same bits.

Sums are taken in float64 over the cells of one global pattern and then held in fixed point,
where addition is exact. So neither the chunks nor the order of their arrival can matter.
"""

from dataclasses import dataclass

import numpy as np

from rasterseg.classifiers.histogram import Histograms
from rasterseg.classifiers.mixture import Members, Mixture
from rasterseg.kernels.levels import add_level_costs
from rasterseg.kernels.sums import add_node_sums
from rasterseg.model.model import Model
from rasterseg.model.tile import Pixels, Tile, marginals, over_posterior, padded, unshaded
from rasterseg.raster.window import CELL, Window
from rasterseg.shading.lattice import Lattice

_FRACTIONS = 2.0**30


def fixed(values: np.ndarray) -> np.ndarray:
    """(2, ...) int64: whole parts, and fractions to 1e-9."""
    whole = np.rint(values)
    return np.stack([whole, np.rint((values - whole) * _FRACTIONS)]).astype(np.int64)


def floating(sums: np.ndarray) -> np.ndarray:
    return sums[0] + sums[1] / _FRACTIONS


@dataclass(frozen=True)
class StatisticsRequest:
    """Which sums a round needs."""

    q: bool = True
    shading: bool = False
    unlabelled_weight: float = 1.0  # in q; shading counts every observed pixel alike


@dataclass
class Statistics:
    """Fixed-point sums over some pixels."""

    q: np.ndarray  # as `q.no_statistics()`
    mass: np.ndarray  # of each segment, over all observed pixels
    nodes: Window
    # (field, node row, node column, channel, 1 + channel): Σ γ Σ⁻¹ (x - h - μ), then Σ γ Σ⁻¹.
    # Over levels the last axis is 1 + level: Σ γ, then -Σ γ ln q(x - level).
    lattice: np.ndarray

    @classmethod
    def empty(
        cls, model: Model, lattice: Lattice | None, window: Window, wanted: StatisticsRequest
    ) -> Statistics:
        nodes, fields, channels, terms = Window(0, 0, 0, 0), 0, 0, 1
        if lattice is not None and wanted.shading:
            nodes, (fields, channels) = lattice.nodes_of(window), lattice.values.shape[:2]
            terms += channels if lattice.levels is None else lattice.levels.count
        return cls(
            fixed(model.q.no_statistics() if wanted.q else np.zeros(0)),
            np.zeros((2, model.segments), np.int64),
            nodes,
            np.zeros((2, fields, *nodes.shape, channels, terms), np.int64),
        )

    def add(self, other: Statistics) -> None:
        self.q += other.q
        self.mass += other.mass
        self.on_nodes(other.nodes)[:] += other.lattice

    def on_nodes(self, nodes: Window) -> np.ndarray:
        _, rows, columns = nodes.within(self.nodes)
        return self.lattice[:, :, rows, columns]


def expect(
    model: Model, lattice: Lattice | None, wanted: StatisticsRequest, core: Window, tile: Tile
) -> Statistics:
    """The statistics of `core`, from marginals computed with the tile's halo."""
    sums = Statistics.empty(model, lattice, core, wanted)
    for part, grown in tile.pieces(core, model.inference.reach):
        piece = tile.prepared(grown)
        posterior = marginals(model, lattice, piece, grown)
        for cell in part.cells(CELL):
            weights = padded(posterior[cell.within(grown)])
            _add_cell(model, lattice, wanted, piece, cell, weights, sums)
    return sums


def _add_cell(
    model: Model,
    lattice: Lattice | None,
    wanted: StatisticsRequest,
    tile: Tile,
    cell: Window,
    posterior: np.ndarray,
    sums: Statistics,
) -> None:
    mass = posterior.sum(2).sum(1, np.float64)
    if not mass.any():
        return
    sums.mass += fixed(mass)
    weights = posterior
    if wanted.q and tile.codes is not None and wanted.unlabelled_weight != 1:
        labelled = tile.codes[cell.within(tile.window)] > 0
        weights = posterior * padded(np.where(labelled, 1, wanted.unlabelled_weight)[None])
    learns_q = wanted.q and weights.any()
    if not (learns_q or wanted.shading):
        return
    moments = model.q.no_statistics()
    for field, (segments, pixels) in enumerate(unshaded(model, lattice, tile.pixels(model, cell))):
        pixels.zero_padding()
        if learns_q:
            flat = weights.reshape(len(weights), -1)[segments]
            for share, point in over_posterior(model, lattice, field, pixels):
                part = flat if share == 1 else share * flat
                model.q.add_statistics(point.flat, segments, part, point.observed, moments)
        if wanted.shading and lattice is not None:
            if lattice.levels is None:
                terms = _shading_terms(model, lattice, pixels, segments, posterior[segments])
            else:
                terms = _level_costs(model, lattice, pixels, field, posterior[segments])
            sums.on_nodes(lattice.nodes_of(cell))[:, field] += fixed(terms)
    if learns_q:
        sums.q += fixed(moments)


def _shading_terms(
    model: Model, lattice: Lattice, pixels: Pixels, segments: slice, posterior: np.ndarray
) -> np.ndarray:
    assert model.shading is not None
    q: Mixture = model.q
    nodes, (rows, columns) = lattice.nodes_of(pixels.window), lattice.owners(pixels.window)
    channels = model.shading.basis.shape[1]
    terms = np.zeros((*nodes.shape, channels, channels + 1))
    flat = posterior.reshape(len(posterior), -1)
    for group in q.members(pixels.flat, segments, flat, pixels.observed):
        values, pull = (
            _as_image(group, a, posterior.shape[1:]) for a in (group.pixels, group.pull)
        )
        moments = np.zeros((*nodes.shape, len(pull), len(values) + 1))
        add_node_sums(values, pull, rows, columns, moments)
        linear = _linear_map(q, group, model.shading.basis)
        terms += np.tensordot(moments, linear, 2)
    return terms


def _level_costs(
    model: Model, lattice: Lattice, pixels: Pixels, field: int, posterior: np.ndarray
) -> np.ndarray:
    assert model.shading is not None and lattice.levels is not None
    q: Histograms = model.q
    basis, levels, nodes = model.shading.basis, lattice.levels, lattice.nodes_of(pixels.window)
    costs = np.zeros((basis.shape[1], *nodes.shape, 1 + levels.count))
    for band, channel in zip(*np.nonzero(basis), strict=True):
        gain = basis[band, channel] / q.widths[band]
        add_level_costs(
            (pixels.values[band] - q.lowest[band]) / q.widths[band],
            posterior,
            np.ascontiguousarray(q.log_density[model.fields[field], band]),
            *lattice.owners(pixels.window),
            gain * levels.lowest[field, channel][nodes.slices],
            gain * levels.spacing[field, channel],
            costs[channel],
        )
    return np.moveaxis(costs, 0, 2)


def _as_image(group: Members, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if group.where is None:
        return values.reshape(-1, *shape)
    image = np.zeros((len(values), *shape), np.float32)
    image.reshape(len(values), -1)[:, group.where] = values[:, : len(group.where)]
    return image


def _linear_map(q: Mixture, group: Members, basis: np.ndarray) -> np.ndarray:
    """What each component's sums of (1, x) add to a node's terms."""
    whitening, offsets, _ = (part[group.components] for part in q.marginal(group.bands))
    white_basis = whitening @ basis[group.bands]
    linear = np.zeros((len(whitening), len(group.bands) + 1, basis.shape[1], basis.shape[1] + 1))
    linear[:, 0, :, 0] = np.einsum("cbi,cb->ci", white_basis, offsets)
    linear[:, 1:, :, 0] = whitening.mT @ white_basis
    linear[:, 0, :, 1:] = white_basis.mT @ white_basis
    return linear
