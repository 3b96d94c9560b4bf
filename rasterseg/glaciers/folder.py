"""The folders that the glacier commands write: their files, and what `change` reads back."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np
import pandas as pd
import pyogrio.raw
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio.crs import CRS

from rasterseg.errors import InputError
from rasterseg.glaciers.outlines import GLACIERS
from rasterseg.io.transaction import exists
from rasterseg.zonal.polygons import multipolygons

CLASSES = "classes.tif"
OUTLINES = "outlines.gpkg"
RECORD = "inventory.json"
REPORT = "report.html"
COMPARED_FILES = (CLASSES, OUTLINES, RECORD)
# The first turns the JSON of version 1 into that of version 2, and so on.
_MIGRATIONS: tuple[Callable[[dict], dict], ...] = ()


class InventoryRecord(msgspec.Struct):
    """inventory.json. It names no path, so its folder may be moved. A change needs a migration."""

    date: str | None
    classes: dict[Literal["glacier", "debris", "lake", "cloud"], tuple[int, ...]]
    min_area_km2: float
    model: tuple[str, ...] = ()
    held_out_accuracy: float | None = None
    version: int = len(_MIGRATIONS) + 1


def write_record(record: InventoryRecord, path: Path) -> None:
    path.write_bytes(msgspec.json.format(msgspec.json.encode(record)))


def read_record(folder: Path) -> InventoryRecord:
    """The record of an inventory, whose folder must have all the files that `change` reads."""
    path = folder / RECORD
    try:
        if missing := [name for name in COMPARED_FILES if not exists(folder / name)]:
            problem = f"has no {missing[0]}" if folder.is_dir() else "is not a folder"
            raise InputError(folder, problem, "give an inventory's folder")
        fields = msgspec.json.decode(path.read_bytes(), type=dict)
        version = msgspec.convert(fields.pop("version", 1), Annotated[int, msgspec.Meta(ge=1)])
        if version > len(_MIGRATIONS) + 1:
            raise InputError(path, f"has format version {version}", "upgrade rasterseg to read it")
        for migrate in _MIGRATIONS[version - 1 :]:
            fields = migrate(fields)
        return msgspec.convert(fields, InventoryRecord)
    except OSError as error:
        raise InputError(error.filename, f"cannot be read: {error.strerror}") from None
    except msgspec.DecodeError as error:
        raise InputError(path, f"cannot be read ({error})", "make it again") from None


def old_ids(path: Path) -> set[str]:
    """The ids that an inventory took from old outlines."""
    try:
        query = {"columns": ["rgi_id", "is_new"], "read_geometry": False}
        ids, new = pyogrio.raw.read(path, layer=GLACIERS, **query)[3]
    except DataSourceError, DataLayerError, ValueError:
        raise InputError(path, "is not as the inventory wrote it", "make it again") from None
    return set(ids[new == 0])


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    texts = {
        name: column.str.replace(r"^(?=\s*[=+\-@]|[\t\r])", "'", regex=True)
        for name, column in table.items()
        if len(column) and pd.api.types.is_string_dtype(column.dtype)
    }
    flags = {name: column.astype(int) for name, column in table.items() if column.dtype == bool}
    table.assign(**texts, **flags).to_csv(path, index=False, lineterminator="\r\n")


def write_layers(layers: Mapping[str, pd.DataFrame], crs: CRS, path: Path) -> None:
    """Write tables that have a `geometry` to a GeoPackage. Only the first is written empty."""
    for number, (name, layer) in enumerate(layers.items()):
        if "geometry" not in layer or (number and layer.empty):
            continue
        table = layer.drop(columns="geometry")
        pyogrio.raw.write(
            path,
            shapely.to_wkb(multipolygons(layer["geometry"].to_numpy(object, copy=True))),
            [_stored(column) for _, column in table.items()],
            list(table),
            field_mask=[column.isna().to_numpy() for _, column in table.items()],
            layer=name,
            driver="GPKG",
            geometry_type="MultiPolygon",
            crs=crs.to_wkt(),
            # Older GDALs, as in many a QGIS, warn of the newest version.
            dataset_options={"VERSION": "1.2"},
        )


def _stored(column: pd.Series) -> np.ndarray:
    if pd.api.types.is_integer_dtype(column.dtype):
        return column.to_numpy(np.int64, na_value=0)
    return column.to_numpy(object if pd.api.types.is_string_dtype(column.dtype) else None)
