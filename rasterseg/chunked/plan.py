"""Chunk sizes. Chunks are whole cells of one global pattern, so that results ignore them."""

import dask
import dask.array as da

from rasterseg.chunked.resources import memory_budget, thread_count
from rasterseg.window import CELL

BATCH_SIDE = 8
_LARGEST_DEFAULT = 1024
# Dask keeps about 3.5 rows of a batch's source chunks alive for their halos.
_CHUNKS_ALIVE = 4 * BATCH_SIDE


def chunk_side(bytes_per_pixel: int) -> int:
    """The side of a chunk: the user's, or the largest that fits the memory budget."""
    if asked := dask.config.get("rasterseg.chunk", None):
        return whole_cells(asked)
    alive = _CHUNKS_ALIVE + 4 * thread_count()
    side = _LARGEST_DEFAULT
    while side > CELL and side**2 * bytes_per_pixel * alive > memory_budget():
        side //= 2
    return side


def whole_cells(pixels: int) -> int:
    """Round up to a multiple of the cell."""
    return -(-pixels // CELL) * CELL


def split(length: int, side: int, least: int = CELL) -> tuple[int, ...]:
    """Chunk lengths along one axis. A remainder under `least` joins the chunk before it."""
    count, rest = divmod(length, side)
    if count and rest < least:
        return (side,) * (count - 1) + (side + rest,)
    return (side,) * count + (rest,)


def plan_chunks(shape: tuple[int, int], bytes_per_pixel: int) -> tuple[tuple[int, ...], ...]:
    """Row and column chunks for a raster."""
    side = chunk_side(bytes_per_pixel)
    return tuple(split(length, side) for length in shape)


def fit_halo(array: da.Array, depth: int) -> da.Array:
    """Rechunk a (band, y, x) array, if need be, to whole cells no thinner than the halo."""

    def along(lengths: tuple[int, ...]) -> tuple[int, ...]:
        if len(lengths) == 1 or (min(lengths) >= depth and not any(n % CELL for n in lengths[:-1])):
            return lengths
        return split(sum(lengths), whole_cells(max(lengths[0], depth)), max(depth, CELL))

    return array.rechunk((-1, along(array.chunks[1]), along(array.chunks[2])))
