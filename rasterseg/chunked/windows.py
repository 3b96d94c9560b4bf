"""Lazy rasters that know their source, so that a sample need not decode whole chunks."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.task_spec import Task, TaskRef
from numpy.typing import DTypeLike

from rasterseg.chunked.internals import source_of, tasks_of, with_source, wrapped_objects
from rasterseg.chunked.plan import Chunks, chunk_side, plan_chunks, split, whole_cells
from rasterseg.chunked.resources import active_client, local_scheduler, settings, thread_count
from rasterseg.chunked.sources import (
    Reader,
    ReaderArray,
    ReaderSource,
    edges_of,
    in_chunks,
    map_chunks,
    mapped,
    take_layers,
)
from rasterseg.raster.window import CELL, Window

_FILE_BLOCK = 512  # the side of the blocks in which files are commonly compressed


def from_reader(reader: Reader, chunks: Chunks, dtype: DTypeLike, *, token: str) -> da.Array:
    """A lazy array with one task per chunk. `token` must identify the values that are read."""
    source = ReaderSource(token, tuple(map(sum, chunks)), np.dtype(dtype), (), reader)
    return with_source(source.part(edges_of(chunks)), source)


def reader_source(array: da.Array) -> ReaderSource | None:
    """The array's `reader` and `token`, if its windows can be read without their chunks."""
    source = source_of(array)
    return source if isinstance(source, ReaderSource) else None


def read_windows(array: da.Array, windows: Sequence[Window]) -> list[np.ndarray]:
    """Read small windows in parallel. Each is cut at the raster's edge.

    Only the windows are decoded if the array has a `reader_source`. Any other array computes the
    chunks that they touch.
    """
    windows = [window & Window.of(array.shape) for window in windows]
    # Windows in the same blocks of a file share a read.
    groups = [
        tuple(edge // _FILE_BLOCK for edge in (top, bottom - 1, left, right - 1))
        for top, bottom, left, right in windows
    ]
    spans: dict[tuple[int, ...], Window] = {}
    for group, window in zip(groups, windows, strict=True):
        tops, bottoms, lefts, rights = zip(spans.get(group, window), window, strict=True)
        spans[group] = Window(min(tops), max(bottoms), min(lefts), max(rights))
    parts = dict(zip(spans, _read_each(array, list(spans.values())), strict=True))
    pairs = zip(groups, windows, strict=True)
    return [np.ascontiguousarray(parts[group][w.within(spans[group])]) for group, w in pairs]


def _read_each(array: da.Array, windows: Sequence[Window]) -> list[np.ndarray]:
    source = reader_source(array)
    graph: dict[Any, Any] = {}
    keys = [(f"window-{tokenize(array.name)}", *window) for window in windows]
    for key, window in zip(keys, windows, strict=True):
        if source:
            graph[key] = Task(key, source.reader, window)
        else:
            part = array[window.slices].rechunk(-1, method="tasks")
            tasks, (last,) = tasks_of(part, [(0,) * part.ndim], fuse=False)
            # A copy, because a view would keep its whole chunk alive.
            graph |= tasks | {key: Task(key, np.array, TaskRef(last))}
    # For a few windows of a file, a cluster's round trips would take longer than the reading.
    if not source and (client := active_client()):
        return list(client.get(graph, keys))
    with local_scheduler(thread_count()) as get:
        return list(get(graph, keys))


def check_workers(*arrays: da.Array) -> int:
    """Refuse a cluster with a worker that cannot read these arrays' files, or has another version.

    Returns the cluster's threads, or 0 if there is no cluster.
    """
    if (client := active_client()) is None:
        return 0
    from rasterseg.chunked.cluster import checked_workers

    checks = {
        found.source.token: partial(found.source.reader, Window(0, 1, 0, 1))
        for array in arrays
        for found in wrapped_objects(array)
        if isinstance(found, ReaderArray) and found.dtype != object
    }
    return sum(checked_workers(client, checks).values())


def rechunked(array: da.Array, chunks: Chunks) -> da.Array:
    """The array in other (y, x) chunks and one block of bands, read afresh where it can be."""
    chunks = (*((length,) for length in array.shape[:-2]), *chunks)
    if array.chunks != chunks and (source := reader_source(array)):
        return with_source(source.part(edges_of(chunks)), source)
    return in_chunks(array, chunks)


def map_pixels(
    function: Callable[..., np.ndarray],
    arrays: da.Array | Sequence[da.Array],
    dtype: DTypeLike,
    layers: int | None = None,
    *,
    name: str = "pixels",
) -> da.Array:
    """Apply a function that treats each pixel alone, and returns (y, x) or (layers, y, x).

    It is given a block of each array. Unlike Dask's own operations, this keeps the source.
    """
    arrays = [arrays] if isinstance(arrays, da.Array) else arrays
    leading, chunks = () if layers is None else (layers,), arrays[0].chunks[-2:]
    sources = [source_of(array) for array in arrays]
    source = mapped(function, sources, dtype, leading) if all(sources) else None
    if isinstance(source, ReaderSource):
        return with_source(source.part(edges_of(chunks)), source)
    aligned = [rechunked(array, chunks) for array in arrays]
    result = map_chunks(function, aligned, (leading, *chunks) if leading else chunks, dtype, name)
    return with_source(result, source)


def select_bands(array: da.Array, positions: Sequence[int]) -> da.Array:
    """`array[positions]` in one block of bands."""
    if list(positions) == list(range(array.shape[0])):
        return array
    return map_pixels(partial(take_layers, list(positions)), array, array.dtype, len(positions))


def stack_bands(arrays: Sequence[da.Array]) -> da.Array:
    """The bands of several (band, y, x) arrays in one."""
    if len(arrays) == 1:
        return arrays[0]
    dtype = np.result_type(*(array.dtype for array in arrays))
    return map_pixels(_concatenate, arrays, dtype, sum(map(len, arrays)))


def _concatenate(*blocks: np.ndarray) -> np.ndarray:
    return np.concatenate(blocks)


def plan_reading(shape: tuple[int, int], bytes_per_pixel: int, *, striped: bool) -> Chunks:
    """Chunks for a file. Each column of chunks decodes a strip anew, so strips get wide ones."""
    side = chunk_side(bytes_per_pixel)
    if not striped or shape[1] < 2 * side or settings().chunk:
        return plan_chunks(shape, bytes_per_pixel)
    # Below two cells, a chunk's halo would cost more than decoding does.
    height = min(side, max(2 * CELL, side**2 // shape[1] // CELL * CELL))
    columns = -(-shape[1] * height // (2 * side**2))
    return split(shape[0], height), split(shape[1], whole_cells(-(-shape[1] // columns)))
