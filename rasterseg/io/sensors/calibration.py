"""From a product's counts to reflectance or kelvin, unless that was done before."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial

import numpy as np

from rasterseg.errors import redacted
from rasterseg.io.band import Band
from rasterseg.io.packing import sample_of
from rasterseg.raster.packing import without_fill

log = logging.getLogger(__name__)


class Unit(StrEnum):
    """How far a band could be calibrated."""

    counts = "counts"
    radiance = "radiance"
    reflectance = "reflectance"
    kelvin = "kelvin"


# Where the median of any scene lies.
_USUAL = {Unit.reflectance: (-0.1, 2.0), Unit.kelvin: (149.0, 400.0)}
_LOWEST_COUNT = -9000  # Signed files mark fill with -9999 or -32768, and not all say so.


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
    unit: Unit = Unit.counts,
    scale: float = 1.0,
    offset: float = 0.0,
    convert: Callable[[np.ndarray], np.ndarray] | None = None,
    *,
    zero_is_fill: bool = True,
) -> Band:
    """A band in `unit`, given how its maker's counts convert. The highest count is a value.

    A file that is not as its maker ships it may hold values, or have a scale of its own.
    """
    kind = np.dtype(band.dtype).kind
    own = replace(band, name=name, unit=unit)
    # Reflectance goes through zero, in a signed file that has its own mark for fill.
    signed = kind != "u" and (band.nan_declared or (band.nodata or 0) < 0)
    counts = replace(own, scale=scale, offset=offset, convert=convert)
    if zero_is_fill:
        counts = counts if signed and not offset else _without_zeros(counts)
        own = own if signed else _without_zeros(own)
    tags = band.scale, band.offset
    as_shipped = tags == (1, 0) or np.allclose(tags, (scale, offset), rtol=1e-4, atol=0)
    if (kind == "u" and as_shipped) or (kind != "f" and unit not in _USUAL):
        return counts
    numbers = sample_of(band)
    if not len(numbers):
        return counts
    middle = np.median(numbers, keepdims=True)
    if (kind == "f" or tags != (1, 0)) and _is_usual(middle * own.scale + own.offset, unit):
        if kind == "f" and tags == (1, 0) and offset and own.convert is None:
            return replace(own, convert=partial(without_fill, 0, scale, offset))
        return own
    # Fractions are resampled counts only where they cannot be radiance.
    whole = (numbers == np.rint(numbers)).all() or scale <= 1e-4 or middle > 1000
    value = middle * scale + offset
    if whole and (unit not in _USUAL or _is_usual(convert(value) if convert else value, unit)):
        return counts
    message = "%s: holds neither its product's counts nor %s, so it is not calibrated"
    log.warning(message, redacted(band.path), unit if unit in _USUAL else "known units")
    return replace(own, unit=None)


def _without_zeros(band: Band) -> Band:
    kind = np.dtype(band.dtype).kind
    if band.nodata in (None, 0):
        return replace(band, nodata=0, valid=None if kind == "u" else (_LOWEST_COUNT, np.inf))
    return band if kind == "f" and band.scale == 1 else replace(band, valid=(1, np.inf))


def _is_usual(value: np.ndarray, unit: Unit) -> bool:
    low, high = _USUAL.get(unit, (0, 0))
    return bool(low < value < high)
