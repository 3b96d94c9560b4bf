"""Slope, curvature and relief within a radius in metres."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rasterseg.features.neighbourhood import Neighbourhood, Plane, Scale
from rasterseg.raster.grid import Grid
from rasterseg.raster.slope import gradient
from rasterseg.raster.window import Window

# The squared gradient below which the terrain has no direction of its own.
_FLAT = 1e-8


class SunVector(NamedTuple):
    """The unit vector to the sun, along the axes of the CRS."""

    x: float
    y: float
    up: float


class Surface(NamedTuple):
    """Smoothed heights and their gradient, round `core`.

    Gradients are taken first and smoothed afterwards. Smoothing the heights instead would flatten
    every slope beside a void or an edge.
    """

    heights: Plane
    east: Plane
    north: Plane
    core: Window

    @classmethod
    def of(cls, heights: Plane, grid: Grid, smoothing: Scale, core: Window, margin: int) -> Surface:
        around = core.grown(margin) & heights.window

        def smoothed(values: np.ndarray) -> Plane:
            rough = Plane(np.ascontiguousarray(values), heights.window)
            mean, _ = smoothing.moments(rough, smoothing.cells(around))
            return Plane(smoothing.interpolate(mean, around, heights), around)

        east, north = gradient(heights.values, grid, heights.window)
        return cls(smoothed(heights.values), smoothed(east), smoothed(north), core)

    def illumination(self, sun: SunVector) -> np.ndarray:
        p, q = self.east.cut(self.core), self.north.cut(self.core)
        facing = sun.up - p * sun.x - q * sun.y
        return np.maximum(facing / np.sqrt(1 + p * p + q * q), 0)


@dataclass
class Terrain(Neighbourhood):
    """The neighbourhood of the smoothed heights. p and q are its mean gradient, east and north."""

    surface: Surface

    def slope(self) -> np.ndarray:
        p, q = self._gradient
        return self.at_pixels(np.degrees(np.arctan(np.sqrt(p**2 + q**2))))

    def rise_east(self) -> np.ndarray:
        return self.at_pixels(self._gradient[0])

    def rise_north(self) -> np.ndarray:
        return self.at_pixels(self._gradient[1])

    def ruggedness(self) -> np.ndarray:
        east, north = (deviation[1:-1, 1:-1] for _, deviation in self._gradient_moments)
        return self.at_pixels(np.sqrt(east**2 + north**2))

    def plan_curvature(self) -> np.ndarray:
        return self.at_pixels(self._curvatures[0])

    def profile_curvature(self) -> np.ndarray:
        return self.at_pixels(self._curvatures[1])

    def position(self) -> np.ndarray:
        return self.band.cut(self.core) - self.mean()

    @cached_property
    def _gradient_moments(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """With one more cell on every side, for the second derivatives."""
        parts = self.surface.east, self.surface.north
        return [self.scale.moments(part, self.cells.grown(1)) for part in parts]

    @property
    def _gradient(self) -> list[np.ndarray]:
        return [mean[1:-1, 1:-1] for mean, _ in self._gradient_moments]

    @cached_property
    def _curvatures(self) -> tuple[np.ndarray, np.ndarray]:
        """Along the contour and down the slope, per km."""
        xx, xy, yx, yy = (
            derivative[1:-1, 1:-1]
            for mean, _ in self._gradient_moments
            for derivative in gradient(mean, self.scale.grid, self.cells.grown(1))
        )
        p, q = self._gradient
        twist, pp, qq = (xy + yx) * p * q, p**2 + _FLAT, q**2 + _FLAT
        per_km = -1000 / (pp + qq)
        return (xx * qq - twist + yy * pp) * per_km, (xx * pp + twist + yy * qq) * per_km
