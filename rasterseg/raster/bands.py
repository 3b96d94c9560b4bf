"""The bands that correspond across sensors, and indices of two of them such as NDSI."""

import numpy as np

COMMON_NAMES = ("blue", "green", "red", "nir", "swir1", "swir2", "thermal")


def normalised_difference(
    first: np.ndarray, second: np.ndarray, out: np.ndarray | None = None
) -> np.ndarray:
    """(first - second) / (first + second), from -1 to 1. It is NaN where either band is."""
    # Surface reflectance dips below 0 in shadow, which would throw the ratio out of [-1, 1].
    first, second = np.maximum(first, 0), np.maximum(second, 0)
    return np.divide(first - second, np.maximum(first + second, 1e-20), out=out)
