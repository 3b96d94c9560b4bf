"""The bands that a raster file's header describes."""

import logging
import os
import re
from dataclasses import replace
from typing import Any

import numpy as np
from affine import Affine
from rasterio.enums import ColorInterp, MaskFlags

from rasterseg.errors import InputError, redacted
from rasterseg.io.band import (
    Band,
    acquisition_date,
    band_date,
    band_in_file_name,
    check_dtype,
    check_size,
    real_name,
)
from rasterseg.io.packing import scaled_once
from rasterseg.io.read.complete import check_complete
from rasterseg.io.read.variables import zarr_bands
from rasterseg.io.remote import forget_other_versions
from rasterseg.io.sources import Source, is_remote, locate, opened, stamp
from rasterseg.io.transaction import is_zarr
from rasterseg.raster.grid import Grid
from rasterseg.raster.nodata import storable

log = logging.getLogger(__name__)

_VECTOR_ONLY = (".shp", ".geojson", ".json", ".kml", ".kmz", ".csv", ".tsv", ".fgb", ".gml")
_RASTER_ONLY = (".tif", ".tiff", ".vrt", ".img", ".jp2", ".png", ".nc")


def bands_of(source: Source, *, alpha: bool = True) -> list[Band]:
    """The bands of a raster. An alpha band masks the others, unless `alpha` is false."""
    path = locate(source)
    if is_remote(path):
        forget_other_versions(path)
    if holds_zarr(path):
        bands = zarr_bands(path)
    else:
        with opened(path) as dataset:
            variables = [] if dataset.count else dataset.subdatasets
            bands = _described(dataset, path, alpha) if dataset.count else []
        bands = bands or _of_variables(path, variables)
    check_size(redacted(path), len(bands), bands[0].grid.shape)
    bands = scaled_once(bands)
    if len(bands) == 1 and bands[0].name is None:
        return [replace(bands[0], name=band_in_file_name(path))]
    return bands


def single_band(source: Source, role: str) -> Band:
    bands = bands_of(source)
    if len(bands) > 1:
        problem = f"has {len(bands)} bands, but {role} has one"
        raise InputError(source, problem, "check the file")
    return bands[0]


def holds_raster(source: object) -> bool:
    """Whether a source is a raster or an array, as against a file of vectors."""
    if hasattr(source, "shape"):
        return True
    path = locate(source)  # type: ignore[arg-type]
    name = redacted(path).lower()
    if name.endswith(_VECTOR_ONLY + _RASTER_ONLY) or holds_zarr(path):
        return not name.endswith(_VECTOR_ONLY)
    try:
        with opened(path):
            return True
    except InputError:
        return False


def holds_zarr(path: str) -> bool:
    """Whether an input is a Zarr store, by its name or by its content."""
    markers = (os.path.join(path, name) for name in ("zarr.json", ".zgroup"))
    return is_zarr(redacted(path)) or any(map(os.path.exists, markers))


def _described(dataset: Any, path: str, alpha: bool) -> list[Band]:
    check_size(redacted(path), dataset.count, dataset.shape)
    for dtype in set(dataset.dtypes):
        check_dtype(redacted(path), dtype)
    check_complete(dataset, path)
    alpha_index = _alpha_index(dataset) if alpha else None
    tags = {key.removeprefix("NC_GLOBAL#"): value for key, value in dataset.tags().items()}
    shared = Band(
        path,
        0,
        _grid(dataset, path),
        "",
        alpha=alpha_index,
        striped=dataset.block_shapes[0][1] >= dataset.width,
        date=acquisition_date(path, dataset.tags(ns="IMAGERY") | tags),
        stamp=stamp([path, *([] if is_remote(path) else dataset.files)]),
    )
    clock = tags.get("time#units")
    columns = (dataset.dtypes, dataset.descriptions, dataset.nodatavals, dataset.scales)
    rows = zip(*columns, dataset.offsets, dataset.units, dataset.mask_flag_enums, strict=True)
    return [
        replace(
            shared,
            index=index,
            dtype=dtype,
            name=real_name(name or dataset.tags(index).get("NETCDF_VARNAME")),
            own_date=band_date(name, dataset.tags(index), clock),
            nodata=storable(nodata, dtype),
            nan_declared=nodata is not None and bool(np.isnan(nodata)),
            scale=scale or 1.0,
            offset=offset,
            unit=unit or None,
            masked=flags == [MaskFlags.per_dataset],
        )
        for index, (dtype, name, nodata, scale, offset, unit, flags) in enumerate(rows, 1)
        if index != alpha_index
    ]


def _of_variables(path: str, variables: list[str]) -> list[Band]:
    """The bands of a container such as NetCDF: every variable but the coordinates."""
    bands = []
    for variable in variables:
        name = variable.rpartition(":")[2].rpartition("/")[2]
        if re.fullmatch("(?i:lat|lon|latitude|longitude)|.*(bnds|bounds)", name):
            continue
        with opened(variable) as dataset:
            found = _described(dataset, variable, alpha=False)
        bands += [replace(band, name=band.name or real_name(name)) for band in found]
    if not bands:
        raise InputError(path, "holds no raster bands", "give an image")
    return bands


def _grid(dataset: Any, path: str) -> Grid:
    points, crs = dataset.gcps
    transform = dataset.transform
    if transform.is_identity and (points or dataset.rpcs):
        pixels = np.array([(point.col, point.row, 1) for point in points]).reshape(-1, 3)
        places = np.array([(point.x, point.y) for point in points]).reshape(-1, 2)
        fit, _, rank, _ = np.linalg.lstsq(pixels, places)
        transform = Affine(*fit.T.ravel().tolist())
        if rank < 3 or np.abs(pixels @ fit - places).max() > abs(transform.determinant) ** 0.5 / 2:
            raise InputError(path, "has control points but no grid", "use gdalwarp")
        return Grid(dataset.shape, transform, crs or None)
    if transform.is_degenerate or not np.isfinite(transform[:6]).all():
        raise InputError(path, "its pixels have no size", "repair its georeferencing")
    return Grid(dataset.shape, transform, dataset.crs or None)


def _alpha_index(dataset: Any) -> int | None:
    """The alpha band. GDAL marks the last of any four byte bands so, even if it is infrared."""
    if dataset.count == 1 or ColorInterp.alpha not in dataset.colorinterp:
        return None
    index = dataset.colorinterp.index(ColorInterp.alpha) + 1
    rows = np.linspace(0, dataset.height - 1, 7).astype(int)[1:-1]
    width = min(dataset.width, 1024)
    lefts = np.linspace(0, dataset.width - width, len(rows)).astype(int)
    windows = [((y, y + 1), (x, x + width)) for y, x in zip(rows, lefts, strict=True)]
    sample = np.concatenate([dataset.read(index, window=window) for window in windows])
    if np.isin(sample, (0, 255, 65535)).mean() > 0.9:
        return index
    log.info("%s: band %d is marked as alpha but holds an image", redacted(dataset.name), index)
    return None
