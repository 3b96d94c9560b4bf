"""Whether a declared scale and offset are still to be applied.

Arithmetic in xarray keeps an array's attributes, and rioxarray saves them as a file's tags. So
floats that declare a scale may be counts or values, and only the numbers tell.
"""

import numpy as np

from rasterseg.raster.nodata import FILL_VALUES

# With a scale this fine, counts lie far above any value that they can stand for.
_FINE = 0.02
_FEW = 16


def is_applied(numbers: np.ndarray, scale: float, offset: float) -> bool | None:
    """Whether some numbers of a raster, without its fill, are values. None if they do not tell."""
    numbers = numbers.astype(np.float64)
    largest = np.abs(numbers).max(initial=0)
    if not largest:
        return False
    if abs(scale) <= _FINE and largest < _FEW:  # reflectance, an index, a mask or classes
        return True
    stored, applied = _are_counts(numbers), _are_counts((numbers - offset) / scale)
    return applied if stored != applied else None


def _are_counts(numbers: np.ndarray) -> bool:
    """Whole numbers, as far as float32 keeps them, that are not all multiples of a wider step."""
    whole = np.rint(numbers)
    if np.abs(numbers - whole).max() > 0.05 or np.abs(whole).max() > 2**32:
        return False
    return bool(np.gcd.reduce((whole - whole[0]).astype(np.int64)) == 1)


def measured(sample: np.ndarray, nodata: float | None) -> np.ndarray:
    """The numbers of a sample that cannot be fill, flat."""
    return sample[np.isfinite(sample) & ~np.isin(sample, (0, *FILL_VALUES)) & (sample != nodata)]


def without_fill(nodata: float, scale: float, offset: float, values: np.ndarray) -> np.ndarray:
    """Values with NaN where the fill was scaled along with them."""
    return np.where(np.abs(values - (nodata * scale + offset)) < abs(scale) / 4, np.nan, values)
