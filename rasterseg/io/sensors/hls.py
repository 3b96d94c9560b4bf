"""NASA's Harmonized Landsat and Sentinel-2: L30 and S30, under the same names."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from rasterseg.errors import InputError
from rasterseg.io.archives import file_name
from rasterseg.io.band import Band
from rasterseg.io.packing import sample_of
from rasterseg.io.read.headers import bands_of
from rasterseg.io.sensors.calibration import Unit, calibrated
from rasterseg.io.sensors.landsat import OLI_NAMES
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
from rasterseg.io.sensors.sentinel2 import MSI_BAND, MSI_NAMES
from rasterseg.io.sources import opened
from rasterseg.raster.bands import COMMON_NAMES
from rasterseg.raster.sun import Sun

_NAMES = {
    "L30": {code: name for code, name in OLI_NAMES.items() if name != "pan"},
    # The narrow band is the one that is adjusted to Landsat's.
    "S30": MSI_NAMES | {"8A": "nir", "8": "nir_broad"},
}
_SHARED = COMMON_NAMES[:6]
_MISSION = r"(?<![a-z0-9])(?:HLS)?([LS]30)(?![a-z0-9])"
_IDENTIFIER = re.compile(
    r"HLS\.[LS]30\.T\w{5}\.\d{7}(?:T\d{6})?"
    # Renamed by a subsetting tool. Without a day of the year, S30 may be a latitude.
    rf"|^(?=.*{_MISSION})(?=.*(?:HLS|(?<!\d)20\d{{5}}(?!\d)))(?!.*HLS\.).*(?=\.tiff?$)",
    re.I,
)
_AUXILIARY = r"(?<![a-z0-9])(Fmask|[SV][AZ]A)(?![a-z0-9])"
_FILL = -9999
# Cloud, its surroundings and its shadow.
_is_cloud = partial(any_bit, 1 << 1 | 1 << 2 | 1 << 3)


def is_hls_stack(path: str, descriptions: Sequence[str | None]) -> bool:
    """Whether a file holds HLS's bands and its mask."""
    masks = [
        re.fullmatch(f"Fmask{OF_COMPOSITE}", text or "", re.I) is not None for text in descriptions
    ]
    if not (any(masks) and any(map(exported_code, descriptions))):
        return False
    if re.search(f"HLS|{_MISSION}", file_name(path), re.I):
        return True
    # The program Fmask itself writes classes up to 4, not bits.
    return bool((sample_of(bands_of(path, alpha=False)[masks.index(True)]) % 255 > 5).any())


def _read(files: Files) -> Product:
    exported = exported_bands(files.rasters[0], _AUXILIARY) if len(files.rasters) == 1 else []
    coded = exported or coded_bands(files.rasters, MSI_BAND, _AUXILIARY)
    found = each_once((code, band) for code, band in coded if code)
    names = _NAMES[_mission(files, set(found))]
    # Only what both have, so that a model of one maps the other.
    whole = (files.whole or found.keys() == names.keys()) and not files.every_band
    bands = [
        _calibrated(found[code], name)
        for code, name in names.items()
        if code in found and (name in _SHARED or not whole)
    ]
    bands += [band for code, band in exported if not code]
    flags = cloud_flags(files, "Fmask", _is_cloud)
    sun = _sun(bands[0]) if bands else None
    codes = {f"B{code}": names[code] for code in found if code in names}
    prepared = not files.key.startswith("HLS.")
    return Product("hls", files.name, bands, sun, flags, codes, prepared)


def _mission(files: Files, codes: set[str]) -> str:
    if named := re.search(_MISSION, file_name(files.rasters[0]), re.I):
        return named[1].upper()
    if codes & {"8", "8A", "12"}:
        return "S30"
    if codes & {"5", "6", "7"} or "11" not in codes:
        return "L30"
    raise InputError(files.name, "does not tell L30 from S30", "put one of them in its name")


def _calibrated(band: Band, name: str) -> Band:
    band = replace(band, nodata=_FILL) if band.nodata is None else band
    if name.startswith("thermal"):
        return calibrated(band, name, Unit.kelvin, 0.01, 273.15, zero_is_fill=False)
    return calibrated(band, name, Unit.reflectance, 1e-4, zero_is_fill=False)


def _sun(band: Band) -> Sun | None:
    with opened(band.path) as dataset:
        tags = str(dataset.tags())
    azimuth, zenith = (number_after(f"MEAN_SUN_{k}_ANGLE", tags) for k in ("AZIMUTH", "ZENITH"))
    if azimuth is None or zenith is None:
        return sun_by_name(band, r"\.(\d{7}T\d{6})", "%Y%jT%H%M%S")
    return Sun(azimuth % 360, 90 - zenith)


HLS = Sensor(
    identifier=_IDENTIFIER,
    band=MSI_BAND.pattern,
    container=r"(?!)",  # none
    auxiliary=_AUXILIARY,
    read=_read,
    siblings=((r"(?<=[._])B\d\w(?=[._][^/]*$)", "Fmask"),),
)
