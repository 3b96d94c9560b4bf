"""Rules of thumb that tell ice, water and steep land by their bands."""

import logging

import numpy as np
import xarray as xr

from rasterseg.chunked.windows import read_windows
from rasterseg.raster.bands import normalised_difference
from rasterseg.raster.nodata import as_floats
from rasterseg.raster.window import Window
from rasterseg.scenes.arrays import nodata_of

log = logging.getLogger(__name__)

_SNOW_NDSI = 0.4
# In degrees. Debris slides off steeper ice. A coarse DEM tilts a lake towards its shores.
_STEEP = 25
_LEVEL = 10
# In kelvin. Thermal pixels are wide, so both leave room for what lies beside the ice or water.
_TOO_WARM_FOR_ICE = 283
_TOO_COLD_FOR_WATER = 266
_KELVIN = (220, 330)
_WATER_NDWI = 0.25
_BLUER_THAN_SHADOW = 0.08
_BLUER_THAN_ROCK = 0.12
_DARK_NIR = 0.3  # of the brightness that makes ice


class SpectralRules:
    """Tell ice, water and bare land apart, by thresholds from some windows, in any units."""

    bright = water_ndwi = shaded_ice_ndwi = np.inf

    def __init__(self, scene: xr.DataArray, windows: list[Window]) -> None:
        position = {name.casefold(): i for i, name in enumerate(scene.band.values.tolist())}
        self.visible = position.get("green", 0)
        self.slope = position["slope"]
        self.kelvin = position.get("thermal")
        self.nodata = nodata_of(scene)
        self.nir = position.get("nir") if "green" in position else None
        self.swir = position.get("swir1") if "green" in position else None
        if self.nir is None:
            log.warning(
                "without bands named green and nir no lakes are mapped, and ice in shadow may be "
                "missed; name the bands with `band_names`"
            )
        blocks = (as_floats(block, self.nodata) for block in read_windows(scene.data, windows))
        sample = np.hstack([b[:, ::2, ::2].reshape(len(b), -1) for b in blocks])
        sample = sample[:, np.isfinite(sample[self.visible])]
        if not sample.size:
            return
        self.bright = _between_modes(sample[self.visible])
        usual = np.nan if self.kelvin is None else _quantile(sample[self.kelvin], 0.5)
        if not _KELVIN[0] < usual < _KELVIN[1]:
            self.kelvin = None
        if self.nir is not None:
            ndwi = self._index(sample, self.nir)
            steep = self.steep(sample)
            # No lake lies on a steep face, so the bluest of those show what shadow looks like here.
            shadow = _quantile(ndwi[steep], 0.98) + _BLUER_THAN_SHADOW
            self.water_ndwi = float(np.fmax(shadow, _WATER_NDWI))
            rock = _quantile(ndwi[~steep & (sample[self.visible] <= self.bright)], 0.5)
            self.shaded_ice_ndwi = rock + _BLUER_THAN_ROCK

    def steep(self, bands: np.ndarray) -> np.ndarray:
        return bands[self.slope] > _STEEP

    def icy(self, bands: np.ndarray) -> np.ndarray:
        """Snow and clean ice."""
        found = bands[self.visible] > self.bright
        if self.nir is not None:  # Lit by the sky alone, ice is dark but blue.
            found |= self.steep(bands) & (self._index(bands, self.nir) > self.shaded_ice_ndwi)
        if self.swir is not None:
            ndsi = self._index(bands, self.swir)
            found = np.where(np.isnan(ndsi), found, ndsi > _SNOW_NDSI)
        return found if self.kelvin is None else found & ~(bands[self.kelvin] > _TOO_WARM_FOR_ICE)

    def water(self, bands: np.ndarray) -> np.ndarray:
        if self.nir is None:
            return np.zeros(bands.shape[1:], bool)
        found = (self._index(bands, self.nir) > self.water_ndwi) & (bands[self.slope] < _LEVEL)
        found &= bands[self.nir] < _DARK_NIR * self.bright
        return found if self.kelvin is None else found & ~(bands[self.kelvin] < _TOO_COLD_FOR_WATER)

    def _index(self, bands: np.ndarray, other: int) -> np.ndarray:
        return normalised_difference(bands[self.visible], bands[other])


def _quantile(values: np.ndarray, share: float) -> float:
    known = values[np.isfinite(values)]
    return float(np.quantile(known, share)) if len(known) else np.nan


def _between_modes(values: np.ndarray) -> float:
    """Otsu's threshold."""
    counts, edges = np.histogram(values.astype(float), 256)
    shares = counts / counts.sum()
    below = shares.cumsum()[:-1]
    moment = (shares * edges[:-1]).cumsum()
    between = (moment[-1] * below - moment[:-1]) ** 2 / np.maximum(below * (1 - below), 1e-12)
    # In a gap between the modes every threshold scores alike: take its middle.
    return float(edges[1:-1][between >= 0.9999 * between.max()].mean())
