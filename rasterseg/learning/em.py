"""Expectation maximisation over whole scenes: reduce the tiles' statistics, then maximise."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rasterseg.chunked.resources import in_threads
from rasterseg.learning.expectation import Ground, gather_statistics
from rasterseg.learning.shading_step import next_shading, node_weights, ready_for_expectation
from rasterseg.model.model import Model
from rasterseg.model.statistics import Statistics, StatisticsRequest, floating
from rasterseg.model.tile import Tile
from rasterseg.shading.lattice import Lattice


class TrainingArea(NamedTuple):
    """Some ground, and which scene's shading lies on it."""

    ground: Ground
    scene: int


@dataclass(frozen=True)
class State:
    """What EM improves: the model, and each scene's shading."""

    model: Model
    lattices: list[Lattice | None]


class Sums:
    """Each plot's statistics, once and in turn: many scenes' lattices would not fit together."""

    def __init__(self, parts: Iterable[Statistics]) -> None:
        self._parts, self._q = iter(parts), np.zeros(1, np.int64)

    def __iter__(self) -> Iterator[Statistics]:
        for part in self._parts:
            self._q = self._q + part.q
            yield part

    def for_q(self) -> np.ndarray:
        """The sums for q over all the plots, also those not yet visited."""
        deque(self, maxlen=0)
        return floating(self._q)


def expect_all(
    state: State, plots: Sequence[TrainingArea], wanted: StatisticsRequest, title: str
) -> Sums:
    """The E-step on each plot."""

    def expect(plot: TrainingArea) -> Statistics:
        lattice = state.lattices[plot.scene]
        return gather_statistics(state.model, lattice, wanted, plot.ground, title)

    in_memory = all(isinstance(plot.ground, Tile) for plot in plots)
    return Sums(in_threads(expect, plots) if in_memory else map(expect, plots))


def em_round(
    state: State,
    plots: Sequence[TrainingArea],
    wanted: StatisticsRequest,
    title: str,
    damped: bool = False,
) -> State:
    """One E-step and M-step. Shading is learned only on plots that are whole scenes.

    The model's q, prior and estimate choose the shading's solver. A `damped` step is shorter
    where a field has no pixels.
    """
    model, lattices = state.model, state.lattices
    if wanted.shading:
        lattices = [lattice and ready_for_expectation(model, lattice) for lattice in lattices]
    sums = expect_all(State(model, lattices), plots, wanted, title)
    if wanted.shading:
        # While q learns its means from the same residuals, the shading must leave them the level.
        free_means = wanted.q and not getattr(model.q, "shared_mean", False)
        lattices = _maximise_shading(model, lattices, sums, damped, free_means)
    if wanted.q:
        model = model.replace(q=model.q.maximise(sums.for_q()))
    return State(model, lattices)


def _maximise_shading(
    model: Model,
    lattices: Sequence[Lattice | None],
    sums: Sums,
    damped: bool,
    keep_level: bool,
) -> list[Lattice | None]:
    steps, moved, mass = [], 0.0, 1e-12
    for lattice, part in zip(lattices, sums, strict=True):
        assert lattice is not None
        terms = floating(part.lattice)
        change, spread = next_shading(model, lattice, terms, damped, in_threads)
        steps.append((lattice, change, None if spread is None else spread.astype(np.float32, "C")))
        weights = node_weights(model, terms)
        moved += (change * weights).sum((2, 3), keepdims=True)
        mass += weights.sum((2, 3), keepdims=True)
    level = moved / mass if keep_level else 0.0
    return [
        Lattice(old.step, (old.values + change - level).astype(np.float32), spread)
        for old, change, spread in steps
    ]
