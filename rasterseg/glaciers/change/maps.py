"""Bring the maps of many inventories into one CRS, as observations of one list of glaciers."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from affine import Affine
from msgspec import convert
from rasterio.crs import CRS

from rasterseg.errors import InputError
from rasterseg.glaciers import folder
from rasterseg.glaciers.divides import CUT_FLAGS, find_glaciers
from rasterseg.glaciers.outlines import dissolved, new_ids, read_outlines
from rasterseg.glaciers.roles import ClassRoles, Cover
from rasterseg.io.xarrays import grid_of
from rasterseg.labels.maps import open_map
from rasterseg.raster.geodesy import LON_LAT, lon_lat, uniform_area
from rasterseg.raster.grid import Grid
from rasterseg.zonal.polygons import extent_of, outlines_of, pieces, reprojected, transformed

NOTHING = shapely.MultiPolygon()
# Most inventories were drawn on Landsat's 30 m pixels.
_OUTLINE_BUFFER_METRES = 15


@dataclass(frozen=True, eq=False)
class Observation:
    """A glacier on one date. Areas are in the squared units of the common CRS."""

    source: str
    day: float
    ice: shapely.Geometry
    hidden: shapely.Geometry  # the unobserved area around it
    error: float
    neighbours: tuple[shapely.STRtree, ...]  # all the ice of that date
    cut_by_edge: bool = False
    cut_by_cloud: bool = False
    slack: float = 0  # days by which the date may be off

    @property
    def date(self) -> str:
        return datetime.date.fromordinal(round(self.day)).isoformat()


class DatedMap:
    """An inventory's folder."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.record = folder.read_record(path)
        self.name = path.resolve().name
        try:
            self.day = datetime.date.fromisoformat(self.record.date or "").toordinal()
        except ValueError:
            raise InputError(path, "its map has no date", "make it again with `date`") from None
        self.labels = open_map(path / folder.CLASSES)
        self.grid = grid_of(self.labels)

    def placed(self, shapes: np.ndarray, common: Grid) -> np.ndarray:
        """Shapes in columns and rows, in the common CRS."""
        return reprojected(transformed(shapes, self.grid.transform), self.grid.crs, common)

    def extent(self, common: Grid) -> shapely.Geometry:
        return reprojected(np.array([extent_of(self.grid)]), self.grid.crs, common)[0]


class MappedIce:
    """What one map shows in the common CRS, split by the known glaciers as an inventory does."""

    def __init__(
        self, scene: DatedMap, known: shapely.STRtree, common: Grid, min_area: float
    ) -> None:
        self.scene = scene
        self.extent = scene.extent(common)
        near = np.sort(known.query(self.extent, "intersects"))
        outlines = reprojected(known.geometries[near], common.crs, scene.grid)
        classes = convert(scene.record.classes, ClassRoles)
        mapped, zone, ice = find_glaciers(scene.labels, classes, outlines, min_area)
        ice["glacier"] = np.append(near, np.full(len(ice) - len(near), -1))  # -1 until it has one
        ice["geometry"] = scene.placed(outlines_of(mapped.runs.holding(zone), len(ice)), common)
        self.ice = ice[ice["area_km2"] > 0].reset_index(drop=True)
        self.tree = shapely.STRtree(self.ice["geometry"])
        gaps, _ = pieces(mapped.runs.holding(mapped.cover == Cover.UNOBSERVED))
        self.gaps = shapely.STRtree(scene.placed(gaps, common))
        outside = (mapped.owner == 0) & (mapped.cover != Cover.OUTSIDE)
        strip = mapped.runs.perimeters(mapped.owner > 0, outside) * mapped.pixel_km2
        errors = np.bincount(mapped.owner, strip, len(near) + 1)[1:] * _OUTLINE_BUFFER_METRES
        self.outline_errors = pd.Series(errors / scene.grid.pixel_metres, near)  # in km²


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


