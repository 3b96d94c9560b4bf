"""ASTER L1T as one GeoTIFF per band, one per telescope, or HDF4; and AST_07 and AST_09T."""

import logging
import re
from dataclasses import replace
from datetime import datetime
from math import pi, radians, sin

from rasterseg.errors import InputError
from rasterseg.io.archives import file_name, matching, text_of
from rasterseg.io.band import Band
from rasterseg.io.packing import sample_of
from rasterseg.io.read.headers import bands_of
from rasterseg.io.read.variables import granule
from rasterseg.io.sensors.calibration import BrightnessTemperature, Unit, calibrated
from rasterseg.io.sensors.product import (
    Files,
    Product,
    Sensor,
    coded_bands,
    each_once,
    number_after,
    sun_by_name,
)
from rasterseg.io.sources import opened
from rasterseg.raster.sun import Sun, sun_distance

log = logging.getLogger(__name__)

# Name, solar irradiance (W/m²/µm, Thome et al. 2001), and radiance per count at each gain.
_REFLECTIVE = {
    "1": ("green", 1848.0, (0.676, 1.688, 2.25)),
    "2": ("red", 1549.0, (0.708, 1.415, 1.89)),
    "3N": ("nir", 1114.0, (0.423, 0.862, 1.15)),
    "4": ("swir1", 225.4, (0.1087, 0.2174, 0.290, 0.290)),
    "5": ("swir_b5", 86.63, (0.0348, 0.0696, 0.0925, 0.409)),
    "6": ("swir2", 81.85, (0.0313, 0.0625, 0.0830, 0.390)),
    "7": ("swir_b7", 74.85, (0.0299, 0.0597, 0.0795, 0.332)),
    "8": ("swir_b8", 66.49, (0.0209, 0.0417, 0.0556, 0.245)),
    "9": ("swir_b9", 59.85, (0.0159, 0.0318, 0.0424, 0.265)),
}
_GAINS = {"HGH": 0, "NOR": 1, "LO1": 2, "LOW": 2, "LO2": 3}
# Name, radiance per count (these have one gain), and Planck's constants.
_THERMAL = {
    "10": ("tir_b10", 0.006882, BrightnessTemperature(3040.136402, 1735.337945)),
    "11": ("tir_b11", 0.006780, BrightnessTemperature(2482.375199, 1666.398761)),
    "12": ("tir_b12", 0.006590, BrightnessTemperature(1935.060183, 1585.420044)),
    "13": ("thermal", 0.005693, BrightnessTemperature(866.468575, 1350.069147)),
    "14": ("tir_b14", 0.005225, BrightnessTemperature(641.326517, 1271.221673)),
}
_TELESCOPES = {"VNIR": ["1", "2", "3N"], "SWIR": [*"456789"], "TIR": list(_THERMAL)}
_SWIR_FAILED = "2008-04-01"

_BAND = re.compile(r"(?<![a-z0-9])(?:B|Band_?|ImageData)0?(3N|1[0-4]|[1-9])(?![a-z0-9])", re.I)
_TELESCOPE = re.compile(r"(?<![a-z0-9])(VNIR|SWIR|TIR)(?![a-z0-9])", re.I)
_IDENTIFIER = re.compile(r"AST_L1T_00(\d)\d{14}", re.I)
_CONTAINER = rf"\.hdf$|{_TELESCOPE.pattern}(?!_B\d)"
# Pictures, quality, the band that looks backwards, and the sky's irradiance.
_AUXILIARY = r"_(V|T|QA|BR|B0?3B|SIR)(?![a-z0-9])|QA_?DataPlane|SkyIrradiance"
_LEVEL = r"AST_?(L1[ABT]|0\d(?:XT|T)?|14[A-Z]{3})E?(?![a-z0-9])"
_LEVEL_1 = ("L1T", "L1B", "14OTH", "14DMO")
_LEVEL_2 = {"07": [*_REFLECTIVE], "07XT": [*_REFLECTIVE], "09T": [*_THERMAL]}
_LEVEL_2_SCALE = 0.001


def _read(files: Files) -> Product:
    found, metadata = _bands_and_metadata(files)
    if not found:
        return Product("aster", files.name, [], None)
    first = next(iter(found.values()))
    date = files.date or first.date
    sun = _stated_sun(metadata) or sun_by_name(
        first, r"(?i)AST_\w{2,4}_00\d(\d{14})", "%m%d%Y%H%M%S"
    )
    if set(found) & set(_TELESCOPES["SWIR"]):
        if date is None:
            log.warning("%s: has no date; its SWIR is useless if from April 2008 on", files.name)
        elif date >= _SWIR_FAILED:
            log.warning("%s: leaving out SWIR, whose detectors failed in April 2008", files.name)
            found = {code: b for code, b in found.items() if code not in _TELESCOPES["SWIR"]}
    level_2 = {code for code, band in found.items() if _is_level_2(code, band, metadata)}
    gains = {code: _gain(code, metadata) for code in _REFLECTIVE if code in found.keys() - level_2}
    if lacking := [code for code, gain in gains.items() if gain is None]:
        message = "%s: no XML metadata beside it states the gain of band %s; working in counts"
        log.warning(message, files.name, ", ".join(lacking))
    light = None
    if sun and date and sun.elevation > 0:
        light = sin(radians(sun.elevation)) / pi / sun_distance(datetime.fromisoformat(date)) ** 2
    elif len(lacking) < len(gains):
        log.warning("%s: the sun is down or its position unknown; working in radiance", files.name)
    bands = [
        calibrated(found[code], name, Unit.reflectance, _LEVEL_2_SCALE)
        if code in level_2
        else _reflective(code, found[code], gains[code], light)
        for code, (name, *_) in _REFLECTIVE.items()
        if code in found
    ]
    for code, (name, gain, planck) in _THERMAL.items():
        if code in found:
            # At level 1, a count of 1 is zero radiance.
            scaling = (_LEVEL_2_SCALE, 0.0) if code in level_2 else (gain, -gain)
            bands.append(calibrated(found[code], name, Unit.kelvin, *scaling, planck))
    return Product("aster", files.name, bands, sun)


