"""Old glacier outlines, from RGI 6, RGI 7, GLIMS or any polygons, as a table in order of id.

It has `geometry`, `rgi_id`, RGI 7's descriptive fields, and the ordinals of the `earliest` and
`latest` day that an outline may show, which are NaN if unknown.
"""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace

import dask.array as da
import numpy as np
import pandas as pd
import shapely

from rasterseg.chunked.plan import Chunks
from rasterseg.chunked.windows import from_reader
from rasterseg.errors import InputError, option
from rasterseg.io.glims import current_outlines, date_ranges, days, texts
from rasterseg.io.sources import Source, Sources, paths_of
from rasterseg.io.vectors import VectorLayer, check_decoded, read_features
from rasterseg.raster.grid import Grid
from rasterseg.scenes.vectors import Burner
from rasterseg.zonal.polygons import extent_of, merged, multipolygons

log = logging.getLogger(__name__)

GLACIERS = "glaciers"  # the first layer of our GeoPackages
_IDS = ("rgi_id", "rgiid", "glac_id", "glims_id", "glimsid", "glacier_id")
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
_NOMINAL = "2"  # RGI 6's status of a circle that stands in for an outline


def read_outlines(
    grid: Grid,
    outlines: Sources | None = None,
    extents: Sequence[shapely.Geometry] = (),
    *,
    outline_layer: str | None = None,
    id_field: str | None = None,
    outline_date: str | None = None,
) -> pd.DataFrame:
    """The glaciers that touch a grid, or any of the `extents` on it, in its CRS.

    Several files are read as one. Rows that share an id are one glacier, and newer outlines
    replace older ones as in `current_outlines`.
    """
    check_outline_options(outlines, outline_layer=outline_layer, id_field=id_field)
    if outlines is None:
        return _table({"rgi_id": np.empty(0, object)}).assign(geometry=np.empty(0, object))
    if outline_date is not None and np.isnan(days(outline_date)[0]):
        remedy = "write it as YYYY, YYYY-MM or YYYY-MM-DD"
        raise InputError(option("outline_date", outline_date), "", remedy)
    sources = paths_of(outlines, "outlines")
    found = _joined([_polygons(source, grid, outline_layer, id_field) for source in sources])
    ids = _ids(found, id_field)
    # GLIMS's own ids tie its nunataks to their glaciers, whichever field the user chose.
    glims = texts(found.table, "glac_id")
    found = current_outlines(found, np.where(glims == "", ids, glims))
    ids = ids[found.rows]
    check_decoded(found.source, ids)
    if (missing := ids == "").any():
        message = "%s: %d outlines have no id of their own, and are numbered by row; see `id_field`"
        log.warning(message, found.source, missing.sum())
        ids[missing] = [f"ROW-{row + 1:06}" for row in found.rows[missing]]
    fields = found.fields
    table = _table(fields).assign(rgi_id=ids, geometry=multipolygons(found.geometries))
    if outline_date is not None:
        table.loc[table["earliest"].isna(), ["earliest", "latest"]] = days(outline_date)
    is_nominal = (texts(fields, "rgiid") != "") & (texts(fields, "status") == _NOMINAL)
    table.loc[is_nominal, ["earliest", "latest"]] = np.nan
    table = dissolved(table)
    near = shapely.STRtree(table["geometry"]).query(extents or [extent_of(grid)], "intersects")[1]
    if not len(near):
        raise InputError(found.source, "has no outline on the map", "check its region and its CRS")
    table = table.iloc[np.unique(near)].reset_index(drop=True)
    try:
        check_decoded(found.source, table["glac_name"])
    except InputError as error:
        # No measure depends on a name, and archives hold some that were damaged long ago.
        log.warning("%s", error)
    return table


def check_outline_options(outlines: object = None, **others: object) -> None:
    """Refuse options that describe outlines, if there are none."""
    for name, value in others.items():
        if outlines is None and value is not None:
            raise InputError(None, f"{option(name)} needs `outlines`")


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


