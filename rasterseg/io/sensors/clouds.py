"""Cloud screens that keep snow. A pixel under cloud is unobserved."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from rasterseg.io.band import Band
from rasterseg.io.read.reader import BandReader, band_reader
from rasterseg.io.sensors.product import Product, Unit
from rasterseg.raster.grid import Grid, sample_windows
from rasterseg.raster.window import Window

log = logging.getLogger(__name__)

# Low enough for ASTER's green at high gain, which saturates from 0.29 up.
_BRIGHT = 0.25
_MELTING = 273.15
_LAPSE = 0.0065  # K/m
_COLDER_THAN_SURFACE = 20.0  # K


@dataclass(frozen=True)
class Screen:
    """`is_cloud(*values of inputs)` tells where the bands are missing, but those of `spared`."""

    inputs: tuple[Band, ...]
    is_cloud: Callable[..., np.ndarray]
    spared: tuple[str, ...] = ()  # paths


@dataclass(frozen=True)
class ScreenedReader:
    """Reads the bands that the screens need with the first `count`, and returns only those."""

    reader: BandReader
    count: int
    tests: tuple[tuple[Callable[..., np.ndarray], list[int], list[int]], ...]  # inputs, hidden
    dtype: np.dtype = np.dtype(np.float32)
    nodata: None = None

    def __call__(self, window: Window) -> np.ndarray:
        values = self.reader(window).astype(self.dtype, copy=False)
        clouds = [test(*(values[i] for i in inputs)) for test, inputs, _ in self.tests]
        for cloud, (_, _, hidden) in zip(clouds, self.tests, strict=True):
            for i in hidden if cloud.any() else ():
                values[i][cloud] = np.nan
        return values[: self.count]


def screened_reader(
    bands: Sequence[Band], grid: Grid, masks: Sequence[Band], screens: Sequence[Screen]
) -> ScreenedReader:
    """Like `band_reader`, with cloud missing too."""
    every, tests = list(bands), []
    for screen in screens:
        sources = [(band.path, band.variable, band.index, band.slope) for band in every]
        inputs = []
        for band in screen.inputs:
            source = band.path, band.variable, band.index, band.slope
            inputs.append(sources.index(source) if source in sources else len(every))
            if source not in sources:
                every.append(band)
        hidden = [i for i, b in enumerate(bands) if not b.derived and b.path not in screen.spared]
        tests.append((screen.is_cloud, inputs, hidden))
    return ScreenedReader(band_reader(every, grid, masks), len(bands), tuple(tests))


def screen_for(product: Product, elevation: Band | None, masked: bool) -> Screen | None:
    """The best screen that the bands allow. Warns of a weak one, unless the user has a mask."""
    known = {
        band.name: band for band in product.bands if band.unit in (Unit.reflectance, Unit.kelvin)
    }

    def having(*names: str) -> tuple[Band, ...]:
        return tuple(known[name] for name in names) if known.keys() >= set(names) else ()

    if product.flags is not None:
        return Screen((product.flags, *having("green", "swir1")), _flagged)
    if spectrum := having("green", "nir", "swir1"):
        return Screen((*spectrum, *having("thermal")), _bright_in_swir)
    screen = None
    if elevation is not None and (pair := having("green", "thermal")):
        surface = _surface_temperature(pair[1], elevation)
        screen = Screen((*pair, elevation), partial(_colder_than, surface))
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
    lead, total = green - swir, green + swir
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
