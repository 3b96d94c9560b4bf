"""Write our layers of a GeoPackage, and keep whatever else the user has put in it."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pyogrio.raw
import shapely
from pyogrio.errors import DataSourceError
from rasterio.crs import CRS

from rasterseg.errors import InputError
from rasterseg.io.sources import without_warnings
from rasterseg.io.transaction import Transaction
from rasterseg.zonal.polygons import multipolygons


@without_warnings(RuntimeWarning)  # GDAL's remarks on tables that are not ours
def write_layers(
    layers: Mapping[str, pd.DataFrame], crs: CRS, outputs: Transaction, file: str
) -> None:
    """Write the tables that have a `geometry`, into a copy of the file that they replace.

    An empty one is written only if it is the first, or was there before.
    """
    path = outputs[file]
    existing = _copy(outputs.paths[file], path)
    for number, (name, layer) in enumerate(layers.items()):
        if "geometry" not in layer:
            continue
        table = layer.drop(columns="geometry")
        earlier = existing.get(name)
        is_ours = earlier == name and {*table.columns[:2]} <= _fields(path, name)
        if number and layer.empty and not is_ours:
            continue
        if earlier and not is_ours:
            problem = f"its layer {earlier!r} is not rasterseg's, which needs that name"
            raise InputError(outputs.paths[file], problem, "rename the layer, or move the file")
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


def _copy(source: Path, target: Path) -> dict[str, str]:
    """Copy a GeoPackage if there is one, and return its layers by their names in lower case."""
    # While QGIS has the file open, its latest edits are in the second.
    for suffix in ("", "-wal"):
        if os.path.isfile(f"{source}{suffix}"):
            shutil.copyfile(f"{source}{suffix}", f"{target}{suffix}")
    try:
        return {name.lower(): name for name, _ in pyogrio.list_layers(target)}
    except DataSourceError:
        for suffix in ("", "-wal"):
            Path(f"{target}{suffix}").unlink(missing_ok=True)
        return {}


def _fields(path: Path, layer: str) -> set[str]:
    return set(pyogrio.read_info(path, layer=layer)["fields"])


def _stored(column: pd.Series) -> np.ndarray:
    if pd.api.types.is_integer_dtype(column.dtype):
        return column.to_numpy(np.int64, na_value=0)
    return column.to_numpy(object if pd.api.types.is_string_dtype(column.dtype) else None)
