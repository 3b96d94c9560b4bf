"""ASTER L1T in HDF4, through pyhdf: rasterio's wheels have no driver for it."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from affine import Affine
from rasterio.crs import CRS

from rasterseg.errors import InputError
from rasterseg.io.band import Band, acquisition_date
from rasterseg.io.sources import failure, redacted, stamp
from rasterseg.raster.grid import Grid

# The HDF4 library is not safe in threads.
_LIBRARY = threading.RLock()
# One entry of the metadata's Object Description Language.
_OBJECT = re.compile(r"\bOBJECT\s*=\s*(\w+)(?:(?!OBJECT).)*?\bVALUE\s*=\s*(.*?)\s*END_OBJECT", re.S)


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
        bands, version = [], stamp([path])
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
    """One image of a granule, ready to read."""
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
    width, height = (east - west) / (shape[1] - 1), (north - south) / (shape[0] - 1)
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
        raise InputError(
            redacted(path),
            "reading HDF4 needs pyhdf, which has no build for Python 3.15",
            "install rasterseg[hdf4] under Python 3.14, or fetch the product as GeoTIFFs",
        ) from None
    try:
        with _LIBRARY:
            file = SD(path)
            try:
                yield file
            finally:
                file.end()
    except InputError:
        raise
    except (HDF4Error, ValueError) as error:
        remedy = "give a complete, unpacked file on this machine"
        raise failure(path, "cannot be read as HDF4", remedy, error) from None
