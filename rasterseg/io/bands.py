"""One record per band of a file: where it is, and how its numbers become values."""

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from affine import Affine
from rasterio.enums import ColorInterp, MaskFlags

from rasterseg.errors import InputError
from rasterseg.grid import Grid
from rasterseg.io.naming import acquisition_date, band_date, band_in_file_name, real_name
from rasterseg.io.remote import forget_other_versions
from rasterseg.io.sources import Source, is_remote, locate, opened, redacted, stamp

log = logging.getLogger(__name__)

MAX_BANDS = 512
MAX_SIDE = 1_000_000
MAX_PIXELS = 10**11
_VECTOR_ONLY = (".shp", ".geojson", ".json", ".kml", ".kmz", ".csv", ".tsv", ".fgb", ".gml")
_RASTER_ONLY = (".tif", ".tiff", ".vrt", ".img", ".jp2", ".png", ".nc")


@dataclass(frozen=True)
class Band:
    """A band of a file. Its value is `convert(number * scale + offset)`, before any resampling."""

    path: str
    index: int  # from 1
    grid: Grid
    dtype: str
    name: str | None = None
    nodata: float | None = None
    nan_declared: bool = False  # NaN is always missing, but this file says so
    valid: tuple[float, float] | None = None  # numbers outside this closed range are missing
    scale: float = 1.0
    offset: float = 0.0
    convert: Callable[[np.ndarray], np.ndarray] | None = None  # per pixel; must pickle
    resampling: Literal["bilinear", "nearest"] = "bilinear"
    slope: bool = False  # gives the slope of the values, which are heights in metres
    derived: bool = False  # never makes a pixel observed
    alpha: int | None = None  # the index of a band that is 0 where this one is missing
    masked: bool = False  # the file has a mask of its own
    striped: bool = False
    variable: str | None = None  # in a Zarr store or an HDF4 file
    unit: str | None = None
    date: str | None = None  # the file's
    own_date: str | None = None  # where the band has one, as in a stack of dates
    stamp: tuple = ()  # changes when the file does

    @property
    def plain(self) -> bool:
        """Whether the stored numbers are the values, `nodata` apart."""
        changes = (self.valid, self.convert, self.slope, self.alpha, self.masked, self.offset)
        return self.scale == 1 and not any(changes)


def bands_of(source: Source, *, alpha: bool = True) -> list[Band]:
    """The bands of a raster. An alpha band masks the others, unless `alpha` is false."""
    path = locate(source)
    if is_remote(path):
        forget_other_versions(path)
    if is_zarr(path):
        from rasterseg.io.zarr_input import zarr_bands

        bands = zarr_bands(path)
    else:
        with opened(path) as dataset:
            variables = [] if dataset.count else dataset.subdatasets
            bands = _described(dataset, path, alpha) if dataset.count else []
        bands = bands or _of_variables(path, variables)
    check_size(redacted(path), len(bands), bands[0].grid.shape)
    if len(bands) == 1 and bands[0].name is None:
        return [replace(bands[0], name=band_in_file_name(path))]
    return bands


def single_band(source: Source, role: str) -> Band:
    """The band of a raster that must have just one."""
    bands = bands_of(source)
    if len(bands) > 1:
        raise InputError(
            f"{redacted(source)}: has {len(bands)} bands, but {role} has one; check the file"
        )
    return bands[0]


def holds_raster(source: object) -> bool:
    """Whether a source is a raster or an array, as against a file of vectors."""
    if hasattr(source, "shape"):
        return True
    path = locate(source)  # type: ignore[arg-type]
    name = redacted(path).lower()
    if name.endswith(_VECTOR_ONLY + _RASTER_ONLY) or is_zarr(path):
        return not name.endswith(_VECTOR_ONLY)
    try:
        with opened(path):
            return True
    except InputError:
        return False


def is_zarr(path: str) -> bool:
    markers = (os.path.join(path, name) for name in ("zarr.json", ".zgroup"))
    return redacted(path).rstrip("/").endswith(".zarr") or any(map(os.path.exists, markers))


def check_size(source: str, bands: int, shape: tuple[int, ...]) -> None:
    """Refuse a raster that is empty or past the limits."""
    if bands > MAX_BANDS:
        raise InputError(f"{source}: {bands} bands, above the limit of {MAX_BANDS}; use fewer")
    if not bands or not min(shape):
        raise InputError(f"{source}: is empty; give at least one band and one pixel")
    if max(shape) > MAX_SIDE or shape[0] * shape[1] > MAX_PIXELS:
        raise InputError(
            f"{source}: {shape[0]:,} x {shape[1]:,} pixels, above the limit of {MAX_SIDE:,} a side "
            f"and {MAX_PIXELS:,} in all; check its pixel size, or cut it into parts"
        )


def check_dtype(source: str, dtype: object) -> None:
    """Refuse values that are not real numbers."""
    if "complex" in str(dtype):
        raise InputError(f"{source}: holds complex numbers; convert them to amplitude or decibels")
    if np.dtype(str(dtype)).kind not in "buif":
        raise InputError(f"{source}: holds {dtype} values; give numbers")


