"""Indices of two bands, such as NDSI and NDWI."""

import numpy as np


def normalised_difference(
    first: np.ndarray, second: np.ndarray, out: np.ndarray | None = None
) -> np.ndarray:
    """(first - second) / (first + second), from -1 to 1. It is NaN where either band is."""
    # Surface reflectance dips below 0 in shadow, which would throw the ratio out of [-1, 1].
    first, second = np.maximum(first, 0), np.maximum(second, 0)
    return np.divide(first - second, np.maximum(first + second, 1e-20), out=out)