def _is_level_2(code: str, band: Band, metadata: str) -> bool:
    """Whether a band is corrected for the atmosphere. One of unknown units is refused."""
    named = re.search(_LEVEL, file_name(band.path), re.I)
    named = named or re.search(rf"Short_?Name\W+{_LEVEL}", metadata, re.I)
    level = named[1].upper() if named else None
    if level in _LEVEL_1 or code in _LEVEL_2.get(str(level), ()):
        return level in _LEVEL_2
    if level:
        problem = f"is ASTER's product {level}, whose units are not known here"
        raise InputError(band.path, problem, "give L1T, AST_07 or AST_09T, or use `sensor='none'`")
    most = 4095 if code in _THERMAL else 255
    if band.dtype != "uint8" and band.scale == 1 and sample_of(band).max(initial=0) > most:
        problem = f"has numbers above {most}, so it is not L1T, and nothing tells its product level"
        raise InputError(band.path, problem, "restore its name, or use `sensor='none'`")
    return False


def _reflective(code: str, band: Band, gain: float | None, light: float | None) -> Band:
    name, irradiance, _ = _REFLECTIVE[code]
    if gain is None:
        return calibrated(band, name)
    if band.dtype == "uint8":  # A scale in the file leads only to radiance.
        band = replace(band, scale=1.0, offset=0.0)
    scale = gain / (irradiance * light) if light else gain
    return calibrated(band, name, Unit.reflectance if light else Unit.radiance, scale, -scale)


def _bands_and_metadata(files: Files) -> tuple[dict[str, Band], str]:
    """Bands by code, and all that the files and their sidecars say, as text."""
    sidecars = text_of(matching(files.nearby, r"\.(xml|met|json|txt)$"))
    singles = matching(files.rasters, _BAND.pattern)
    if not singles and (granules := matching(files.rasters, r"\.hdf$")):
        fields, metadata = granule(granules[0])
        matches = ((_BAND.search(str(band.variable)), band) for band in fields)
        found = each_once((match[1].upper(), band) for match, band in matches if match)
        return found, f"{metadata}\n{sidecars}"
    # Beside a telescope's bands, a file named after the telescope alone is a picture.
    covered = {_telescope(path) for path in singles} - {None}
    stacks = [
        path
        for path in files.rasters
        if path not in singles and _telescope(path) not in covered and not path.endswith(".hdf")
    ]
    coded = [
        *coded_bands(singles, _BAND, _AUXILIARY),
        *(pair for path in stacks for pair in _stacked(path)),
    ]
    found = each_once(("3N" if code == "3" else code, band) for code, band in coded)
    tags = []
    for code, band in found.items():
        with opened(band.path) as dataset:
            own = dataset.tags(band.index)
            tags += [f"{key}={value}" for key, value in (dataset.tags() | own).items()]
            if "RADIANCE_GAIN" in own:
                tags.append(f"INCL{code}={own['RADIANCE_GAIN']}")
    return found, "\n".join([*tags, sidecars])


def _telescope(path: str) -> str | None:
    found = _TELESCOPE.search(file_name(path))
    return found[1].upper() if found else None


def _stacked(path: str) -> list[tuple[str, Band]]:
    bands = bands_of(path, alpha=False)
    telescope = _telescope(path)
    if telescope is None or all(_BAND.search(band.name or "") for band in bands):
        return list(coded_bands([path], _BAND, _AUXILIARY))
    named = _IDENTIFIER.search(file_name(path))
    with opened(path) as dataset:
        picture = named and named[1] != "3" and "RADIANCE_GAIN" not in dataset.tags(1)
    if picture or len(bands) != len(_TELESCOPES[telescope]):
        remedy = "fetch the files of the bands, or use `sensor='none'`"
        raise InputError(path, f"seems to be a picture, not {telescope} bands", remedy)
    return list(zip(_TELESCOPES[telescope], bands, strict=True))


def _gain(code: str, metadata: str) -> float | None:
    """Radiance per count: as stated, or else that of the stated setting, as in "01 HGH"."""
    if stated := number_after(rf"\bINCL{code}", metadata):
        return stated
    setting = re.search(rf"\b{code:0>2}\W{{1,8}}({'|'.join(_GAINS)})\b", metadata)
    table = _REFLECTIVE[code][2]
    return table[_GAINS[setting[1]]] if setting and _GAINS[setting[1]] < len(table) else None


def _stated_sun(metadata: str) -> Sun | None:
    if pair := re.search(r"SOLARDIRECTION\W+?(-?\d+\.?\d*),\s*(-?\d+\.?\d*)", metadata):
        return Sun(float(pair[1]) % 360, float(pair[2]))
    azimuth, elevation = (
        number_after(rf"Solar_{key}_Angle(?:\W+PSAName\W+PSAValue|\W+Values)?", metadata)
        for key in ("Azimuth", "Elevation")
    )
    return None if azimuth is None or elevation is None else Sun(azimuth % 360, elevation)


ASTER = Sensor(
    identifier=_IDENTIFIER,
    band=_BAND.pattern,
    container=_CONTAINER,
    auxiliary=_AUXILIARY,
    read=_read,
    siblings=((r"_(VNIR|SWIR|TIR)(_B\w+)?\.tif$", ".xml"),),
)
