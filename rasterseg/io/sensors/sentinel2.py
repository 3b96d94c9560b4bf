"""Sentinel-2: a SAFE folder or loose bands."""

import logging
import re
from functools import partial

import numpy as np

from rasterseg.errors import redacted
from rasterseg.io.archives import file_name, matching, text_of
from rasterseg.io.band import Band
from rasterseg.io.read.headers import bands_of
from rasterseg.io.read.reader import band_reader
from rasterseg.io.sensors.product import (
    Files,
    Product,
    Sensor,
    Unit,
    calibrated,
    cloud_flags,
    coded_bands,
    each_once,
    number_after,
    sun_by_name,
)
from rasterseg.raster.grid import sample_windows
from rasterseg.raster.sun import Sun

log = logging.getLogger(__name__)

# In the order of the metadata's band_id.
_NAMES = {
    "1": "coastal",
    "2": "blue",
    "3": "green",
    "4": "red",
    "5": "rededge1",
    "6": "rededge2",
    "7": "rededge3",
    "8": "nir",
    "8A": "nir08",
    "9": "vapour",
    "10": "cirrus",
    "11": "swir1",
    "12": "swir2",
}
_ATMOSPHERIC = ("coastal", "vapour", "cirrus")
_BAND = re.compile(r"(?<![a-z0-9])B0?(8A|1[012]|[1-9])(?![a-z0-9])", re.I)
# Cloud shadow, and cloud of medium and high probability.
_is_cloud = partial(np.isin, test_elements=(3, 8, 9))
# Saturation is stored as 65535, which would be a reflectance of 6.5.
_limited = partial(np.minimum, 2.0)


def _read(files: Files) -> Product:
    metadata = text_of(matching(files.nearby, r"MTD_(MSIL..|TL)\.xml$"))
    found = each_once(coded_bands(_finest(files.rasters), _BAND))
    bands = []
    unknown = False
    for position, (code, name) in enumerate(_NAMES.items()):
        if code in found and not (files.whole and name in _ATMOSPHERIC):
            scaling = _scaling(found[code], position, metadata)
            unknown |= scaling is None
            how = (Unit.reflectance, *scaling, _limited) if scaling else ()
            bands.append(calibrated(found[code], name, *how))
    if unknown:
        message = "%s: without MTD_MSIL2A.xml the offset of its numbers is unknown; using counts"
        log.warning(message, files.name)
    if bands:
        _check_offset(bands[0])
    classes = _finest(matching(files.nearby, r"(?<![a-z0-9])SCL(?![a-z0-9]).*\.(jp2|tiff?)$"))
    flags = cloud_flags(bands_of(classes[0])[0], _is_cloud) if classes else None
    return Product("sentinel2", files.name, bands, _sun(metadata, bands), flags)


def _check_offset(band: Band) -> None:
    """Some archives apply the offset as they convert ESA's JPEG 2000, and still declare it."""
    if band.offset >= 0 or matching([band.path], r"\.jp2$"):
        return
    read = band_reader([band], band.grid)
    values = np.hstack([read(window).ravel() for window in sample_windows(band.grid.shape, 32, 3)])
    if (values < -0.02).sum() > 0.1 * np.isfinite(values).sum():
        log.warning(
            "%s: much of its reflectance is negative, so its offset may have been applied twice; "
            "`sensor='none'` maps it without the cloud screen, which needs true reflectance",
            redacted(band.path),
        )


def _finest(paths: list[str]) -> list[str]:
    """Of the files that differ only in resolution, the finest."""
    kept: dict[str, str] = {}
    for path in sorted(paths, key=file_name):
        kept.setdefault(re.sub(r"_[126]0m", "", file_name(path)), path)
    return list(kept.values())


def _scaling(band: Band, position: int, metadata: str) -> tuple[float, float] | None:
    """Scale and offset. The date is no guide: reprocessed old scenes have the offset too."""
    if band.scale != 1:
        return band.scale, band.offset
    if full := number_after(r"<(?:BOA_)?QUANTIFICATION_VALUE\b[^>]*", metadata):
        offset = number_after(rf'_ADD_OFFSET band_id="{position}"', metadata) or 0.0
        return 1 / full, offset / full
    if baseline := re.search(r"_MSIL[12][AC]_\d{8}T\d{6}_N(\d{4})_", redacted(band.path)):
        return 1e-4, -0.1 if int(baseline[1]) >= 400 else 0.0
    return None


def _sun(metadata: str, bands: list[Band]) -> Sun | None:
    mean = metadata.partition("<Mean_Sun_Angle")[2]
    azimuth, zenith = (number_after(f"<{key}_ANGLE[^>]*", mean) for key in ("AZIMUTH", "ZENITH"))
    if azimuth is not None and zenith is not None:
        return Sun(azimuth, 90 - zenith)
    # The name holds the start of the pass, which is some minutes early.
    return sun_by_name(bands[0], r"(\d{8}T\d{6})", "%Y%m%dT%H%M%S") if bands else None


SENTINEL2 = Sensor(
    identifier=re.compile(
        r"(?<![A-Z0-9])T\d\d[A-Z]{3}_\d{8}T\d{6}(?=_[A-Z])|S2[A-D]_\d\d?[A-Z]{3}_\d{8}_\d+_L2A"
        r"|S2[A-D]_MSIL[12][AC]_\d{8}T\d{6}"
    ),
    band=_BAND.pattern,
    container=r"(?!)",  # none
    auxiliary=r"(?<![a-z0-9])(SCL|AOT|WVP|TCI|PVI|MSK)(?![a-z0-9])",
    read=_read,
)
