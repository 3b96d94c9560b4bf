"""Polygons, lines and points as lazy rasters on a scene's grid."""

import logging

import dask.array as da
import numpy as np
import shapely

from rasterseg.chunked.plan import plan_chunks
from rasterseg.chunked.windows import from_reader
from rasterseg.errors import InputError
from rasterseg.io.rasterize import Burner
from rasterseg.io.sources import Source
from rasterseg.io.vectors import VectorLayer, read_features
from rasterseg.raster.grid import Grid
from rasterseg.scenes.orientation import flipped

log = logging.getLogger(__name__)


def burn_area(source: Source, grid: Grid, *, may_miss: bool = False) -> da.Array:
    """A lazy (y, x) raster that is 1 inside a file's polygons and 0 elsewhere."""
    features = read_features(source, grid, choice="give a file with just one of")
    polygons = features.geometries[shapely.area(features.geometries) > 0]
    if not len(polygons):
        error = off_scene(features, grid, "polygon")
        if len(features.rows) or not may_miss:
            raise error
        log.warning("%s", error)
    return rasterized(polygons, np.ones(len(polygons), np.uint8), grid)


def off_scene(features: VectorLayer, grid: Grid, kind: str) -> InputError:
    """Why no feature of a kind lies on the grid."""
    if len(features.rows):
        problem, remedy = "is among its features", "draw areas, not points or lines"
    elif not grid.georeferenced:
        problem, remedy = "lies on the scene, which has no georeferencing", "give it some"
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
