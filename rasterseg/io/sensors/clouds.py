"""Cloud screens that keep snow. A pixel under cloud is unobserved."""

import logging
from dataclasses import replace
from functools import partial

import numpy as np

from rasterseg.io.band import Band
from rasterseg.io.read.reader import Screen, band_reader
from rasterseg.io.sensors.calibration import Unit
from rasterseg.io.sensors.product import Product
from rasterseg.options import SceneOptions
from rasterseg.raster.grid import sample_windows
from rasterseg.raster.sun import centre_degrees

log = logging.getLogger(__name__)

# Low enough for ASTER's green at high gain, which saturates from 0.29 up.
_BRIGHT = 0.25
_MELTING = 273.15
_LAPSE = 0.0065  # K/m
_COLDER_THAN_SURFACE = 20.0  # K
# Tops of ice crystals look like snow. Sunlit snow is seldom as cold as the first, and outside the
# polar regions never as cold as the second.
_COLD = _MELTING - 30
_FRIGID = _MELTING - 45
_POLAR = 60  # degrees


def cloud_screens(
    products: list[Product], terrain: list[Band], options: SceneOptions
) -> list[Screen]:
    """Each product's best screen. Warns of a weak one, unless the user has a mask."""
    if options.get("keep_clouds"):
        return []
    screens = []
    for product in products:
        if screen := _screen(product, terrain, options.get("mask") is not None):
            others = (b.path for other in products if other is not product for b in other.bands)
            screens.append(replace(screen, spared=tuple(others)))
    return screens


def _screen(product: Product, terrain: list[Band], masked: bool) -> Screen | None:
    units = Unit.reflectance, Unit.kelvin
    known = {band.name: band for band in product.bands if band.unit in units}

    def having(*names: str) -> tuple[Band, ...]:
        return tuple(known[name] for name in names) if known.keys() >= set(names) else ()

    if product.flags:
        spectrum = having("green", "swir1", "thermal") or having("green", "swir1")
        return Screen((*product.flags, *spectrum), partial(_flagged, len(product.flags)))
    if product.prepared:
        return None
    centre = centre_degrees(product.bands[0].grid)
    frigid = _FRIGID if centre and abs(centre[1]) < _POLAR else 0.0
    if spectrum := having("green", "nir", "swir1"):
        return Screen((*spectrum, *having("thermal")), partial(_bright_in_swir, frigid=frigid))
    screen = None
    if (pair := having("green", "thermal")) and terrain:
        surface = _surface_temperature(pair[1], terrain[0])
        screen = Screen((*pair, terrain[0]), partial(_colder_than, surface, frigid))
    elif pair and frigid:
        screen = Screen(pair, partial(_is_frigid, frigid))
    if not masked:
        found = "only high, cold cloud is" if screen else "cloud is not"
        log.warning("%s: with these bands %s screened; `mask` leaves more out", product.name, found)
    return screen


def _flagged(count: int, *planes: np.ndarray) -> np.ndarray:
    """From `count` masks, then green, SWIR and perhaps kelvin. Masks often take snow for cloud."""
    cloud = np.any([flags > 0 for flags in planes[:count]], axis=0)
    if len(planes) == count:
        return cloud
    green, swir, kelvin, *_ = *planes[count:], np.nan
    # Where no temperature rules out ice cloud, only what is too dark in SWIR for that is kept.
    coarse = (swir < 0.12) | (green - swir > 0.8 * (green + swir))
    return cloud & ~(_is_snow(green, swir) & np.where(np.isnan(kelvin), coarse, kelvin > _COLD))


def _is_snow(green: np.ndarray, swir: np.ndarray) -> np.ndarray:
    """NDSI above 0.7, or above 0.4 and dark in SWIR; written without a division."""
    lead = green - swir
    total = green + swir
    return (lead > 0.7 * total) | ((lead > 0.4 * total) & (swir < 0.2))


def _bright_in_swir(
    green: np.ndarray,
    nir: np.ndarray,
    swir: np.ndarray,
    thermal: np.ndarray | None = None,
    frigid: float = 0.0,
) -> np.ndarray:
    """Snow is dark in SWIR. Rock and sand are brighter there than in the visible, or warm."""
    # Any lower, and these take the pale debris of Everest's glaciers for cloud.
    white = (green > _BRIGHT) & (nir > 0.4) & (swir > 0.3) & (nir > swir)
    cloud = white & ~_is_snow(green, swir)
    if thermal is None:
        return cloud
    return cloud & ~(thermal > 290) | _is_frigid(frigid, green, thermal)


def _is_frigid(frigid: float, green: np.ndarray, thermal: np.ndarray) -> np.ndarray:
    return (thermal < frigid) & (green > _BRIGHT)


def _colder_than(
    surface: float, frigid: float, green: np.ndarray, thermal: np.ndarray, elevation: np.ndarray
) -> np.ndarray:
    cold = thermal + _LAPSE * elevation < surface - _COLDER_THAN_SURFACE
    return cold & (green > _BRIGHT) & (thermal < _MELTING - 10) | _is_frigid(frigid, green, thermal)


def _surface_temperature(thermal: Band, elevation: Band) -> float:
    """The temperature that snow would have in this scene, brought down to sea level."""
    read = band_reader([thermal, elevation], thermal.grid)
    samples = [read(window) for window in sample_windows(thermal.grid.shape, 48, 6)]
    kelvin, metres = np.hstack([sample.reshape(2, -1) for sample in samples])
    reduced = np.minimum(kelvin, _MELTING) + _LAPSE * metres
    reduced = reduced[np.isfinite(reduced)]
    # The upper quartile is clear even if most of the scene is cloud.
    return float(np.quantile(reduced, 0.75)) if reduced.size else -np.inf
