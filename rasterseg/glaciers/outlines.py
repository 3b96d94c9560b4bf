"""Old glacier outlines: their ids, dates and shapes, from RGI 6, RGI 7, GLIMS or any polygons."""

import calendar
import datetime
import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import dask.array as da
import numpy as np
import pandas as pd
import shapely

from rasterseg.chunked.plan import Chunks
from rasterseg.chunked.windows import from_reader
from rasterseg.errors import InputError, option
from rasterseg.io.rasterize import Burner
from rasterseg.io.sources import Source, redacted
from rasterseg.io.vectors import VectorLayer, read_features
from rasterseg.raster.grid import Grid
from rasterseg.zonal.polygons import merged, multipolygons

log = logging.getLogger(__name__)

GLACIER_LAYER = "glaciers"
_IDS = ("rgi_id", "rgiid", "glac_id", "glims_id", "glimsid", "glacier_id", "id", "name")
_BEGINS = ("src_date", "bgndate", "date", "acq_date", "year")
# RGI 7's fields that a map cannot tell, with their other names.
_TEXTS = {
    "glac_name": ("glac_name", "name"),
    "glims_id": ("glims_id", "glimsid", "glac_id"),
    "o1region": ("o1region",),
    "o2region": ("o2region",),
}
_CODES = {
    "primeclass": ("primeclass",),
    "conn_lvl": ("conn_lvl", "connect"),
    "surge_type": ("surge_type", "surging"),
    "term_type": ("term_type", "termtype"),
}
_DATE = re.compile(r"(\d{4})(?:[-/.](\d\d?)(?:[-/.](\d\d?))?|(\d\d)(\d\d)?)?(?:[T ].*)?")
_NOMINAL = "2"  # RGI 6's status of a circle that stands in for an outline


@dataclass(frozen=True, eq=False)
class Outlines:
    """One entry per glacier, in the order of their ids.

    The table has `rgi_id`, RGI 7's descriptive fields, and the ordinals of the `earliest` and
    `latest` day that an outline may show, which are NaN if unknown.
    """

    geometries: np.ndarray
    table: pd.DataFrame

    @classmethod
    def none(cls) -> Outlines:
        return cls(np.empty(0, object), _table({}, np.empty(0, object)))

    def __len__(self) -> int:
        return len(self.geometries)

    def take(self, chosen: np.ndarray) -> Outlines:
        return Outlines(self.geometries[chosen], self.table.iloc[chosen].reset_index(drop=True))

    def touching(self, extents: Sequence[shapely.Geometry], source: Source) -> Outlines:
        """Those that touch any of the maps' extents. Raises `InputError` if none does."""
        near = np.unique(shapely.STRtree(self.geometries).query(extents, "intersects")[1])
        if not len(near):
            remedy = "check its region and its CRS"
            raise InputError(redacted(source), "has no outline on the map", remedy)
        return self.take(near)


def read_outlines(
    source: Source,
    grid: Grid,
    *,
    outline_layer: str | None = None,
    id_field: str | None = None,
    outline_date: str | None = None,
) -> Outlines:
    """The glaciers near a grid, in its CRS. `outline_date` stands for those that have none.

    Rows that share an id are one glacier; if their dates differ, the latest stands.
    """
    if outline_date is not None and np.isnan(days(outline_date)[0]):
        remedy = "write it as YYYY, YYYY-MM or YYYY-MM-DD"
        raise InputError(option("outline_date", outline_date), "", remedy)
    choice = "choose with `outline_layer` from"
    # An earlier inventory of ours serves as it is.
    features = read_features(
        source, grid, layer=outline_layer, choice=choice, preferred=GLACIER_LAYER
    )
    fields = {name.lower(): column for name, column in features.fields.items()}
    if id_field is not None and id_field.lower() not in fields:
        remedy = f"choose `id_field` from: {', '.join(features.table)}"
        raise InputError(features.source, f"has no field {id_field!r}", remedy)
    shapes = multipolygons(features.geometries)
    if len(shapes) and shapely.is_empty(shapes).all():
        raise InputError(features.source, "has no polygons", "give outlines as areas, not lines")
    table = _table(fields, _ids(features, id_field))
    if outline_date is not None:
        table.loc[table["earliest"].isna(), ["earliest", "latest"]] = days(outline_date)
    if "rgiid" in fields:
        nominal = _texts(fields, ["status"], len(table)) == _NOMINAL
        table.loc[nominal, ["earliest", "latest"]] = np.nan
    kinds = _texts(fields, ["line_type"], len(table))
    solid = ~shapely.is_empty(shapes)
    ice = solid & np.isin(kinds, ("", "glac_bound"))
    when = table["latest"].fillna(0)
    current = (when == when.where(ice).groupby(table["rgi_id"]).transform("max")).to_numpy()
    ice, rock = ice & current, solid & current & (kinds == "intrnl_rock")
    ids = table["rgi_id"].to_numpy(object)
    unique, first, group = np.unique(ids[ice], return_index=True, return_inverse=True)
    geometries = merged(shapes[ice], group, len(unique))
    if rock.any():
        nunataks = merged(shapes[rock], np.searchsorted(unique, ids[rock]), len(unique))
        geometries = shapely.difference(geometries, nunataks)
    return disjoint(Outlines(geometries, table[ice].iloc[first]))


