"""Expectation maximisation over whole scenes: reduce the tiles' statistics, then maximise."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rasterseg.learning.ground import Ground, gather_statistics, in_threads
from rasterseg.model.multigrid import laplacian, solve
from rasterseg.model.record import Model
from rasterseg.model.shading import Lattice
from rasterseg.model.statistics import Statistics, Wanted, floating
from rasterseg.model.tile import Tile


class Plot(NamedTuple):
    """Some ground, and which scene's shading lies on it."""

    ground: Ground
    scene: int


@dataclass(frozen=True)
class State:
    """What EM improves: the model, and each scene's shading."""

    model: Model
    lattices: list[Lattice | None]


def expect_all(state: State, plots: Sequence[Plot], wanted: Wanted, title: str) -> list[Statistics]:
    """The E-step on each plot."""

    def expect(plot: Plot) -> Statistics:
        lattice = state.lattices[plot.scene]
        return gather_statistics(state.model, lattice, wanted, plot.ground, title)

    in_memory = all(isinstance(plot.ground, Tile) for plot in plots)
    return in_threads(expect, plots) if in_memory else [expect(plot) for plot in plots]


def em_round(
    state: State, plots: Sequence[Plot], wanted: Wanted, title: str, stiffer: float = 1.0
) -> State:
    """One E-step and M-step. Shading is learned only on plots that are whole scenes."""
    model, lattices = state.model, state.lattices
    sums = expect_all(state, plots, wanted, title)
    if wanted.shading:
        # While q learns its means from the same residuals, the shading must leave them the level.
        free_means = wanted.q and not getattr(model.q, "shared_mean", False)
        lattices = _maximise_shading(model, lattices, sums, stiffer, free_means)
    if wanted.q:
        model = model.replace(q=model.q.maximise(floating(np.sum([part.q for part in sums], 0))))
    return State(model, lattices)


def _maximise_shading(
    model: Model,
    lattices: Sequence[Lattice | None],
    sums: Sequence[Statistics],
    stiffer: float,
    centred: bool,
) -> list[Lattice | None]:
    """The MAP fields (equation 29), as a correction to the present ones."""
    assert model.shading is not None
    stiffness = stiffer / model.shading.sigma**2
    fields, weights = [], []
    for lattice, part in zip(lattices, sums, strict=True):
        assert lattice is not None
        values = lattice.values.astype(float)
        terms = floating(part.lattice).transpose(0, 3, 4, 1, 2)
        for field, own in zip(values, terms, strict=True):
            right = own[:, 0] - stiffness[:, None, None] * laplacian(field)
            field += solve(np.ascontiguousarray(own[:, 1:]), stiffness, right)[0]
        fields.append(values)
        weights.append(np.einsum("fiiyx->fiyx", terms[:, :, 1:]))
    level = 0.0
    if centred:
        mass = sum(weight.sum((2, 3), keepdims=True) for weight in weights)
        pairs = zip(fields, weights, strict=True)
        level = sum((f * w).sum((2, 3), keepdims=True) for f, w in pairs) / (mass + 1e-12)
    return [
        Lattice(old.step, (new - level).astype(np.float32))
        for old, new in zip(lattices, fields, strict=True)
        if old is not None
    ]
