"""The E-step on one tile: small sums that merge, in any order, to the same bits.

Sums are taken in float64 over the cells of one global pattern and then held in fixed point,
where addition is exact. So neither the chunks nor the order of their arrival can matter.
"""

from dataclasses import dataclass

import numpy as np

from rasterseg.classifiers.protocols import ShadedCell
from rasterseg.model.model import Model
from rasterseg.model.tile import Tile, marginals, over_posterior, padded, unshaded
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
    lattice: np.ndarray  # (field, ...), with the rest as in `Density.shading_terms`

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
            add_cell(model, lattice, wanted, piece, cell, weights, sums)
    return sums


def add_cell(
    model: Model,
    lattice: Lattice | None,
    wanted: StatisticsRequest,
    tile: Tile,
    cell: Window,
    posterior: np.ndarray,
    sums: Statistics,
) -> None:
    """Add to `sums` those of one cell, whose padded `posterior` is (segment, y, x)."""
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
        if wanted.shading and lattice is not None and model.shading is not None:
            own = posterior[segments]
            shaded = ShadedCell(cell, pixels.values, pixels.observed, field, segments, own)
            terms = model.q.shading_terms(shaded, lattice, model.shading.basis)
            sums.on_nodes(lattice.nodes_of(cell))[:, field] += fixed(terms)
    if learns_q:
        sums.q += fixed(moments)