def days(text: str) -> tuple[float, float]:
    """The first and last ordinal of a date that may lack its day or month, as RGI's 20009999."""
    match = _DATE.fullmatch(str(text).strip())
    if match is None:
        return np.nan, np.nan
    year, month, day = (int(n or 0) for n in (match[1], match[2] or match[4], match[3] or match[5]))
    if not 1500 <= year < 2100:
        return np.nan, np.nan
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


def new_ids(longitudes: np.ndarray, latitudes: np.ndarray, *, taken: Iterable[str]) -> list[str]:
    """Ids for glaciers that have none. They tell the place, so those of two scenes never clash."""
    used, ids = set(taken), []
    for place in glims_ids(longitudes, latitudes):
        name, number = f"NEW-{place}", 1
        while name in used:
            number += 1
            name = f"NEW-{place}-{number}"
        used.add(name)
        ids.append(name)
    return ids


def rasterized(geometries: np.ndarray, grid: Grid, chunks: Chunks) -> da.Array:
    """The outline, from 1, that holds each pixel's centre."""
    burner = Burner.of(geometries, np.arange(1, len(geometries) + 1, dtype=np.int32), grid)
    return from_reader(burner, chunks, np.int32, token=f"owners-{burner.token}")


def disjoint(outlines: Outlines) -> Outlines:
    """Give each overlap to the smallest of its outlines, where it matters most. RGI has some."""
    shapes = outlines.geometries
    rank = np.argsort(np.argsort(shapely.area(shapes), kind="stable"))
    pairs = shapely.STRtree(shapes).query(shapes, "intersects")
    large, small = pairs[:, rank[pairs[0]] > rank[pairs[1]]]
    overlap = ~shapely.touches(shapes[large], shapes[small])
    large, small, result = large[overlap], small[overlap], shapes.copy()
    taken, cut = merged(shapes[small], large, len(shapes)), np.unique(large)
    result[cut] = shapely.difference(shapes[cut], taken[cut])
    return Outlines(result, outlines.table).take(np.flatnonzero(shapely.area(result) > 0))


def _ids(features: VectorLayer, id_field: str | None) -> np.ndarray:
    fields = {name.lower(): column for name, column in features.table.items()}
    name = id_field.lower() if id_field else next((key for key in _IDS if key in fields), None)
    count = len(features.rows)
    ids = _texts({name: fields[name][features.rows]} if name else {}, [name or ""], count)
    vague = id_field is None and name in ("id", "name")
    # Shapefiles are often saved with an id of 0 throughout, and two glaciers may share a name.
    if name and vague and pd.Series(fields[name]).dropna().duplicated().any():
        ids[:] = ""
    if (missing := ids == "").any():
        log.warning(
            "%s: %d outlines have no id of their own, and are numbered by row; see `id_field`",
            features.source,
            missing.sum(),
        )
        ids[missing] = [f"ROW-{row + 1:06}" for row in features.rows[missing]]
    return ids


def _table(fields: dict[str, np.ndarray], ids: np.ndarray) -> pd.DataFrame:
    table = pd.DataFrame({"rgi_id": ids})
    for name, aliases in _TEXTS.items():
        table[name] = _texts(fields, aliases, len(ids))
    for name, aliases in _CODES.items():
        codes = pd.to_numeric(pd.Series(_texts(fields, aliases, len(ids))), errors="coerce")
        table[name] = codes.round().astype("Int64")
    begins, ends = (
        np.reshape([days(text) for text in _texts(fields, aliases, len(ids))], (-1, 2))
        for aliases in (_BEGINS, ["enddate"])
    )
    return table.assign(earliest=begins[:, 0] * 1.0, latest=np.fmax(begins[:, 1], ends[:, 1]) * 1.0)


def _texts(fields: dict[str, np.ndarray], aliases: Sequence[str], count: int) -> np.ndarray:
    """The first of these fields that exists, as text; "" where it has no value."""
    column = next((fields[name] for name in aliases if name in fields), None)
    if column is None:
        return np.full(count, "", object)
    # A column of integers with a gap arrives as floats.
    suffix = ".0" if column.dtype.kind == "f" else ""
    cells = zip(column.tolist(), pd.isna(column), strict=True)
    return np.array(
        ["" if gap else str(v).strip().removesuffix(suffix) for v, gap in cells], object
    )


def glims_ids(longitudes: np.ndarray, latitudes: np.ndarray) -> list[str]:
    """Ids as GLIMS forms them, from thousandths of a degree east, and north or south."""
    return [
        f"G{round(1000 * x) % 360_000:06}E{round(1000 * abs(y)):05}{'S' if y < 0 else 'N'}"
        for x, y in zip(longitudes.tolist(), latitudes.tolist(), strict=True)
    ]