def inherited_outlines(maps: Sequence[DatedMap], common: Grid) -> pd.DataFrame:
    """The glaciers to which the inventories gave old ids. They split the ice, and have no date."""
    found = [read_outlines(common)]
    for scene in maps:
        if named := folder.old_ids(scene.path / folder.OUTLINES):
            own = read_outlines(scene.grid, scene.path / folder.OUTLINES)
            own["geometry"] = reprojected(own["geometry"].to_numpy(), scene.grid.crs, common)
            found.append(own[own["rgi_id"].isin(named)])
    return dissolved(pd.concat(found).assign(earliest=np.nan, latest=np.nan))


def with_new_glaciers(known: pd.DataFrame, mapped: list[MappedIce], common: Grid) -> pd.DataFrame:
    """Add the ice that no outline claims. What overlaps from date to date is one glacier."""
    loose = [each.ice["geometry"][each.ice["glacier"] < 0] for each in mapped]
    bodies = shapely.get_parts(shapely.disjoint_subset_union_all(np.concatenate(loose)))
    bodies = bodies[shapely.area(bodies) > 0]
    tree = shapely.STRtree(bodies)
    for each, own in zip(mapped, loose, strict=True):
        if len(own):
            nearest = tree.nearest(shapely.point_on_surface(own))
            each.ice.loc[own.index, "glacier"] = len(known) + nearest
    x, y = shapely.get_coordinates(shapely.point_on_surface(bodies)).T
    ids = new_ids(*LON_LAT.project(x, y, common.crs), taken=known["rgi_id"])
    new = pd.DataFrame({"rgi_id": ids, "geometry": bodies}, dtype=object)
    return pd.concat([known, new], ignore_index=True)


def observations(
    glaciers: pd.DataFrame, old: shapely.STRtree, mapped: list[MappedIce], km2: float
) -> list[list[Observation]]:
    """Each glacier's observations, in no order."""
    outlines = glaciers["geometry"].to_numpy()
    views: list[list[Observation]] = [[] for _ in outlines]
    bounds = shapely.bounds(outlines)
    errors = np.zeros(len(outlines))
    for each in mapped:
        owners = each.ice["glacier"]
        reach = shapely.bounds(each.tree.geometries)
        np.minimum.at(bounds[:, :2], owners, reach[:, :2])
        np.maximum.at(bounds[:, 2:], owners, reach[:, 2:])
        np.maximum.at(errors, each.outline_errors.index, each.outline_errors.to_numpy())
    frames = shapely.STRtree(shapely.box(*(bounds + (-1, -1, 1, 1)).T))
    for each in mapped:
        shapely.prepare(each.extent)
        rows = each.ice.groupby("glacier").indices
        columns = {name: each.ice[name].to_numpy() for name in (*CUT_FLAGS, "area_err_km2")}
        for glacier in frames.query(each.extent, "intersects"):
            frame = frames.geometries[glacier]
            own = rows.get(glacier, [])
            gaps = each.gaps.geometries[np.sort(each.gaps.query(frame, "intersects"))]
            hidden = beyond = NOTHING if each.extent.covers(frame) else frame - each.extent
            if len(gaps):
                # Without mere touches, which leave lines.
                parts = shapely.get_parts(shapely.intersection(gaps, frame))
                hidden = shapely.union_all([beyond, *parts[shapely.area(parts) > 0]])
            shapes = each.tree.geometries[own]
            ice = shapes[0] if len(own) else NOTHING
            if len(own) > 1:
                ice = shapely.union_all(shapes)
            edge, cloud = (bool(columns[name][own].any()) for name in CUT_FLAGS)
            edge = edge or outlines[glacier].intersects(beyond)
            cloud = cloud or (not edge and outlines[glacier].intersects(hidden))
            error = columns["area_err_km2"][own].sum() / km2
            scene = each.scene
            view = Observation(scene.name, scene.day, ice, hidden, error, (each.tree,), edge, cloud)
            views[glacier].append(view)
    for glacier, (first, last) in enumerate(glaciers[["earliest", "latest"]].to_numpy(float)):
        if not np.isnan(first):
            day = (first + last) / 2
            error = errors[glacier] / km2
            view = Observation("outlines", day, outlines[glacier], NOTHING, error, (old,))
            views[glacier].append(replace(view, slack=last - day))
    return views
