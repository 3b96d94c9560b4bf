"""Positions, directions and shapes on the ellipsoid, whatever a map's CRS."""

import numpy as np
import shapely
from affine import Affine
from pyproj import Geod
from rasterio.crs import CRS

from rasterseg.grid import Grid

LON_LAT = Grid((0, 0), Affine.identity(), CRS.from_epsg(4326))
_ELLIPSOID = Geod(ellps="WGS84")
# A straight edge bends in another CRS: by centimetres over this length.
_STRAIGHT_METRES = 1000


def lon_lat(grid: Grid, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """WGS 84 degrees of positions on a grid."""
    return LON_LAT.project(*grid.coordinates(rows, columns), grid.crs)


def pixel_steps(grid: Grid, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Metres (east, north) of a step by one (column, row), as (position, 2, 2)."""
    here, steps = lon_lat(grid, rows, columns), []
    for there in (lon_lat(grid, rows, columns + 1), lon_lat(grid, rows + 1, columns)):
        # As lists, because pyproj takes an array of one number for a scalar, and NumPy objects.
        azimuth, _, metres = np.array(_ELLIPSOID.inv(*(a.tolist() for a in (*here, *there))))
        steps.append([metres * np.sin(np.radians(azimuth)), metres * np.cos(np.radians(azimuth))])
    return np.transpose(steps)


def transformed(geometries: np.ndarray, transform: Affine) -> np.ndarray:
    return shapely.transform(geometries, lambda x, y: transform @ (x, y), interleaved=False)


def reprojected(geometries: np.ndarray, crs: CRS, target: Grid) -> np.ndarray:
    """Valid polygons in the CRS of `target`."""
    if crs == target.crs or not len(geometries):
        return geometries
    step = _STRAIGHT_METRES / crs.units_factor[1] / (6.4e6 if crs.is_geographic else 1)
    dense = shapely.segmentize(geometries, step)
    moved = shapely.transform(dense, lambda x, y: target.project(x, y, crs), interleaved=False)
    broken = ~shapely.is_valid(moved)
    moved[broken] = shapely.make_valid(moved[broken], method="structure", keep_collapsed=False)
    return moved


def glims_ids(longitudes: np.ndarray, latitudes: np.ndarray) -> list[str]:
    """Ids as GLIMS forms them, from thousandths of a degree east, and north or south."""
    return [
        f"G{round(1000 * x) % 360_000:06}E{round(1000 * abs(y)):05}{'S' if y < 0 else 'N'}"
        for x, y in zip(longitudes.tolist(), latitudes.tolist(), strict=True)
    ]