def _described(dataset: Any, path: str, alpha: bool) -> list[Band]:
    check_size(redacted(path), dataset.count, dataset.shape)
    for dtype in set(dataset.dtypes):
        check_dtype(redacted(path), dtype)
    _check_complete(dataset, path)
    alpha_index = _alpha_index(dataset) if alpha else None
    shared = Band(
        path,
        0,
        _grid(dataset, path),
        "",
        alpha=alpha_index,
        striped=dataset.block_shapes[0][1] >= dataset.width,
        date=acquisition_date(path, dataset.tags(ns="IMAGERY") | _global_tags(dataset)),
        stamp=stamp([path, *([] if is_remote(path) else dataset.files)]),
    )
    clock = dataset.tags().get("time#units")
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


def storable(nodata: float | None, dtype: str) -> float | None:
    """`nodata` as a band of that type holds it, or None if no finite number there can equal it."""
    if nodata is None or not np.isfinite(nodata):
        return None
    if np.dtype(dtype).kind == "f":
        fits = abs(nodata) <= float(np.finfo(dtype).max)
        return float(np.dtype(dtype).type(nodata)) if fits else None
    limits = np.iinfo(dtype)
    return int(nodata) if nodata == int(nodata) and limits.min <= nodata <= limits.max else None


def _global_tags(dataset: Any) -> dict[str, str]:
    return {key.removeprefix("NC_GLOBAL#"): value for key, value in dataset.tags().items()}


def _of_variables(path: str, variables: list[str]) -> list[Band]:
    """The bands of a container such as NetCDF: every variable but the coordinates."""
    bands = []
    for variable in variables:
        name = variable.rpartition(":")[2].rpartition("/")[2]
        if name.lower() in ("lat", "lon", "latitude", "longitude") or name.endswith(
            ("bnds", "bounds")
        ):
            continue
        with opened(variable) as dataset:
            found = _described(dataset, variable, alpha=False)
        bands += [replace(band, name=band.name or real_name(name)) for band in found]
    if not bands:
        raise InputError(f"{redacted(path)}: holds no raster bands; give an image")
    return bands


def _grid(dataset: Any, path: str) -> Grid:
    points, crs = dataset.gcps
    transform = dataset.transform
    if transform.is_identity and (points or dataset.rpcs):
        pixels = np.array([(point.col, point.row, 1) for point in points]).reshape(-1, 3)
        ground = np.array([(point.x, point.y) for point in points]).reshape(-1, 2)
        fit, _, rank, _ = np.linalg.lstsq(pixels, ground)
        transform = Affine(*fit.T.ravel().tolist())
        if rank < 3 or np.abs(pixels @ fit - ground).max() > abs(transform.determinant) ** 0.5 / 2:
            raise InputError(
                f"{redacted(path)}: has control points but no regular grid; warp it with gdalwarp"
            )
        return Grid(dataset.shape, transform, crs or None)
    if transform.is_degenerate or not np.isfinite(transform[:6]).all():
        raise InputError(f"{redacted(path)}: its pixels have no size; repair its georeferencing")
    return Grid(dataset.shape, transform, dataset.crs or None)


def _check_complete(dataset: Any, path: str) -> None:
    """Catch a download that stopped early, without decoding anything."""
    if not os.path.isfile(path):
        return
    needed = 0
    if dataset.driver == "GTiff":
        height, width = dataset.block_shapes[-1]
        block = f"{(dataset.width - 1) // width}_{(dataset.height - 1) // height}"
        items = (f"BLOCK_OFFSET_{block}", f"BLOCK_SIZE_{block}")
        needed = sum(int(dataset.get_tag_item(item, "TIFF", dataset.count) or 0) for item in items)
    elif dataset.driver == "ENVI" and "file_compression" not in dataset.tags(ns="ENVI"):
        # GDAL reads the missing end of these files as zeros.
        needed = (
            dataset.width * dataset.height * dataset.count * np.dtype(dataset.dtypes[0]).itemsize
        )
    if (size := os.path.getsize(path)) < needed:
        raise InputError(f"{path}: is truncated, at {size} of {needed} bytes; fetch it again")


def _alpha_index(dataset: Any) -> int | None:
    """The alpha band. GDAL marks the last of any four byte bands so, even if it is infrared."""
    if dataset.count == 1 or ColorInterp.alpha not in dataset.colorinterp:
        return None
    index = dataset.colorinterp.index(ColorInterp.alpha) + 1
    rows = np.linspace(0, dataset.height - 1, 7).astype(int)[1:-1]
    width = min(dataset.width, 1024)
    lefts = np.linspace(0, dataset.width - width, len(rows)).astype(int)
    windows = [
        ((row, row + 1), (left, left + width)) for row, left in zip(rows, lefts, strict=True)
    ]
    sample = np.concatenate([dataset.read(index, window=window) for window in windows])
    if np.isin(sample, (0, 255, 65535)).mean() > 0.9:
        return index
    log.info("%s: band %d is marked as alpha but holds an image", redacted(dataset.name), index)
    return None
