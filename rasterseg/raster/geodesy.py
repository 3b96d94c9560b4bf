"""Positions, directions, lengths and areas on the ellipsoid, whatever a grid's CRS."""

import numpy as np
from affine import Affine
from numpy.typing import ArrayLike
from pyproj import CRS as ProjCRS
from pyproj import Geod, Transformer
from rasterio.crs import CRS

from rasterseg.raster.grid import TOLERATED_DISTORTION, Grid

LON_LAT = Grid((0, 0), Affine.identity(), CRS.from_epsg(4326))
_ELLIPSOID = Geod(ellps="WGS84")


def uniform_area(grid: Grid) -> float | None:
    """The square metres of every pixel, if the grid is projected and nearly true to area."""
    if grid.crs is None or not grid.crs.is_projected:
        return None
    nominal = grid.pixel_metres**2
    samples = np.meshgrid(*(np.linspace(0.5, length - 0.5, 5) for length in grid.shape))
    distortion = np.abs(true_areas(grid, *samples) / nominal - 1).max()
    return nominal if distortion <= TOLERATED_DISTORTION else None


def true_areas(grid: Grid, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Square metres on the ellipsoid of pixels centred at these positions; 0 off the globe."""
    down, across = side_vectors(grid, rows, columns)
    return np.nan_to_num(np.linalg.norm(np.cross(down, across, axis=0), axis=0))


def side_vectors(grid: Grid, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The same pixels' sides, down and across, as geocentric metres; NaN off the globe."""
    crs = ProjCRS.from_user_input(grid.crs)
    geodetic = crs.geodetic_crs
    ellipsoid = crs.ellipsoid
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
        down = in_space(0.5, 0) - in_space(-0.5, 0)
        across = in_space(0, 0.5) - in_space(0, -0.5)
    return np.stack([down, across])


def lon_lat(grid: Grid, rows: ArrayLike, columns: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """WGS 84 degrees of positions on a grid."""
    return LON_LAT.project(*grid.coordinates(rows, columns), grid.crs)


def pixel_steps(grid: Grid, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Metres (east, north) of a step by one (column, row), as (position, 2, 2)."""
    here = lon_lat(grid, rows, columns)
    steps = []
    for there in (lon_lat(grid, rows, columns + 1), lon_lat(grid, rows + 1, columns)):
        # As lists, because pyproj takes an array of one number for a scalar, and NumPy objects.
        azimuth, _, metres = np.array(_ELLIPSOID.inv(*(a.tolist() for a in (*here, *there))))
        steps.append([metres * np.sin(np.radians(azimuth)), metres * np.cos(np.radians(azimuth))])
    return np.transpose(steps)


def true_sides(grid: Grid) -> tuple[float, float]:
    """The width and height of the middle pixel on the ellipsoid, in metres."""
    steps = pixel_steps(grid, *np.array(grid.shape)[:, None] / 2)[0]
    return tuple(np.linalg.norm(steps, axis=0).tolist())
