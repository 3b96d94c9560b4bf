"""From a product's counts to physical values."""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from rasterseg.io.band import Band
from rasterseg.io.sources import redacted

log = logging.getLogger(__name__)


class Unit(StrEnum):
    """How far a band could be calibrated."""

    counts = "counts"
    radiance = "radiance"
    reflectance = "reflectance"
    kelvin = "kelvin"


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
    unit: str = Unit.counts,
    scale: float = 1.0,
    offset: float = 0.0,
    convert: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Band:
    """A band of counts, where 0 is fill. The highest count, saturation, is a value like any."""
    if np.dtype(band.dtype).kind == "f":
        log.warning(
            "%s: holds floats and not the product's counts, so its values are left as they are",
            redacted(band.path),
        )
        return replace(band, name=name, unit=Unit.counts, nodata=band.nodata or 0)
    fill = {"nodata": 0} if band.nodata in (None, 0) else {"valid": (1, np.inf)}
    return replace(band, name=name, unit=unit, scale=scale, offset=offset, convert=convert, **fill)  # type: ignore[arg-type]


def cloud_flags(band: Band, convert: Callable[[np.ndarray], np.ndarray]) -> Band:
    """A quality band, as 1 for cloud and 0 for the rest."""
    return replace(band, scale=1.0, offset=0.0, convert=convert, resampling="nearest")


def number_after(key: str, text: str) -> float | None:
    """The number that follows the pattern `key` in metadata, as in KEY = 1 or <KEY>1."""
    found = re.search(rf"{key}\W+?(-?\d+\.?\d*(?:e[-+]?\d+)?)", text, re.IGNORECASE)
    return float(found[1]) if found else None
