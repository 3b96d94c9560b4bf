"""The glaciers and lakes of a map, and the form of a product that is measured from them."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import shapely

from rasterseg.glaciers import divides
from rasterseg.glaciers.divides import CUT_FLAGS, CoverRuns
from rasterseg.glaciers.inventory.inputs import MOST_MIN_AREA_KM2, InventoryInputs, mistaken_unit
from rasterseg.glaciers.outlines import glims_ids, new_ids
from rasterseg.glaciers.roles import ClassRoles, Cover
from rasterseg.raster.geodesy import lon_lat
from rasterseg.report.page import Section
from rasterseg.zonal.polygons import outlines_of, transformed
from rasterseg.zonal.statistics import Reductions

log = logging.getLogger(__name__)

type Tables = dict[str, pd.DataFrame]
type Statistics = Mapping[str, Any]
type Request = tuple[Mapping[str, da.Array], Reductions]


class Survey:
    """A map, read and outlined. Zones are numbered from 1: the glaciers, then the lakes."""

    zone: np.ndarray  # of each run of `mapped`, or 0
    centres: np.ndarray  # the rows and the columns of a point in each zone
    glaciers: pd.DataFrame  # ids, areas, flags and geometry, in the order of the zones
    lakes: pd.DataFrame  # the same but for ids, indexed on from the glaciers
    absent: pd.DataFrame  # old glaciers that have too little ice

    def __init__(self, inputs: InventoryInputs, classes: ClassRoles) -> None:
        grid = inputs.grid
        old = inputs.old
        min_area = inputs.min_area
        outlines = old["geometry"].to_numpy()
        mapped, zone, found = divides.find_glaciers(inputs.labels, classes, outlines, min_area)
        self.inputs = inputs
        self.classes = classes
        self.mapped = mapped
        glaciers, zone, absent = _kept(_with_old(found, mapped, zone, old), zone, min_area)
        if glaciers.empty and (mapped.cover >= Cover.ICE).any():
            error = mistaken_unit(min_area, "leaves no glacier, though the map has ice")
            if min_area > MOST_MIN_AREA_KM2:
                raise error
            if min_area > divides.MIN_AREA_KM2:
                log.warning("%s", error)
        absent = absent[~absent["is_new"]]
        # A glacier that was always too small to be listed has not vanished.
        seen = absent["old_area_km2"].to_numpy(float)
        absent = absent[divides.reaches(seen, min_area) | absent[CUT_FLAGS].any(axis=1)]
        self.absent = absent.assign(geometry=outlines[absent.index - 1])
        water = mapped.cover == Cover.LAKE
        _, lake = np.unique(divides.large_bodies(mapped, water, min_area), return_inverse=True)
        found = divides.measure(mapped, lake, int(lake.max()), mapped.observed & ~water)
        lakes, lake, _ = _kept(found, lake, min_area)
        self.zone = np.where(lake > 0, lake + len(glaciers), zone)

        shapes = outlines_of(mapped.runs.holding(self.zone), len(glaciers) + len(lakes))
        self.centres = shapely.get_coordinates(shapely.point_on_surface(shapes)).T[::-1]
        longitudes, latitudes = lon_lat(grid, *self.centres)
        places = pd.DataFrame(
            {
                "src_date": pd.Series(inputs.date, range(len(shapes)), object),
                "cenlon": longitudes.round(6),
                "cenlat": latitudes.round(6),
                "utm_zone": ((longitudes + 180) // 6 % 60 + 1).astype(int),
                "parts": shapely.get_num_geometries(shapes),
                "geometry": transformed(shapes, grid.transform),
            }
        )
        self.glaciers = _identified(glaciers.join(places), old)
        self.lakes = lakes.set_axis(lakes.index + len(glaciers)).join(places)


@dataclass(frozen=True)
class InventoryProduct:
    """Something that an inventory gives. Its parts are called in this order."""

    name: str
    # The rasters and reductions that it needs. Those of all products share one pass.
    request: Callable[[Survey], Request] = lambda _: ({}, {})
    # Its tables, from the survey and all the statistics. "glaciers" holds more columns for that
    # table, and one that has a `geometry` is a layer of outlines.gpkg.
    measure: Callable[[Survey, Statistics], Tables] = lambda *_: {}
    # Its CSV files and its part of the report, from the tables of all products.
    files: Mapping[str, Callable[[Tables], pd.DataFrame]] = field(default_factory=dict)
    section: Callable[[Survey, Tables], Section] = lambda *_: Section()


def showing(**columns: tuple[str, int]) -> Callable[..., Section]:
    """The `section` of a product that only adds columns to the report's table."""
    return lambda *_: Section(columns=columns)


