"""What learning starts from, with and without labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rasterseg.classifiers.candidates import Hyperparameters
from rasterseg.classifiers.families import fit_classifier
from rasterseg.classifiers.pixels import Examples
from rasterseg.learning.em import State, TrainingArea
from rasterseg.mapping.matching import MatchedScene
from rasterseg.model.model import Model
from rasterseg.model.tile import Tile
from rasterseg.options import Options
from rasterseg.sampling.sample import Sample


@dataclass(frozen=True)
class FitInputs:
    """Scenes with the same bands and classes, their sample, and the user's options."""

    scenes: Sequence[MatchedScene]
    sample: Sample
    untrained: Model  # its bands, classes and segments are final; it has no q yet
    options: Options
    pairwise: np.ndarray | None = None

    @property
    def seed(self) -> int:
        return self.options.seed or 0

    @property
    def labelled(self) -> bool:
        return any(scene.labels is not None for scene in self.scenes)

    @cached_property
    def frequencies(self) -> np.ndarray:
        """The labelled pixels that permit each class, over the whole of the scenes."""
        labels = [scene.labels for scene in self.scenes if scene.labels is not None]
        return np.sum([one.counts.sum((0, 1))[1:] @ one.permits[1:] for one in labels], 0)

    @property
    def unshaded(self) -> State:
        return State(self.untrained, [None] * len(self.scenes))

    @property
    def whole(self) -> list[TrainingArea]:
        """Each scene in full. One that the sample already holds is not read again."""
        held = {
            scene: tile
            for scene, tile in self.sample.areas
            if tile.window == self.scenes[scene].window
        }
        return [
            TrainingArea(held.get(index, scene), index) for index, scene in enumerate(self.scenes)
        ]

    @property
    def sampled(self) -> list[TrainingArea]:
        """The sample's areas, and the labelled patches outside them."""
        covered = [(scene, tile.window) for scene, tile in self.sample.areas]
        rest = [
            piece
            for piece in self.sample.patches
            if not any(
                s == piece.scene and w & piece.tile.window == piece.tile.window for s, w in covered
            )
        ]
        return [TrainingArea(tile, scene) for scene, tile in (*self.sample.areas, *rest)]

    def value_steps(self, model: Model) -> np.ndarray:
        """One count of each band in standardised units, or 0 if x - h is not whole numbers."""
        if model.shading is not None:
            return np.zeros(len(model.bands))
        block = self.sample.areas[0].tile.block
        some = np.nan_to_num(block.reshape(len(block), -1)[:, ::7])
        steps = [1 / band.scale for band in model.bands]
        return np.where((some == np.round(some)).all(1), steps, 0.0)

    def fitted(self, model: Model, chosen: Hyperparameters, examples: list[Examples]) -> Model:
        """The model with a q of that form, fitted to each segment's examples."""
        return model.replace(q=fit_classifier(chosen, examples, self.value_steps(model), self.seed))


def weight_for_share(share: float, areas: Sequence[TrainingArea]) -> float:
    """The weight that gives unlabelled pixels `share` times the mass of the labelled ones."""
    labelled = everything = 0
    for pixels, _ in areas:
        everything += int(np.prod(pixels.window.shape))
        if isinstance(pixels, Tile):
            labelled += 0 if pixels.codes is None else int(np.count_nonzero(pixels.codes))
        elif pixels.labels is not None:
            labelled += int(pixels.labels.counts[..., 1:].sum())
    return min(1.0, float(f"{share * labelled / max(everything - labelled, 1):.2g}"))
