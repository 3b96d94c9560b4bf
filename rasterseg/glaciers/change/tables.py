"""The tables of change: which dates to compare, what changed where both observed, and totals."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import shapely
from rasterio.crs import CRS

from rasterseg.errors import InputError, option
from rasterseg.glaciers.change.maps import (
    NOTHING,
    DatedMap,
    MappedIce,
    Observation,
    observations,
    with_new_glaciers,
)
from rasterseg.glaciers.divides import CUT_FLAGS, reaches
from rasterseg.raster.grid import Grid
from rasterseg.report.page import size_classes

YEAR = 365.25
_CANDIDATES = 4
_LEAST_WEIGHT_KM2 = 1e-9  # so that glaciers without ice on their first date have a period too
_SUMMED = [
    "area_first_km2",
    "area_last_km2",
    "change_km2",
    "change_err_km2",
    "lost_km2",
    "gained_km2",
    "hidden_km2",
]


@dataclass(frozen=True, eq=False)
class Change:
    """The tables that `measure_change` writes. Geometries are shapely polygons in `crs`."""

    glaciers: pd.DataFrame  # one row each; the numbers are NaN unless `status` says "compared"
    changes: pd.DataFrame  # the change map: stable, lost, gained and hidden areas
    intervals: pd.DataFrame  # each glacier from one usable date to the next
    totals: pd.DataFrame  # of all compared glaciers, then by size
    crs: CRS


@dataclass(frozen=True)
class PairRule:
    """What a pair of dates must offer."""

    min_observed: float = 0.5
    min_years: float = 0.5

    def __post_init__(self) -> None:
        if not 0 <= self.min_observed <= 1:
            raise InputError(option("min_observed", self.min_observed), "", "give a share, 0 to 1")
        if not self.min_years >= 0:
            raise InputError(option("min_years", self.min_years), "", "give years, from 0")

    def apart(self, first: Observation, last: Observation) -> bool:
        days = last.day - first.day
        return days > first.slack + last.slack and days >= self.min_years * YEAR

    def enough(self, share: float) -> bool:
        return share > 0 and share >= self.min_observed - 1e-9


def tabulate(maps: list[DatedMap], known: pd.DataFrame, rule: PairRule, common: Grid) -> Change:
    """Read the maps, and compare each glacier on the dates that suit it best."""
    old = shapely.STRtree(known["geometry"])
    # The same for all, or ice that only one inventory leaves out would count as change.
    least = min(each.record.min_area_km2 for each in maps)
    mapped = [MappedIce(each, old, common, least) for each in maps]
    glaciers = with_new_glaciers(known, mapped, common)
    assert common.crs is not None
    km2 = common.crs.units_factor[1] ** 2 / 1e6
    entries = glaciers[["geometry", "rgi_id", "glac_name"]].astype(object).fillna("").to_numpy()
    rows = []
    intervals = []
    changes = []
    for number, views in enumerate(observations(glaciers, old, mapped, km2)):
        outline, name, title = entries[number]
        new = number >= len(known)
        areas = [view.ice.area for view in views] + ([] if new else [outline.area])
        if not reaches(np.array(areas) * km2, least).any():
            continue
        # An outline from the day of a map would stand in for that map.
        days = {view.day for view in views if view.source != "outlines"}
        views = [view for view in views if view.source != "outlines" or view.day not in days]
        views = by_date(outline, views)
        row = {"rgi_id": name, "glac_name": title, "is_new": new}
        pair = best_pair(outline, views, rule)
        if pair is None:
            dated = len(views) > 1 and rule.apart(views[0], views[-1])
            row["status"] = "too little observed" if dated else "no second date"
        else:
            numbers, parts = compare(outline, *pair, km2)
            row |= {"status": "compared", **numbers}
            changes += [(name, kind, s.area * km2, s) for kind, s in parts.items() if s.area]
            for step in successive(outline, views, rule):
                between = numbers if step == pair else compare(outline, *step, km2)[0]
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


def seen_share(outline: shapely.Geometry, *views: Observation) -> float:
    """The share of a glacier's area that all these views observed."""
    seen = outline
    for view in views:
        seen = _without(seen, view.hidden)
    return seen.area / outline.area


def by_date(outline: shapely.Geometry, views: Sequence[Observation]) -> list[Observation]:
    """One view per day. Tiles of one day fill each other's gaps, the clearest first."""
    days: dict[float, Observation] = {}
    for view in sorted(views, key=lambda view: (view.day, -seen_share(outline, view))):
        base = days.setdefault(view.day, view)
        if base is not view and not base.hidden.is_empty:
            added = _common(view.ice, base.hidden)
            hidden = _common(view.hidden, base.hidden)
            ice = base.ice | added
            cut = ice.intersects(hidden) or outline.intersects(hidden)
            days[view.day] = replace(
                base,
                ice=ice,
                hidden=hidden,
                error=base.error + view.error * added.area / (view.ice.area or 1),
                neighbours=base.neighbours + view.neighbours,
                cut_by_edge=cut and base.cut_by_edge,
                cut_by_cloud=cut and (base.cut_by_cloud or view.cut_by_cloud),
            )
    return list(days.values())


