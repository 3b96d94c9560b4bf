"""The shape of the ground at several scales.

Gradients are taken first and smoothed afterwards. Smoothing the heights instead would flatten
every slope beside a void or an edge.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from rasterio.crs import CRS

from rasterseg.features.neighbourhood import Plane, Scale
from rasterseg.raster.grid import Grid
from rasterseg.raster.slope import gradient
from rasterseg.raster.sun import Sun, centre_degrees
from rasterseg.raster.window import Window

# The bands of each group, at every scale.
MEASURES = {
    "slope": ("slope",),
    "aspect": ("rise_east", "rise_north"),
    "ruggedness": ("ruggedness",),
    "curvature": ("plan_curvature", "profile_curvature"),
    "relief": ("relief", "position"),
}
# The squared gradient below which the ground has no direction of its own.
_FLAT = 1e-8


@dataclass(frozen=True)
class Terrain:
    """The features that come from heights."""

    grid: Grid
    smoothing: Scale  # against noise, and the pattern of an upsampled DEM
    scales: tuple[Scale, ...]
    groups: tuple[str, ...]  # of MEASURES, in its order
    sun: tuple[float, float, float] | None  # a unit vector along the CRS's x and y, and up

    @property
    def reach(self) -> int:
        return self._widest + self.smoothing.reach() + 1

    @property
    def _widest(self) -> int:
        return max((scale.reach(1) for scale in self.scales), default=0)

    def fill(self, outs: Iterator[Plane], heights: Plane, core: Window) -> None:
        """Fill the next planes: each scale's measures, then illumination."""
        around = core.grown(self._widest) & heights.window
        rough = heights.values, *gradient(heights.values, self.grid, heights.window)
        level, east, north = (self._smoothed(values, heights, around) for values in rough)
        for scale in self.scales:
            cells = scale.cells(core)
            if set(self.groups) - {"relief"}:
                for values in self._shapes(scale, east, north, cells):
                    scale.fill(next(outs), values, heights)
            if "relief" in self.groups:
                mean, deviation = scale.moments(level, cells)
                scale.fill(next(outs), deviation, heights)
                scale.fill(position := next(outs), mean, heights)
                np.subtract(level.cut(core), position.values, out=position.values)
        if self.sun is not None:
            p, q = east.cut(core), north.cut(core)
            facing = self.sun[2] - p * self.sun[0] - q * self.sun[1]
            np.maximum(facing / np.sqrt(1 + p * p + q * q), 0, out=next(outs).values)

    def _smoothed(self, values: np.ndarray, heights: Plane, window: Window) -> Plane:
        rough = Plane(np.ascontiguousarray(values), heights.window)
        smooth = Plane(np.empty(window.shape, np.float32), window)
        mean, _ = self.smoothing.moments(rough, self.smoothing.cells(window))
        self.smoothing.fill(smooth, mean, heights)
        return smooth

    def _shapes(
        self, scale: Scale, east: Plane, north: Plane, cells: Window
    ) -> Iterator[np.ndarray]:
        around = cells.grown(1)
        inner = cells.within(around)
        (p, p_deviation), (q, q_deviation) = (scale.moments(part, around) for part in (east, north))
        pp, qq = p[inner] ** 2, q[inner] ** 2
        if "slope" in self.groups:
            yield np.degrees(np.arctan(np.sqrt(pp + qq)))
        if "aspect" in self.groups:
            yield from (p[inner], q[inner])
        if "ruggedness" in self.groups:
            yield np.sqrt(p_deviation[inner] ** 2 + q_deviation[inner] ** 2)
        if "curvature" in self.groups:
            xx, xy, yx, yy = (
                d[inner] for part in (p, q) for d in gradient(part, scale.grid, around)
            )
            twist = (xy + yx) * p[inner] * q[inner]
            pp, qq = pp + _FLAT, qq + _FLAT
            per_km = -1000 / (pp + qq)
            yield (xx * qq - twist + yy * pp) * per_km
            yield (xx * pp + twist + yy * qq) * per_km


def towards_sun(sun: Sun, grid: Grid) -> tuple[float, float, float]:
    """The unit vector to the sun, along the axes of the CRS, whose y need not point north."""
    azimuth, elevation = np.radians(sun)
    if (place := centre_degrees(grid)) and grid.crs is not None and grid.crs.is_projected:
        latitudes = np.clip(place[1] + np.array([-0.01, 0.01]), -90, 90)
        x, y = grid.project(np.full(2, place[0]), latitudes, CRS.from_epsg(4326))
        azimuth += np.arctan2(x[1] - x[0], y[1] - y[0])
    level = np.cos(elevation)
    return float(level * np.sin(azimuth)), float(level * np.cos(azimuth)), float(np.sin(elevation))
