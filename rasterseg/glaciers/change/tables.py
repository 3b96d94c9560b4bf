"""The tables of change: each glacier's dates and areas, and their totals."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import shapely
from rasterio.crs import CRS

from rasterseg.errors import InputError
from rasterseg.glaciers.change import pairs
from rasterseg.glaciers.change.maps import DatedMap, MappedIce, with_new_glaciers
from rasterseg.glaciers.change.pairs import NOTHING, Observation, PairRule
from rasterseg.glaciers.divides import CUT_FLAGS, reaches
from rasterseg.raster.grid import Grid
from rasterseg.report.page import size_classes

_LEAST_WEIGHT_KM2 = 1e-9  # so that glaciers without ice on their first date have a period too
_SUMMED = [
    *("area_first_km2", "area_last_km2", "change_km2", "change_err_km2"),
    *("lost_km2", "gained_km2", "hidden_km2"),
]


@dataclass(frozen=True, eq=False)
class Change:
    """The tables that `measure_change` writes. Geometries are shapely polygons in `crs`."""

    glaciers: pd.DataFrame  # one row each; the numbers are NaN unless `status` says "compared"
    changes: pd.DataFrame  # the change map: stable, lost, gained and hidden areas
    intervals: pd.DataFrame  # each glacier from one usable date to the next
    totals: pd.DataFrame  # of all compared glaciers, then by size
    crs: CRS


def _observations(
    glaciers: pd.DataFrame, old: shapely.STRtree, mapped: list[MappedIce], km2: float
) -> list[list[Observation]]:
    """Each glacier's observations, in no order."""
    outlines = glaciers["geometry"].to_numpy()
    views: list[list[Observation]] = [[] for _ in outlines]
    bounds, errors = shapely.bounds(outlines), np.zeros(len(outlines))
    for each in mapped:
        owners, reach = each.ice["glacier"], shapely.bounds(each.tree.geometries)
        np.minimum.at(bounds[:, :2], owners, reach[:, :2])
        np.maximum.at(bounds[:, 2:], owners, reach[:, 2:])
        np.maximum.at(errors, each.outline_errors.index, each.outline_errors.to_numpy())
    frames = shapely.STRtree(shapely.box(*(bounds + (-1, -1, 1, 1)).T))
    for each in mapped:
        shapely.prepare(each.extent)
        rows = each.ice.groupby("glacier").indices
        columns = {name: each.ice[name].to_numpy() for name in (*CUT_FLAGS, "area_err_km2")}
        for glacier in frames.query(each.extent, "intersects"):
            frame, own = frames.geometries[glacier], rows.get(glacier, [])
            gaps = each.gaps.geometries[np.sort(each.gaps.query(frame, "intersects"))]
            hidden = beyond = NOTHING if each.extent.covers(frame) else frame - each.extent
            if len(gaps):
                # Without mere touches, which leave lines.
                parts = shapely.get_parts(shapely.intersection(gaps, frame))
                hidden = shapely.union_all([beyond, *parts[shapely.area(parts) > 0]])
            shapes = each.tree.geometries[own]
            ice = shapes[0] if len(own) == 1 else shapely.union_all(shapes) if len(own) else NOTHING
            edge, cloud = (bool(columns[name][own].any()) for name in CUT_FLAGS)
            edge = edge or outlines[glacier].intersects(beyond)
            cloud = cloud or (not edge and outlines[glacier].intersects(hidden))
            error, scene = columns["area_err_km2"][own].sum() / km2, each.scene
            view = Observation(scene.name, scene.day, ice, hidden, error, (each.tree,), edge, cloud)
            views[glacier].append(view)
    for glacier, (first, last) in enumerate(glaciers[["earliest", "latest"]].to_numpy(float)):
        if not np.isnan(first):
            day, error = (first + last) / 2, errors[glacier] / km2
            view = Observation("outlines", day, outlines[glacier], NOTHING, error, (old,))
            views[glacier].append(replace(view, slack=last - day))
    return views


