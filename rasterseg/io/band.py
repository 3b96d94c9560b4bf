"""One record per band of a file, with its name and date from metadata or from the file's name."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import PurePosixPath
from typing import Any, Literal

import numpy as np
import xarray as xr

from rasterseg.errors import InputError, redacted
from rasterseg.raster.grid import Grid

MAX_BANDS = 512
MAX_SIDE = 1_000_000
MAX_PIXELS = 10**11
_WORDS = (
    "coastal|blue|green|red|rededge[1-3]?|nir|nir0[89]|swir|swir[12]|swir16|swir22|tir|lwir1?[12]?"
    "|thermal|pan|ndvi|ndsi|ndwi|vv|vh|hh|hv"
)
_BAND_IN_FILE_NAME = re.compile(
    rf"(?<![a-z0-9])(?:b(?:and)?_?(\d{{1,2}}[an]?(?:_vcid_\d)?)|({_WORDS}))(?![a-z0-9])", re.I
)
# What programs call a band when they know nothing about it.
_PLACEHOLDER = re.compile(
    r"(band|layer|lyr|band_data|__xarray_dataarray_variable__)?[ _.]*\d*", re.I
)
# TIFFTAG_DATETIME is absent on purpose: it tells when the file was written.
_DATE_TAGS = (
    "RASTERSEG_DATE",
    "DATE_ACQUIRED",
    "ACQUISITION_DATE",
    "ACQUISITIONDATETIME",
    "ACQUISITION_TIME",
    "CALENDARDATE",
    "SENSING_TIME",
    "PRODUCT_START_TIME",
    "RANGEBEGINNINGDATE",
    "DATETIME",
    "DATE",
)
_DATE_PATTERNS = (
    (r"AST_?\w{2,4}_00\d(\d{8})", "%m%d%Y"),
    (r"L[CEMOT]\d{7}(\d{7})[A-Z]{3}", "%Y%j"),
    (r"\.A(\d{7})\.", "%Y%j"),
    (r"\.(\d{7})T\d{6}", "%Y%j"),
    (r"(?<!\d)(\d{4})[-_.](\d\d)[-_.](\d\d)(?!\d)", "%Y%m%d"),
    (r"(?<!\d)(\d{8})(?:\d{4}|\d{6})?(?!\d)", "%Y%m%d"),
    (r"(?:^|[-_.]|doy)((?:19[7-9]|20[0-4])\d{4})(?![^-_.])", "%Y%j"),
)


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
    fill: tuple[Fill, ...] = ()  # what is missing although the file does not say so
    spare: int | None = None  # an integer that can mark it, where there is no `nodata`
    pieces: tuple[Piece, ...] = ()  # of a mosaic, which has no file of its own

    @property
    def plain(self) -> bool:
        """Whether the stored numbers are the values, `nodata` apart."""
        changes = (self.valid, self.convert, self.slope, self.alpha, self.masked, self.offset)
        is_marked = not self.fill or self.mark is not None
        return self.scale == 1 and not any(changes) and is_marked

    @property
    def mark(self) -> float | None:
        """What stands for a missing pixel among the band's integers."""
        return self.spare if self.nodata is None else self.nodata


@dataclass(frozen=True, eq=False)
class Fill:
    """A stored number that means missing, in pixels where some other bands hold it too."""

    value: float
    witnesses: tuple[Band, ...] = ()  # on the same grid
    within: np.ndarray | None = None  # if it is fill only there; bits, packed along the rows


@dataclass(frozen=True)
class Piece:
    """A file or product in a mosaic: for each band of the mosaic its own, if it has that one."""

    bands: tuple[Band | None, ...]
    screens: tuple[Any, ...] = ()  # each a `Screen`
    sensor: str | None = None  # if it is a product

    @property
    def present(self) -> list[Band]:
        return [band for band in self.bands if band is not None]


def check_size(source: str, bands: int, shape: tuple[int, ...]) -> None:
    """Refuse a raster that is empty or past the limits."""
    if bands > MAX_BANDS:
        raise InputError(source, f"{bands} bands, above the limit of {MAX_BANDS}", "use fewer")
    if not bands or not min(shape):
        raise InputError(source, "is empty", "give at least one band and one pixel")
    if max(shape) > MAX_SIDE or shape[0] * shape[1] > MAX_PIXELS:
        limit = f"{MAX_SIDE:,} a side and {MAX_PIXELS:,} in all"
        problem = f"{shape[0]:,} x {shape[1]:,} pixels, above the limit of {limit}"
        raise InputError(source, problem, "check its pixel size, or cut it into parts")


def check_dtype(source: str, dtype: object) -> None:
    """Refuse values that are not real numbers."""
    if "complex" in str(dtype):
        raise InputError(source, "holds complex numbers", "convert them to amplitude or decibels")
    if np.dtype(str(dtype)).kind not in "buif":
        raise InputError(source, f"holds {dtype} values", "give numbers")


def real_name(description: object) -> str | None:
    """A band's description, unless it is empty or only counts the bands."""
    text = "" if description is None else str(description).strip()
    return None if _PLACEHOLDER.fullmatch(text) else text


def band_in_file_name(path: str) -> str | None:
    """The band that a file's name ends with, such as "B4" for LC08_..._SR_B4.TIF."""
    found = _BAND_IN_FILE_NAME.findall(PurePosixPath(redacted(path)).stem)
    if not found:
        return None
    number, word = found[-1]
    return f"B{number.upper()}" if number else word.lower()


def unique_names(names: list[str | None]) -> tuple[list[str], list[bool]]:
    """A distinct name for each band, and whether it is real or depends on the bands' order.

    Bands without a name are counted among themselves, so that named files may come in any order.
    """
    result: list[str] = []
    taken = set(names)
    for name in names:
        candidate = name
        number = 0 if name is None else 1
        if name is None or name in result:
            while candidate is None or candidate in taken:
                number += 1
                candidate = f"band{number}" if name is None else f"{name}_{number}"
        taken.add(candidate)
        result.append(str(candidate))
    return result, [real_name(name) is not None and names.count(name) == 1 for name in names]


def acquisition_date(path: str, tags: Mapping[str, object]) -> str | None:
    """The ISO date of a file, from its metadata or else from its name."""
    upper = {str(key).upper(): str(value) for key, value in tags.items()}
    texts = [upper[key] for key in _DATE_TAGS if key in upper]
    for text in (*texts, PurePosixPath(redacted(path)).name):
        for pattern, layout in _DATE_PATTERNS:
            for match in re.finditer(pattern, text):
                with suppress(ValueError):
                    day = datetime.strptime("".join(match.groups()), layout).date()
                    if 1950 <= day.year < 2100:
                        return day.isoformat()
    return None


def band_date(description: object, tags: Mapping[str, str], clock: str | None = None) -> str | None:
    """The ISO date in a band's description, tags or NetCDF time, whose units are `clock`."""
    if clock and "NETCDF_DIM_time" in tags:
        with suppress(ValueError, OverflowError):  # such as months, which have no fixed length
            time = (), float(tags["NETCDF_DIM_time"]), {"units": clock}
            description = xr.decode_cf(xr.Dataset({"time": time})).time.values
    return acquisition_date("", {"DATE": description}) or acquisition_date("", tags)
