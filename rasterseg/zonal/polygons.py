"""Polygons of numbered zones: traced tile by tile, and joined across the seams."""

from itertools import chain

import numpy as np
import shapely
from affine import Affine
from rasterio.crs import CRS
from rasterio.features import shapes

from rasterseg.chunked.execute import stream
from rasterseg.chunked.halo import map_tiles
from rasterseg.chunked.plan import split
from rasterseg.io.sources import without_grid_warnings
from rasterseg.raster.grid import Grid
from rasterseg.raster.window import Window
from rasterseg.zonal.run_length import Runs

# Not the user's chunk, so that even the order of the vertices is always the same.
_SIDE = 512
# A straight edge bends in another CRS: by centimetres over this length.
_STRAIGHT_METRES = 1000


def pieces(zones: Runs) -> tuple[np.ndarray, np.ndarray]:
    """Polygons in columns and rows, cut at the seams, and the zone of each. Zone 0 has none."""
    if not zones.values.any():
        return np.empty(0, object), np.empty(0, np.int64)
    chunks = tuple(split(length, _SIDE, least=1) for length in zones.shape)
    raster = zones.holding(zones.values.astype(np.int32)).raster(chunks)
    found: dict[tuple[int, int], tuple[np.ndarray, np.ndarray]] = {}
    stream(map_tiles(_trace, [raster], name="trace"), found.__setitem__, title="Outlines")
    polygons, numbers = map(np.concatenate, zip(*(found[i] for i in sorted(found)), strict=True))
    return polygons, numbers


def outlines_of(zones: Runs, count: int) -> np.ndarray:
    """A valid multipolygon in columns and rows for each of zones 1 to `count`; it may be empty."""
    polygons, numbers = pieces(zones)
    on_seam = (shapely.bounds(polygons) % _SIDE == 0).any(axis=1)
    joined = merged(polygons[on_seam], numbers[on_seam] - 1, count)
    # This drops the vertices that the seams leave on straight edges.
    joined = shapely.simplify(shapely.normalize(joined), 0, preserve_topology=False)
    parts, owners = shapely.get_parts(joined, return_index=True)
    parts = np.append(parts, polygons[~on_seam])
    owners = np.append(owners, numbers[~on_seam] - 1)
    return _collected(parts, owners, count)


def merged(geometries: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """The union of the geometries in each of groups 0 to `count` - 1."""
    result = np.full(count, shapely.MultiPolygon())
    result[groups] = geometries
    order = np.argsort(groups, kind="stable")
    sizes = np.bincount(groups, minlength=count)
    stops = np.cumsum(sizes)
    for group in np.flatnonzero(sizes > 1):
        members = order[stops[group] - sizes[group] : stops[group]]
        result[group] = shapely.union_all(geometries[members])
    return result


def multipolygons(geometries: np.ndarray) -> np.ndarray:
    """The polygons in each geometry, without the lines and points that an overlay may leave."""
    parts = geometries
    owners = np.arange(len(geometries))
    while (shapely.get_type_id(parts) > shapely.GeometryType.POLYGON).any():
        parts, index = shapely.get_parts(parts, return_index=True)
        owners = owners[index]
    return _collected(parts, owners, len(geometries))


def transformed(geometries: np.ndarray, transform: Affine) -> np.ndarray:
    return shapely.transform(geometries, lambda x, y: transform @ (x, y), interleaved=False)


def extent_of(grid: Grid) -> shapely.Geometry:
    return transformed(shapely.box(0, 0, *grid.shape[::-1]), grid.transform)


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


def _collected(parts: np.ndarray, owners: np.ndarray, count: int) -> np.ndarray:
    order = np.argsort(owners, kind="stable")
    order = order[shapely.area(parts[order]) > 0]
    result = np.full(count, shapely.MultiPolygon())
    if len(order):
        shapely.multipolygons(parts[order], indices=owners[order], out=result)
    return result


def _trace(core: Window, _: Window, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if not block.any():
        return np.empty(0, object), np.empty(0, np.int64)
    # Pixels that meet at a corner stay apart: joined, they would give rings that touch themselves.
    with without_grid_warnings():
        shift = Affine.translation(core.left, core.top)
        traced = list(shapes(block, block > 0, connectivity=4, transform=shift))
    polygons = [shape["coordinates"] for shape, _ in traced]
    rings = list(chain.from_iterable(polygons))
    points = np.fromiter(chain.from_iterable(chain.from_iterable(rings)), float).reshape(-1, 2)
    offsets = [np.cumsum([0, *map(len, level)]) for level in (rings, polygons)]
    built = shapely.from_ragged_array(shapely.GeometryType.POLYGON, points, offsets)
    return built, np.array([zone for _, zone in traced], np.int64)
