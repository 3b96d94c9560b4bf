"""Polygons, lines and points from any vector file, repaired and in a grid's CRS."""

import logging
import os
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import PurePosixPath

import numpy as np
import pyogrio
import shapely
from affine import Affine
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio.crs import CRS

from rasterseg.errors import InputError, redacted
from rasterseg.io.antimeridian import folded, period_of, unwrapped
from rasterseg.io.archives import files_in, is_collection, matching
from rasterseg.io.numbers import typed_number
from rasterseg.io.read.headers import holds_raster
from rasterseg.io.sources import Source, failure, locate, without_warnings
from rasterseg.raster.grid import Grid, describe_place

log = logging.getLogger(__name__)

FOLDER = "folder"  # the field that tells a feature's folder, in a KML file with several
_LON_LAT = CRS.from_epsg(4326)
_X_COLUMNS = ("x", "easting", "east", "point_x", "xcoord", "lon", "long", "lng", "longitude")
_Y_COLUMNS = ("y", "northing", "north", "point_y", "ycoord", "lat", "lat", "lat", "latitude")
# As Earth Engine and GeoPandas write them. GDAL itself reads a column named WKT.
_SHAPE_COLUMNS = {".geo": shapely.from_geojson, "geometry": shapely.from_wkt}
# What KML gives every feature, beside its name.
_KML_FIELDS = (
    *("id", "description", "timestamp", "begin", "end", "altitudemode"),
    *("tessellate", "extrude", "visibility", "draworder", "icon"),
)


Part = tuple[np.ndarray, dict[str, np.ndarray], CRS | None]  # geometries, attributes and CRS


@dataclass(frozen=True, eq=False)
class VectorLayer:
    """The features of a file that may touch a grid."""

    source: str  # for messages
    geometries: np.ndarray  # shapely, valid, 2-D, not empty, in the grid's CRS
    rows: np.ndarray  # of each geometry in `table`
    table: dict[str, np.ndarray]  # the attributes of the whole layer
    place: str = ""  # where the whole layer lies, for messages

    @property
    def fields(self) -> dict[str, np.ndarray]:
        """The attributes of `geometries`."""
        return {name: column[self.rows] for name, column in self.table.items()}


def read_features(
    source: Source,
    grid: Grid,
    *,
    layer: str | None = None,
    choice: str = "choose with `label_layer` from",
    preferred: str | None = None,
) -> VectorLayer:
    """Read the features whose bounding boxes meet a grid's. They are not clipped to it.

    A file with several layers needs `layer`, except KML, whose folders are read together;
    `choice` tells the user how to give it, and a layer named `preferred` needs no choosing. Without
    a CRS, coordinates are the grid's if they then fall on it, and else longitude and latitude.
    """
    path = locate(source)
    name = redacted(path)
    if _suffix(path) == ".zip" and is_collection(path):
        # GDAL looks only at an archive's top, and people zip the folder.
        folders = {file.rpartition("/")[0] for file in matching(files_in(path), r"\.shp$")}
        path = folders.pop() if len(folders) == 1 else path
    try:
        # GDAL remarks on things that we repair or do not use, such as open rings and ids.
        with without_warnings(Warning):
            layers = {n: _read_layer(path, n) for n in _layers(path, layer, choice, preferred)}
    except UnicodeDecodeError:
        raise _not_utf8(name, "its text") from None
    except (DataSourceError, DataLayerError) as error:
        _refuse_raster(path)
        problem = "cannot be opened as a raster or as vectors"
        raise failure(path, problem, "check the format, and save text as UTF-8", error) from None
    geometries, table, crs = _joined(layers)
    rows = np.flatnonzero(np.isfinite(shapely.bounds(geometries)).all(axis=1))
    if not len(rows):
        raise InputError(name, "has no features with a geometry", "check the file and the layer")
    if len(rows) < len(geometries):
        log.warning("%s: %d features have no usable geometry", name, len(geometries) - len(rows))
    boxes = shapely.bounds(geometries[rows])
    crs = _settled_crs(crs, boxes, grid, name)
    place = describe_place(np.median(boxes[:, :2], axis=0), crs)
    geometries = unwrapped(geometries[rows], period_of(crs))
    near = _meet(shapely.bounds(geometries), crs, grid)
    geometries = _on_grid(geometries[near], crs, grid)
    kept = ~shapely.is_empty(geometries)
    return VectorLayer(name, geometries[kept], rows[near][kept], table, place)


def check_decoded(source: str, texts: Iterable[str]) -> None:
    """Refuse text that has lost letters. Only what is used needs checking."""
    for text in texts:
        if "\N{REPLACEMENT CHARACTER}" in text:
            raise _not_utf8(source, repr(text))


