"""Lists of standardised pixels, (band, n) float32 with NaN for what is missing."""

from collections.abc import Iterator

import numpy as np

from rasterseg.kernels.simd import WIDE, aligned

# In standard deviations. It keeps undeclared fill from overflowing a sum of squares.
VALUE_LIMIT = 1000.0


class Examples:
    """Weighted pixels of one segment, padded for the kernels."""

    def __init__(self, pixels: np.ndarray, weights: np.ndarray | None = None) -> None:
        self.count = pixels.shape[1]
        everything = np.arange(self.count)
        weights = np.ones(self.count) if weights is None else weights
        self.pixels = gather(pixels, everything)
        self.weights = gather(weights[None], everything)
        self.partial = np.flatnonzero(np.isnan(pixels).any(0))  # the pixels that lack a band
        self.index = everything if len(self.partial) else None

    @property
    def filled(self) -> np.ndarray:
        """The pixels, with their own mean for what is missing or, failing that, the scene's."""
        pixels = self.pixels[:, : self.count].astype(float)
        means = np.nansum(pixels, 1) / (self.count * self.present).clip(1)
        return np.where(np.isnan(pixels), means[:, None], pixels)

    @property
    def present(self) -> np.ndarray:
        """Per band, the share of the pixels that have it."""
        return 1 - np.isnan(self.pixels[:, : self.count]).mean(1)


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
    for group in np.split(order, changes):
        yield np.flatnonzero(present[:, group[0]]), index[group]