def best_pair(
    outline: shapely.Geometry, views: list[Observation], rule: PairRule
) -> tuple[Observation, Observation] | None:
    """Of views in order of date, the pair with the greatest years × (share seen on both)²."""
    shares = {view: seen_share(outline, view) for view in views}
    usable = [view for view in views if rule.enough(shares[view])]

    def candidates(ordered: list[Observation]) -> Iterator[Observation]:
        # A view further in is worth a try only if it is clearer, which keeps the search linear.
        clearest = 0.0
        for rank, view in enumerate(ordered):
            if rank < _CANDIDATES or shares[view] > clearest:
                yield view
            clearest = max(clearest, shares[view])

    best, highest = None, 0.0
    for first, last in product(candidates(usable), candidates(usable[::-1])):
        span = last.day - first.day
        if rule.apart(first, last) and span * min(shares[first], shares[last]) ** 2 > highest:
            share = seen_share(outline, first, last)
            if rule.enough(share) and span * share**2 > highest:
                best, highest = (first, last), span * share**2
    return best


def successive(
    outline: shapely.Geometry, views: list[Observation], rule: PairRule
) -> Iterator[tuple[Observation, Observation]]:
    """Each usable date with the next that can be compared with it."""
    usable = [view for view in views if rule.enough(seen_share(outline, view))]
    for view in usable[1:]:
        if rule.apart(usable[0], view) and rule.enough(seen_share(outline, usable[0], view)):
            yield usable[0], view
            usable[0] = view


def compare(
    outline: shapely.Geometry, first: Observation, last: Observation, km2: float
) -> tuple[dict[str, Any], dict[str, shapely.Geometry]]:
    """A row of the table, and the glacier's area by what became of it."""
    before = _without(first.ice, last.hidden)
    after = _without(last.ice, first.hidden)
    lost = _bare(before, last)
    gained = _bare(after, first)
    share = seen_share(outline, first, last)
    years = (last.day - first.day) / YEAR
    area = before.area * km2
    change = (gained.area - lost.area) * km2
    error = float(np.hypot(first.error, last.error)) * km2
    period_error = np.hypot(first.slack, last.slack) / YEAR / years
    rate = change / years
    rate_error = float(np.hypot(error, change * period_error)) / years
    percent = 100 / area if area else np.nan
    row = {
        "date_first": first.date,
        "date_last": last.date,
        "years": years,
        "area_first_km2": area,
        "area_last_km2": max(area + change, 0.0),
        "change_km2": change,
        "change_err_km2": error,
        "change_pct": change * percent,
        "rate_km2_yr": rate,
        "rate_err_km2_yr": rate_error,
        "rate_pct_yr": rate * percent,
        "rate_err_pct_yr": rate_error * percent,
        "lost_km2": lost.area * km2,
        "gained_km2": gained.area * km2,
        "observed_share": share,
        "hidden_km2": (1 - share) * outline.area * km2,
        "cut_by_edge": first.cut_by_edge or last.cut_by_edge,
        "cut_by_cloud": first.cut_by_cloud or last.cut_by_cloud,
        "source_first": first.source,
        "source_last": last.source,
    }
    hidden = _common(outline, first.hidden | last.hidden)
    return row, {"stable": _without(before, lost), "lost": lost, "gained": gained, "hidden": hidden}


def _bare(ice: shapely.Geometry, view: Observation) -> shapely.Geometry:
    """The part that has no ice at all in a view. So a divide that moves is no change."""
    rest = _without(ice, view.ice)
    for tree in view.neighbours:
        for other in tree.geometries[np.sort(tree.query(rest))]:
            if other is not view.ice and rest.intersects(other):
                rest = _without(rest, other)
    return rest


def _without(shape: shapely.Geometry, other: shapely.Geometry) -> shapely.Geometry:
    return shape if other.is_empty else shape - other


def _common(shape: shapely.Geometry, other: shapely.Geometry) -> shapely.Geometry:
    """The intersection, without the lines and points where the two only touch."""
    if other.is_empty:
        return NOTHING
    parts = shapely.get_parts(shape & other)
    return shapely.MultiPolygon(list(parts[shapely.area(parts) > 0]))


def _totals(compared: pd.DataFrame) -> pd.DataFrame:
    """Errors add up, because one image and one model err alike on every glacier.

    Rates are over the mean period. A sum of rates would follow the noise of the shortest periods.
    """
    years = compared["years"]
    weight = compared["area_first_km2"].clip(lower=_LEAST_WEIGHT_KM2)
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
    rate = totals["change_km2"] / years
    rate_error = totals["rate_err_km2_yr"] / years
    totals = totals[["glaciers", *_SUMMED]].assign(
        years=years,
        rate_km2_yr=rate,
        rate_err_km2_yr=rate_error,
        change_pct=totals["change_km2"] * percent,
        rate_pct_yr=rate * percent,
        rate_err_pct_yr=rate_error * percent,
    )
    return totals.astype({"glaciers": int}).rename_axis("size_km2").reset_index()