def tabulate(maps: list[DatedMap], known: pd.DataFrame, rule: PairRule, common: Grid) -> Change:
    """Read the maps, and compare each glacier on the dates that suit it best."""
    old = shapely.STRtree(known["geometry"])
    mapped = [MappedIce(each, old, common) for each in maps]
    glaciers = with_new_glaciers(known, mapped, common)
    assert common.crs is not None
    km2 = common.crs.units_factor[1] ** 2 / 1e6
    least = min(each.scene.record.min_area_km2 for each in mapped)
    entries = glaciers[["geometry", "rgi_id", "glac_name"]].astype(object).fillna("").to_numpy()
    rows, intervals, changes = [], [], []
    for number, views in enumerate(_observations(glaciers, old, mapped, km2)):
        outline, name, title = entries[number]
        new = number >= len(known)
        if new and not reaches(np.array([view.ice.area * km2 for view in views]), least).any():
            continue
        # An outline from the day of a map would stand in for that map.
        days = {view.day for view in views if view.source != "outlines"}
        views = [view for view in views if view.source != "outlines" or view.day not in days]
        views = pairs.by_date(outline, views)
        row = {"rgi_id": name, "glac_name": title, "is_new": new}
        pair = pairs.best_pair(outline, views, rule)
        if pair is None:
            dated = len(views) > 1 and rule.apart(views[0], views[-1])
            row["status"] = "too little observed" if dated else "no second date"
        else:
            numbers, parts = pairs.compare(outline, *pair, km2)
            row |= {"status": "compared", **numbers}
            changes += [(name, kind, s.area * km2, s) for kind, s in parts.items() if s.area]
            for step in pairs.successive(outline, views, rule):
                between = numbers if step == pair else pairs.compare(outline, *step, km2)[0]
                intervals.append({"rgi_id": name, **between})
        rows.append(row | {"geometry": outline})
    table = pd.DataFrame(rows)
    if "years" not in table:
        problem = f"no glacier has {rule.min_observed:.0%} of its area observed on two dates"
        remedy = "lower `min_observed` or `min_years`"
        raise InputError(None, f"{problem} {rule.min_years:g} years apart", remedy)
    table = table.assign(**{name: table[name].eq(True) for name in CUT_FLAGS})
    return Change(
        table[[*table.columns.drop("geometry"), "geometry"]].round(6),
        pd.DataFrame(changes, columns=["rgi_id", "change", "area_km2", "geometry"]).round(6),
        pd.DataFrame(intervals).round(6),
        _totals(table[table["status"] == "compared"]).round(6),
        common.crs,
    )


def _totals(compared: pd.DataFrame) -> pd.DataFrame:
    """Errors add up, because one image and one model err alike on every glacier.

    Rates are over the mean period. A sum of rates would follow the noise of the shortest periods.
    """
    years, weight = compared["years"], compared["area_first_km2"].clip(lower=_LEAST_WEIGHT_KM2)
    counted = compared[_SUMMED].assign(
        glaciers=1,
        weight=weight,
        years=weight * years,
        rate_err_km2_yr=compared["rate_err_km2_yr"] * years,
    )
    by_size = counted.groupby(size_classes(compared["area_first_km2"]), observed=True).sum()
    totals = pd.concat([counted.sum().to_frame("all").T, by_size.rename(str)])
    percent = 100 / totals["area_first_km2"].where(totals["area_first_km2"] > 0)
    years = totals["years"] / totals["weight"]
    rate, rate_error = totals["change_km2"] / years, totals["rate_err_km2_yr"] / years
    totals = totals[["glaciers", *_SUMMED]].assign(
        years=years,
        rate_km2_yr=rate,
        rate_err_km2_yr=rate_error,
        change_pct=totals["change_km2"] * percent,
        rate_pct_yr=rate * percent,
        rate_err_pct_yr=rate_error * percent,
    )
    return totals.astype({"glaciers": int}).rename_axis("size_km2").reset_index()
