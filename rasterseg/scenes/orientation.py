"""Work north-up, whichever way a raster is stored.

Samples, folds, the shading's lattice and the order of messages all follow the array. So that a
south-up or mirrored copy gets the labels of its twin, it is flipped on the way in and out.
"""

import dask.array as da

from rasterseg.chunked.sources import reversing
from rasterseg.chunked.windows import rechunked


def flipped(array: da.Array, axes: tuple[int, ...]) -> da.Array:
    """The array reversed along `axes`, as in `Grid.flips`. Its chunks' lengths stay in order."""
    return rechunked(array[reversing(axes)], array.chunks[-2:]) if axes else array
