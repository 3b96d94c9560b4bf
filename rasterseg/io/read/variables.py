"""The variables of Zarr stores and of ASTER's HDF4 granules, as bands.

GDAL reads neither Zarr's CRS nor every codec, and rasterio's wheels have no driver for HDF4.
"""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from affine import Affine
from rasterio.crs import CRS

from rasterseg.errors import InputError, redacted
from rasterseg.io.band import Band, acquisition_date, band_date, real_name
from rasterseg.io.sources import failure, stamp
from rasterseg.io.xarrays import band_names, date_of, grid_of, packing, raster_variables
from rasterseg.raster.grid import Grid

# The HDF4 library is not safe in threads.
_LIBRARY = threading.RLock()
# One entry of the metadata's Object Description Language.
_OBJECT = re.compile(r"\bOBJECT\s*=\s*(\w+)(?:(?!OBJECT).)*?\bVALUE\s*=\s*(.*?)\s*END_OBJECT", re.S)


@dataclass(frozen=True)
class ZarrVariable:
    """The part of a rasterio dataset that the reader uses."""

    path: str
    array: xr.Variable

    def read(self, indexes: list[int], window: tuple) -> np.ndarray:
        part = self.array[..., slice(*window[0]), slice(*window[1])]
        with _reporting(self.path, "Zarr"):
            if part.ndim == 3:
                return part[[index - 1 for index in indexes]].values
            return np.broadcast_to(part.values, (len(indexes), *part.shape))


def zarr_bands(path: str) -> list[Band]:
    bands = []
    version = stamp([path])
    for raster in _rasters(path):
        date = date_of(raster) or acquisition_date(path, {})
        shared = Band(path, 0, grid_of(raster), raster.dtype.name, date=date, stamp=version)
        layers = np.ravel(raster.coords.get("band", ""))  # names or times
        rows = enumerate(zip(band_names(raster), packing(raster), strict=True), 1)
        bands += [
            replace(
                shared,
                index=index,
                variable=str(raster.name),
                name=real_name(name),
                own_date=band_date(layers.take(index - 1, mode="clip"), {}),
                nodata=nodata,
                scale=scale,
                offset=offset,
            )
            for index, (name, (nodata, scale, offset)) in rows
        ]
    return bands


def zarr_raster(band: Band) -> xr.DataArray:
    """The raster that holds a band, not yet read."""
    return next(raster for raster in _rasters(band.path) if raster.name == band.variable)


def _rasters(path: str) -> list[xr.DataArray]:
    # Over HTTP a store cannot be listed, so it has to have consolidated metadata.
    consolidated = None if path.startswith("http") else False
    with _reporting(path, "Zarr"):
        store = xr.open_zarr(path, chunks=None, mask_and_scale=False, consolidated=consolidated)
        return raster_variables(store, redacted(path))


@contextmanager
def _reporting(path: str, kind: str, own: type[Exception] = OSError) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, KeyError, RuntimeError, ImportError, own) as error:
        remedy = "check that it is complete (for HDF4, also local and unpacked)"
        raise failure(path, f"cannot be read as {kind}", remedy, error) from None


@dataclass(frozen=True)
class _Field:
    """The part of a rasterio dataset that the reader uses."""

    field: Any

    def read(self, indexes: list[int], window: tuple) -> np.ndarray:
        (top, bottom), (left, right) = np.array(window).tolist()
        return self.field.get((top, left), (bottom - top, right - left))[None]


def granule(path: str) -> tuple[list[Band], str]:
    """The images of a granule, and its metadata as lines of KEY=value."""
    with _opened(path) as file:
        text = "".join(value for value in file.attributes().values() if isinstance(value, str))
        entries = _OBJECT.findall(text)
        values = dict(entries)
        date = acquisition_date(path, values)
        bands = []
        version = stamp([path])
        for name, (_, shape, *_) in file.datasets().items():
            if name.startswith("ImageData") and len(shape) == 2:
                # The last pixel, so that a truncated file fails here.
                last = file.select(name).get((shape[0] - 1, shape[1] - 1), (1, 1))
                grid = _grid(path, values, shape)
                band = Band(path, 1, grid, last.dtype.name, variable=name, date=date, stamp=version)
                bands.append(band)
    return bands, "\n".join(f"{key}={value}" for key, value in entries)


@contextmanager
def opened_field(path: str, name: str) -> Iterator[_Field]:
    with _opened(path) as file:
        field = file.select(name)
        try:
            yield _Field(field)
        finally:
            field.endaccess()


def _grid(path: str, values: dict[str, str], shape: tuple[int, int]) -> Grid:
    """The stated corners are centres of pixels, the same for every telescope."""
    try:
        (north, west), (south, east) = (
            map(float, values[key].strip("()").split(",")) for key in ("UPPERLEFTM", "LOWERRIGHTM")
        )
        zone = abs(int(values["UTMZONENUMBER"]))
    except KeyError, ValueError:
        raise InputError(path, "states no corners in UTM", "give an ASTER L1T granule") from None
    width = (east - west) / (shape[1] - 1)
    height = (north - south) / (shape[0] - 1)
    # Northings are negative south of the equator.
    code, shift = (32700, 10_000_000) if north < 0 else (32600, 0)
    transform = Affine(width, 0, west - width / 2, 0, -height, north + shift + height / 2)
    return Grid((shape[0], shape[1]), transform, CRS.from_epsg(code + zone))


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    try:
        from pyhdf.error import HDF4Error
        from pyhdf.SD import SD
    except ImportError:
        remedy = "install rasterseg[hdf4] under Python 3.14, or fetch the product as GeoTIFFs"
        raise InputError(path, "reading HDF4 needs pyhdf", remedy) from None
    with _reporting(path, "HDF4", HDF4Error), _LIBRARY:
        file = SD(path)
        try:
            yield file
        finally:
            file.end()
