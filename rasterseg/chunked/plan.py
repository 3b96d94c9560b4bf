"""Chunks and batches. Chunks are whole cells of one global pattern, so that results ignore them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise, product
from math import isqrt

import numpy as np

from rasterseg.chunked.resources import in_this_process, memory_available, settings
from rasterseg.raster.window import CELL, Window

Chunks = tuple[tuple[int, ...], ...]
Edges = tuple[tuple[int, ...], ...]  # of the rows and of the columns of chunks, in pixels

_LARGEST_DEFAULT = 1024
# In chunks. The rim of a batch is decoded again for the next, so large ones waste less.
_USUAL_BATCH, _SMALL_BATCH = 8, 4
# Dask keeps about this many rows of a batch's source chunks alive for their halos.
_ROWS_ALIVE = 4
# A thread's tile, the reader's buffers and the result, in source chunks; and the kernels' planes.
_COPIES_PER_THREAD, _PLANE_BYTES = 3, 32


@dataclass(frozen=True)
class PlannedPass:
    """Passes over a whole raster, which `stream` will be given under titles that start so."""

    title: str
    least: int = 1
    most: int = 1


def chunk_side(bytes_per_pixel: int) -> int:
    """The side of a chunk: the user's, or the largest that fits the memory budget."""
    if asked := settings().chunk:
        return whole_cells(asked)
    (available, threads), side = memory_available(), _LARGEST_DEFAULT
    smallest = BatchPlan(threads, _SMALL_BATCH)
    while side > CELL and ChunkCost(side**2, bytes_per_pixel).bytes(smallest) > available:
        side //= 2
    return side


def whole_cells(pixels: int) -> int:
    """Round up to a multiple of the cell."""
    return -(-pixels // CELL) * CELL


def split(length: int, side: int, least: int = 1) -> tuple[int, ...]:
    """Chunk lengths along one axis. A remainder under `least` joins the chunk before it."""
    count, rest = divmod(length, side)
    if count and rest < least:
        return (side,) * (count - 1) + (side + rest,)
    return (side,) * count + (rest,)


def plan_chunks(shape: tuple[int, int], bytes_per_pixel: int) -> Chunks:
    """Row and column chunks for a raster."""
    side = chunk_side(bytes_per_pixel)
    return tuple(split(length, side) for length in shape)


def plan_reading(shape: tuple[int, int], bytes_per_pixel: int, *, striped: bool) -> Chunks:
    """Chunks for a file. Each column of chunks decodes a strip anew, so strips get wide ones."""
    side = chunk_side(bytes_per_pixel)
    if not striped or shape[1] < 2 * side or settings().chunk:
        return plan_chunks(shape, bytes_per_pixel)
    # Below two cells, a chunk's halo would cost more than decoding does.
    height = min(side, max(2 * CELL, side**2 // shape[1] // CELL * CELL))
    columns = -(-shape[1] * height // (2 * side**2))
    return split(shape[0], height), split(shape[1], whole_cells(-(-shape[1] // columns)))


def edges_of(chunks: Chunks) -> Edges:
    return tuple(tuple(accumulate(lengths, initial=0)) for lengths in chunks[-2:])


def chunks_of(edges: Edges, layers: tuple[int, ...] = ()) -> Chunks:
    """The chunks between these edges, with all layers in one block."""
    return (*((count,) for count in layers), *(tuple(np.diff(axis).tolist()) for axis in edges))


def extent(edges: Edges) -> Window:
    return Window(edges[0][0], edges[0][-1], edges[1][0], edges[1][-1])


def fit_halo(lengths: tuple[int, ...], depth: int) -> tuple[int, ...]:
    """These chunk lengths, or if need be others: whole cells, and no thinner than the halo."""
    if len(lengths) == 1 or (min(lengths) >= depth and not any(n % CELL for n in lengths[:-1])):
        return lengths
    return split(sum(lengths), whole_cells(max(lengths[0], depth)), max(depth, 1))


@dataclass(frozen=True)
class BatchPlan:
    """The work in flight: one square batch of chunks, on some threads."""

    threads: int
    side: int
    held: bool = False  # whether the results wait until the batch ends, as on a worker


@dataclass(frozen=True)
class ChunkCost:
    """The memory that one chunk of a pass takes."""

    pixels: int
    read: int  # bytes per pixel, as are the rest
    made: int = 0  # by earlier passes, for this one
    returned: int = 0
    working: int = 0  # by the tile function, beyond the usual

    def bytes(self, plan: BatchPlan, counts: tuple[int, ...] | None = None) -> int:
        """An estimate of the memory that a batch takes, in a raster of `counts` chunks."""
        short, long = sorted(min(count, plan.side) for count in counts or (plan.side,) * 2)
        sources = min(_ROWS_ALIVE, short) * long * self.read
        at_work = _COPIES_PER_THREAD * self.read + 2 * self.made + self.working + _PLANE_BYTES
        # One batch's results are being made while the last one's wait to be fetched.
        results = 2 * short * long * self.returned if plan.held else 0
        return self.pixels * (sources + plan.threads * at_work + results)


def plan_batches(cost: ChunkCost, counts: tuple[int, ...], cluster_threads: int = 0) -> BatchPlan:
    """As much work in flight as the budget allows. On a cluster, each thread takes a batch."""
    available, threads = memory_available()
    held = not in_this_process()
    while threads > 1 and cost.bytes(BatchPlan(threads, _side_for(threads)), counts) > available:
        threads -= 1
    least, most = _side_for(threads), max(_USUAL_BATCH, isqrt(8 * threads))
    plans = [BatchPlan(threads, side, held) for side in range(least, most + 1)]
    fitting = [plan for plan in plans if cost.bytes(plan, counts) <= available] or plans[:1]
    if not cluster_threads:
        return fitting[-1]
    return min(fitting, key=lambda plan: duration(plan, counts, cluster_threads))


def _side_for(threads: int) -> int:
    """The least batch with a chunk for each thread."""
    return isqrt(threads - 1) + 1


def duration(plan: BatchPlan, counts: tuple[int, ...], threads: int) -> float:
    """How long a pass takes on a cluster, in units of one chunk's time."""
    rows, columns = (-(-count // plan.side) for count in counts)
    # Half a chunk stands for what the rim and the task itself cost.
    area = (-(-counts[0] // rows) + 0.5) * (-(-counts[1] // columns) + 0.5)
    return -(-rows * columns // threads) * area


def batches(counts: tuple[int, ...], side: int) -> Iterator[Window]:
    """Windows of chunk indexes: as few as have at most that side, and nearly equal."""

    def ranges(count: int) -> Iterator[tuple[int, int]]:
        parts = -(-count // side)
        return pairwise(count * part // parts for part in range(parts + 1))

    return (Window(*rows, *columns) for rows, columns in product(*map(ranges, counts)))
