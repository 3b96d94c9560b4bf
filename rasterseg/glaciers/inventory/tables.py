"""The tables of an inventory: glaciers, their debris, lakes, and old glaciers not found."""

from dataclasses import dataclass

import dask.array as da
import numpy as np
import pandas as pd
import shapely
from rasterio.crs import CRS

from rasterseg.glaciers.divides import (
    CoverRuns,
    hidden_parts,
    large_bodies,
    measure,
    measure_glaciers,
    reaches,
)
from rasterseg.glaciers.folder import InventoryRecord
from rasterseg.glaciers.inventory.hypsometry import terrain_of
from rasterseg.glaciers.outlines import Outlines, glims_ids, new_ids
from rasterseg.glaciers.roles import Cover
from rasterseg.raster.geodesy import lon_lat, pixel_steps, transformed
from rasterseg.zonal.polygons import outlines_of

# An old glacier without ice has vanished only if nearly all its ground was seen.
_SEEN_WHOLE = 0.95
_FLAGS = ["cut_by_edge", "cut_by_cloud"]
_GLACIER_COLUMNS = [
    *("rgi_id", "glac_name", "glims_id", "o1region", "o2region", "src_date"),
    *("cenlon", "cenlat", "utm_zone", "area_km2", "area_err_km2"),
    *("primeclass", "conn_lvl", "surge_type", "term_type", "termlon", "termlat"),
    *("zmin_m", "zmax_m", "zmed_m", "zmean_m", "slope_deg", "aspect_deg", "aspect_sec"),
    *("dem_source", "dem_share", "debris_km2", "debris_share", "observed_share", *_FLAGS),
    *("old_area_km2", "is_new", "parts", "confidence", "geometry"),
]
_ABSENT_COLUMNS = ["rgi_id", "glac_name", "area_km2", "old_area_km2", "observed_share", *_FLAGS]
_LAKE_COLUMNS = ["lake_id", "rgi_id", "src_date", "cenlon", "cenlat", "area_km2", "area_err_km2"]


@dataclass(frozen=True, eq=False)
class Inventory:
    """The layers of outlines.gpkg, each with shapely polygons in `crs` as its `geometry`."""

    glaciers: pd.DataFrame
    debris: pd.DataFrame
    lakes: pd.DataFrame
    vanished: pd.DataFrame
    unobserved: pd.DataFrame
    hypsometry: pd.DataFrame  # each glacier's share in the 50 m band around each column's height
    crs: CRS


