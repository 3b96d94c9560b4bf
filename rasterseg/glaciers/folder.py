"""The folders that the glacier commands write: their files, and what `change` reads back."""

import logging
from collections.abc import Mapping
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pyogrio.raw
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio.crs import CRS

from rasterseg.errors import InputError
from rasterseg.glaciers.roles import ClassRoles
from rasterseg.zonal.polygons import multipolygons

log = logging.getLogger(__name__)

CLASSES, OUTLINES, RECORD, REPORT = "classes.tif", "outlines.gpkg", "inventory.json", "report.html"
HYPSOMETRY = "hypsometry.csv"
INVENTORY_FILES = (OUTLINES, HYPSOMETRY, RECORD, REPORT)
COMPARED_FILES = (CLASSES, OUTLINES, RECORD)


class InventoryRecord(msgspec.Struct, frozen=True):
    """What an inventory notes about its map. It names no path, so its folder may be moved."""

    date: str | None
    classes: ClassRoles
    min_area_km2: float
    model: tuple[str, ...] = ()
    held_out_accuracy: float | None = None


def read_record(folder: Path) -> InventoryRecord:
    missing = [name for name in COMPARED_FILES if not (folder / name).is_file()]
    if missing:
        raise InputError(
            folder,
            f"has no {missing[0]}" if folder.is_dir() else "is not a folder",
            "give the folders that `glaciers map` or `glaciers inventory` wrote",
        )
    try:
        return msgspec.json.decode((folder / RECORD).read_bytes(), type=InventoryRecord)
    except (msgspec.DecodeError, OSError) as error:
        raise InputError(folder / RECORD, f"cannot be read ({error})", "make it again") from None


def old_ids(path: Path, layer: str) -> set[str]:
    """The ids that an inventory took from old outlines."""
    try:
        query = {"columns": ["rgi_id", "is_new"], "read_geometry": False}
        ids, new = pyogrio.raw.read(path, layer=layer, **query)[3]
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
    """Write tables with a column `geometry` to a GeoPackage. Only the first is written empty."""
    for number, (name, layer) in enumerate(layers.items()):
        if number and layer.empty:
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
