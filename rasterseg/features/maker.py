"""Compute the features of one scene, on any tile of it."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from rasterseg.features.neighbourhood import Neighbourhood, Plane, Scale
from rasterseg.features.table import Features
from rasterseg.features.terrain import SunVector, Surface, Terrain
from rasterseg.raster.grid import Grid
from rasterseg.raster.window import Window


@dataclass(frozen=True)
class FeatureMaker:
    """Features, with all that they need to know of a scene but its pixels."""

    features: Features
    names: tuple[str, ...]  # of the scene's bands
    grid: Grid
    scales: dict[float, Scale]  # by radius
    smoothing: Scale | None  # of the heights, if they are used
    sun: SunVector | None

    @property
    def count(self) -> int:
        """The scene's bands and the features together."""
        return len(self.names) + len(self.features.bands)

    @property
    def reach(self) -> int:
        """How many pixels round a window bear on its features."""
        textures = [self.scales[one.radius].reach for one in self.features.bands if one.band]
        terrain = self._terrain_reach + self.smoothing.reach if self.smoothing else 0
        return max([terrain, *textures])

    @property
    def _terrain_reach(self) -> int:
        radii = [one.radius for one in self.features.bands if Terrain in one.feature.inputs]
        return max((self.scales[radius].reach for radius in radii), default=0)

    def __call__(self, core: Window, tile: Window, block: np.ndarray) -> np.ndarray:
        """The bands of `core` and then its features, from the float32 bands of `tile`."""
        pairs = zip(self.names, np.ascontiguousarray(block), strict=True)
        planes = {name: Plane(values, tile) for name, values in pairs}
        if self.smoothing:
            heights = planes["elevation"]
            surface = Surface.of(heights, self.grid, self.smoothing, core, self._terrain_reach)

        @lru_cache(maxsize=1)  # Features that share a neighbourhood follow one another.
        def argument(kind: str | type, radius: float, band: str) -> Any:
            if isinstance(kind, str):
                return planes[kind].cut(core)
            if kind is Neighbourhood:
                return Neighbourhood(planes[band], self.scales[radius], core)
            if kind is Terrain:
                return Terrain(surface.heights, self.scales[radius], core, surface)
            return surface if kind is Surface else self.sun

        out = np.empty((self.count, *core.shape), np.float32)
        out[: len(block)] = block[core.within(tile)]
        for index, (feature, radius, band) in enumerate(self.features.bands, len(block)):
            out[index] = feature.function(*(argument(one, radius, band) for one in feature.inputs))
        return out
