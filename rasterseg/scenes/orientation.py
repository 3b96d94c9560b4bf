"""Work north-up, whichever way a raster is stored.

Samples, folds, the shading's lattice and the order of messages all follow the array. So that a
south-up or mirrored copy gets the labels of its twin, it is flipped on the way in and out.
"""

from dataclasses import dataclass, replace

import dask.array as da
import numpy as np
from dask.base import tokenize

from rasterseg.chunked.windows import Reader, from_reader, narrowed, reader_layer
from rasterseg.raster.window import Window


def flipped(array: da.Array, axes: tuple[int, ...]) -> da.Array:
    """The array reversed along `axes`, as in `Grid.flips`. Its chunks' lengths stay in order."""
    if not axes:
        return array
    if (layer := reader_layer(array)) is not None:
        reader = _Flipped(layer.reader, array.shape, axes)
        return from_reader(reader, array.chunks, array.dtype, token=tokenize(layer.token, axes))
    return da.flip(array, axes).rechunk(array.chunks)


@dataclass(frozen=True)
class _Flipped:
    reader: Reader
    shape: tuple[int, ...]
    axes: tuple[int, ...]

    def __call__(self, window: Window) -> np.ndarray:
        block = self.reader(window.flipped(self.shape, self.axes))
        return np.ascontiguousarray(np.flip(block, self.axes))

    def narrowed(self, window: Window) -> _Flipped:
        return replace(self, reader=narrowed(self.reader, window.flipped(self.shape, self.axes)))