def _with_old(
    table: pd.DataFrame, mapped: CoverRuns, zone: np.ndarray, old: pd.DataFrame
) -> pd.DataFrame:
    """Add what the old outlines tell: ids, and how much of each glacier the map cannot see."""
    count = len(old)
    owner = mapped.owner

    def total(weights: np.ndarray, outline: np.ndarray = owner) -> np.ndarray:
        return np.bincount(outline, weights, count + 1)[1 : count + 1]

    shapes = transformed(old["geometry"], ~mapped.grid.transform)
    frame = shapely.box(0, 0, *mapped.grid.shape[::-1])
    # Less than a pixel beyond the edge is a matter of rounding.
    leaving = ~shapely.covered_by(shapely.envelope(shapes), frame.buffer(0.5, join_style="mitre"))
    beyond = np.zeros(count)
    beyond[leaving] = shapely.area(shapely.difference(shapes[leaving], frame))
    outside = beyond * (total(mapped.km2) / total(mapped.runs.lengths).clip(1))
    hidden = np.flatnonzero((mapped.cover == Cover.UNOBSERVED) & (owner > 0))
    clouded = mapped.is_cloud(mapped.runs.starts[hidden] + mapped.runs.lengths[hidden] // 2)
    cloud = total(np.where(clouded, mapped.km2[hidden], 0), owner[hidden])
    corners = total(np.where(clouded, 0, mapped.km2[hidden]), owner[hidden])  # of the file
    observed = np.where(mapped.observed, mapped.km2, 0)
    seen = total(observed, np.where(zone > 0, zone, owner))
    whole = seen + corners + cloud + outside
    known = old.drop(columns=["geometry", "earliest", "latest"]).set_index(np.arange(1, count + 1))
    table.loc[known.index, "cut_by_edge"] |= (corners > 0) | leaving
    table.loc[known.index, "cut_by_cloud"] |= cloud > 0
    # Of new ice that is cut, nobody knows how much is hidden.
    share = np.where(table[CUT_FLAGS].any(axis=1), np.nan, 1.0)
    share[:count] = np.divide(seen, whole, np.zeros(count), where=whole > 0)
    return table.join(known.assign(old_area_km2=total(observed).round(9))).assign(
        observed_share=share.round(4),
        debris_share=(table["debris_km2"] / table["area_km2"]).round(4),
        is_new=table.index > count,
        **table[["area_km2", "area_err_km2", "debris_km2"]].round(9),
    )


def _kept(
    table: pd.DataFrame, zone: np.ndarray, min_area: float
) -> tuple[pd.DataFrame, np.ndarray, pd.DataFrame]:
    """The rows of at least `min_area`, `zone` renumbered for them, and the smaller rows."""
    large = divides.reaches(table["area_km2"].to_numpy(), min_area)
    numbers = np.append(0, np.where(large, np.cumsum(large), 0))
    return table[large].reset_index(drop=True), numbers[zone], table[~large]


def _identified(glaciers: pd.DataFrame, old: pd.DataFrame) -> pd.DataFrame:
    texts = ["rgi_id", "glac_name", "glims_id", "o1region", "o2region"]
    glaciers[texts] = glaciers[texts].astype(object).fillna("")
    new = glaciers["is_new"]
    lacking = glaciers["glims_id"] == ""
    centres = glaciers[["cenlon", "cenlat"]].to_numpy()
    glaciers.loc[new, "rgi_id"] = new_ids(*centres[new].T, taken=old["rgi_id"])
    glaciers.loc[lacking, "glims_id"] = glims_ids(*centres[lacking].T)
    return glaciers
