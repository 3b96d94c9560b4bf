"""Sentinel-2: a SAFE folder, loose bands, or one file as Earth Engine exports it."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from rasterseg.errors import redacted
from rasterseg.io.archives import file_name, matching, text_of
from rasterseg.io.band import Band
from rasterseg.io.sensors.calibration import Unit, calibrated
from rasterseg.io.sensors.product import (
    OF_COMPOSITE,
    Files,
    Product,
    Sensor,
    any_bit,
    cloud_flags,
    coded_bands,
    each_once,
    exported_bands,
    exported_code,
    number_after,
    sun_by_name,
)
from rasterseg.io.sensors.sentinel2_offset import Offset, shown_offset
from rasterseg.raster.sun import Sun

log = logging.getLogger(__name__)

# In the order of the metadata's band_id.
MSI_NAMES = {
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
MSI_BAND = re.compile(r"(?<![a-z0-9])B0?(8A|1[012]|[1-9])(?![a-z0-9])", re.I)
# Earth Search's names for the files.
ASSETS = {name.upper(): code for code, name in MSI_NAMES.items()}
ASSETS |= {"NIR09": "9", "SWIR16": "11", "SWIR22": "12"}
_BAND = re.compile(
    rf"(?<![a-z0-9])(?:B0?(?=\d)|^(?=[a-z]+\d*\.))(8A|1[012]|[1-9]|{'|'.join(ASSETS)})(?![a-z0-9])",
    re.I,
)
_ATMOSPHERIC = ("coastal", "vapour", "cirrus")
_AUXILIARY = r"(?<![a-z0-9])(SCL|AOT|WVP|TCI|PVI|MSK|QA[126]0)(?![a-z0-9])"
_METADATA = r"(MTD_(MSIL..|TL)|(granule|product)_metadata)\.xml$"
_EARTH_SEARCH = r"S2[A-D]_\d\d?[A-Z]{3}_\d{8}_\d+_L2A"
_OFFSET = -0.1
_OFFSET_BEGAN = "2022-01-25"
_CLOUD = {
    # Cloud shadow, and cloud of medium and high probability.
    "SCL": partial(np.isin, test_elements=(3, 8, 9)),
    # Earth Engine fills one or the other, by the date.
    "QA60": partial(any_bit, 1 << 10),
    "MSK_CLASSI_OPAQUE": partial(any_bit, 1),
}
# Saturation is stored as 65535, which would be a reflectance of 6.5.
_limited = partial(np.minimum, 2.0)


def is_export(descriptions: Sequence[str | None]) -> bool:
    """Whether a file's bands are described as those of no other sensor are."""
    names = [(text or "").upper() for text in descriptions]
    codes = list(filter(None, map(exported_code, names)))
    held = set(codes)
    if not held or len(held) < len(codes) or "B13" in names:
        return False
    if any(re.fullmatch(mask + OF_COMPOSITE, name, re.I) for mask in _CLOUD for name in names):
        return True
    return bool(held & {"2", "3", "4"}) and (
        "8A" in held or held & {"8", "10", "12"} == {"8", "12"}
    )


def _read(files: Files) -> Product:
    metadata = text_of(matching(files.nearby, _METADATA))
    exported = exported_bands(files.rasters[0], _AUXILIARY) if len(files.rasters) == 1 else []
    coded = exported or coded_bands(_finest(files.rasters), _BAND, _AUXILIARY)
    found = each_once((ASSETS.get(code, code), band) for code, band in coded if code)
    known = _calibrated(found, metadata, files, bool(exported))
    if exported:
        bands = [known.get(code, band) for code, band in exported]
    else:
        bands = [known[code] for code in MSI_NAMES if code in known]
    if not files.every_band if exported else files.whole:
        bands = [band for band in bands if band.name not in _ATMOSPHERIC]
    quality = replace(files, nearby=_finest(files.nearby))
    flags = tuple(flag for kind in _CLOUD.items() for flag in cloud_flags(quality, *kind))
    codes = {f"B{code}": MSI_NAMES[code] for code in found}
    sun = _sun(metadata, bands)
    return Product("sentinel2", files.name, bands, sun, flags, codes, prepared=bool(exported))


def _finest(paths: list[str]) -> list[str]:
    """Of the files that differ only in resolution, the finest."""
    kept: dict[str, str] = {}
    for path in sorted(paths, key=file_name):
        kept.setdefault(re.sub(r"_[126]0m", "", file_name(path)), path)
    return list(kept.values())


