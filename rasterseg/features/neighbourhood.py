"""Statistics of a band within a radius in metres, on a grid of coarse cells."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from affine import Affine

from rasterseg.errors import InputError
from rasterseg.kernels.neighbourhood import enlarge, local_moments
from rasterseg.raster.grid import Grid
from rasterseg.raster.slope import pixel_sides
from rasterseg.raster.window import Window

MAX_RADIUS_PIXELS = 1024
# The variance of the weights cos²(πd / 2r), in r².
_VARIANCE = 1 / 3 - 2 / np.pi**2
# In pixels. A smaller radius would hardly reach the neighbours.
_SMALLEST = 1.5


class Plane(NamedTuple):
    """Float32 values, and the window of their grid that they cover."""

    values: np.ndarray
    window: Window

    def cut(self, window: Window) -> np.ndarray:
        return self.values[window.within(self.window)]


@dataclass(frozen=True)
class Scale:
    """Weights that fall from the centre as cos², over cells of `factor` pixels a side."""

    factor: int
    down: tuple[float, ...]
    across: tuple[float, ...]
    grid: Grid  # of the cells

    @classmethod
    def of(cls, metres: float, grid: Grid) -> Scale:
        if not grid.georeferenced:
            raise InputError(None, "features need a scene with georeferencing", "give it a CRS")
        if metres > MAX_RADIUS_PIXELS * grid.pixel_metres:
            problem = f"a scale of {metres:g} m is over {MAX_RADIUS_PIXELS} of the scene's pixels"
            raise InputError(None, problem, "use a coarser `grid`, or smaller scales")
        radii = [max(metres / side, _SMALLEST) for side in pixel_sides(grid)]
        # Pixel sizes that differ by rounding alone must give the same cells.
        factor = int(np.sqrt(min(radii)) + 1e-3)
        shape = -(-grid.shape[0] // factor), -(-grid.shape[1] // factor)
        cells = Grid(shape, grid.transform @ Affine.scale(factor), grid.crs)
        return cls(factor, _weights(radii[0], factor), _weights(radii[1], factor), cells)

    @property
    def reach(self) -> int:
        """How many pixels round a window bear on it, and on derivatives between its cells."""
        taps = max(len(self.down), len(self.across)) // 2
        return (taps + 2) * self.factor + self.factor // 2

    def cells(self, window: Window) -> Window:
        """The cells between whose centres the pixels of a window lie."""
        top, bottom, left, right = (
            (2 * pixel + 1 - self.factor) // (2 * self.factor)
            for pixel in (window.top, window.bottom - 1, window.left, window.right - 1)
        )
        return Window(top, bottom + 2, left, right + 2)

    def moments(self, pixels: Plane, cells: Window) -> tuple[np.ndarray, np.ndarray]:
        """The weighted mean and standard deviation round each cell."""
        mean, deviation = np.empty((2, *cells.shape), np.float32)
        corner = (
            (cells.top - len(self.down) // 2) * self.factor - pixels.window.top,
            (cells.left - len(self.across) // 2) * self.factor - pixels.window.left,
        )
        weights = np.array(self.down), np.array(self.across)
        local_moments(pixels.values, corner, self.factor, *weights, mean, deviation)
        return mean, deviation

    def interpolate(self, values: np.ndarray, window: Window, gate: Plane) -> np.ndarray:
        """From the values of `self.cells(window)` to the window's pixels; NaN where `gate` is."""
        (top, _, left, _), cells = window, self.cells(window)
        out = np.empty(window.shape, np.float32)
        enlarge(
            np.ascontiguousarray(values),
            self.factor,
            (top - cells.top * self.factor, left - cells.left * self.factor),
            gate.values,
            (top - gate.window.top, left - gate.window.left),
            out,
        )
        return out


@dataclass
class Neighbourhood:
    """One band round each pixel of `core`, at one scale."""

    band: Plane
    scale: Scale
    core: Window

    def mean(self) -> np.ndarray:
        return self.at_pixels(self._moments[0])

    def deviation(self) -> np.ndarray:
        return self.at_pixels(self._moments[1])

    def at_pixels(self, values: np.ndarray) -> np.ndarray:
        return self.scale.interpolate(values, self.core, self.band)

    @property
    def cells(self) -> Window:
        return self.scale.cells(self.core)

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        return self.scale.moments(self.band, self.cells)


def _weights(radius: float, factor: int) -> tuple[float, ...]:
    # Summing into cells and interpolating between them widen the filter by this variance.
    widening = (factor**2 - 1) / 4
    reach = np.sqrt(radius**2 - widening / _VARIANCE) / factor
    taps = int(reach - 1e-3)
    return tuple((np.cos(np.arange(-taps, taps + 1) * np.pi / (2 * reach)) ** 2).tolist())
