"""A scene as a model takes it."""

from dataclasses import dataclass

import dask.array as da
import numpy as np

from rasterseg.labels.codes import Labels
from rasterseg.model.tile import Tile
from rasterseg.raster.window import Window


@dataclass(frozen=True)
class MatchedScene:
    """A whole raster, lazy, with its labels if it has any."""

    bands: da.Array
    nodata: float = np.nan
    labels: Labels | None = None

    @property
    def window(self) -> Window:
        return Window.of(self.bands.shape)

    def without_labels(self) -> MatchedScene:
        return MatchedScene(self.bands, self.nodata)

    def tile(self, window: Window, block: np.ndarray, codes: np.ndarray | None = None) -> Tile:
        permits = None if self.labels is None else self.labels.permits
        return make_tile(self.nodata, permits, window, block, codes)


def make_tile(
    nodata: float,
    permits: np.ndarray | None,
    window: Window,
    block: np.ndarray,
    codes: np.ndarray | None = None,
) -> Tile:
    return Tile(window, np.ascontiguousarray(block), nodata, codes, permits)
