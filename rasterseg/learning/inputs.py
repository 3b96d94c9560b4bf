"""What learning starts from, with and without labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rasterseg.classifiers.candidates import Hyperparameters
from rasterseg.classifiers.families import family_of
from rasterseg.classifiers.mixture_fitting import cluster
from rasterseg.classifiers.pixels import Examples
from rasterseg.learning.em import TrainingArea
from rasterseg.mapping.matching import MatchedScene
from rasterseg.model.model import Model
from rasterseg.model.tile import Tile
from rasterseg.options import Options
from rasterseg.sampling.sample import Sample, SampleMosaic
from rasterseg.tuning.validation import choose_examples, examples_on, members_of

_CLUSTERED = 12_000
ONE_GAUSSIAN = Hyperparameters.simplest(Options())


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
    def whole(self) -> list[TrainingArea]:
        """Each scene in full. One that the sample already holds is not read again."""
        areas = [TrainingArea(scene, index) for index, scene in enumerate(self.scenes)]
        for index, tile in self.sample.areas:
            if tile.window == self.scenes[index].window:
                areas[index] = TrainingArea(tile, index)
        return areas

    @property
    def sampled(self) -> list[TrainingArea]:
        """The sample's areas, and the labelled patches outside them."""
        areas = [TrainingArea(tile, scene) for scene, tile in self.sample.areas]
        for scene, tile in self.sample.patches:
            windows = [area.tile.window for area in self.sample.areas if area.scene == scene]
            if not any(window & tile.window == tile.window for window in windows):
                areas.append(TrainingArea(tile, scene))
        return areas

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
        q = family_of(chosen).fit(chosen, examples, self.value_steps(model), self.seed)
        return model.replace(q=q)

    def first_q(self, model: Model, mosaic: SampleMosaic, apart: bool = False) -> Model:
        """One Gaussian per segment, since a mixture would absorb any shading.

        Without labels, pixels are grouped by the nearest field if the fields lie `apart`, and else
        by their colour. Classes then come in order of brightness.
        """
        if self.labelled:
            examples = examples_on(mosaic, choose_examples(model, mosaic, self.seed))
            return self.fitted(model, Hyperparameters(shrinkage=0.5), examples)
        rng = np.random.default_rng(self.seed)
        index = np.flatnonzero(mosaic.observed)
        index = rng.choice(index, min(len(index), _CLUSTERED), replace=False)
        if apart:
            misses = [np.nansum(_medians(mosaic, s, index) ** 2, 0) for s in range(model.segments)]
            groups = np.argmin(misses, 0)
        else:
            groups = cluster(_medians(mosaic, 0, index), model.segments, self.seed)
        members = members_of(groups, index, model.segments)
        return self.fitted(model, ONE_GAUSSIAN, examples_on(mosaic, members))


def _medians(mosaic: SampleMosaic, segment: int, index: np.ndarray) -> np.ndarray:
    """Medians of 3 x 3 pixels, in which classes that noise would merge stand apart.

    A mean would make the boundaries a class of their own.
    """
    pixels = mosaic.pixels_of(segment)
    width = mosaic.observed.shape[1]
    offsets = (width * np.arange(-1, 2)[:, None] + np.arange(-1, 2)).ravel()
    around = pixels.take(index + offsets[:, None], axis=1, mode="clip")
    return np.sort(np.where(np.isnan(around), pixels[:, None, index], around), axis=1)[:, 4]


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
