"""Zarr stores, filled by the workers themselves.

The format is Zarr 2, which more versions of GDAL read than Zarr 3.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from rasterseg.errors import InputError
from rasterseg.io.transaction import discard
from rasterseg.io.write.journal import Journal
from rasterseg.io.write.tiff_header import Profile
from rasterseg.raster.window import Window

STORE_CHUNK = 512
_COMPRESSOR = {"id": "zstd", "level": 1}


def require_zarr(path: Path) -> Any:
    """The zarr module, which is optional and slow to import."""
    try:
        import zarr
    except ImportError:
        raise InputError(path, "Zarr output needs `pip install 'rasterseg[zarr]'`") from None
    return zarr


@dataclass(frozen=True)
class _Filler:
    """The part of the writer that runs in tasks."""

    path: Path
    array: Path

    def check(self) -> None:
        """Refuse to go on where the store cannot be seen, as zarr would quietly start another."""
        require_zarr(self.path)
        if not (self.array / ".zarray").is_file():
            remedy = "write Zarr to a disk that all workers share, or write a GeoTIFF"
            raise InputError(self.path, "a worker cannot reach its folder", remedy)

    def __call__(self, core: Window, block: np.ndarray) -> list[bytes]:
        self.check()
        array = require_zarr(self.path).open_array(self.array, mode="r+", zarr_format=2)
        # Without a fill value, a chunk that was left out could read as anything.
        array = array.with_config({"write_empty_chunks": array.fill_value is None})
        array[core.slices] = block if array.ndim == 3 else block[0]
        return []


class ZarrWriter:
    """Prepares the store that `encode` fills, and describes it once it is full."""

    def __init__(self, path: Path, profile: Profile, like: xr.DataArray, store: Path) -> None:
        self.profile = profile
        self.like = like
        self.store = store
        self.zarr = require_zarr(path)
        self.encode = _Filler(path, store / str(like.name))
        if not store.exists():
            self.zarr.open_group(store, mode="w", zarr_format=2).create_array(
                like.name,
                shape=like.shape,
                dtype=profile.dtype,
                chunks=(*like.shape[:-2], *(min(n, STORE_CHUNK) for n in like.shape[-2:])),
                fill_value=profile.nodata,
                compressors=_COMPRESSOR,
            )

    @staticmethod
    def can_continue(like: xr.DataArray, store: Path) -> bool:
        """Whether an earlier run left a store that is ready to be filled."""
        return (store / str(like.name) / ".zarray").is_file()

    def finish(self, journal: Journal) -> Path:
        """Add coordinates and attributes, and return the store's path."""
        for entry in self.store.iterdir():
            if entry.is_dir() and entry != self.encode.array:
                discard(entry)  # from an attempt that was interrupted here
        for torn in self.store.rglob("*.partial"):
            torn.unlink()
        coordinates = self.like.coords.to_dataset().drop_encoding()
        coordinates.to_zarr(self.store, mode="a", zarr_format=2, consolidated=False)
        attributes = {**self.like.attrs, **self.profile.tags, "_ARRAY_DIMENSIONS": self.like.dims}
        attributes.pop("_FillValue", None)
        if self.profile.scales:
            attributes["scale_factor"] = attributes.pop("scales")[0]
            attributes["add_offset"] = attributes.pop("offsets")[0]
        attributes |= {"grid_mapping": "spatial_ref", "coordinates": "spatial_ref"}
        if self.profile.grid.crs is not None:
            attributes["_CRS"] = {"wkt": self.profile.grid.crs.to_wkt()}  # where GDAL looks
        self.zarr.open_array(self.encode.array, mode="r+", zarr_format=2).attrs.put(attributes)
        self.zarr.consolidate_metadata(self.store, zarr_format=2)
        return self.store