def dissolved(table: pd.DataFrame) -> pd.DataFrame:
    """One row per id. RGI has overlaps: each goes to the smaller, where it matters most."""
    ids, first, group = np.unique(table["rgi_id"].to_numpy(object), True, True)
    shapes = merged(table["geometry"].to_numpy(), group, len(ids))
    rank = np.argsort(np.argsort(shapely.area(shapes), kind="stable"))
    pairs = shapely.STRtree(shapes).query(shapes, "intersects")
    large, small = pairs[:, rank[pairs[0]] > rank[pairs[1]]]
    overlap = ~shapely.touches(shapes[large], shapes[small])
    taken = merged(shapes[small[overlap]], large[overlap], len(ids))
    cut = np.unique(large[overlap])
    shapes[cut] = shapely.difference(shapes[cut], taken[cut])
    return table.iloc[first].assign(geometry=shapes)[shapely.area(shapes) > 0]


def _polygons(source: Source, grid: Grid, layer: str | None, id_field: str | None) -> VectorLayer:
    # An earlier inventory of ours serves as it is.
    choice = "choose with `outline_layer` from"
    found = read_features(source, grid, layer=layer, choice=choice, preferred=GLACIERS)
    if id_field is not None and id_field.lower() not in map(str.lower, found.table):
        check_decoded(found.source, found.table)
        remedy = f"choose `id_field` from: {', '.join(found.table)}"
        raise InputError(found.source, f"has no field {id_field!r}", remedy)
    solid = shapely.area(found.geometries) > 0
    if len(solid) and not solid.any():
        raise InputError(found.source, "has no polygons", "give outlines as areas, not lines")
    return replace(found, geometries=found.geometries[solid], rows=found.rows[solid])


def _joined(layers: Sequence[VectorLayer]) -> VectorLayer:
    """One layer with the fields of all, and one without a name, so that its table has a length."""
    tables = []
    for layer in layers:
        count = max([layer.rows.max(initial=-1) + 1, *map(len, layer.table.values())])
        tables.append(pd.DataFrame(layer.table | {"": None}, range(count), dtype=object))
    starts = np.cumsum([0, *map(len, tables[:-1])])
    return VectorLayer(
        ", ".join(layer.source for layer in layers),
        np.concatenate([layer.geometries for layer in layers]),
        np.concatenate([layer.rows + start for layer, start in zip(layers, starts, strict=True)]),
        {str(name): column.to_numpy() for name, column in pd.concat(tables).items()},
    )


def _ids(features: VectorLayer, id_field: str | None) -> np.ndarray:
    """Of each row of the table; empty where it has none."""
    if id_field is not None:
        return texts(features.table, id_field.lower())
    ids = texts(features.table, *_IDS)
    # Shapefiles are often saved with an id of 0 throughout, and two glaciers may share a name.
    vague = texts(features.table, "id", "name")[ids == ""]
    if not pd.Series(vague[vague != ""]).duplicated().any():
        ids[ids == ""] = vague
    return ids


def _table(fields: dict[str, np.ndarray]) -> pd.DataFrame:
    table = pd.DataFrame({"rgi_id": texts(fields, "rgi_id")})
    for aliases in _TEXTS:
        table[aliases[0]] = texts(fields, *aliases)
    # RGI 6 has "1" and "2" for RGI 7's "01" and "01-02".
    first, second = (table[name].astype(str) for name in ("o1region", "o2region"))
    table["o1region"] = first = first.mask(first.str.isdecimal(), first.str.zfill(2))
    is_short = first.str.isdecimal() & second.str.isdecimal()
    table["o2region"] = second.mask(is_short, first + "-" + second.str.zfill(2))
    for aliases in _CODES:
        codes = pd.to_numeric(pd.Series(texts(fields, *aliases)), errors="coerce")
        table[aliases[0]] = codes.round().astype("Int64")
    earliest, latest = date_ranges(fields)
    return table.assign(earliest=earliest, latest=latest)


def glims_ids(longitudes: np.ndarray, latitudes: np.ndarray) -> list[str]:
    """Ids as GLIMS forms them, from thousandths of a degree east, and north or south."""
    return [
        f"G{round(1000 * x) % 360_000:06}E{round(1000 * abs(y)):05}{'S' if y < 0 else 'N'}"
        for x, y in zip(longitudes.tolist(), latitudes.tolist(), strict=True)
    ]
