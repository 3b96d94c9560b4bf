"""Files whose missing bytes GDAL would read as zeros."""

import os
import re
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from rasterseg.errors import InputError, Unfinished, redacted
from rasterseg.io.remote import can_fetch, fetched, server_trouble
from rasterseg.io.sources import opened, stamp
from rasterseg.raster.grid import Grid
from rasterseg.raster.window import Window

_RANGE = 2**22  # numbers that are fetched at once
_NO_ENVI = re.compile(r"\.(tiff?|jp2|png|jpe?g|nc|hgt|xml|ovr|msk)$", re.I)


def check_complete(dataset: Any, path: str) -> None:
    """Catch a download that stopped early, without decoding anything."""
    if dataset.driver == "VRT":
        for source in filter(os.path.isfile, dataset.files[1:]):
            # A TIFF that is cut short fails as it is read.
            if not source.lower().endswith((".tif", ".tiff")):
                _check_source(source)
    elif dataset.driver == "netCDF":
        _check_netcdf(next(iter(dataset.files), path))
    elif os.path.isfile(path):
        _check_size(path, os.path.getsize(path), _bytes_needed(dataset, path))
    elif can_fetch(path) and _is_raw_envi(dataset) and (size := "".join(stamp([path])[2:])):
        _check_size(path, int(size), _bytes_needed(dataset, path))


def _check_source(path: str) -> None:
    with ExitStack() as stack:
        try:
            dataset = stack.enter_context(opened(path))
        except InputError:
            return  # A VRT also lists files that are no rasters.
        check_complete(dataset, path)


def _check_size(path: str, size: int, needed: int) -> None:
    if size < needed:
        raise InputError(path, f"is truncated, at {size} of {needed} bytes", "fetch it again")


def _bytes_needed(dataset: Any, path: str) -> int:
    pixels = prod(dataset.shape) * dataset.count * np.dtype(dataset.dtypes[0]).itemsize
    if dataset.driver == "GTiff":
        height, width = dataset.block_shapes[-1]
        block = f"{(dataset.width - 1) // width}_{(dataset.height - 1) // height}"
        items = (f"BLOCK_OFFSET_{block}", f"BLOCK_SIZE_{block}")
        return sum(int(dataset.get_tag_item(item, "TIFF", dataset.count) or 0) for item in items)
    if dataset.driver == "PCIDSK" and dataset.block_shapes[0][0] == 1:  # Tiled ones overstate it.
        with open(path, "rb") as file:
            return 512 * int(file.read(32)[16:])
    if _is_raw_envi(dataset):
        return pixels + int(dataset.tags(ns="ENVI").get("header_offset", 0))
    is_packed = "NBITS" in dataset.tags(1, ns="IMAGE_STRUCTURE")
    return pixels if dataset.driver == "EHdr" and not is_packed else 0


def _check_netcdf(path: str) -> None:
    """The classic format; HDF5 notices by itself."""
    if not os.path.isfile(path):
        return
    with open(path, "rb") as file:
        if file.read(4) not in (b"CDF\x01", b"CDF\x02"):
            return
    from scipy.io import netcdf_file

    try:
        netcdf_file(path, mmap=True).close()
    except ValueError:
        raise InputError(path, "is truncated", "fetch it again") from None


def _is_raw_envi(dataset: Any) -> bool:
    header = dataset.tags(ns="ENVI") if dataset.driver == "ENVI" else None
    return header is not None and header.get("file_compression", "0") == "0"


def strictly(dataset: Any, path: str, version: tuple) -> Any:
    """The dataset or, with ENVI files on a server, one whose reads fail if bytes do not arrive."""
    if dataset.driver == "VRT" and (sources := _remote_envi_in(path, version)):
        return _OverRemoteEnvi(dataset, sources)
    if _is_remote_envi(dataset, path):
        return _RemoteEnvi(dataset, path, dataset.tags(ns="ENVI"))
    return dataset


def _is_remote_envi(dataset: Any, path: str) -> bool:
    is_raw = can_fetch(path) and _is_raw_envi(dataset)
    return is_raw and "major_frame_offsets" not in dataset.tags(ns="ENVI")