def _not_utf8(source: str, what: str) -> InputError:
    remedy = "save it as UTF-8, or name a shapefile's encoding, such as CP1252, in its .cpg file"
    return InputError(source, f"{what} is not UTF-8", remedy)


def _refuse_raster(path: str) -> None:
    if holds_raster(path):
        remedy = "give polygons, as in a GeoPackage or a shapefile"
        raise InputError(path, "is a raster, but vectors are needed", remedy) from None


def _joined(layers: dict[str, Part]) -> Part:
    """One layer, or the folders of a KML file with the fields that all of them have."""
    layers = {name: part for name, part in layers.items() if len(part[0])} or layers
    shapes, tables, systems = zip(*layers.values(), strict=True)
    shared = [key for key in tables[0] if all(key in table for table in tables)]
    table = {key: np.concatenate([table[key] for table in tables]) for key in shared}
    if len(layers) > 1:
        # GDAL numbers folders of the same name.
        folders = np.array([re.sub(r" \(#\d+\)$", "", name) for name in layers], object)
        table.setdefault(FOLDER, folders.repeat(list(map(len, shapes))))
    return np.concatenate(shapes), table, systems[0]


def _on_grid(geometries: np.ndarray, crs: CRS | None, grid: Grid) -> np.ndarray:
    """Valid, and in the grid's CRS. One that this CRS does not reach is empty."""
    period = period_of(grid.crs)
    if crs is not None and grid.crs is not None and crs != grid.crs:
        dense = _densified(geometries, crs, grid)
        geometries = shapely.transform(dense, partial(grid.project, crs=crs), interleaved=False)
        coordinates, owners = shapely.get_coordinates(geometries, return_index=True)
        geometries[owners[~np.isfinite(coordinates).all(axis=1)]] = shapely.Point()
        geometries = unwrapped(geometries, period)
    broken = ~shapely.is_valid(geometries)
    geometries[broken] = shapely.make_valid(
        geometries[broken], method="structure", keep_collapsed=False
    )
    return folded(geometries, period, grid.centre[0])


def _layers(path: str, wanted: str | None, choice: str, preferred: str | None) -> list[str]:
    listed = pyogrio.list_layers(path)
    names = [name for name, kind in listed if kind is not None] or [name for name, _ in listed]
    if wanted is not None:
        matches = [name for name in names if name.casefold() == wanted.casefold()]
        if matches:
            return matches[:1]
    elif preferred is not None and preferred in names:
        return [preferred]
    elif len(names) == 1 or (names and _suffix(path) in (".kml", ".kmz")):
        return names
    if not names:
        _refuse_raster(path)
    problem = f"has {len(names)} layers" if wanted is None else f"has no layer {wanted!r}"
    raise InputError(path, problem, f"{choice}: {', '.join(names)}")


def _suffix(path: str) -> str:
    return PurePosixPath(redacted(path)).suffix.lower()


def _read_layer(path: str, layer: str) -> Part:
    # pyogrio would read a table in the locale's encoding.
    encoding = "UTF-8" if _suffix(path) in (".csv", ".tsv") else None
    skipped = _above_header(path) if encoding else 0
    meta, _, shapes, columns = pyogrio.raw.read(
        f"/vsisubfile/{skipped},{path}" if skipped else path,
        layer=layer,
        encoding=encoding,
        force_2d=True,
        datetime_as_string=True,
    )
    keys = meta["fields"]
    if meta["encoding"] == "ISO-8859-1":
        # A shapefile that names no encoding. Like QGIS, we take it to be UTF-8.
        keys = _as_utf8(keys)
        columns = [_as_utf8(column) if column.dtype == object else column for column in columns]
    table = {str(key).strip(): column for key, column in zip(keys, columns, strict=True)}
    if shapes is None:
        return _table_points(redacted(path), table)
    unused = _KML_FIELDS if _suffix(path) in (".kml", ".kmz") else ["wkt"]
    table = {key: column for key, column in table.items() if key.lower() not in unused}
    crs = CRS.from_user_input(meta["crs"]) if meta["crs"] else None
    if crs is not None and not (crs.is_geographic or crs.is_projected):
        crs = None  # GeoPackage's "undefined"
    return shapely.from_wkb(shapes, on_invalid="fix"), table, crs


def _above_header(path: str) -> int:
    """The bytes of a local table before the line that names its coordinates, such as a title."""
    if os.path.isfile(path):
        with open(path, "rb") as file:
            for line in islice(file, 50):
                cells = re.split("[,;\t]", line.decode("utf-8-sig", "replace").lower())
                titles = {cell.strip().strip('"') for cell in cells}
                if _coordinate_pairs(titles) or titles & {"wkt", *_SHAPE_COLUMNS}:
                    return file.tell() - len(line)
    return 0


