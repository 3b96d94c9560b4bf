"""Geometries across the line where x starts again, such as 180° of longitude."""

from functools import partial

import numpy as np
import shapely
from affine import Affine
from rasterio.crs import CRS

from rasterseg.raster.grid import Grid

_CYLINDRICAL = ("merc", "webmerc", "eqc", "cea")


def period_of(crs: CRS | None) -> float | None:
    """The length of x once round the Earth, if x follows the longitude alone."""
    if crs is None:
        return None
    if crs.is_geographic:
        return round(2 * np.pi / crs.units_factor[1], 6)
    if crs.to_dict().get("proj") not in _CYLINDRICAL:
        return None
    frame = Grid((1, 1), Affine.identity(), crs)
    x, _ = frame.project(np.arange(4.0), np.zeros(4), CRS.from_epsg(4326))
    return 360 * float(np.median(np.abs(np.diff(x))))


def unwrapped(geometries: np.ndarray, period: float | None) -> np.ndarray:
    """With edges the short way round, so that 179° to -179° becomes 179° to 181°."""
    if period is None:
        return geometries
    left, _, right, _ = shapely.bounds(geometries).T
    result = geometries.copy()
    for index in np.flatnonzero(right - left > 0.75 * period):
        result[index] = _unwrapped(geometries[index], period)
    return result


def _unwrapped(shape: shapely.Geometry, period: float) -> shapely.Geometry:
    if hasattr(shape, "geoms"):
        return type(shape)([_unwrapped(part, period) for part in shape.geoms if not part.is_empty])
    points = shapely.get_coordinates(shape)
    turns = np.round(
        (np.unwrap(points[:, 0], 0.75 * period, period=period) - points[:, 0]) / period
    )
    points[:, 0] += period * turns
    ends = np.cumsum(shapely.get_num_points(shapely.get_rings(shape)))
    round_a_pole = (turns[ends - 1] != turns[np.append(0, ends)[:-1]]).any()
    width, height = np.ptp(points, axis=0)
    # A box round the world does mean the long way: the short one leaves it no more than a strip.
    if round_a_pole or width < 1e-9 * period or height > max(period / 12, 2 * width):
        return shape
    return shapely.set_coordinates(shape, points)


def folded(geometries: np.ndarray, period: float | None, middle: float) -> np.ndarray:
    """Valid geometries within half a turn of `middle`, cut in two where they reach further."""
    if period is None:
        return geometries
    left, _, right, _ = shapely.bounds(geometries).T
    far = np.maximum(middle - left, right - middle) > period / 2
    pieces = []
    for turn in (-period, 0, period):
        side = shapely.box(middle + turn - period / 2, -period, middle + turn + period / 2, period)
        piece = shapely.intersection(geometries[far], side)
        pieces.append(shapely.transform(piece, partial(np.add, (-turn, 0))))
    result = geometries.copy()
    result[far] = shapely.union_all(pieces, axis=0)
    return result
