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

from rasterseg.errors import InputError
from rasterseg.io.vectors import VectorLayer
from rasterseg.raster.legend import name_key

log = logging.getLogger(__name__)

_BOUNDARY = "glac_bound"
_NUNATAK = "intrnl_rock"
_BEGINS = ("src_date", "bgndate", "date", "acq_date", "year")
_DATE = re.compile(r"(\d{4})(?:[-/.](\d\d?)(?:[-/.](\d\d?))?|(\d\d)(\d\d)?)?(?:[T ].*)?")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4})(?:[T ,].*)?")
_YEAR = re.compile(r"\b(?:1[5-9]|20)\d\d\b")
# No glacier is expected to halve sooner, so a smaller successor is only a part that was redrawn.
_HALVING_DAYS = 25 * 365


def current_outlines(
    features: VectorLayer, ids: np.ndarray | None = None, *, field: str = ""
) -> VectorLayer:
    """The newest boundary of each glacier, without its nunataks.

    `ids` name the glacier of each row of the table. Without them, only a layer of GLIMS is changed.
    With a `field` of classes, an outline gives way only to its own class, and the classes that hold
    no boundary keep their other polygons.
    """
    table = features.table
    kinds = pd.Series(texts(table, "line_type")).str.lower().to_numpy(object)
    if ids is None:
        is_trimmed = {"glac_id", "src_date"} <= set(map(str.lower, table)) and not kinds.any()
        if not (is_trimmed or _BOUNDARY in kinds):
            return features
        ids = texts(table, "glac_id")
    classes = texts(table, *(key.lower() for key in table if name_key(key) == name_key(field)))
    rows = _analyses(table, ids, kinds, classes).iloc[features.rows].reset_index(drop=True)
    _check_dates(rows, features.source)
    shapes = _without_nunataks(features.geometries, rows)
    stands = rows["is_newest"].to_numpy() & ~shapely.is_empty(shapes)
    is_boundary = rows["is_boundary"].to_numpy()
    replaced = _replaced(shapes[stands & is_boundary], rows[stands & is_boundary])
    is_replaced = rows["part"].isin(replaced)
    goes_along = ~is_boundary & is_replaced.groupby(rows["analysis"]).transform("any")
    stands &= ~(is_replaced | goes_along).to_numpy()
    if older := int((is_boundary & ~stands).sum()):
        log.info("%s: %d outlines give way to newer ones", features.source, older)
    kept = stands & (
        is_boundary | ~rows["class"].isin(["", *rows["class"][is_boundary]]).to_numpy()
    )
    return replace(features, geometries=shapes[kept], rows=features.rows[kept])


def _analyses(
    table: Mapping[str, np.ndarray], ids: np.ndarray, kinds: np.ndarray, classes: np.ndarray
) -> pd.DataFrame:
    """Each row's analysis, and its `rank`, which rises with the date shown and then drawn."""
    rows = pd.DataFrame({"id": ids, "kind": kinds, "day": np.nan_to_num(date_ranges(table)[1])})
    rows["class"] = classes
    rows["date"] = texts(table, *_BEGINS)
    rows["is_boundary"] = rows["kind"].isin(["", _BOUNDARY])
    rows["number"] = pd.to_numeric(pd.Series(texts(table, "anlys_id")), errors="coerce").fillna(0)
    rows["drawn"] = texts(table, "anlys_time")
    rows["rank"] = rows.groupby(["day", "drawn", "number"]).ngroup()
    # A boundary without an id is a glacier of its own.
    rows["own"] = np.where(rows["is_boundary"] & (ids == ""), rows.index, -1)
    rows["analysis"] = rows.groupby(["id", "own", "rank"]).ngroup()
    rows["part"] = rows.groupby(["analysis", "class"]).ngroup()
    dated = rows["day"].where(rows["is_boundary"])
    newest = dated.groupby([ids, classes]).transform("max")
    newest = newest.fillna(dated.groupby(ids).transform("max"))
    # Labels of one's own may be samples, which a later one elsewhere does not outdate.
    is_sample = (classes != "") & (kinds == "")
    return rows.assign(is_newest=(rows["day"] == newest) | (ids == "") | is_sample)


def _check_dates(rows: pd.DataFrame, source: str) -> None:
    """Refuse a date that cannot be read, if it decides between a glacier's outlines."""
    has_rival = rows.groupby(["id", "class"])["date"].transform("nunique") > 1
    for date in rows["date"][has_rival & (rows["id"] != "") & (rows["day"] == 0)]:
        if re.search("[1-8]", date):  # -9999999, 0 and words stand for no date.
            raise InputError(source, f"has the unclear date {date!r}", "write it as YYYY-MM-DD")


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
    """The parts, each one class of an analysis, that were drawn again later under any id."""
    ids, day, rank, part, kind = (
        rows[n].to_numpy() for n in ("id", "day", "rank", "part", "class")
    )
    pairs = shapely.STRtree(shapes).query(shapes)
    old, new = pairs
    # An outline without a date may be the older or the newer.
    is_later = (rank[old] < rank[new]) & ((day[old] > 0) == (day[new] > 0))
    old, new = pairs[:, is_later & (kind[old] == kind[new])]
    areas = shapely.area(shapes)
    shared = shapely.area(shapely.intersection(shapes[old], shapes[new]))
    # Neighbours overlap only a bit.
    is_successor = shared > np.minimum(areas[old], areas[new]) / 2
    # Its area when the older was drawn, at the fastest retreat that is likely.
    grown = np.where(ids[old] == ids[new], np.inf, 2 ** ((day[new] - day[old]) / _HALVING_DAYS))
    shared[is_successor] *= grown[is_successor]
    covered = pd.Series(shared).groupby(part[old]).sum()
    whole = pd.Series(areas).groupby(part).sum()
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
    """The first and last ordinal that a date may mean. RGI's 20009999 is a whole year."""
    text = str(text).strip()
    if match := _DATE.fullmatch(text):
        readings = [(match[1], match[2] or match[4], match[3] or match[5])]
    elif match := _YEAR_LAST.fullmatch(text):
        first, mark, second, year = match.groups()
        # Americans put the month first, but not with points.
        readings = [(year, second, first)] + [(year, first, second)] * (mark != ".")
    else:
        readings = [(year, 0, 0) for year in _YEAR.findall(text)]
    ends = [end for parts in readings for end in _ends(*(int(part or 0) for part in parts))]
    return min(ends, default=np.nan), max(ends, default=np.nan)


def _ends(year: int, month: int, day: int) -> list[int]:
    """The ordinals of a date's first and last day, if there is such a date."""
    try:
        if month in (0, 99):
            span = (1, 1), (12, 31)
        elif day in (0, 99):
            span = (month, 1), (month, calendar.monthrange(year, month)[1])
        else:
            span = (month, day), (month, day)
        return [datetime.date(year, *end).toordinal() for end in span if 1500 <= year < 2100]
    except ValueError:
        return []