def _calibrated(
    found: dict[str, Band], metadata: str, files: Files, exported: bool
) -> dict[str, Band]:
    """The bands by code, less the offset if they hold it."""
    if not found:
        return {}
    stated = {code: _stated_scaling(band, code, metadata, files) for code, band in found.items()}
    scalings = set(stated.values())
    as_shipped = len(matching(files.rasters, r"\.jp2$")) == len(files.rasters)
    doubtful = None in scalings or (not as_shipped and (1e-4, _OFFSET) in scalings)
    shown = _shown_offset(found, files.tiles) if doubtful else None
    holds = shown in (Offset.likely, Offset.certain)
    if None in scalings and shown in (None, Offset.likely):
        # Only reprocessed scenes have it before that day.
        late = (files.date or next(iter(found.values())).date or "9") >= _OFFSET_BEGAN
        holds = holds and late
        if not (holds or exported or re.search(_EARTH_SEARCH, files.key)):
            message = (
                "%s: without MTD_MSIL2A.xml the offset of its numbers is unknown; using counts"
            )
            log.warning(message, files.name)
            return {code: calibrated(band, MSI_NAMES[code]) for code, band in found.items()}
        if shown or late:
            message = "%s: %s, so its numbers are taken to be %s the offset of 1000; a scale of "
            message += "0.0001 in the file, with an offset of 0 or -0.1, would settle it"
            doubt = "is hazy or has an offset" if shown else "has no dark ground to tell by"
            log.warning(message, files.name, doubt, "with" if holds else "without")
    bands = {}
    for code, band in found.items():
        scale, offset = stated[code] or (1e-4, _OFFSET if holds else 0.0)
        offset = 0.0 if shown is Offset.absent else offset
        bare = replace(band, scale=1.0, offset=0.0)
        band = calibrated(bare, MSI_NAMES[code], Unit.reflectance, scale, offset, _limited)
        # Floats that were divided by 10000, and no more.
        bands[code] = replace(band, offset=offset) if holds and band.unit else band
    return bands


def _shown_offset(found: dict[str, Band], tiles: Sequence[str]) -> Offset | None:
    """For all parts of an export alike: the first one that tells decides."""
    parts = (exported_bands(tile, _AUXILIARY) for tile in tiles)
    for bands in parts if len(tiles) > 1 else [found.items()]:
        if shown := shown_offset({MSI_NAMES[code]: band for code, band in bands if code}):
            return shown
    return None


def _stated_scaling(
    band: Band, code: str, metadata: str, files: Files
) -> tuple[float, float] | None:
    """Scale and offset. The date is no guide to ESA's: reprocessed scenes have the offset too."""
    if band.scale != 1:
        return float(f"{band.scale:.6g}"), float(f"{band.offset:.6g}")
    if full := number_after(r"<(?:BOA_)?QUANTIFICATION_VALUE\b[^>]*", metadata):
        position = list(MSI_NAMES).index(code)
        offset = number_after(rf'_ADD_OFFSET band_id="{position}"', metadata) or 0.0
        return 1 / full, offset / full
    # Sen2Cor, run by a user, writes N9999 whatever it was given.
    if baseline := re.search(r"_MSIL[12][AC]_\d{8}T\d{6}_N(0\d{3})_", redacted(band.path)):
        return 1e-4, _OFFSET if int(baseline[1]) >= 400 else 0.0
    early = re.search(_EARTH_SEARCH, files.key) and str(files.date) < _OFFSET_BEGAN
    return (1e-4, 0.0) if early else None


def _sun(metadata: str, bands: list[Band]) -> Sun | None:
    mean = metadata.partition("<Mean_Sun_Angle")[2]
    azimuth, zenith = (number_after(f"<{key}_ANGLE[^>]*", mean) for key in ("AZIMUTH", "ZENITH"))
    if azimuth is not None and zenith is not None:
        return Sun(azimuth, 90 - zenith)
    # The name holds the start of the pass, which is some minutes early.
    return sun_by_name(bands[0], r"(\d{8}T\d{6})", "%Y%m%dT%H%M%S") if bands else None


SENTINEL2 = Sensor(
    identifier=re.compile(
        rf"(?<![A-Z0-9])T\d\d[A-Z]{{3}}_\d{{8}}T\d{{6}}(?=_[A-Z])|{_EARTH_SEARCH}"
        r"|S2[A-D]_MSIL[12][AC]_\d{8}T\d{6}"
    ),
    band=_BAND.pattern,
    container=r"(?!)",  # none
    auxiliary=_AUXILIARY,
    read=_read,
    siblings=(
        (r"R\d0m/(\w+)_B\w\w_\d0m\.", r"R20m/\1_SCL_20m."),
        (r"/B\w\w\.tif$", "/SCL.tif"),
        (r"/B\w\w\.tif$", "/granule_metadata.xml"),
        (r"/IMG_DATA/.*", "/MTD_TL.xml"),
        (r"(_MSIL(..)_[^/]*\.SAFE)/.*", r"\1/MTD_MSIL\2.xml"),
    ),
)
