"""Zarr stores as bands. They go through xarray: GDAL reads neither their CRS nor every codec."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from rasterseg.errors import InputError
from rasterseg.io.band import Band, acquisition_date, band_date, real_name
from rasterseg.io.sources import failure, redacted, stamp
from rasterseg.io.xarrays import band_names, date_of, grid_of, packing, raster_variables


@dataclass(frozen=True)
class ZarrVariable:
    """The part of a rasterio dataset that the reader uses."""

    path: str
    array: xr.Variable

    def read(self, indexes: list[int], window: tuple) -> np.ndarray:
        part = self.array[..., slice(*window[0]), slice(*window[1])]
        with _reporting_failure(self.path):
            if part.ndim == 3:
                return part[[index - 1 for index in indexes]].values
            return np.broadcast_to(part.values, (len(indexes), *part.shape))


def zarr_bands(path: str) -> list[Band]:
    """The bands of every raster in a store."""
    bands, version = [], stamp([path])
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
    with _reporting_failure(path):
        store = xr.open_zarr(path, chunks=None, mask_and_scale=False, consolidated=consolidated)
        return raster_variables(store, redacted(path))


@contextmanager
def _reporting_failure(path: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, KeyError, RuntimeError, ImportError) as error:
        raise failure(path, "cannot be read as Zarr", "check that it is complete", error) from None