def _coordinate_pairs(titles: Collection[str]) -> list[tuple[str, str]]:
    pairs = zip(_X_COLUMNS, _Y_COLUMNS, strict=True)
    return [(x, y) for x, y in pairs if x in titles and y in titles]


def _as_utf8(cells: Iterable[str | None]) -> np.ndarray:
    return np.array(
        [cell and cell.encode("latin-1").decode(errors="replace") for cell in cells], object
    )


def _table_points(name: str, table: dict[str, np.ndarray]) -> Part:
    keys = {key.lower(): key for key in table}
    for title, parse in _SHAPE_COLUMNS.items():
        if title in keys:
            shapes = parse(table.pop(keys[title]), on_invalid="ignore")
            if shapely.get_num_coordinates(shapes).any():
                return shapes, table, _LON_LAT if title == ".geo" else None
    pairs = _coordinate_pairs(keys)
    if not pairs:
        problem = f"has no coordinates among its columns ({', '.join(table)[:200]!r})"
        raise InputError(name, problem, "the header must name x and y, lon and lat, or WKT")
    x, y = pairs[-1]
    cells = np.array([[str(cell or "").strip() for cell in table[keys[key]]] for key in (x, y)]).T
    points = np.full(len(cells), None)
    for row in np.flatnonzero(~np.isin(cells, ("", "NA", "n/a", "#N/A", "-")).any(axis=1)):
        try:
            points[row] = shapely.Point([typed_number(cell) for cell in cells[row]])
        except ValueError:
            problem = f"record {row + 1} has the coordinates {cells[row].tolist()}"
            raise InputError(name, problem, "write them as plain numbers") from None
    used = {keys[key] for pair in pairs for key in pair}
    rest = {key: column for key, column in table.items() if key not in used}
    return points, rest, _LON_LAT if y.startswith("lat") else None


def _settled_crs(crs: CRS | None, boxes: np.ndarray, grid: Grid, name: str) -> CRS | None:
    degrees = np.median(np.abs(boxes[:, 0])) <= 360 and np.median(np.abs(boxes[:, 1])) <= 90
    # GeoJSON claims longitude and latitude, whatever it holds.
    if crs is not None and (degrees or crs != _LON_LAT):
        return crs
    if grid.crs is None:
        return None
    if degrees and not _meet(boxes, grid.crs, grid).any():
        log.warning("%s: has no CRS; taking it as longitude and latitude", name)
        return _LON_LAT
    log.warning("%s: has no CRS that fits it; taking it as the scene's", name)
    return grid.crs


def _extent(grid: Grid, crs: CRS | None) -> np.ndarray:
    """The grid's (left, bottom, right, top) in a CRS; NaN if that CRS does not reach it."""
    mesh = np.meshgrid(*(np.linspace(-1, length + 1, 65) for length in grid.shape))
    origin = Grid((1, 1), Affine.identity(), crs)
    points = np.reshape(origin.project(*grid.coordinates(*mesh), grid.crs), (2, -1))
    if period := period_of(crs):
        # In one piece, though it may lie across the antimeridian.
        middle = np.nan_to_num(points[0, points.shape[1] // 2])
        points[0] -= period * np.round((points[0] - middle) / period)
    return np.concatenate([np.fmin.reduce(points, axis=1), np.fmax.reduce(points, axis=1)])


def _meet(boxes: np.ndarray, crs: CRS | None, grid: Grid) -> np.ndarray:
    """Which boxes meet the grid's own, in their CRS."""
    west, south, east, north = _extent(grid, crs)
    left, bottom, right, top = boxes.T
    across = [(right >= west + turn) & (left <= east + turn) for turn in _turns(crs)]
    return np.any(across, axis=0) & (top >= south) & (bottom <= north)


def _turns(crs: CRS | None) -> tuple[float, ...]:
    """The shifts of x that lead to the same place."""
    period = period_of(crs)
    return (-period, 0, period) if period else (0,)


def _densified(geometries: np.ndarray, crs: CRS, grid: Grid) -> np.ndarray:
    """With vertices about every 2 km, because a long straight edge bends in another CRS."""
    if crs.is_geographic:
        # A projection fails far from its zone, so the likes of a whole continent are cut short.
        left, _, right, _ = shapely.bounds(geometries).T
        vast = right - left > 60
        extent = _extent(grid, crs) + (-1, -1, 1, 1)
        near = shapely.union_all(
            [shapely.box(*extent + (turn, 0, turn, 0)) for turn in _turns(crs)]
        )
        geometries[vast] = shapely.intersection(shapely.make_valid(geometries[vast]), near)
    return shapely.segmentize(geometries, 0.02 if crs.is_geographic else 2000 / crs.units_factor[1])
