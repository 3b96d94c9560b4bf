"""Missing values: from a file's stored numbers to floats with NaN."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

# What files often mean by nodata without declaring it. 0 and 255 need more evidence.
FILL_VALUES = (-999, -9999, -99999, -32767, -32768, 65535)
# Programs disagree on the last digits of the -3.4e38 that marks missing floats.
_HUGE = 1e30


def decode(
    stored: np.ndarray,
    out: np.ndarray,
    nodata: float | None,
    scale: float = 1,
    offset: float = 0,
    valid: tuple[float, float] | None = None,
) -> None:
    """Write stored numbers into the floats `out`, scaled, and NaN where missing."""
    with np.errstate(over="ignore", invalid="ignore"):
        # Scaled in float64, so that the result is the nearest float to the true value.
        out[:] = stored if (scale, offset) == (1, 0) else stored * np.float64(scale) + offset
    if nodata is not None:
        out[stored == nodata] = np.nan
    if stored.dtype.kind == "f":
        out[np.abs(stored) > np.float32(_HUGE)] = np.nan
    if valid is not None:
        out[(stored < valid[0]) | (stored > valid[1])] = np.nan


def decoded(packings: Sequence[tuple], dtype: DTypeLike, block: np.ndarray) -> np.ndarray:
    """(band, y, x) floats, by each band's (nodata, scale, offset)."""
    out = np.empty(block.shape, dtype)
    for stored, plane, packing in zip(block, out, packings, strict=True):
        decode(stored, plane, *packing)
    return out


def is_narrow(dtype: np.dtype) -> bool:
    """Whether a scene may keep this type."""
    return dtype.kind in "iu" and dtype.itemsize <= 4


def storable(nodata: float | None, dtype: str) -> float | None:
    """`nodata` as a band of that type holds it, or None if no finite number there can equal it."""
    if nodata is None or not np.isfinite(nodata):
        return None
    if np.dtype(dtype).kind == "f":
        fits = abs(nodata) <= float(np.finfo(dtype).max)
        return float(np.dtype(dtype).type(nodata)) if fits else None
    limits = np.iinfo(dtype)
    return int(nodata) if nodata == int(nodata) and limits.min <= nodata <= limits.max else None


def as_floats(block: np.ndarray, nodata: float | None, dtype: DTypeLike = np.float32) -> np.ndarray:
    """A copy in floats, with NaN for `nodata`."""
    return np.where(block == nodata, np.nan, block.astype(dtype))
