"""Cloud screens that keep snow. A pixel under cloud is unobserved."""

import logging
from dataclasses import replace
from functools import partial

import numpy as np

from rasterseg.io.band import Band
from rasterseg.io.read.reader import Screen, band_reader
from rasterseg.io.sensors.product import Product, Unit
from rasterseg.options import SceneOptions
from rasterseg.raster.grid import sample_windows

log = logging.getLogger(__name__)

# Low enough for ASTER's green at high gain, which saturates from 0.29 up.
_BRIGHT = 0.25
_MELTING = 273.15
_LAPSE = 0.0065  # K/m
_COLDER_THAN_SURFACE = 20.0  # K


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

    if product.flags is not None:
        return Screen((product.flags, *having("green", "swir1")), _flagged)
    if spectrum := having("green", "nir", "swir1"):
        return Screen((*spectrum, *having("thermal")), _bright_in_swir)
    screen = None
    if terrain and (pair := having("green", "thermal")):
        surface = _surface_temperature(pair[1], terrain[0])
        screen = Screen((*pair, terrain[0]), partial(_colder_than, surface))
    if not masked:
        found = "only high, cold cloud is" if screen else "cloud is not"
        log.warning("%s: with these bands %s screened; `mask` leaves more out", product.name, found)
    return screen


def _flagged(
    flags: np.ndarray, green: np.ndarray | None = None, swir: np.ndarray | None = None
) -> np.ndarray:
    """Producers' masks often take snow for cloud, so the spectrum has the last word."""
    return flags > 0 if green is None or swir is None else (flags > 0) & ~_is_snow(green, swir)


def _is_snow(green: np.ndarray, swir: np.ndarray) -> np.ndarray:
    """NDSI above 0.7, or above 0.4 and dark in SWIR; written without a division."""
    lead = green - swir
    total = green + swir
    return (lead > 0.7 * total) | ((lead > 0.4 * total) & (swir < 0.2))


def _bright_in_swir(
    green: np.ndarray, nir: np.ndarray, swir: np.ndarray, thermal: np.ndarray | None = None
) -> np.ndarray:
    """Snow is dark in SWIR. Rock and sand are brighter there than in the visible, or warm."""
    # Any lower, and these take the pale debris of Everest's glaciers for cloud.
    white = (green > _BRIGHT) & (nir > 0.4) & (swir > 0.3) & (nir > swir)
    cloud = white & ~_is_snow(green, swir)
    return cloud if thermal is None else cloud & ~(thermal > 290)


def _colder_than(
    surface: float, green: np.ndarray, thermal: np.ndarray, elevation: np.ndarray
) -> np.ndarray:
    cold = thermal + _LAPSE * elevation < surface - _COLDER_THAN_SURFACE
    return cold & (green > _BRIGHT) & (thermal < _MELTING - 10)


def _surface_temperature(thermal: Band, elevation: Band) -> float:
    """The temperature that snow would have in this scene, brought down to sea level."""
    read = band_reader([thermal, elevation], thermal.grid)
    samples = [read(window) for window in sample_windows(thermal.grid.shape, 48, 6)]
    kelvin, metres = np.hstack([sample.reshape(2, -1) for sample in samples])
    reduced = np.minimum(kelvin, _MELTING) + _LAPSE * metres
    reduced = reduced[np.isfinite(reduced)]
    # The upper quartile is clear even if most of the scene is cloud.
    return float(np.quantile(reduced, 0.75)) if reduced.size else -np.inf
