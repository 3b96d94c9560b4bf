"""Lazy rasters that know their source, so that any window has a small graph of its own."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.task_spec import Task, TaskRef
from numpy.typing import DTypeLike

from rasterseg.chunked.internals import source_of, tasks_of, with_source, wrapped_objects
from rasterseg.chunked.plan import Chunks, Edges, chunks_of, edges_of, extent
from rasterseg.chunked.resources import active_client, local_scheduler, thread_count
from rasterseg.raster.window import Window

Reader = Callable[[Window], np.ndarray]  # returns (y, x) or (band, y, x)
# Gives the source to read in place of another, such as one with a cache.
Substitute = Callable[["ReaderSource"], "ReaderSource"]
_FILE_BLOCK = 512  # the side of the blocks in which files are commonly compressed


@dataclass(frozen=True, eq=False)
class RasterSource(ABC):
    """A (y, x) or (layer, y, x) raster without a graph."""

    token: str  # identifies the values
    shape: tuple[int, ...]
    dtype: np.dtype
    inputs: Sequence[RasterSource]  # what it is made from

    @abstractmethod
    def part(self, edges: Edges, substitute: Substitute | None = None) -> da.Array:
        """The raster between the outer edges, in chunks cut at the others."""

    def walk(self) -> Iterator[RasterSource]:
        """This source and all that it is made from."""
        yield self
        for source in self.inputs:
            yield from source.walk()

    def cast(self, dtype: np.dtype) -> RasterSource:
        return _mapped(partial(np.asarray, dtype=dtype), [self], dtype, self.shape[:-2])

    def indexed(self, index: tuple, shape: tuple[int, ...]) -> RasterSource | None:
        """`raster[index]`, if it takes a window of any layers. The index covers every axis."""
        layers, spatial = index[:-2], index[-2:]
        if not all(isinstance(axis, slice) and axis.step in (None, 1, -1) for axis in spatial):
            return None
        rows, columns = (range(n)[axis] for n, axis in zip(self.shape[-2:], spatial, strict=True))
        (top, bottom), (left, right) = (sorted([axis[0], axis[-1]]) for axis in (rows, columns))
        flips = tuple(axis for axis in (-2, -1) if spatial[axis].step == -1)
        source = self._viewed(_View(Window(top, bottom + 1, left, right + 1), flips))
        if all(isinstance(axis, slice) and axis == slice(None) for axis in layers):
            return source
        return _mapped(partial(_take_layers, layers), [source], self.dtype, shape[:-2])

    def _viewed(self, view: _View) -> RasterSource:
        if view == _View(Window.of(self.shape), ()):
            return self
        header = tokenize(self.token, view), (*self.shape[:-2], *view.window.shape), self.dtype
        if isinstance(self, ReaderSource):
            return ReaderSource(*header, (), partial(view.read, self.reader))
        return _ViewSource(*header, [self], view)


@dataclass(frozen=True, eq=False, repr=False)
class ReaderSource(RasterSource):
    """A raster of which any window can be read alone."""

    reader: Reader

    def part(self, edges: Edges, substitute: Substitute | None = None) -> da.Array:
        source, window = substitute(self) if substitute else self, extent(edges)
        chunks = chunks_of(edges, self.shape[:-2])
        # Flat chunks are planned for files in strips, which each column would decode anew.
        if substitute and max(chunks[-1]) >= 4 * max(chunks[-2]):
            return in_chunks(source.part((edges[0], window[2:])), chunks)
        return da.from_array(
            _ReaderArray(source, window),
            chunks,
            name=f"read-{tokenize(source.token, edges)}",
            getitem=_ReaderArray.read,
            asarray=True,
            meta=np.empty((0,) * len(chunks), self.dtype),
        )


class _ReaderArray:
    """A window of a source, as `from_array` takes it. It is sent to each worker once."""

    def __init__(self, source: ReaderSource, window: Window) -> None:
        self.source, self.window, self.dtype = source, window, source.dtype
        self.shape, self.ndim = (*source.shape[:-2], *window.shape), len(source.shape)

    def __dask_tokenize__(self) -> tuple:
        return self.source.token, self.window

    def read(self, index: tuple[slice, ...]) -> np.ndarray:
        rows, columns = index[-2:]
        part = Window(rows.start, rows.stop, columns.start, columns.stop)
        return self.source.reader(part.moved(self.window.top, self.window.left))


@dataclass(frozen=True)
class _View:
    """A window of a raster, reversed along the axes `flips`."""

    window: Window
    flips: tuple[int, ...]

    def locate(self, part: Window) -> Window:
        """Where a part of the view lies in the raster."""
        return part.flipped(self.window.shape, self.flips).moved(self.window.top, self.window.left)

    def read(self, reader: Reader, part: Window) -> np.ndarray:
        return np.ascontiguousarray(reader(self.locate(part))[reversing(self.flips)])


@dataclass(frozen=True, eq=False)
class _ViewSource(RasterSource):
    view: _View

    def part(self, edges: Edges, substitute: Substitute | None = None) -> da.Array:
        rows = sorted(self.view.locate(Window(edge, edge, 0, 0)).top for edge in edges[0])
        columns = sorted(self.view.locate(Window(0, 0, edge, edge)).left for edge in edges[1])
        array = self.inputs[0].part((tuple(rows), tuple(columns)), substitute)
        return array[reversing(self.view.flips)]


@dataclass(frozen=True, eq=False)
class _MappedSource(RasterSource):
    function: Callable[..., np.ndarray]

    def part(self, edges: Edges, substitute: Substitute | None = None) -> da.Array:
        parts = [source.part(edges, substitute) for source in self.inputs]
        return map_chunks(self.function, parts, chunks_of(edges, self.shape[:-2]), self.dtype)


def _mapped(
    function: Callable[..., np.ndarray],
    sources: Sequence[RasterSource],
    dtype: DTypeLike,
    layers: tuple[int, ...],
) -> RasterSource:
    """The source of `function(*blocks)`, which treats each pixel alone."""
    token = tokenize(function, [source.token for source in sources])
    header = token, (*layers, *sources[0].shape[-2:]), np.dtype(dtype)
    readers = [source.reader for source in sources if isinstance(source, ReaderSource)]
    if len(readers) == len(sources):
        return ReaderSource(*header, (), partial(_read_mapped, function, readers))
    return _MappedSource(*header, sources, function)


def _read_mapped(function: Callable, readers: list[Reader], window: Window) -> np.ndarray:
    return function(*(reader(window) for reader in readers))


def map_chunks(
    function: Callable[..., np.ndarray],
    arrays: Sequence[da.Array],
    chunks: Chunks,
    dtype: DTypeLike,
    name: str = "pixels",
) -> da.Array:
    """As `map_blocks`, for (y, x) and (band, y, x) arrays, whose bands it would copy to drop."""
    inputs = [item for array in arrays for item in (array, "byx"[-array.ndim :])]
    return da.blockwise(
        partial(_call_on_blocks, function),
        "lyx"[-len(chunks) :],
        *inputs,
        token=name,
        new_axes={"l": chunks[0]} if len(chunks) == 3 else None,
        adjust_chunks={"y": chunks[-2], "x": chunks[-1]},
        align_arrays=False,
        # Unlike None, this keeps Dask from fusing the array into its one user, which loses it
        # when two Datasets that hold both are computed together.
        concatenate=False,
        meta=np.empty((0,) * len(chunks), dtype),
    )


def _call_on_blocks(function: Callable[..., np.ndarray], *blocks: Any) -> np.ndarray:
    # Dask lists the blocks along the axis of bands, of which there is one.
    return function(*(block[0] if isinstance(block, list) else block for block in blocks))


def in_chunks(array: da.Array, chunks: Chunks) -> da.Array:
    # Left to choose the method, Dask imports distributed.
    return array if array.chunks == chunks else array.rechunk(chunks, method="tasks")


def _take_layers(index: Any, block: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(block[index])


def reversing(axes: tuple[int, ...]) -> tuple:
    """The index that reverses an array along the axes -2 or -1."""
    return ..., *(slice(None, None, -1 if axis in axes else None) for axis in (-2, -1))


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
        if isinstance(found, _ReaderArray) and found.dtype != object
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
    source = _mapped(function, sources, dtype, leading) if all(sources) else None
    if isinstance(source, ReaderSource):
        return with_source(source.part(edges_of(chunks)), source)
    aligned = [rechunked(array, chunks) for array in arrays]
    result = map_chunks(function, aligned, (leading, *chunks) if leading else chunks, dtype, name)
    return with_source(result, source)


def select_bands(array: da.Array, positions: Sequence[int]) -> da.Array:
    """`array[positions]` in one block of bands."""
    if list(positions) == list(range(array.shape[0])):
        return array
    return map_pixels(partial(_take_layers, list(positions)), array, array.dtype, len(positions))


def stack_bands(arrays: Sequence[da.Array]) -> da.Array:
    """The bands of several (band, y, x) arrays in one."""
    if len(arrays) == 1:
        return arrays[0]
    dtype = np.result_type(*(array.dtype for array in arrays))
    return map_pixels(_concatenate, arrays, dtype, sum(map(len, arrays)))


def _concatenate(*blocks: np.ndarray) -> np.ndarray:
    return np.concatenate(blocks)
