"""What raster and vector labels share: names, sets of classes, and the count of each value."""

from collections import defaultdict
from functools import partial

import dask.array as da
import numpy as np

from rasterseg.chunked.execute import stream
from rasterseg.chunked.halo import map_tiles
from rasterseg.errors import InputError
from rasterseg.labels.codes import BLOCK, MAX_CLASSES
from rasterseg.raster.window import Window

# Classes, sets of classes, and the values that mean no label.
MAX_VALUES = 250


def too_many_classes(source: str) -> InputError:
    return InputError(
        source,
        f"has more than {MAX_CLASSES} classes, the limit",
        "check that it holds classes and not measurements or ids",
    )


def count_values(values: da.Array, source: str) -> dict[float, np.ndarray]:
    """Pixels of each value but NaN in each block, from one pass over a (y, x) raster."""
    shape = tuple(-(-length // BLOCK) for length in values.shape)
    counts: dict[float, np.ndarray] = {}

    def add(_: object, part: tuple[Window, dict[float, np.ndarray]]) -> None:
        blocks, found = part
        if len(counts.keys() | found.keys()) > MAX_VALUES:
            raise too_many_classes(source)
        for value, pixels in found.items():
            if value not in counts:
                counts[value] = np.zeros(shape, np.int32)
            counts[value][blocks.slices] += pixels

    stream(map_tiles(partial(_count_cells, source), [values], name="count"), add, title="Labels")
    return dict(sorted(counts.items()))


def _count_cells(source: str, core: Window, _: Window, block: np.ndarray) -> tuple:
    """The blocks that a chunk touches, and its pixels of each value in them."""
    top, left = core.top // BLOCK, core.left // BLOCK
    blocks = Window(top, -(-core.bottom // BLOCK), left, -(-core.right // BLOCK))
    counts: dict[float, np.ndarray] = defaultdict(partial(np.zeros, blocks.shape, np.int32))
    for cell in core.cells(BLOCK):
        flat = block[cell.within(core)].ravel()
        # Labels come in runs, and counting runs is many times faster than counting pixels.
        bits = flat.view(f"u{flat.itemsize}")
        changes = np.flatnonzero(bits[1:] != bits[:-1])
        if len(changes):
            ends = np.concatenate(([-1], changes, [flat.size - 1]))
            found, which = np.unique(flat[ends[1:]], return_inverse=True)
            pixels = np.bincount(which, ends[1:] - ends[:-1]).astype(int)
        else:
            found, pixels = flat[:1], np.array([flat.size])
        if len(found) > MAX_VALUES:
            raise too_many_classes(source)
        known = found == found
        for value, count in zip(found[known].tolist(), pixels[known], strict=True):
            counts[value][cell.top // BLOCK - top, cell.left // BLOCK - left] += count
    return blocks, dict(counts)
