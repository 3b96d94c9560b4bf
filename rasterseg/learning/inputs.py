"""What learning starts from, with and without labels, and the rounds that it ends with."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rasterseg.learning.em import State, TrainingArea, em_round
from rasterseg.mapping.scene import MatchedScene
from rasterseg.model.model import Model
from rasterseg.model.statistics import StatisticsRequest
from rasterseg.model.tile import Tile
from rasterseg.options import Options
from rasterseg.sampling.sample import Sample


@dataclass(frozen=True)
class FitInputs:
    """Scenes with the same bands and classes, their sample, and the user's wishes."""

    scenes: Sequence[MatchedScene]
    sample: Sample
    untrained: Model  # its bands, classes and segments are final; it has no q yet
    options: Options
    pairwise: np.ndarray | None = None

    @property
    def seed(self) -> int:
        return self.options.seed or 0

    @property
    def unshaded(self) -> State:
        return State(self.untrained, [None] * len(self.scenes))

    @property
    def whole(self) -> list[TrainingArea]:
        """Every scene entire. One that the sample already holds is not read again."""
        held = {
            scene: tile
            for scene, tile in self.sample.areas
            if tile.window == self.scenes[scene].window
        }
        return [
            TrainingArea(held.get(index, scene), index) for index, scene in enumerate(self.scenes)
        ]

    @cached_property
    def value_steps(self) -> np.ndarray:
        """One count of each band in standardised units, or 0 if it is not whole numbers."""
        block = self.sample.areas[0].tile.block
        some = np.nan_to_num(block.reshape(len(block), -1)[:, ::7])
        return (some == np.round(some)).all(1) / [band.scale for band in self.untrained.bands]

    def plots_for_q(self, shaded: bool) -> list[TrainingArea]:
        """Shading is a field over the scene, so with it every round visits all the ground."""
        if shaded or self.options.fit_on == "all":
            return self.whole
        covered = [(scene, tile.window) for scene, tile in self.sample.areas]
        rest = [
            piece
            for piece in self.sample.patches
            if not any(
                s == piece.scene and w & piece.tile.window == piece.tile.window for s, w in covered
            )
        ]
        return [TrainingArea(tile, scene) for scene, tile in (*self.sample.areas, *rest)]


def weight_for_share(share: float, plots: Sequence[TrainingArea]) -> float:
    """The weight that gives unlabelled pixels `share` times the mass of the labelled ones."""
    labelled = everything = 0
    for ground, _ in plots:
        everything += int(np.prod(ground.window.shape))
        if isinstance(ground, Tile):
            labelled += 0 if ground.codes is None else int(np.count_nonzero(ground.codes))
        elif ground.labels is not None:
            labelled += int(ground.labels.counts[..., 1:].sum())
    return min(1.0, float(f"{share * labelled / max(everything - labelled, 1):.2g}"))


def final_rounds(state: State, plots: Sequence[TrainingArea], rounds: int, weight: float) -> State:
    """The paper's EM, with the model's own q and inference."""
    wanted = StatisticsRequest(shading=state.model.shading is not None, unlabelled_weight=weight)
    for number in range(1, rounds + 1):
        state = em_round(state, plots, wanted, f"EM round {number} of {rounds}", damped=True)
    return state
