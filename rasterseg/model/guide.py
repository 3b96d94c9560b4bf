"""Ties between neighbours that weaken across the edges of a guide image."""

from collections.abc import Sequence

import numpy as np

from rasterseg.model.tile import padded
from rasterseg.raster.nodata import as_floats


def typical_steps(samples: Sequence[np.ndarray]) -> np.ndarray:
    """Per band, the usual difference between neighbours, which is mostly noise."""
    steps = [
        abs(np.diff(part, axis=axis)).reshape(len(part), -1) for part in samples for axis in (1, 2)
    ]
    typical = []
    for band in np.concatenate(steps, axis=1):
        band = band[np.isfinite(band)]
        # In a noiseless image the median is 0, and any step at all is an edge.
        typical.append((np.median(band) or 0.1 * band.mean() or 1) if len(band) else 1)
    return np.array(typical, np.float32)


def affinity(typical: np.ndarray, nodata: float, guide: np.ndarray) -> np.ndarray:
    """Padded (2, y, x) ties to the right and below: 1 in flat parts, 1/2 at 3 typical steps."""
    squares = np.zeros((2, *guide.shape[1:]), np.float32)
    for band, step in zip(as_floats(guide, nodata), typical, strict=True):
        squares[0, :, :-1] += np.nan_to_num(np.diff(band, axis=1) / step).clip(-1e4, 1e4) ** 2
        squares[1, :-1] += np.nan_to_num(np.diff(band, axis=0) / step).clip(-1e4, 1e4) ** 2
    return padded(1 / (1 + (squares / np.float32(9 * len(guide))) ** 2))
