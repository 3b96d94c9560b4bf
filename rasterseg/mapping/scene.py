"""A scene as a model takes it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import dask.array as da
import numpy as np

from rasterseg.chunked.resources import in_threads
from rasterseg.chunked.windows import read_windows
from rasterseg.labels.codes import Labels
from rasterseg.model.model import Model
from rasterseg.model.tile import NO_PREPARATION, Preparation, Tile
from rasterseg.raster.window import Window
from rasterseg.shading.lattice import Lattice


@dataclass(frozen=True)
class MatchedScene:
    """A whole raster, lazy, with its labels if it has any."""

    bands: da.Array
    nodata: float = np.nan
    labels: Labels | None = None
    preparation: Preparation = NO_PREPARATION

    @property
    def window(self) -> Window:
        return Window.of(self.bands.shape)

    @property
    def band_count(self) -> int:
        """With the features."""
        features = self.preparation.features
        return features.count if features else len(self.bands)

    @property
    def arrays(self) -> list[da.Array]:
        return [self.bands] if self.labels is None else [self.bands, self.labels.codes]

    @property
    def tile_maker(self) -> Callable[..., Tile]:
        """Makes a tile from a window and its blocks of `arrays`. It holds no graph."""
        permits = None if self.labels is None else self.labels.permits
        return partial(Tile, nodata=self.nodata, permits=permits, preparation=self.preparation)

    def without_labels(self) -> MatchedScene:
        return replace(self, labels=None)

    def without_features(self) -> MatchedScene:
        return replace(self, preparation=NO_PREPARATION)

    def corrected(self, corrector: Model, lattice: Lattice | None) -> MatchedScene:
        """The scene less the shading that a corrector found in it."""
        preparation = replace(self.preparation, lattice=lattice, basis=corrector.basis_in_units)
        return replace(self, preparation=preparation)

    def read(self, windows: Sequence[Window]) -> list[Tile]:
        """Small windows, with the bands that q sees."""
        grown = [window.grown(self.preparation.reach) & self.window for window in windows]
        blocks = [read_windows(array, grown) for array in self.arrays]
        tiles = map(self.tile_maker, grown, *blocks, strict=True)
        return in_threads(lambda pair: Tile.prepared(*pair), zip(tiles, windows, strict=True))
