"""A neighbourhood of a radius in metres, on a grid that is as coarse as the radius allows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from affine import Affine

from rasterseg.kernels.neighbourhood import enlarge, local_moments
from rasterseg.raster.grid import Grid
from rasterseg.raster.slope import pixel_sides
from rasterseg.raster.window import Window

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
        radii = [max(metres / side, _SMALLEST) for side in pixel_sides(grid)]
        # Pixel sizes that differ by rounding alone must give the same cells.
        factor = int(np.sqrt(min(radii)) + 1e-3)
        shape = -(-grid.shape[0] // factor), -(-grid.shape[1] // factor)
        cells = Grid(shape, grid.transform @ Affine.scale(factor), grid.crs)
        return cls(factor, _weights(radii[0], factor), _weights(radii[1], factor), cells)

    def reach(self, spare: int = 0) -> int:
        """How many pixels round a window bear on it, with `spare` more cells."""
        taps = max(len(self.down), len(self.across)) // 2
        return (taps + 1 + spare) * self.factor + self.factor // 2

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

    def fill(self, out: Plane, values: np.ndarray, gate: Plane) -> None:
        """Interpolate the values of `self.cells(out.window)`. They are NaN where `gate` is."""
        (top, _, left, _), cells = out.window, self.cells(out.window)
        enlarge(
            np.ascontiguousarray(values),
            self.factor,
            (top - cells.top * self.factor, left - cells.left * self.factor),
            gate.values,
            (top - gate.window.top, left - gate.window.left),
            out.values,
        )


def _weights(radius: float, factor: int) -> tuple[float, ...]:
    # Summing into cells and interpolating between them widen the filter by this variance.
    widening = (factor**2 - 1) / 4
    reach = np.sqrt(radius**2 - widening / _VARIANCE) / factor
    taps = int(reach - 1e-3)
    return tuple((np.cos(np.arange(-taps, taps + 1) * np.pi / (2 * reach)) ** 2).tolist())
