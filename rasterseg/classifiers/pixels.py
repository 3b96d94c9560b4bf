"""Lists of standardised pixels, (band, n) float32 with NaN for what is missing."""

from collections.abc import Iterator

import numpy as np

from rasterseg.kernels.simd import WIDE, aligned


def gather(values: np.ndarray, index: np.ndarray, fill: float = 0.0) -> np.ndarray:
    """The chosen columns of (rows, n), padded with `fill` to the whole vectors of the kernels."""
    out = aligned((len(values), -(-len(index) // WIDE) * WIDE))
    out[:, : len(index)] = values[:, index]
    out[:, len(index) :] = fill
    return out


def by_bands_present(
    pixels: np.ndarray, index: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Split the pixels in `index` by which bands they have: (band numbers, index) per group."""
    if not len(index):
        return
    present = ~np.isnan(pixels[:, index])
    if (present == present[:, :1]).all():
        yield np.flatnonzero(present[:, 0]), index
        return
    keys = np.packbits(present, axis=0)
    order = np.lexsort(keys)
    changes = np.flatnonzero((np.diff(keys[:, order]) != 0).any(0)) + 1
    for members in np.split(order, changes):
        yield np.flatnonzero(present[:, members[0]]), index[members]
