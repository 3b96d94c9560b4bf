"""Apply a function to every chunk with its halo, through `dask.array.map_overlap`.

If its inputs know their sources, any process can build the graph of a few chunks of a pass. So
`stream` needs no graph of the whole scene, and a cluster gets one task per batch.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import itemgetter
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from numpy.typing import DTypeLike

from rasterseg.chunked.internals import source_of, with_source
from rasterseg.chunked.plan import Chunks, Edges, chunks_of, edges_of, extent, fit_halo, split
from rasterseg.chunked.windows import (
    RasterSource,
    Substitute,
    from_reader,
    in_chunks,
    map_chunks,
    rechunked,
)
from rasterseg.raster.window import Window

# Passes with slightly different halos then read the same rims, and find them in a cache.
_RIM_STEP = 32


@dataclass(frozen=True, eq=False)
class Tiled:
    """A pass over a raster, with one lazy Python object per chunk."""

    function: Callable[..., Any]
    depth: int
    edges: Edges
    name: str
    token: str  # identifies the function and the values that it is given, whatever their chunks
    working_bytes: int
    sources: Sequence[RasterSource]  # empty if an input is a Dask array from elsewhere
    arrays: Sequence[da.Array]  # empty in a copy that workers are sent

    @property
    def chunks(self) -> Chunks:
        return chunks_of(self.edges)

    @cached_property
    def results(self) -> da.Array:
        """Those of the whole raster. Dask makes their tasks only if it is asked to compute them."""
        return self._over([rechunked(array, self.chunks) for array in self.arrays], self.edges)

    def raster(self, key: Any, dtype: DTypeLike, layers: int | None = None) -> da.Array:
        """The raster made of each `result[key]`: (y, x), or (layers, y, x)."""
        shape = (*(() if layers is None else (layers,)), *map(sum, self.chunks))
        header = tokenize(self.token, key), shape, np.dtype(dtype), self.sources
        source = PassSource(*header, replace(self, arrays=()), key)
        array = source.assembled(self.results, self.edges)
        # A thin last chunk had to join its neighbour, but Zarr refuses one larger than the first.
        even = (split(sum(axis), axis[0]) if axis[-1] > axis[0] else axis for axis in array.chunks)
        return with_source(in_chunks(array, tuple(even)), source if self.sources else None)

    def of_batch(self, batch: Window, substitute: Substitute | None) -> tuple[da.Array, Edges]:
        """The results of a window of chunks and of a rim round it, and the edges of both."""
        rim = -(-self.depth // _RIM_STEP) * _RIM_STEP

        def with_rim(axis: tuple[int, ...], low: int, high: int) -> tuple[int, ...]:
            before, after = max(axis[low] - rim, 0), min(axis[high] + rim, axis[-1])
            return tuple(sorted({before, *axis[low : high + 1], after}))

        edges = with_rim(self.edges[0], *batch[:2]), with_rim(self.edges[1], *batch[2:])
        return self._over([source.part(edges, substitute) for source in self.sources], edges), edges

    def _over(self, arrays: Sequence[da.Array], edges: Edges) -> da.Array:
        """(1, chunk rows, chunk columns); each block is the function's return value."""
        name = f"{self.name}-{tokenize(self.token, edges)}"
        # As a block of its own, the function travels to each worker once and not with each task.
        shared = partial(_as_block, replace(self, edges=edges, sources=(), arrays=()))
        held = from_reader(shared, ((1,),) * 3, object, token=name)
        # An axis with one chunk needs no halo, and Dask refuses one deeper than the array.
        rows, columns = (self.depth if len(axis) > 2 else 0 for axis in edges)
        return da.map_overlap(
            _apply,
            held,
            *arrays,
            depth=[0, *((0, rows, columns)[-array.ndim :] for array in arrays)],
            boundary="none",
            trim=False,
            align_arrays=False,
            allow_rechunk=False,
            chunks=(1, 1, 1),
            meta=np.empty((0, 0, 0), object),
            name=name,
        )


@dataclass(frozen=True, eq=False)
class PassSource(RasterSource):
    """The raster that a pass gives, as each `result[key]`."""

    tiled: Tiled
    key: Any

    def part(self, edges: Edges, substitute: Substitute | None = None) -> da.Array:
        window, (rows, columns) = extent(edges), self.tiled.edges
        batch = Window(
            bisect_right(rows, window.top) - 1,
            bisect_left(rows, window.bottom),
            bisect_right(columns, window.left) - 1,
            bisect_left(columns, window.right),
        )
        results, covered = self.tiled.of_batch(batch, substitute)
        array = self.assembled(results, covered)[window.within(extent(covered))]
        return in_chunks(array, chunks_of(edges, self.shape[:-2]))

    def assembled(self, results: da.Array, edges: Edges) -> da.Array:
        chunks = chunks_of(edges, self.shape[:-2])
        return map_chunks(itemgetter(self.key), [results], chunks, self.dtype, str(self.key))


def map_tiles(
    function: Callable[..., Any],
    arrays: Sequence[da.Array],
    depth: int = 0,
    *,
    name: str,
    chunks: Chunks | None = None,
    working_bytes: int = 0,
) -> Tiled:
    """Lazily call `function(core, tile, *blocks)` once per chunk.

    `arrays` are (y, x) or (band, y, x) on one grid; the first sets the chunks, unless they are
    given. `core` is the chunk's window in the raster and `tile` that of the blocks: the core and
    `depth` pixels around it, cut at the raster's edge. `function` travels to each worker once, so
    it may hold a model. Names depend only on content, which checkpoints rely on.
    `working_bytes` is the memory that it needs per pixel, beyond a few copies of its blocks.
    """
    if chunks is None:
        chunks = tuple(fit_halo(lengths, depth) for lengths in arrays[0].chunks[-2:])
    sources = [source_of(array) for array in arrays]
    inputs = [s.token if s else array.name for s, array in zip(sources, arrays, strict=True)]
    token, known = tokenize(function, inputs, depth), sources if all(sources) else ()
    return Tiled(function, depth, edges_of(chunks), name, token, working_bytes, known, arrays)


def _as_block(value: object, _: Window) -> np.ndarray:
    return np.full((1, 1, 1), value, object)


def _apply(held: np.ndarray, *blocks: np.ndarray, block_id: tuple[int, int, int]) -> Any:
    """Works out a block's windows, which Dask reports only in the overlapped array."""
    tiled, (_, row, column) = held.item(), block_id
    core = Window(*tiled.edges[0][row : row + 2], *tiled.edges[1][column : column + 2])
    return tiled.function(core, core.grown(tiled.depth) & extent(tiled.edges), *blocks)
