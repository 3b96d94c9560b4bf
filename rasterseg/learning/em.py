"""Expectation maximisation over whole scenes: reduce the tiles' statistics, then maximise."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rasterseg.chunked.resources import in_threads
from rasterseg.learning.expectation import gather_statistics
from rasterseg.learning.shading.step import ShadingStep, choose_levels, next_shading
from rasterseg.mapping.matching import MatchedScene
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
    missed: tuple[int, ...] = ()  # once learned: the classes whose held-out labels it mostly misses


def expect_all(
    state: State, areas: Sequence[TrainingArea], request: StatisticsRequest, title: str
) -> Iterable[Statistics]:
    """The E-step on each area, scenes lazily: the sums of many would not fit in memory."""

    def expect(area: TrainingArea) -> Statistics:
        lattice = state.lattices[area.scene]
        return gather_statistics(state.model, lattice, request, area.pixels, title)

    in_memory = all(isinstance(area.pixels, Tile) for area in areas)
    return in_threads(expect, areas) if in_memory else map(expect, areas)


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
    solve: Callable[[int, np.ndarray], ShadingStep] | None = None,
) -> State:
    """One E-step and M-step. Shading is learned only on areas that are whole scenes.

    The model's q, prior and estimate choose the shading's solver, unless `solve` is given, which
    takes a scene's index and sums. A `damped` step is shorter where a field has no pixels.
    """
    model, lattices = state.model, state.lattices
    if request.shading and model.q.over_levels:  # The tiles must know which levels to score.
        lattices = [old and replace(old, levels=choose_levels(model, old)[0]) for old in lattices]
    sums = np.zeros(1, np.int64)
    steps = []
    parts = expect_all(State(model, lattices), areas, request, title)
    for (_, scene), part in zip(areas, parts, strict=True):
        sums = sums + part.q
        if request.shading and (lattice := lattices[scene]):
            terms = floating(part.lattice)
            step = solve(scene, terms) if solve else next_shading(model, lattice, terms, damped)
            steps.append((lattice, step))
    if request.shading:
        # If q learns its means from the same residuals, their average must go to q alone.
        offset = 0.0
        if request.q and not model.q.shared_mean:
            mass = sum(step.weights.sum((2, 3), keepdims=True) for _, step in steps) + 1e-12
            moves = (step.change * step.weights for _, step in steps)
            offset = sum(move.sum((2, 3), keepdims=True) for move in moves) / mass
        lattices = [
            Lattice(old.step, (old.values + step.change - offset).astype(np.float32), step.spread)
            for old, step in steps
        ]
    if request.q:
        model = model.replace(q=model.q.maximise(floating(sums)))
    return State(model, lattices)