@lru_cache(256)
def _remote_envi_in(path: str, version: tuple) -> tuple[str, ...]:
    """The ENVI files on servers that a VRT reads, also through other VRTs."""
    with opened(path) as dataset:
        if dataset.driver != "VRT":
            return (path,) if _is_remote_envi(dataset, path) else ()
        names = [name for name in dataset.files[1:] if not _NO_ENVI.search(redacted(name))]
    found: list[str] = []
    for name in names:
        if can_fetch(name) or name.lower().endswith(".vrt"):
            with suppress(InputError):  # GDAL itself reports a source that it cannot open.
                found += _remote_envi_in(name, version)
    return tuple(found)


@dataclass(frozen=True)
class _OverRemoteEnvi:
    """A VRT whose sources' bytes are fetched here first, which leaves them in GDAL's cache."""

    dataset: Any
    sources: tuple[str, ...]

    def read_masks(self, index: int, window: tuple) -> np.ndarray:
        return self.dataset.read_masks(index, window=window)

    def read(self, indexes: list[int], window: tuple, out: np.ndarray | None = None) -> np.ndarray:
        self._fetch(window)
        values = self.dataset.read(indexes, window=window, out=out)
        if not values.all():  # The cache is small, and the server may have failed since.
            self._fetch(window)
        return values

    def _fetch(self, window: tuple) -> None:
        for path in self.sources:
            with opened(path) as source:
                own, whole = (Grid(d.shape, d.transform, d.crs) for d in (source, self.dataset))
                top, bottom = 0, source.height
                if own.georeferenced and own.overlaps(whole):
                    part = whole.part(Window(*window[0], *window[1]))
                    rows = part.locate_in(own, *np.meshgrid(*((0, n) for n in part.shape)))[0]
                    top, bottom = map(int, np.clip([np.min(rows), np.max(rows) + 1], top, bottom))
                # Whole rows are fetched, however few columns are kept.
                strict = _RemoteEnvi(source, path, source.tags(ns="ENVI"))
                strict.read([*source.indexes], ((top, bottom), (0, 1)))


@dataclass(frozen=True)
class _RemoteEnvi:
    """The part of a rasterio dataset that the reader uses."""

    dataset: Any
    path: str
    header: dict[str, str]

    def read_masks(self, index: int, window: tuple) -> np.ndarray:
        return self.dataset.read_masks(index, window=window)

    def read(self, indexes: list[int], window: tuple, out: np.ndarray | None = None) -> np.ndarray:
        (top, bottom), (left, right) = window
        count, (height, width) = self.dataset.count, self.dataset.shape
        if out is None:
            out = np.empty((len(indexes), bottom - top, right - left), self.dataset.dtypes[0])
        bands = np.subtract(indexes, 1)
        layout = self.header.get("interleave", "bsq").lower()
        step = max(1, _RANGE // (width * count))
        for start in range(top, bottom, step):
            rows = min(step, bottom - start)
            if layout == "bsq":
                firsts = (bands * height + start) * width
                block = np.stack([self._numbers(first, rows, width) for first in firsts])
            elif layout == "bil":
                block = self._numbers(start * width * count, rows, count, width)[:, bands]
                block = block.transpose(1, 0, 2)
            else:
                block = self._numbers(start * width * count, rows, width, count)[..., bands]
                block = block.transpose(2, 0, 1)
            out[:, start - top : start - top + rows] = block[..., left:right]
        return out

    def _numbers(self, first: int, *shape: int) -> np.ndarray:
        order = ">" if self.header.get("byte_order") == "1" else "<"
        dtype = np.dtype(self.dataset.dtypes[0]).newbyteorder(order)
        start = int(self.header.get("header_offset", 0)) + int(first) * dtype.itemsize
        size = prod(shape) * dtype.itemsize
        content = fetched(self.path, start, size)
        if len(content) < size:
            problem = f"the server sent {len(content):,} of {size:,} bytes from {start:,} on"
            raise Unfinished(
                self.path, server_trouble(self.path) or problem, "try again, or download it"
            )
        return np.frombuffer(content, dtype).reshape(shape)