def tabulate(
    ground: CoverRuns,
    zone: np.ndarray,
    old: Outlines,
    heights: da.Array,
    confidence: da.Array | None,
    record: InventoryRecord,
    dem_source: str,
) -> Inventory:
    """Measure the glaciers that `find_glaciers` numbered, and the lakes."""
    grid = ground.grid
    found = _with_old(measure_glaciers(ground, zone, len(old)), ground, zone, old)
    glaciers, zone, absent = _kept(found, zone, record.min_area_km2)
    ponds = np.unique(
        large_bodies(ground, ground.cover == Cover.LAKE, record.min_area_km2), return_inverse=True
    )[1]
    shore = (ground.cover >= Cover.BARE) & (ground.cover != Cover.LAKE)
    found = measure(ground, ponds, int(ponds.max()), shore)
    lakes, ponds, _ = _kept(found, ponds, record.min_area_km2)

    # Lakes are numbered after the glaciers, so that one pass serves both.
    count = len(glaciers)
    both = np.where(ponds > 0, ponds + count, zone)
    shapes = outlines_of(ground.runs.holding(both), count + len(lakes))
    columns, rows = shapely.get_coordinates(shapely.point_on_surface(shapes)).T
    longitudes, latitudes = lon_lat(grid, rows, columns)
    steps = pixel_steps(grid, rows, columns)
    shared, hypsometry = terrain_of(ground, both, steps, heights, confidence)
    shared = shared.assign(
        src_date=pd.Series(record.date, shared.index, object),
        cenlon=longitudes.round(6),
        cenlat=latitudes.round(6),
        utm_zone=((longitudes + 180) // 6 % 60 + 1).astype(int),
        dem_source=dem_source,
        parts=shapely.get_num_geometries(shapes),
        geometry=transformed(shapes, grid.transform),
    )
    glaciers = _identified(glaciers.join(shared), old)
    lakes = lakes.join(shared.iloc[count:].reset_index(drop=True))
    lakes["lake_id"] = [f"LAKE-{number:05}" for number in range(1, len(lakes) + 1)]
    lakes["rgi_id"] = np.append("", glaciers["rgi_id"].to_numpy(object))[
        _fed_by(ground, ponds, zone)
    ]

    covered = ground.runs.holding(np.where(ground.cover == Cover.DEBRIS, zone, 0))
    debris = glaciers[["rgi_id", "debris_km2"]].assign(
        geometry=transformed(outlines_of(covered, count), grid.transform)
    )
    absent = absent[~absent["is_new"]]
    absent = absent[_ABSENT_COLUMNS].assign(geometry=old.geometries[absent.index - 1])
    gone = absent["observed_share"] >= _SEEN_WHOLE
    return Inventory(
        glaciers[[name for name in _GLACIER_COLUMNS if name in glaciers]],
        debris[debris["debris_km2"] > 0],
        lakes[[*_LAKE_COLUMNS, "zmed_m", *_FLAGS, "geometry"]],
        absent[gone],
        absent[~gone],
        _trimmed(hypsometry.iloc[:count]),
        grid.crs,
    )


def _with_old(
    table: pd.DataFrame, ground: CoverRuns, zone: np.ndarray, old: Outlines
) -> pd.DataFrame:
    """Add what the old outlines tell: ids, and how much of each glacier the map cannot see."""
    count = len(old)
    shapes = transformed(old.geometries, ~ground.grid.transform)
    frame = shapely.box(0, 0, *ground.grid.shape[::-1])
    # Less than a pixel beyond the edge is a matter of rounding.
    leaving = ~shapely.covered_by(shapely.envelope(shapes), frame.buffer(0.5, join_style="mitre"))
    beyond = np.zeros(count)
    beyond[leaving] = shapely.area(shapely.difference(shapes[leaving], frame))
    corners, cloud = hidden_parts(ground, count)
    owner = np.where(zone > 0, zone, ground.owner)
    seen = np.bincount(owner, ground.km2 * (ground.cover >= Cover.BARE), count + 1)[1 : count + 1]
    pixels = np.bincount(ground.owner, ground.runs.lengths, count + 1)[1:]
    outside = beyond * (np.bincount(ground.owner, ground.km2, count + 1)[1:] / pixels.clip(1))
    whole = seen + corners + cloud + outside
    known = old.table.drop(columns=["earliest", "latest"]).set_index(np.arange(1, count + 1))
    table.loc[known.index, "cut_by_edge"] |= (corners > 0) | leaving
    table.loc[known.index, "cut_by_cloud"] |= cloud > 0
    # Of new ice that is cut, nobody knows how much is hidden.
    share = np.where(table[_FLAGS].any(axis=1), np.nan, 1.0)
    share[:count] = np.divide(seen, whole, np.zeros(count), where=whole > 0)
    areas = ["area_km2", "area_err_km2", "debris_km2"]
    before = np.bincount(ground.owner, ground.km2 * (ground.cover >= Cover.BARE), count + 1)[1:]
    return table.join(known.assign(old_area_km2=before.round(9))).assign(
        observed_share=share.round(4),
        debris_share=(table["debris_km2"] / table["area_km2"]).round(4),
        is_new=table.index > count,
        **{name: table[name].round(9) for name in areas},
    )


def _kept(
    table: pd.DataFrame, zone: np.ndarray, min_area: float
) -> tuple[pd.DataFrame, np.ndarray, pd.DataFrame]:
    """The rows that are large enough, the zones numbered to match them, and the other rows."""
    large = reaches(table["area_km2"].to_numpy(), min_area)
    numbers = np.append(0, np.cumsum(large) * large)
    return table[large].reset_index(drop=True), numbers[zone], table[~large]


def _identified(glaciers: pd.DataFrame, old: Outlines) -> pd.DataFrame:
    texts = ["rgi_id", "glac_name", "glims_id", "o1region", "o2region"]
    glaciers[texts] = glaciers[texts].astype(object).fillna("")
    new, lacking = glaciers["is_new"], glaciers["glims_id"] == ""
    centres = glaciers[["cenlon", "cenlat"]].to_numpy()
    glaciers.loc[new, "rgi_id"] = new_ids(*centres[new].T, taken=old.table["rgi_id"])
    glaciers.loc[lacking, "glims_id"] = glims_ids(*centres[lacking].T)
    return glaciers


def _fed_by(ground: CoverRuns, ponds: np.ndarray, zone: np.ndarray) -> np.ndarray:
    """The glacier with which each lake shares most of its shore, or 0."""
    contacts = ground.runs.contacts
    here, there, _, length = contacts.where((ponds[contacts.here] > 0) & (zone[contacts.there] > 0))
    shores = pd.DataFrame({"lake": ponds[here], "glacier": zone[there], "length": length})
    shores = shores.groupby(["lake", "glacier"], as_index=False).sum()
    longest = shores.sort_values("length", kind="stable").drop_duplicates("lake", keep="last")
    glacier = np.zeros(ponds.max() + 1, int)
    glacier[longest["lake"]] = longest["glacier"]
    return glacier[1:]


def _trimmed(hypsometry: pd.DataFrame) -> pd.DataFrame:
    """Without the bands at either end that only lakes reach."""
    used = np.flatnonzero(hypsometry.sum() > 0)
    return hypsometry.iloc[:, used[0] : used[-1] + 1] if len(used) else hypsometry.iloc[:, :0]
