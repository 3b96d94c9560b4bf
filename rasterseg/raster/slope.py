"""Slope on a DEM's own grid, whatever its units and projection."""

from functools import lru_cache
from typing import Any

import numpy as np
from affine import Affine

from rasterseg.raster.grid import TOLERATED_DISTORTION, Grid
from rasterseg.raster.window import Window

# In metres. A DEM's numbers beyond these are voids that it does not declare, such as -9999.
LAND_HEIGHTS = (-990, 9900)
_EQUATOR_RADIUS = 6_378_137.0
_ECCENTRICITY_SQUARED = 0.00669438
# Between points this far apart, a projection's scale is linear to a few parts in a million.
_NODE_METRES = 20_000


def on_land(heights: np.ndarray) -> np.ndarray:
    """With NaN in place of heights that no land has."""
    low, high = LAND_HEIGHTS
    return np.where((heights >= low) & (heights < high), heights, np.float32("nan"))


def slope_degrees(heights: np.ndarray, grid: Grid, window: Window) -> np.ndarray:
    """The slope in a window of `grid`, from heights in metres. It is NaN in voids."""
    along_x, along_y = gradient(heights, grid, window)
    return np.degrees(np.arctan(np.sqrt(along_x**2 + along_y**2)))


def gradient(heights: np.ndarray, grid: Grid, window: Window) -> tuple[np.ndarray, np.ndarray]:
    """The rise per metre at right angles to the CRS's y axis and along it, in a window of `grid`.

    Differences are central, and one-sided beside a void or the window's edge.
    """
    per_row = _difference(heights)
    per_column = _difference(heights.T).T
    inverse = ~grid.transform
    east, north, skew = _metres_per_unit(grid, window)
    along_x = (per_column * inverse.a + per_row * inverse.d) / east
    along_y = (per_column * inverse.b + per_row * inverse.e) / north
    if np.any(skew):
        along_x = (along_x - skew * along_y) / np.sqrt(1 - skew**2)
    return along_x, along_y


def pixel_sides(grid: Grid) -> tuple[float, float]:
    """The metres from row to row and from column to column, in the grid's middle."""
    row, column = grid.shape[0] // 2, grid.shape[1] // 2
    middle = Window(row, row + 1, column, column + 1)
    east, north, _ = (float(np.mean(metres)) for metres in _metres_per_unit(grid, middle))
    a, b, _, d, e, _ = grid.transform[:6]
    return float(np.hypot(b * east, e * north)), float(np.hypot(a * east, d * north))


def _difference(heights: np.ndarray) -> np.ndarray:
    steps = np.full_like(heights, np.nan, shape=(len(heights) + 1, heights.shape[1]))
    np.subtract(heights[1:], heights[:-1], out=steps[1:-1])
    before = steps[:-1]
    after = steps[1:]
    # Each of these is the other step where one is missing.
    return (np.fmin(before, after) + np.fmax(before, after)) / 2


def _metres_per_unit(grid: Grid, window: Window) -> tuple[Any, Any, Any]:
    """Those along the CRS's x and y axes, and the cosine of the true angle between the axes."""
    if grid.crs is None:
        return 1.0, 1.0, 0.0
    unit = grid.crs.units_factor[1]
    if not grid.crs.is_geographic:
        return _interpolated_scale(grid, window) if _is_distorted(grid) else (unit, unit, 0.0)
    columns = np.arange(window.left, window.right) + 0.5 if grid.transform.d else 0
    y = grid.coordinates(np.arange(window.top, window.bottom)[:, None] + 0.5, columns)[1] * unit
    bulge = 1 - _ECCENTRICITY_SQUARED * np.sin(y) ** 2
    east = _EQUATOR_RADIUS * np.cos(y) / np.sqrt(bulge)
    north = _EQUATOR_RADIUS * (1 - _ECCENTRICITY_SQUARED) / bulge**1.5
    return (east * unit).astype(np.float32), (north * unit).astype(np.float32), 0.0


@lru_cache(maxsize=32)
def _is_distorted(grid: Grid) -> bool:
    assert grid.crs is not None
    rows, columns = np.meshgrid(*(np.linspace(0, length, 5) for length in grid.shape))
    unit = grid.crs.units_factor[1]
    x = grid.coordinates(rows, columns)[0]
    # UTM is true enough within 600 km of its meridian. Knowing this saves importing pyproj.
    in_utm_zone = "UTM zone" in grid.crs.to_wkt() and np.abs(x * unit - 500e3).max() < 600e3
    if in_utm_zone or not grid.crs.is_projected:
        return False
    errors = _scale_at(grid, rows, columns).T / (unit, unit, 1) - (1, 1, 0)
    return np.abs(errors).max() > TOLERATED_DISTORTION


def _interpolated_scale(grid: Grid, window: Window) -> tuple[Any, Any, Any]:
    """From nodes at fixed rows and columns, so that the window does not change the result."""
    step = max(1, int(_NODE_METRES / grid.pixel_metres))
    rows = np.arange(window.top, window.bottom)
    columns = np.arange(window.left, window.right)
    nodes = [np.arange(at[0] // step, at[-1] // step + 2) * step + 0.5 for at in (rows, columns)]
    scale = _scale_at(grid, *np.meshgrid(*nodes, indexing="ij")).astype(np.float32)
    for at in (columns, rows):
        node = at // step - at[0] // step
        share = (at % step / step).astype(np.float32)
        scale = (scale[..., node] + np.diff(scale)[..., node] * share).swapaxes(1, 2)
    return tuple(scale)


def _scale_at(grid: Grid, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """As `_metres_per_unit`, at some positions. Off the globe, the scale is nominal."""
    from rasterseg.raster.geodesy import side_vectors

    assert grid.crs is not None
    x, y = grid.coordinates(rows, columns)
    sides = side_vectors(Grid((1, 1), Affine.identity(), grid.crs), y, x)
    north, east = np.linalg.norm(sides, axis=1)
    lengths = np.nan_to_num([east, north], nan=grid.crs.units_factor[1])
    return np.stack([*lengths, np.nan_to_num(np.sum(sides[0] * sides[1], axis=0) / east / north)])
