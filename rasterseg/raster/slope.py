"""Slope on a DEM's own grid, whatever its units."""

import numpy as np

from rasterseg.raster.grid import Grid
from rasterseg.raster.window import Window

# In metres. A DEM's numbers beyond these are voids that it does not declare, such as -9999.
LAND_HEIGHTS = (-990, 9900)
_EQUATOR_RADIUS = 6_378_137.0
_ECCENTRICITY_SQUARED = 0.00669438


def on_land(heights: np.ndarray) -> np.ndarray:
    """With NaN in place of heights that no land has."""
    low, high = LAND_HEIGHTS
    return np.where((heights >= low) & (heights < high), heights, np.float32("nan"))


def slope_degrees(heights: np.ndarray, grid: Grid, window: Window) -> np.ndarray:
    """The slope in a window of `grid`, from heights in metres. It is NaN in voids."""
    along_x, along_y = gradient(heights, grid, window)
    return np.degrees(np.arctan(np.sqrt(along_x**2 + along_y**2)))


def gradient(heights: np.ndarray, grid: Grid, window: Window) -> tuple[np.ndarray, np.ndarray]:
    """The rise per metre along the x and y axes of the CRS, in a window of `grid`.

    Differences are central, and one-sided beside a void or the window's edge.
    """
    per_row, per_column = _difference(heights), _difference(heights.T).T
    inverse = ~grid.transform
    east, north = _metres_per_unit(grid, window)
    along_x = (per_column * inverse.a + per_row * inverse.d) / east
    along_y = (per_column * inverse.b + per_row * inverse.e) / north
    return along_x, along_y


def pixel_sides(grid: Grid) -> tuple[float, float]:
    """The metres of ground from row to row and from column to column, in the grid's middle."""
    row, column = grid.shape[0] // 2, grid.shape[1] // 2
    middle = Window(row, row + 1, column, column + 1)
    east, north = (float(np.mean(metres)) for metres in _metres_per_unit(grid, middle))
    a, b, _, d, e, _ = grid.transform[:6]
    return float(np.hypot(b * east, e * north)), float(np.hypot(a * east, d * north))


def _difference(heights: np.ndarray) -> np.ndarray:
    steps = np.full_like(heights, np.nan, shape=(len(heights) + 1, heights.shape[1]))
    np.subtract(heights[1:], heights[:-1], out=steps[1:-1])
    before, after = steps[:-1], steps[1:]
    # Each of these is the other step where one is missing.
    return (np.fmin(before, after) + np.fmax(before, after)) / 2


def _metres_per_unit(grid: Grid, window: Window) -> tuple[np.ndarray | float, np.ndarray | float]:
    if grid.crs is None:
        return 1.0, 1.0
    unit = grid.crs.units_factor[1]
    web_mercator = "Pseudo-Mercator" in grid.crs.to_wkt()
    if not (grid.crs.is_geographic or web_mercator):
        return unit, unit
    columns = np.arange(window.left, window.right) + 0.5 if grid.transform.d else 0
    y = grid.coordinates(np.arange(window.top, window.bottom)[:, None] + 0.5, columns)[1] * unit
    if web_mercator:
        shrinkage = (1 / np.cosh(y / _EQUATOR_RADIUS)).astype(np.float32)
        return shrinkage, shrinkage
    bulge = 1 - _ECCENTRICITY_SQUARED * np.sin(y) ** 2
    east = _EQUATOR_RADIUS * np.cos(y) / np.sqrt(bulge)
    north = _EQUATOR_RADIUS * (1 - _ECCENTRICITY_SQUARED) / bulge**1.5
    return (east * unit).astype(np.float32), (north * unit).astype(np.float32)
