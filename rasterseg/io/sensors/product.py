"""What the sensors' readers share: a product's files, its bands, and their calibration."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum

import numpy as np

from rasterseg.errors import InputError, redacted
from rasterseg.io.archives import file_name
from rasterseg.io.band import Band
from rasterseg.io.read.headers import bands_of
from rasterseg.raster.sun import Sun, sun_over

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Files:
    """The files of one product."""

    name: str  # for messages
    rasters: list[str]  # those to take bands from
    nearby: list[str]  # all that belong to the product, also those that the user did not name
    whole: bool  # the user named the product, and not its bands one by one
    date: str | None  # the user's


@dataclass(frozen=True)
class Product:
    """Calibrated bands in spectral order. Each has a `Unit`."""

    sensor: str
    name: str
    bands: list[Band]
    sun: Sun | None
    flags: Band | None = None  # 1 where the producer saw cloud


@dataclass(frozen=True)
class Sensor:
    """How to tell a sensor's files by their names, and how to read them."""

    identifier: re.Pattern  # finds the name of the acquisition in that of a file
    band: str  # the pattern of a band's code
    container: str  # a file that alone stands for a product
    auxiliary: str  # a raster that is no band
    read: Callable[[Files], Product]


def coded_bands(paths: Iterable[str], pattern: re.Pattern) -> Iterator[tuple[str, Band]]:
    """Each band with its code, which is in the name of a file of one band or else describes it."""
    for path in paths:
        bands = bands_of(path, alpha=False)
        for band in bands:
            labels = [file_name(path) if len(bands) == 1 else "", band.name or ""]
            found = next(filter(None, map(pattern.search, labels)), None)
            if found is None:
                problem = f"no name or description tells what its band {band.index} is"
                raise InputError(path, problem, "name it, or use `sensor='none'`")
            yield found[1].upper(), band


def each_once(coded: Iterable[tuple[str, Band]]) -> dict[str, Band]:
    """Bands by code. Two files of one band are refused."""
    bands: dict[str, Band] = {}
    for code, band in coded:
        if code in bands:
            problem = f"holds band {code}, as {redacted(bands[code].path)} does"
            raise InputError(band.path, problem, "name the files to use")
        bands[code] = band
    return bands


class Unit(StrEnum):
    """How far a band could be calibrated."""

    counts = "counts"
    radiance = "radiance"
    reflectance = "reflectance"
    kelvin = "kelvin"


@dataclass(frozen=True)
class BrightnessTemperature:
    """Kelvin from radiance, by Planck's law: k2 / ln(k1 / radiance + 1)."""

    k1: float
    k2: float

    def __call__(self, radiance: np.ndarray) -> np.ndarray:
        return self.k2 / np.log1p(self.k1 / np.where(radiance > 0, radiance, np.nan))


def calibrated(
    band: Band,
    name: str,
    unit: str = Unit.counts,
    scale: float = 1.0,
    offset: float = 0.0,
    convert: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Band:
    """A band of counts, where 0 is fill. The highest count, saturation, is a value like any."""
    if np.dtype(band.dtype).kind == "f":
        log.warning("%s: holds floats, not counts, so it is not calibrated", redacted(band.path))
        return replace(band, name=name, unit=Unit.counts, nodata=band.nodata or 0)
    fill = {"nodata": 0} if band.nodata in (None, 0) else {"valid": (1, np.inf)}
    return replace(band, name=name, unit=unit, scale=scale, offset=offset, convert=convert, **fill)  # type: ignore[arg-type]


def cloud_flags(band: Band, convert: Callable[[np.ndarray], np.ndarray]) -> Band:
    """A quality band, as 1 for cloud and 0 for the rest."""
    return replace(band, scale=1.0, offset=0.0, convert=convert, resampling="nearest")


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
