"""From a raster's own values to the standardised, shading-free float32 that the model sees."""

import numpy as np

from rasterseg.kernels.compile import kernel


@kernel
def standardise(
    block: np.ndarray,
    top: int,
    left: int,
    shape: tuple[int, int],
    centres: np.ndarray,
    gains: np.ndarray,
    nodata: float,
    farthest: np.float32,
    out: np.ndarray,
) -> int:
    """Fill `out` from a window of `block`, with NaN for missing values and padding.

    Values are cut off at `farthest`. Returns the number of values missing inside the window.
    """
    height, width = shape
    absent, missing = np.float32(nodata), 0
    for band in range(len(out)):
        centre, gain = centres[band], gains[band]
        for y in range(out.shape[1]):
            target = out[band, y]
            if y < height:
                source = block[band, top + y, left:]
                for x in range(width):
                    value = np.float32(source[x])
                    lacking = (value == absent) | (not abs(value) < np.float32(np.inf))
                    missing += lacking
                    z = min(max((value - centre) * gain, -farthest), farthest)
                    target[x] = np.float32(np.nan) if lacking else z
            for x in range(width if y < height else 0, len(target)):
                target[x] = np.nan
    return missing


@kernel
def add_between_rows(
    rows: np.ndarray, first: np.ndarray, fraction: np.ndarray, gain: np.float32, out: np.ndarray
) -> None:
    """Add to each row y of `out` the blend of `rows[first[y]]` and the next one, times `gain`."""
    for y in range(len(out)):
        low, high, target = rows[first[y]], rows[first[y] + 1], out[y]
        share = fraction[y]
        for x in range(len(target)):
            target[x] += gain * (low[x] + share * (high[x] - low[x]))
