"""How much ground a pixel covers."""

import numpy as np
from pyproj import CRS, Transformer

from rasterseg.grid import Grid

# UTM and national grids are well within this of true area, and their users expect 900 m² of
# a 30 m pixel. Web Mercator is not.
_TOLERATED_DISTORTION = 0.005


def uniform_area(grid: Grid) -> float | None:
    """The square metres of every pixel, if the grid is projected and nearly true to area."""
    if grid.crs is None or not grid.crs.is_projected:
        return None
    nominal = grid.pixel_metres**2
    samples = np.meshgrid(*(np.linspace(0.5, length - 0.5, 5) for length in grid.shape))
    distortion = np.abs(true_areas(grid, *samples) / nominal - 1).max()
    return nominal if distortion <= _TOLERATED_DISTORTION else None


def true_areas(grid: Grid, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Square metres on the ellipsoid of pixels centred at these positions; 0 off the globe."""
    crs = CRS.from_user_input(grid.crs)
    geodetic, ellipsoid = crs.geodetic_crs, crs.ellipsoid
    assert geodetic is not None and ellipsoid is not None
    to_angles = Transformer.from_crs(crs, geodetic, always_xy=True).transform
    radians = geodetic.axis_info[0].unit_conversion_factor
    squashing = (ellipsoid.semi_minor_metre / ellipsoid.semi_major_metre) ** 2

    def in_space(down: float, across: float) -> np.ndarray:
        position = grid.coordinates(rows + down, columns + across)
        longitude, latitude = np.array(to_angles(*position)) * radians
        cosine, sine = np.cos(latitude), np.sin(latitude)
        normal = ellipsoid.semi_major_metre / np.sqrt(cosine**2 + squashing * sine**2)
        axes = (cosine * np.cos(longitude), cosine * np.sin(longitude), squashing * sine)
        return normal * np.stack(axes)

    with np.errstate(invalid="ignore"):
        sides = in_space(0.5, 0) - in_space(-0.5, 0), in_space(0, 0.5) - in_space(0, -0.5)
        return np.nan_to_num(np.linalg.norm(np.cross(*sides, axis=0), axis=0))
