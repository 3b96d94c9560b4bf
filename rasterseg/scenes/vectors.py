"""Polygons, lines and points as rasters, the same for any window and any order of features."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import dask.array as da
import numpy as np
import shapely
from affine import Affine
from dask.base import tokenize
from rasterio.features import rasterize

from rasterseg.chunked.plan import plan_chunks
from rasterseg.chunked.windows import from_reader
from rasterseg.errors import InputError
from rasterseg.io.glims import current_outlines
from rasterseg.io.sources import Source, without_grid_warnings
from rasterseg.io.vectors import VectorLayer, read_features
from rasterseg.raster.grid import Grid
from rasterseg.raster.window import Window
from rasterseg.scenes.arrays import flipped

log = logging.getLogger(__name__)

# Vertices snap to this fraction of a pixel, so that moving them to a window rounds nothing.
_SUBPIXELS = 2**16


def burn_area(source: Source | Sequence[Source], grid: Grid, *, may_miss: bool = False) -> da.Array:
    """A lazy (y, x) raster that is 1 inside the polygons of some files and 0 elsewhere."""
    layers = [
        current_outlines(read_features(path, grid, choice="give a file with just one of"))
        for path in ([source] if isinstance(source, Source) else source)
    ]
    polygons = on_scene(layers, grid, "polygon", may_miss)
    return rasterized(polygons, np.ones(len(polygons), np.uint8), grid)


def on_scene(
    layers: Sequence[VectorLayer], grid: Grid, kind: str = "feature", may_miss: bool = False
) -> np.ndarray:
    """All geometries, or all polygons. A file may lie beside the grid if another lies on it."""
    found = [layer.geometries for layer in layers]
    if kind == "polygon":
        found = [geometries[shapely.area(geometries) > 0] for geometries in found]
    for layer, geometries in zip(layers, found, strict=True):
        if not len(geometries):
            error = _off_scene(layer, grid, kind)
            if len(layer.rows) or not (may_miss or any(map(len, found))):
                raise error
            log.warning("%s", error)
    return np.concatenate(found)


def _off_scene(features: VectorLayer, grid: Grid, kind: str) -> InputError:
    """Why no feature of a kind lies on the grid."""
    if len(features.rows):
        problem = "is among its features"
        remedy = "draw areas, not points or lines"
    elif not grid.georeferenced:
        problem = "lies on the scene, which has no georeferencing"
        remedy = "give it some"
    else:
        problem = f"lies on the scene ({features.place} against {grid.place})"
        remedy = "check both CRSs"
    return InputError(features.source, f"no {kind} {problem}", remedy)


def rasterized(
    geometries: np.ndarray, codes: np.ndarray, grid: Grid, elsewhere: int = 0
) -> da.Array:
    # North-up, or a point on the edge between two pixels would fall in the other one.
    burner = Burner.of(geometries, codes, grid.north_up, elsewhere)
    data = from_reader(burner, plan_chunks(grid.shape, 1), np.uint8, token=burner.token)
    return flipped(data, grid.flips)


@dataclass(frozen=True, eq=False)
class Burner:
    """Call it with a window to get (y, x) codes. A pixel that two codes claim gets 0."""

    shapes: np.ndarray  # in columns and rows of the grid, sorted by code
    codes: np.ndarray  # from 1
    elsewhere: int  # the code of pixels outside every shape

    @classmethod
    def of(
        cls, geometries: np.ndarray, codes: np.ndarray, grid: Grid, elsewhere: int = 0
    ) -> Burner:
        """A burner for geometries in the grid's CRS."""

        def to_pixels(x: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
            return [np.round(axis * _SUBPIXELS) / _SUBPIXELS for axis in ~grid.transform @ (x, y)]

        geometries = _without_inner_polygons(geometries, codes)
        while (shapely.get_type_id(geometries) > shapely.GeometryType.POLYGON).any():
            geometries, owners = shapely.get_parts(geometries, return_index=True)
            codes = codes[owners]
        order = np.argsort(codes, kind="stable")
        shapes = shapely.transform(geometries[order], to_pixels, interleaved=False)
        return cls(shapes, codes[order], elsewhere)

    @property
    def token(self) -> str:
        return tokenize(b"".join(shapely.to_wkb(self.shapes)), self.codes, self.elsewhere)

    @cached_property
    def _tree(self) -> shapely.STRtree:
        return shapely.STRtree(self.shapes)

    def __call__(self, window: Window) -> np.ndarray:
        top, bottom, left, right = window.grown(1)
        near = np.sort(self._tree.query(shapely.box(left, top, right, bottom)))
        if not len(near):
            return np.full(window.shape, self.elsewhere, self.codes.dtype)
        codes = self.codes[near].tolist()
        pairs = list(zip(map(_mapping, self.shapes[near]), codes, strict=True))
        highest = self._burn(pairs, window)
        if codes[0] != codes[-1]:
            highest[highest != self._burn(pairs[::-1], window)] = 0
        return highest

    def _burn(self, pairs: list, window: Window) -> np.ndarray:
        out = np.full(window.shape, self.elsewhere, self.codes.dtype)
        with without_grid_warnings():
            return rasterize(pairs, out=out, transform=Affine.translation(window.left, window.top))


def _mapping(shape: shapely.Geometry) -> dict:
    """GeoJSON, several times faster than through `__geo_interface__`."""
    if isinstance(shape, shapely.Polygon):
        rings = [shapely.get_coordinates(ring).tolist() for ring in shapely.get_rings(shape)]
        return {"type": "Polygon", "coordinates": rings}
    points = shapely.get_coordinates(shape).tolist()
    return {"type": shape.geom_type, "coordinates": points[0] if len(points) == 1 else points}


def _without_inner_polygons(geometries: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Cut out of each polygon those of other codes wholly inside it, as a lake drawn on land."""
    if len(np.unique(codes)) < 2:
        return geometries
    areas = shapely.area(geometries)
    polygons = np.flatnonzero(areas > 0)
    tree = shapely.STRtree(geometries[polygons])
    outer, inner = polygons[tree.query(geometries[polygons], predicate="contains")]
    nested = (codes[outer] != codes[inner]) & (areas[inner] < 0.999 * areas[outer])
    outer = outer[nested]
    inner = inner[nested]
    result = geometries.copy()
    owners, starts = np.unique(outer, return_index=True)
    for owner, holes in zip(owners, np.split(inner, starts[1:]), strict=False):
        result[owner] = shapely.difference(geometries[owner], shapely.union_all(geometries[holes]))
    return result
