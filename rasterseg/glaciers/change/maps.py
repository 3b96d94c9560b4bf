"""Bring the maps of many inventories into one CRS, as polygons of one list of glaciers."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
import xarray as xr
from affine import Affine
from rasterio.crs import CRS

from rasterseg.errors import InputError
from rasterseg.glaciers import folder
from rasterseg.glaciers.divides import find_glaciers, measure_glaciers
from rasterseg.glaciers.outlines import GLACIER_LAYER, Outlines, disjoint, new_ids, read_outlines
from rasterseg.glaciers.roles import Cover
from rasterseg.io.xarrays import grid_of
from rasterseg.labels.maps import open_map
from rasterseg.raster.geodesy import LON_LAT, lon_lat, reprojected, transformed, uniform_area
from rasterseg.raster.grid import Grid
from rasterseg.zonal.polygons import merged, outlines_of, pieces

# Most inventories were drawn on Landsat's 30 m pixels.
_OUTLINE_BUFFER_METRES = 15


@dataclass(frozen=True, eq=False)
class DatedMap:
    """An inventory's folder."""

    path: Path
    record: folder.InventoryRecord
    labels: xr.DataArray
    grid: Grid
    day: int

    def placed(self, shapes: np.ndarray, common: Grid) -> np.ndarray:
        """Shapes in columns and rows, in the common CRS."""
        return reprojected(transformed(shapes, self.grid.transform), self.grid.crs, common)

    def extent(self, common: Grid) -> shapely.Geometry:
        return self.placed(np.array([shapely.box(0, 0, *self.grid.shape[::-1])]), common)[0]


@dataclass(frozen=True, eq=False)
class MappedIce:
    """What one scene shows, in the common CRS."""

    scene: DatedMap
    extent: shapely.Geometry
    gaps: shapely.STRtree  # unobserved areas, in pieces
    ice: pd.DataFrame  # glacier (-1 until it has one), geometry, area_err_km2 and flags
    outline_errors: pd.Series  # km², of the old outlines on this scene

    @cached_property
    def tree(self) -> shapely.STRtree:
        return shapely.STRtree(self.ice["geometry"].to_numpy())


def open_maps(paths: Sequence[Path]) -> list[DatedMap]:
    """In order of date."""
    maps = []
    for path in dict.fromkeys(paths):
        record = folder.read_record(path)
        try:
            day = datetime.date.fromisoformat(record.date or "").toordinal()
        except ValueError:
            raise InputError(path, "its map has no date", "make it again with `date`") from None
        labels = open_map(path / folder.CLASSES)
        maps.append(DatedMap(path, record, labels, grid_of(labels), day))
    return sorted(maps, key=lambda scene: (scene.day, scene.grid.centre, scene.path.name))


def common_grid(maps: Sequence[DatedMap]) -> Grid:
    """A grid over all maps: in their own CRS if that is true to area, else in one that is."""
    crs = maps[0].grid.crs
    if not all(scene.grid.crs == crs and uniform_area(scene.grid) for scene in maps):
        middles = [lon_lat(s.grid, *np.array(s.grid.shape) / 2) for s in maps]
        longitudes, latitudes = np.transpose(middles)
        longitude = np.degrees(np.angle(np.exp(1j * np.radians(longitudes)).sum()))
        centre = {"lon_0": round(float(longitude), 2), "lat_0": round(float(latitudes.mean()), 2)}
        crs = CRS.from_dict(proj="laea", datum="WGS84", **centre)
    bare = replace(LON_LAT, crs=crs)
    left, bottom, right, top = shapely.total_bounds([scene.extent(bare) for scene in maps])
    # Of many pixels, because features are looked for up to one pixel beyond a grid.
    transform = Affine((right - left) / 1000, 0, left, 0, (bottom - top) / 1000, top)
    return Grid((1000, 1000), transform, crs)


def inherited_outlines(maps: Sequence[DatedMap], common: Grid) -> Outlines:
    """The glaciers to which the inventories gave old ids. They split the ice, and have no date."""
    found = [Outlines.none()]
    for scene in maps:
        path = scene.path / folder.OUTLINES
        if named := folder.old_ids(path, GLACIER_LAYER):
            own = read_outlines(path, scene.grid, outline_layer=GLACIER_LAYER)
            own = own.take(np.flatnonzero(own.table["rgi_id"].isin(named)))
            shapes = reprojected(own.geometries, scene.grid.crs, common)
            found.append(Outlines(shapes, own.table))
    table = pd.concat([each.table for each in found]).assign(earliest=np.nan, latest=np.nan)
    _, first, group = np.unique(table["rgi_id"].to_numpy(object), True, True)
    shapes = merged(np.concatenate([each.geometries for each in found]), group, len(first))
    return disjoint(Outlines(shapes, table.iloc[first]))


def split_ice(scene: DatedMap, known: shapely.STRtree, common: Grid) -> MappedIce:
    """Split a scene's ice by the known glaciers, as an inventory does."""
    extent = scene.extent(common)
    near = np.sort(known.query(extent, "intersects"))
    outlines = reprojected(known.geometries[near], common.crs, scene.grid)
    record = scene.record
    mapped, zone = find_glaciers(
        scene.labels, scene.grid, record.classes, outlines, record.min_area_km2
    )
    ice = measure_glaciers(mapped, zone, len(near))
    ice["glacier"] = np.append(near, np.full(len(ice) - len(near), -1))
    ice["geometry"] = scene.placed(outlines_of(mapped.runs.holding(zone), len(ice)), common)
    gaps = pieces(mapped.runs.holding((mapped.cover == Cover.UNOBSERVED).astype(np.int32)))[0]
    outside = (mapped.owner == 0) & (mapped.cover != Cover.OUTSIDE)
    strip = mapped.runs.perimeters(mapped.owner > 0, outside) * mapped.pixel_km2
    errors = np.bincount(mapped.owner, strip, len(near) + 1)[1:]
    return MappedIce(
        scene,
        extent,
        shapely.STRtree(scene.placed(gaps, common)),
        ice[ice["area_km2"] > 0].reset_index(drop=True),
        pd.Series(errors * _OUTLINE_BUFFER_METRES / scene.grid.pixel_metres, near),
    )


def with_new_glaciers(known: Outlines, mapped: Sequence[MappedIce], common: Grid) -> Outlines:
    """Add the ice that no outline claims. What overlaps from date to date is one glacier."""
    loose = [each.ice["glacier"].to_numpy() < 0 for each in mapped]
    shapes = [s.ice["geometry"].to_numpy()[new] for s, new in zip(mapped, loose, strict=True)]
    bodies = shapely.get_parts(shapely.disjoint_subset_union_all(np.concatenate(shapes)))
    bodies = bodies[shapely.area(bodies) > 0]
    tree = shapely.STRtree(bodies)
    for each, new, own in zip(mapped, loose, shapes, strict=True):
        if new.any():
            each.ice.loc[new, "glacier"] = len(known) + tree.nearest(shapely.point_on_surface(own))
    x, y = shapely.get_coordinates(shapely.point_on_surface(bodies)).T
    ids = new_ids(*LON_LAT.project(x, y, common.crs), taken=known.table["rgi_id"])
    table = pd.concat([known.table, pd.DataFrame({"rgi_id": ids}, dtype=object)], ignore_index=True)
    return Outlines(np.append(known.geometries, bodies), table)
