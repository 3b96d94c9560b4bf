"""Band names and acquisition dates, from metadata and from file names."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime
from pathlib import PurePosixPath

import xarray as xr

from rasterseg.io.sources import redacted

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
)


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
        candidate, number = name, 0 if name is None else 1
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
                if day := _parsed("".join(match.groups()), layout):
                    return day.isoformat()
    return None


def band_date(description: object, tags: Mapping[str, str], clock: str | None = None) -> str | None:
    """The ISO date in a band's description, tags or NetCDF time, whose units are `clock`."""
    if clock and "NETCDF_DIM_time" in tags:
        with suppress(ValueError, OverflowError):  # such as months, which have no fixed length
            time = (), float(tags["NETCDF_DIM_time"]), {"units": clock}
            description = xr.decode_cf(xr.Dataset({"time": time})).time.values
    return acquisition_date("", {"DATE": description}) or acquisition_date("", tags)


def _parsed(digits: str, layout: str) -> date | None:
    try:
        day = datetime.strptime(digits, layout).date()
    except ValueError:
        return None
    return day if 1950 <= day.year < 2100 else None
