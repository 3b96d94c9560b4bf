"""Which outlines stand in an archive such as GLIMS, which keeps every analysis of every date.

An analysis is one drawing of one glacier: its `glac_bound` polygons, and others such as
`intrnl_rock` for nunataks and `debris_cov`.
"""

import calendar
import datetime
import logging
import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import shapely

from rasterseg.io.vectors import VectorLayer

log = logging.getLogger(__name__)

_BOUNDARY = "glac_bound"
_NUNATAK = "intrnl_rock"
_BEGINS = ("src_date", "bgndate", "date", "acq_date", "year")
_DATE = re.compile(r"(\d{4})(?:[-/.](\d\d?)(?:[-/.](\d\d?))?|(\d\d)(\d\d)?)?(?:[T ].*)?")
# No glacier is expected to halve sooner, so a smaller successor is only a part that was redrawn.
_HALVING_DAYS = 25 * 365


def current_outlines(
    features: VectorLayer, ids: np.ndarray | None = None, *, line_types: bool = False
) -> VectorLayer:
    """The newest boundary of each glacier, without its nunataks.

    `ids` name the glacier of each row of the table. Without them, only a layer of GLIMS is changed.
    With `line_types`, the other polygons of the same analyses are kept as well.
    """
    table = features.table
    kinds = pd.Series(texts(table, "line_type")).str.lower().to_numpy(object)
    if ids is None:
        is_trimmed = {"glac_id", "src_date"} <= set(map(str.lower, table)) and not kinds.any()
        if not (is_trimmed or _BOUNDARY in kinds):
            return features
        ids = texts(table, "glac_id")
    rows = _analyses(table, ids, kinds).iloc[features.rows].reset_index(drop=True)
    shapes = _without_nunataks(features.geometries, rows)
    stands = rows["is_newest"].to_numpy() & ~shapely.is_empty(shapes)
    is_boundary = rows["is_boundary"].to_numpy()
    replaced = _replaced(shapes[stands & is_boundary], rows[stands & is_boundary])
    stands &= ~rows["analysis"].isin(replaced).to_numpy()
    if older := int((is_boundary & ~stands).sum()):
        log.info("%s: %d outlines give way to newer ones", features.source, older)
    kept = stands & (is_boundary | line_types)
    return replace(features, geometries=shapes[kept], rows=features.rows[kept])


def _analyses(table: Mapping[str, np.ndarray], ids: np.ndarray, kinds: np.ndarray) -> pd.DataFrame:
    """Each row's analysis, and its `rank`, which rises with the date shown and then drawn."""
    rows = pd.DataFrame({"id": ids, "kind": kinds, "day": np.nan_to_num(date_ranges(table)[1])})
    rows["is_boundary"] = rows["kind"].isin(["", _BOUNDARY])
    rows["number"] = pd.to_numeric(pd.Series(texts(table, "anlys_id")), errors="coerce").fillna(0)
    rows["drawn"] = texts(table, "anlys_time")
    rows["rank"] = rows.groupby(["day", "drawn", "number"]).ngroup()
    # A boundary without an id is a glacier of its own.
    rows["own"] = np.where(rows["is_boundary"] & (ids == ""), rows.index, -1)
    rows["analysis"] = rows.groupby(["id", "own", "rank"]).ngroup()
    newest = rows["day"].where(rows["is_boundary"]).groupby(rows["id"]).transform("max")
    return rows.assign(is_newest=(rows["day"] == newest) | (ids == ""))


def _without_nunataks(shapes: np.ndarray, rows: pd.DataFrame) -> np.ndarray:
    """A nunatak is cut from its own analysis, or else from any of its glacier and date."""
    ice = np.flatnonzero(rows["is_boundary"])
    rocks = np.flatnonzero(rows["kind"] == _NUNATAK)
    found = shapely.STRtree(shapes[rocks]).query(shapes[ice], "intersects")
    outer, inner = ice[found[0]], rocks[found[1]]
    ids, day, analysis = (rows[name].to_numpy() for name in ("id", "day", "analysis"))
    is_loose = ~np.isin(analysis[inner], analysis[ice])
    is_alike = (ids[outer] == ids[inner]) & (day[outer] == day[inner])
    own = (analysis[outer] == analysis[inner]) | (is_loose & is_alike)
    result = shapes.copy()
    for row, holes in pd.Series(shapes[inner[own]]).groupby(outer[own]):
        result[row] = shapes[row] - shapely.union_all(holes.to_numpy())
    return result


def _replaced(shapes: np.ndarray, rows: pd.DataFrame) -> list[int]:
    """The analyses whose ice was drawn again later, under any id. Neighbours overlap only a bit."""
    ids, day, rank, analysis = (rows[n].to_numpy() for n in ("id", "day", "rank", "analysis"))
    pairs = shapely.STRtree(shapes).query(shapes)
    old, new = pairs
    # An outline without a date may be the older or the newer.
    old, new = pairs[:, (rank[old] < rank[new]) & ((day[old] > 0) == (day[new] > 0))]
    areas = shapely.area(shapes)
    shared = shapely.area(shapely.intersection(shapes[old], shapes[new]))
    is_successor = shared > np.minimum(areas[old], areas[new]) / 2
    # Its area when the older was drawn, at the fastest retreat that is likely.
    grown = np.where(ids[old] == ids[new], np.inf, 2 ** ((day[new] - day[old]) / _HALVING_DAYS))
    shared[is_successor] *= grown[is_successor]
    covered = pd.Series(shared).groupby(analysis[old]).sum()
    whole = pd.Series(areas).groupby(analysis).sum()
    return covered.index[covered > whole[covered.index] / 2].tolist()


def texts(table: Mapping[str, np.ndarray], *names: str) -> np.ndarray:
    """Each row's first value among some fields in any case, as text. It is empty if it has none."""
    result = np.full(len(next(iter(table.values()), ())), "", object)
    for column in (table[key] for name in names for key in table if key.lower() == name):
        wanted = np.flatnonzero((result == "") & ~pd.isna(column))
        # A column of integers with a gap arrives as floats.
        result[wanted] = [
            str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell).strip()
            for cell in column[wanted].tolist()
        ]
    return result


def date_ranges(table: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The ordinals of the earliest and latest day that each outline may show; NaN if unknown."""

    def ranges(*names: str) -> np.ndarray:
        codes, distinct = pd.factorize(texts(table, *names))
        return np.array([days(text) for text in distinct], float).reshape(-1, 2)[codes].T

    earliest, latest = ranges(*_BEGINS)
    return earliest, np.fmax(latest, ranges("enddate")[1])


def days(text: str) -> tuple[float, float]:
    """The first and last ordinal of a date that may lack its day or month, as RGI's 20009999."""
    match = _DATE.fullmatch(str(text).strip())
    if match is None or not 1500 <= int(match[1]) < 2100:
        return np.nan, np.nan
    year, month, day = (int(n or 0) for n in (match[1], match[2] or match[4], match[3] or match[5]))
    try:
        if month in (0, 99):
            span = (1, 1), (12, 31)
        elif day in (0, 99):
            span = (month, 1), (month, calendar.monthrange(year, month)[1])
        else:
            span = (month, day), (month, day)
        first, last = (datetime.date(year, *end).toordinal() for end in span)
    except ValueError:
        return np.nan, np.nan
    return first, last
