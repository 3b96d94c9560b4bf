"""What the sensors' readers share: a product's files, its bands, and its cloud mask."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

import numpy as np

from rasterseg.errors import InputError, redacted
from rasterseg.io.archives import file_name, matching
from rasterseg.io.band import Band
from rasterseg.io.read.headers import bands_of
from rasterseg.raster.sun import Sun, sun_over

# What may follow a band's name in an export. A mean of flags would be no flag.
OF_COMPOSITE = r"(?:_median|_mode|,.*)?"
_EXPORTED_BAND = re.compile(rf"B0?(8A|1[012]|[1-9])(?:_mean|{OF_COMPOSITE})", re.I)


@dataclass(frozen=True)
class Files:
    """The files of one product."""

    name: str  # for messages
    rasters: list[str]  # those to take bands from
    nearby: list[str]  # all that belong to the product, also those that the user did not name
    whole: bool  # the user named the product, and not its bands one by one
    key: str  # the acquisition that the files or their folder are named after, or ""
    date: str | None  # the user's, or else the key's
    every_band: bool  # the user chooses among the bands
    tiles: Sequence[str] = ()  # all the parts of an export that this is one of


@dataclass(frozen=True)
class Product:
    """Calibrated bands in spectral order. Each has a `Unit`."""

    sensor: str
    name: str
    bands: list[Band]
    sun: Sun | None
    flags: tuple[Band, ...] = ()  # 1 where the producer saw cloud
    codes: Mapping[str, str] = field(default_factory=dict)  # the name of band "B8A" and so on
    prepared: bool = False  # by a user, who may have removed cloud: only `flags` screen it


@dataclass(frozen=True)
class Sensor:
    """How to tell a sensor's files by their names, and how to read them."""

    identifier: re.Pattern  # finds the name of the acquisition in that of a file
    band: str  # the pattern of a band's code
    container: str  # a file that alone stands for a product
    auxiliary: str  # a raster that is no band
    read: Callable[[Files], Product]
    # Substitutions that turn a band's URL into those of the metadata and the cloud mask.
    siblings: tuple[tuple[str, str], ...]


def coded_bands(
    paths: Iterable[str], pattern: re.Pattern, auxiliary: str
) -> Iterator[tuple[str, Band]]:
    """Each band with its code, which is in the name of a file of one band or else describes it."""
    for path in paths:
        bands = bands_of(path, alpha=False)
        for band in bands:
            if len(bands) > 1 and re.search(auxiliary, band.name or "", re.IGNORECASE):
                continue
            labels = [file_name(path) if len(bands) == 1 else "", band.name or ""]
            found = next(filter(None, map(pattern.search, labels)), None)
            if found is None:
                problem = f"no name or description tells what its band {band.index} is"
                raise InputError(path, problem, "name it, or use `sensor='none'`")
            yield found[1].upper(), band


def exported_code(description: str | None) -> str:
    """The code of a band that is described as Earth Engine does it, or ""."""
    match = _EXPORTED_BAND.fullmatch(description or "")
    return match[1].upper() if match else ""


def exported_bands(path: str, auxiliary: str) -> list[tuple[str, Band]]:
    """The bands of a product in one file, by code. What its user added, such as NDVI, has none."""
    bands = bands_of(path, alpha=False)
    kept = [band for band in bands if not re.search(auxiliary, band.name or "", re.I)]
    coded = [(exported_code(band.name), band) for band in kept]
    return coded if len(bands) > 1 and any(code for code, _ in coded) else []


def each_once(coded: Iterable[tuple[str, Band]]) -> dict[str, Band]:
    """Bands by code. Two files of one band are refused."""
    bands: dict[str, Band] = {}
    for code, band in coded:
        if code in bands:
            problem = f"holds band {code}, as {redacted(bands[code].path)} does"
            raise InputError(band.path, problem, "name the files to use")
        bands[code] = band
    return bands


def cloud_flags(
    files: Files, name: str, is_cloud: Callable[[np.ndarray], np.ndarray]
) -> tuple[Band, ...]:
    """The quality band of that name, if there is one, as 1 for cloud and 0 for the rest."""
    stack = bands_of(files.rasters[0], alpha=False) if len(files.rasters) == 1 else []
    found = [band for band in stack if re.fullmatch(name + OF_COMPOSITE, band.name or "", re.I)]
    paths = matching(files.nearby, rf"(?<![a-z0-9]){name}(?![a-z0-9]).*\.(jp2|tiff?)$")
    if not found and (paths := [path for path in paths if path not in files.rasters]):
        found = bands_of(paths[0])
    return tuple(
        replace(band, scale=1.0, offset=0.0, convert=is_cloud, resampling="nearest")
        for band in found[:1]
    )


def any_bit(bits: int, quality: np.ndarray) -> np.ndarray:
    return np.nan_to_num(quality).astype(np.int32) & bits > 0


def number_after(key: str, text: str) -> float | None:
    """The number that follows the pattern `key` in metadata, as in KEY = 1 or <KEY>1."""
    found = re.search(rf"{key}\W+?(-?\d+\.?\d*(?:e[-+]?\d+)?)", text, re.IGNORECASE)
    return float(found[1]) if found else None


def sun_by_name(band: Band, pattern: str, layout: str) -> Sun | None:
    """The sun at the time that a pattern's group finds in the name of the band's file."""
    found = re.search(pattern, file_name(band.path))
    try:
        return sun_over(band.grid, datetime.strptime(found[1], layout)) if found else None
    except ValueError:
        return None
