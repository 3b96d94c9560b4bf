"""Zarr stores as bands. They go through xarray: GDAL reads neither their CRS nor every codec."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from rasterseg.errors import InputError
from rasterseg.io.band import Band
from rasterseg.io.naming import acquisition_date, band_date, real_name
from rasterseg.io.sources import failure, redacted, stamp
from rasterseg.io.xarrays import band_names, date_of, grid_of, packing, raster_variables


@dataclass(frozen=True)
class _Variable:
    """The part of a rasterio dataset that the reader uses."""

    array: xr.Variable

    def read(self, indexes: list[int], window: tuple, out: np.ndarray | None = None) -> np.ndarray:
        rows, columns = (slice(*edges) for edges in window)
        part = self.array[..., rows, columns]
        if part.ndim == 3:
            numbers = part[[index - 1 for index in indexes]].values
        else:
            numbers = np.broadcast_to(part.values, (len(indexes), *part.shape))
        if out is not None:
            out[:] = numbers
        return numbers


def zarr_bands(path: str) -> list[Band]:
    """The bands of every raster in a store."""
    bands = []
    version = stamp([path])
    with opened_store(path) as rasters:
        for raster in rasters:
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


@contextmanager
def opened_variable(path: str, name: str) -> Iterator[_Variable]:
    """One raster of a store, ready to read."""
    with opened_store(path) as rasters:
        yield _Variable(next(raster.variable for raster in rasters if raster.name == name))


@contextmanager
def opened_store(path: str) -> Iterator[list[xr.DataArray]]:
    """The rasters of a store, not yet read. A failure becomes an `InputError`."""
    try:
        # Over HTTP a store cannot be listed, so it has to have consolidated metadata.
        consolidated = None if path.startswith("http") else False
        with xr.open_zarr(
            path, chunks=None, mask_and_scale=False, consolidated=consolidated
        ) as store:
            yield raster_variables(store, redacted(path))
    except InputError:
        raise
    except (OSError, ValueError, KeyError, RuntimeError, ImportError) as error:
        raise failure(path, "cannot be read as Zarr", "check that it is complete", error) from None
