"""Old glacier outlines, from RGI 6, RGI 7, GLIMS or any polygons, as a table in order of id.

It has `geometry`, `rgi_id`, RGI 7's descriptive fields, and the ordinals of the `earliest` and
`latest` day that an outline may show, which are NaN if unknown.
"""

import calendar
import datetime
import logging
import re
from collections.abc import Iterable, Sequence

import dask.array as da
import numpy as np
import pandas as pd
import shapely

from rasterseg.chunked.plan import Chunks
from rasterseg.chunked.windows import from_reader
from rasterseg.errors import InputError, option
from rasterseg.io.sources import Source
from rasterseg.io.vectors import VectorLayer, read_features
from rasterseg.raster.grid import Grid
from rasterseg.scenes.vectors import Burner
from rasterseg.zonal.polygons import extent_of, merged, multipolygons

log = logging.getLogger(__name__)

GLACIERS = "glaciers"  # the first layer of our GeoPackages
_IDS = ("rgi_id", "rgiid", "glac_id", "glims_id", "glimsid", "glacier_id", "id", "name")
_BEGINS = ("src_date", "bgndate", "date", "acq_date", "year")
# RGI 7's fields that a map cannot tell, each with its other names.
_TEXTS = (
    ("glac_name", "name"),
    ("glims_id", "glimsid", "glac_id"),
    ("o1region",),
    ("o2region",),
)
_CODES = (
    ("primeclass",),
    ("conn_lvl", "connect"),
    ("surge_type", "surging"),
    ("term_type", "termtype"),
)
_DATE = re.compile(r"(\d{4})(?:[-/.](\d\d?)(?:[-/.](\d\d?))?|(\d\d)(\d\d)?)?(?:[T ].*)?")
_NOMINAL = "2"  # RGI 6's status of a circle that stands in for an outline


def read_outlines(
    grid: Grid,
    outlines: Source | None = None,
    extents: Sequence[shapely.Geometry] = (),
    *,
    outline_layer: str | None = None,
    id_field: str | None = None,
    outline_date: str | None = None,
) -> pd.DataFrame:
    """The glaciers that touch a grid, or any of the `extents` on it, in its CRS.

    Rows that share an id are one glacier; if their dates differ, the latest stands.
    """
    if outlines is None:
        return _table({}, np.empty(0, object)).assign(geometry=np.empty(0, object))
    if outline_date is not None and np.isnan(days(outline_date)[0]):
        remedy = "write it as YYYY, YYYY-MM or YYYY-MM-DD"
        raise InputError(option("outline_date", outline_date), "", remedy)
    # An earlier inventory of ours serves as it is.
    choice = "choose with `outline_layer` from"
    found = read_features(outlines, grid, layer=outline_layer, choice=choice, preferred=GLACIERS)
    fields = {name.lower(): column for name, column in found.fields.items()}
    if id_field is not None and id_field.lower() not in fields:
        remedy = f"choose `id_field` from: {', '.join(found.table)}"
        raise InputError(found.source, f"has no field {id_field!r}", remedy)
    shapes = multipolygons(found.geometries)
    if len(shapes) and shapely.is_empty(shapes).all():
        raise InputError(found.source, "has no polygons", "give outlines as areas, not lines")
    table = _table(fields, _ids(found, id_field)).assign(geometry=shapes)
    if outline_date is not None:
        table.loc[table["earliest"].isna(), ["earliest", "latest"]] = days(outline_date)
    if "rgiid" in fields and "status" in fields:
        table.loc[_texts(fields["status"]) == _NOMINAL, ["earliest", "latest"]] = np.nan
    kinds = _texts(fields.get("line_type", np.full(len(table), None)))
    solid = ~shapely.is_empty(shapes)
    ice = solid & np.isin(kinds, ("", "glac_bound"))
    when = table["latest"].fillna(0)
    current = (when == when.where(ice).groupby(table["rgi_id"]).transform("max")).to_numpy()
    table = dissolved(table[ice & current], table[solid & current & (kinds == "intrnl_rock")])
    near = shapely.STRtree(table["geometry"]).query(extents or [extent_of(grid)], "intersects")[1]
    if not len(near):
        raise InputError(found.source, "has no outline on the map", "check its region and its CRS")
    return table.iloc[np.unique(near)].reset_index(drop=True)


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


def new_ids(longitudes: np.ndarray, latitudes: np.ndarray, *, taken: Iterable[str]) -> list[str]:
    """Ids for glaciers that have none. They tell the place, so those of two scenes never clash."""
    used = set(taken)
    ids = []
    for place in glims_ids(longitudes, latitudes):
        name = f"NEW-{place}"
        number = 1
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


def dissolved(table: pd.DataFrame, nunataks: pd.DataFrame | None = None) -> pd.DataFrame:
    """One row per id. RGI has overlaps: each goes to the smaller, where it matters most."""
    ids, first, group = np.unique(table["rgi_id"].to_numpy(object), True, True)
    shapes = merged(table["geometry"].to_numpy(), group, len(ids))
    if nunataks is not None and len(nunataks):
        owners = np.searchsorted(ids, nunataks["rgi_id"].to_numpy(object))
        rock = merged(nunataks["geometry"].to_numpy(), owners, len(ids))
        shapes = shapely.difference(shapes, rock)
    rank = np.argsort(np.argsort(shapely.area(shapes), kind="stable"))
    pairs = shapely.STRtree(shapes).query(shapes, "intersects")
    large, small = pairs[:, rank[pairs[0]] > rank[pairs[1]]]
    overlap = ~shapely.touches(shapes[large], shapes[small])
    taken = merged(shapes[small[overlap]], large[overlap], len(ids))
    cut = np.unique(large[overlap])
    shapes[cut] = shapely.difference(shapes[cut], taken[cut])
    return table.iloc[first].assign(geometry=shapes)[shapely.area(shapes) > 0]


def _ids(features: VectorLayer, id_field: str | None) -> np.ndarray:
    fields = {name.lower(): column for name, column in features.table.items()}
    name = id_field.lower() if id_field else next((key for key in _IDS if key in fields), "")
    ids = _texts(fields[name][features.rows]) if name else np.full(len(features.rows), "", object)
    vague = id_field is None and name in ("id", "name")
    # Shapefiles are often saved with an id of 0 throughout, and two glaciers may share a name.
    if vague and pd.Series(fields[name]).dropna().duplicated().any():
        ids[:] = ""
    if (missing := ids == "").any():
        message = "%s: %d outlines have no id of their own, and are numbered by row; see `id_field`"
        log.warning(message, features.source, missing.sum())
        ids[missing] = [f"ROW-{row + 1:06}" for row in features.rows[missing]]
    return ids


def _table(fields: dict[str, np.ndarray], ids: np.ndarray) -> pd.DataFrame:
    def texts(*aliases: str) -> np.ndarray:
        found = [fields[name] for name in aliases if name in fields]
        return _texts(found[0]) if found else np.full(len(ids), "", object)

    table = pd.DataFrame({"rgi_id": ids})
    for aliases in _TEXTS:
        table[aliases[0]] = texts(*aliases)
    for aliases in _CODES:
        codes = pd.to_numeric(pd.Series(texts(*aliases)), errors="coerce")
        table[aliases[0]] = codes.round().astype("Int64")
    begins = np.reshape([days(text) for text in texts(*_BEGINS)], (-1, 2)).astype(float)
    ends = [days(text)[1] for text in texts("enddate")]
    return table.assign(earliest=begins[:, 0], latest=np.fmax(begins[:, 1], ends))


def _texts(column: np.ndarray) -> np.ndarray:
    """A field as text, which is empty where it has no value."""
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
