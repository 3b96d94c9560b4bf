"""Expectation maximisation over whole scenes: reduce the tiles' statistics, then maximise."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rasterseg.chunked.resources import in_threads
from rasterseg.learning.expectation import gather_statistics
from rasterseg.learning.shading.step import next_shading, node_weights, ready_for_expectation
from rasterseg.mapping.scene import MatchedScene
from rasterseg.model.model import Model
from rasterseg.model.statistics import Statistics, StatisticsRequest, floating
from rasterseg.model.tile import Tile
from rasterseg.shading.lattice import Lattice

EM_TITLE = "EM round"


class TrainingArea(NamedTuple):
    """Pixels to learn from, and the index of their scene, whose shading applies to them."""

    pixels: MatchedScene | Tile
    scene: int


@dataclass(frozen=True)
class State:
    """What EM improves: the model, and each scene's shading."""

    model: Model
    lattices: list[Lattice | None]


class Sums:
    """Each area's statistics, to be read once: many scenes' lattices would not fit in memory."""

    def __init__(self, parts: Iterable[Statistics]) -> None:
        self._parts, self._q = iter(parts), np.zeros(1, np.int64)

    def __iter__(self) -> Iterator[Statistics]:
        for part in self._parts:
            self._q = self._q + part.q
            yield part

    def for_q(self) -> np.ndarray:
        """The sums for q over all the areas, also those not yet visited."""
        deque(self, maxlen=0)
        return floating(self._q)


def expect_all(
    state: State, areas: Sequence[TrainingArea], request: StatisticsRequest, title: str
) -> Sums:
    """The E-step on each area."""

    def expect(area: TrainingArea) -> Statistics:
        lattice = state.lattices[area.scene]
        return gather_statistics(state.model, lattice, request, area.pixels, title)

    in_memory = all(isinstance(area.pixels, Tile) for area in areas)
    return Sums(in_threads(expect, areas) if in_memory else map(expect, areas))


def em_rounds(
    state: State,
    areas: Sequence[TrainingArea],
    request: StatisticsRequest,
    rounds: int,
    damped: bool = False,
) -> State:
    """The paper's EM, with the model's own q and inference."""
    for number in range(1, rounds + 1):
        state = em_round(state, areas, request, f"{EM_TITLE} {number} of {rounds}", damped)
    return state


def em_round(
    state: State,
    areas: Sequence[TrainingArea],
    request: StatisticsRequest,
    title: str,
    damped: bool = False,
) -> State:
    """One E-step and M-step. Shading is learned only on areas that are whole scenes.

    The model's q, prior and estimate choose the shading's solver. A `damped` step is shorter
    where a field has no pixels.
    """
    model, lattices = state.model, state.lattices
    if request.shading:
        lattices = [lattice and ready_for_expectation(model, lattice) for lattice in lattices]
    sums = expect_all(State(model, lattices), areas, request, title)
    if request.shading:
        # If q learns its means from the same residuals, their average must go to q alone.
        free_means = request.q and not model.q.shared_mean
        lattices = _maximise_shading(model, lattices, sums, damped, free_means)
    if request.q:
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
