"""Landsat 1 to 9: Collection 2 Level 2, and Level 1 with its MTL file."""

import logging
import re
from dataclasses import replace
from functools import partial
from math import radians, sin

from rasterseg.errors import InputError
from rasterseg.io.archives import file_name, matching, text_of
from rasterseg.io.band import Band, acquisition_date
from rasterseg.io.sensors.calibration import BrightnessTemperature, Unit, calibrated
from rasterseg.io.sensors.product import (
    Files,
    Product,
    Sensor,
    any_bit,
    cloud_flags,
    coded_bands,
    each_once,
    number_after,
)
from rasterseg.raster.bands import COMMON_NAMES
from rasterseg.raster.sun import Sun

log = logging.getLogger(__name__)

_TM = dict(zip("123457", COMMON_NAMES, strict=False)) | {
    "6": "thermal",
    "6_VCID_1": "thermal",
    "6_VCID_2": "thermal_high_gain",
    "8": "pan",
}
OLI_NAMES = dict(zip([*"234567", "10"], COMMON_NAMES, strict=True)) | {
    "1": "coastal",
    "8": "pan",
    "9": "cirrus",
    "11": "thermal11",
}
_MSS = ("green", "red", "nir07", "nir")
_BAND = re.compile(r"(?<![a-z0-9])((?:S[RT]_)?B\d\d?(?:_VCID_[12])?)(?![a-z0-9])", re.I)
_IDENTIFIER = re.compile(
    r"L[COTEM](?:0[1-9]_L[12][A-Z]{2}_\d{6}_\d{8}_\d{8}_\d\d|[1-8]\d{13}[A-Z]{3}\d\d)", re.I
)
_MTL = r"MTL\.(txt|xml|json)$"
_AUXILIARY = r"QA_|_B?QA\b|_ST_(?!B)|_SR_(?!B)|_[SV][AZ]A\b|_GM_B"
_STACKED_AUXILIARY = r"QA|^S[RT]_(?!B)|^[SV][AZ]A$"
# Dilated cloud, cloud and cloud shadow. Cirrus is left in: the surface shows through it.
_is_cloud = partial(any_bit, 1 << 1 | 1 << 3 | 1 << 4)


def _read(files: Files) -> Product:
    metadata = text_of(matching(files.nearby, _MTL)[:1])
    coded = list(coded_bands(files.rasters, _BAND, _STACKED_AUXILIARY))
    names = _band_names(files, metadata, {code for code, _ in coded})
    azimuth, elevation = (number_after(f"SUN_{key}", metadata) for key in ("AZIMUTH", "ELEVATION"))
    sun = None if azimuth is None or elevation is None else Sun(azimuth % 360, elevation)
    stated = re.search(r"DATE_ACQUIRED\W+([\d-]{10})", metadata)
    date = acquisition_date("", {"DATE": stated[1]}) if stated else None
    found = each_once((_number(code), replace(band, name=code)) for code, band in coded)
    bands = [
        _calibrated(replace(found[number], date=date or found[number].date), name, metadata, sun)
        for number, name in names.items()
        if number in found and (name in (*COMMON_NAMES, *_MSS) or not files.whole)
    ]
    for unit, lacking in ((Unit.counts, "gains"), (Unit.radiance, "constants")):
        if left := [str(band.name) for band in bands if band.unit == unit]:
            message = "%s: no MTL file gives the %s of %s; working in %s"
            log.warning(message, files.name, lacking, ", ".join(left), unit)
    flags = cloud_flags(files, "QA_PIXEL", _is_cloud)
    return Product("landsat", files.name, bands, sun, flags)


def _number(code: str) -> str:
    return code.partition("B")[2].lstrip("0")


def _band_names(files: Files, metadata: str, codes: set[str]) -> dict[str, str]:
    """Names by band number, which differ between MSS, TM or ETM+, and OLI."""
    named = _IDENTIFIER.search(file_name(files.rasters[0]))
    mission = int(named[0][2:].lstrip("0")[0]) if named else None
    if stated := re.search(r"SPACECRAFT_ID\W+LANDSAT_?([1-9])", metadata, re.I):
        mission = int(stated[1])
    scanner = (named and named[0][1] in "Mm") or re.search(r"SENSOR_ID\W+MSS", metadata)
    if mission and scanner:
        return dict(zip("4567" if mission < 4 else "1234", _MSS, strict=True))
    if mission is None and not codes & {"SR_B6", "ST_B6", "ST_B10", "B10"}:
        remedy = "restore the files' names, or put the MTL file beside them"
        raise InputError(files.name, "does not tell which Landsat took it", remedy)
    return _TM if (mission < 8 if mission else "ST_B6" in codes) else OLI_NAMES


def _calibrated(band: Band, name: str, metadata: str, sun: Sun | None) -> Band:
    code = str(band.name)
    # The same for all of Collection 2, whose MTL also holds Level 1 gains under the same keys.
    if code.startswith("SR"):
        return calibrated(band, name, Unit.reflectance, 2.75e-5, -0.2)
    if code.startswith("ST"):
        return calibrated(band, name, Unit.kelvin, 0.00341802, 149.0)

    def pair(first: str, second: str) -> tuple[float, float] | None:
        a, b = (number_after(f"{key}_BAND_{_number(code)}", metadata) for key in (first, second))
        return None if not a or b is None else (a, b)

    reflectance = pair("REFLECTANCE_MULT", "REFLECTANCE_ADD")
    radiance = pair("RADIANCE_MULT", "RADIANCE_ADD")
    planck = pair("K1_CONSTANT", "K2_CONSTANT")
    if radiance is None or "LEVEL2_SURFACE" in metadata:
        return calibrated(band, name)
    if reflectance and sun and sun.elevation > 0:
        height = sin(radians(sun.elevation))
        scale, offset = (part / height for part in reflectance)
        return calibrated(band, name, Unit.reflectance, scale, offset)
    if planck:
        return calibrated(band, name, Unit.kelvin, *radiance, BrightnessTemperature(*planck))
    return calibrated(band, name, Unit.radiance, *radiance)


LANDSAT = Sensor(
    identifier=_IDENTIFIER,
    band=_BAND.pattern,
    container=_MTL,
    auxiliary=_AUXILIARY,
    read=_read,
    siblings=tuple(
        (r"_(S[RT]_)?B\d\d?(_VCID_\d)?\.TIF$", ending) for ending in ("_MTL.txt", "_QA_PIXEL.TIF")
    ),
)
