"""Dask arrays that remember how to read any window, so that a sample need not decode chunks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise, product
from typing import Any

import dask.array as da
import dask.threaded
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Task, TaskRef
from numpy.typing import DTypeLike

from rasterseg.chunked.plan import Chunks, chunk_side, plan_chunks, split, whole_cells
from rasterseg.chunked.resources import active_client, setting, thread_count
from rasterseg.raster.window import CELL, Window

# Returns (y, x) or (band, y, x). It may have a method `narrowed(window)`, giving a reader that
# is good for that window alone and cheaper to send to a worker.
Reader = Callable[[Window], np.ndarray]


class _ReaderLayer(MaterializedLayer):
    reader: Reader
    token: str


def from_reader(
    reader: Reader, chunks: Chunks, dtype: DTypeLike, *, token: str, at: tuple[int, int] = (0, 0)
) -> da.Array:
    """A lazy array with one task per chunk. `token` must identify the values that are read.

    With `at` it is only the part that starts at that pixel.
    """
    name = f"read-{tokenize(token, chunks, at)}"
    leading = (0,) * (len(chunks) - 2)
    rows, columns = (
        enumerate(pairwise(accumulate(axis, initial=start)))
        for axis, start in zip(chunks[-2:], at, strict=True)
    )
    tasks = {}
    for (row, along_y), (column, along_x) in product(rows, columns):
        key, window = (name, *leading, row, column), Window(*along_y, *along_x)
        tasks[key] = Task(key, narrowed(reader, window), window)
    layer = _ReaderLayer(tasks)
    layer.reader, layer.token = reader, token
    graph = HighLevelGraph({name: MaterializedLayer(tasks) if any(at) else layer}, {name: set()})
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))


def read_windows(array: da.Array, windows: Sequence[Window]) -> list[np.ndarray]:
    """Read small windows in parallel. Each is cut at the raster's edge.

    Only the windows are decoded if the array comes from `from_reader`, directly or through the
    functions of this module. Any other array computes the chunks that they touch.
    """
    windows = [window & Window.of(array.shape) for window in windows]
    # Files are commonly compressed in blocks of 512: windows in one of them share a read.
    blocks = [tuple((edge - i % 2) // 512 for i, edge in enumerate(w)) for w in windows]
    spans: dict[tuple[int, ...], Window] = {}
    for block, window in zip(blocks, windows, strict=True):
        tops, bottoms, lefts, rights = zip(spans.get(block, window), window, strict=True)
        spans[block] = Window(min(tops), max(bottoms), min(lefts), max(rights))
    parts = dict(zip(spans, _read_each(array, list(spans.values())), strict=True))
    pairs = zip(blocks, windows, strict=True)
    return [np.ascontiguousarray(parts[block][w.within(spans[block])]) for block, w in pairs]


def _read_each(array: da.Array, windows: Sequence[Window]) -> list[np.ndarray]:
    layer = reader_layer(array)
    graph: dict[Any, Any] = {}
    keys = [(f"window-{tokenize(array.name)}", *window) for window in windows]
    for key, window in zip(keys, windows, strict=True):
        if layer is not None:
            graph[key] = Task(key, narrowed(layer.reader, window), window)
        else:
            part = array[window.slices].rechunk(-1)
            last = (part.name, *(0,) * part.ndim)
            graph |= part.dask.cull({last})
            # A copy, because a view would keep its whole chunk alive.
            graph[key] = Task(key, np.array, TaskRef(last))
    # For a few windows of a file, a cluster's round trips would take longer than the reading.
    if layer is None and (client := active_client()):
        return list(client.get(graph, keys))
    # Not `dask.compute`, which spends 0.4 s on importing distributed.
    return list(dask.threaded.get(graph, keys, num_workers=thread_count()))


def check_workers(*arrays: da.Array) -> int:
    """Refuse a cluster with a worker that cannot read these arrays' files, or has another version.

    Returns the cluster's threads, or 0 if there is no cluster.
    """
    if (client := active_client()) is None:
        return 0
    from rasterseg.chunked.cluster import checked_workers

    pixel = Window(0, 1, 0, 1)
    checks = {
        layer.token: partial(narrowed(layer.reader, pixel), pixel)
        for array in arrays
        for layer in array.dask.layers.values()
        if isinstance(layer, _ReaderLayer)
    }
    return sum(checked_workers(client, checks).values())


def rechunked(array: da.Array, chunks: Chunks) -> da.Array:
    """The array in other (y, x) chunks and one block of bands, read afresh where it can be."""
    chunks = (*((length,) for length in array.shape[:-2]), *chunks)
    if array.chunks == chunks:
        return array
    if (layer := reader_layer(array)) is not None:
        return from_reader(layer.reader, chunks, array.dtype, token=layer.token)
    return array.rechunk(chunks)


def map_pixels(
    function: Callable[[np.ndarray], np.ndarray],
    array: da.Array,
    dtype: DTypeLike,
    layers: int | None = None,
    *,
    name: str = "pixels",
) -> da.Array:
    """Apply a function that treats each pixel alone, and returns (y, x) or (layers, y, x)."""
    chunks = (*(() if layers is None else ((layers,),)), *array.chunks[-2:])
    if (layer := reader_layer(array)) is not None:
        token = tokenize(layer.token, function)
        return from_reader(_Mapped(function, layer.reader), chunks, dtype, token=token)
    return rechunked(array, array.chunks[-2:]).map_blocks(
        function,
        name=f"{name}-{tokenize(array.name, function)}",
        chunks=chunks,
        drop_axis=[0] if array.ndim > len(chunks) else None,
        new_axis=[0] if array.ndim < len(chunks) else None,
        meta=np.empty((0,) * len(chunks), dtype),
    )


def select_bands(array: da.Array, positions: Sequence[int]) -> da.Array:
    """`array[positions]` in one block of bands, still able to read windows."""
    if list(positions) == list(range(array.shape[0])):
        return array
    return map_pixels(_Select(tuple(positions)), array, array.dtype, len(positions))


def reads_margins(reader: Reader) -> bool:
    """Whether a reader decodes a margin round every window anyway."""
    return hasattr(reader, "reads_margins")


def reads_windows(array: da.Array) -> bool:
    """Whether windows of the array can be read without their chunks."""
    return reader_layer(array) is not None


def plan_reading(shape: tuple[int, int], bytes_per_pixel: int, *, striped: bool) -> Chunks:
    """Chunks for a file. Each column of chunks decodes a strip anew, so strips get wide ones."""
    side = chunk_side(bytes_per_pixel)
    if not striped or shape[1] < 2 * side or setting("chunk"):
        return plan_chunks(shape, bytes_per_pixel)
    # Below two cells, a chunk's halo would cost more than decoding does.
    height = min(side, max(2 * CELL, side**2 // shape[1] // CELL * CELL))
    columns = -(-shape[1] * height // (2 * side**2))
    return split(shape[0], height), split(shape[1], whole_cells(-(-shape[1] // columns)))


def reader_layer(array: da.Array) -> _ReaderLayer | None:
    """What holds the array's `reader` and `token`, if it has them."""
    layer = array.dask.layers.get(array.name)
    return layer if isinstance(layer, _ReaderLayer) else None


def narrowed(reader: Reader, window: Window) -> Reader:
    """A reader for this window alone."""
    return reader.narrowed(window) if hasattr(reader, "narrowed") else reader


@dataclass(frozen=True)
class _Mapped:
    function: Callable[[np.ndarray], np.ndarray]
    reader: Reader

    def __call__(self, window: Window) -> np.ndarray:
        return self.function(self.reader(window))

    def narrowed(self, window: Window) -> _Mapped:
        return _Mapped(self.function, narrowed(self.reader, window))


@dataclass(frozen=True)
class _Select:
    positions: tuple[int, ...]

    def __call__(self, block: np.ndarray) -> np.ndarray:
        return block[list(self.positions)]
