"""Apply a function to every chunk with its halo, through `dask.array.map_overlap`.

A pass over files is also kept as a recipe, from which any process can build the graph of a few
chunks. So no graph need grow with the scene, and a cluster gets one task per batch.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate, product
from operator import getitem
from typing import Any

import dask.array as da
import numpy as np
from dask import delayed
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from numpy.typing import DTypeLike

from rasterseg.chunked.plan import Chunks, fit_halo, split
from rasterseg.chunked.windows import Reader, from_reader, reader_layer, reads_margins, rechunked
from rasterseg.raster.window import Window

Edges = tuple[tuple[int, ...], ...]  # of the rows and of the columns of chunks, in pixels
# Passes with slightly different halos then read the same rims, and find them in a cache.
_RIM_STEP = 32


@dataclass(frozen=True, eq=False)
class Read:
    """A raster that a reader gives."""

    reader: Reader
    token: str
    dtype: np.dtype
    layers: tuple[int, ...]  # its shape without (y, x)


@dataclass(frozen=True, eq=False)
class Made:
    """A raster that an earlier pass gives, as `result[key]`."""

    recipe: Recipe
    key: Any
    dtype: np.dtype
    layers: tuple[int, ...]


# Gives the reader to use for a source, such as one with a cache.
Reading = Callable[[Read], Reader]


@dataclass(frozen=True, eq=False)
class Recipe:
    """A pass without its graph. `sources` is None if one is a Dask array of unknown origin."""

    function: Callable[..., Any]
    depth: int
    edges: Edges
    name: str
    sources: tuple[Read | Made, ...] | None

    def reads(self) -> Iterator[Read]:
        """Every source that comes from a reader, also through earlier passes."""
        for source in self.sources or ():
            yield from [source] if isinstance(source, Read) else source.recipe.reads()

    @property
    def self_reading(self) -> Read | None:
        """The one source, if its tiles are best read whole instead of overlapped."""
        first, *others = self.sources or [None]
        if isinstance(first, Read) and not others and reads_margins(first.reader):
            return first
        return None

    def of_batch(self, batch: Window, reading: Reading) -> tuple[da.Array, int, int]:
        """The results of a window of chunks and a rim round it, and the first one's index."""
        assert self.sources is not None
        if first := self.self_reading:
            return _read_with_halos(self, reading(first), batch), batch.top, batch.left
        rim, edges, origin = -(-self.depth // _RIM_STEP) * _RIM_STEP, [], []
        for axis, (low, high) in zip(self.edges, (batch[:2], batch[2:]), strict=True):
            before, after = max(axis[low] - rim, 0), min(axis[high] + rim, axis[-1])
            edges.append(tuple(sorted({before, *axis[low : high + 1], after})))
            origin.append(low - (before < axis[low]))
        arrays = [_between(source, tuple(edges), reading) for source in self.sources]
        name = f"{self.name}-{'-'.join(map(str, batch))}"
        return _overlapped(self, arrays, tuple(edges), name), origin[0], origin[1]


@dataclass(frozen=True, eq=False)
class Tiled:
    """One lazy Python object per chunk of a raster."""

    recipe: Recipe
    arrays: Sequence[da.Array]
    token: str  # identifies the function and the values that it is given, whatever their chunks

    @property
    def chunks(self) -> Chunks:
        return _lengths(self.recipe.edges)

    @cached_property
    def results(self) -> da.Array:
        """(1, chunk rows, chunk columns); each block is the function's return value."""
        arrays = [rechunked(array, self.chunks) for array in self.arrays]
        return _overlapped(self.recipe, arrays, self.recipe.edges, self.recipe.name)

    def raster(self, key: Any, dtype: DTypeLike, layers: int | None = None) -> da.Array:
        """The raster made of each `result[key]`: (y, x), or (layers, y, x)."""
        made = Made(self.recipe, key, np.dtype(dtype), () if layers is None else (layers,))
        array = _assembled(made, self.results, Window.of(self.results.numblocks), self.chunks)
        # A thin last chunk had to join its neighbour, but Zarr refuses one larger than the first.
        even = (split(sum(axis), axis[0]) if axis[-1] > axis[0] else axis for axis in self.chunks)
        array = array.rechunk((*made.layers, *even))
        if self.recipe.sources is not None:
            array.dask.layers[array.name].made = made
        return array


def map_tiles(
    function: Callable[..., Any],
    arrays: Sequence[da.Array],
    depth: int = 0,
    *,
    name: str,
    chunks: Chunks | None = None,
) -> Tiled:
    """Lazily call `function(core, tile, *blocks)` once per chunk.

    `arrays` are (y, x) or (band, y, x) on one grid; the first sets the chunks, unless they are
    given. `core` is the chunk's window in the raster and `tile` that of the blocks: the core and
    `depth` pixels around it, cut at the raster's edge. `function` travels to each worker once, so
    it may hold a model. Names depend only on content, which checkpoints rely on.
    """
    if chunks is None:
        chunks = tuple(fit_halo(lengths, depth) for lengths in arrays[0].chunks[-2:])
    sources = [_source(array) for array in arrays]
    inputs = [
        s.token if isinstance(s, Read) else a.name for s, a in zip(sources, arrays, strict=True)
    ]
    token = tokenize(function, inputs, depth)
    edges = tuple(tuple(accumulate(lengths, initial=0)) for lengths in chunks)
    known = None if None in sources else tuple(filter(None, sources))
    recipe = Recipe(function, depth, edges, f"{name}-{tokenize(token, chunks)}", known)
    return Tiled(recipe, arrays, token)


def _source(array: da.Array) -> Read | Made | None:
    if (layer := reader_layer(array)) is not None:
        return Read(layer.reader, layer.token, array.dtype, array.shape[:-2])
    return getattr(array.dask.layers.get(array.name), "made", None)


def _lengths(edges: Edges) -> Chunks:
    return tuple(tuple(np.diff(axis).tolist()) for axis in edges)


def _between(source: Read | Made, edges: Edges, reading: Reading) -> da.Array:
    """The part of a source between the outer edges, in chunks cut at the others."""
    chunks = (*((count,) for count in source.layers), *_lengths(edges))
    window = Window(edges[0][0], edges[0][-1], edges[1][0], edges[1][-1])
    if isinstance(source, Read):
        # Flat chunks are planned for files in strips, which each column would decode anew.
        flat = max(chunks[-1]) >= 4 * max(chunks[-2])
        read, at = (*chunks[:-1], (window.shape[1],)) if flat else chunks, window[::2]
        array = from_reader(reading(source), read, source.dtype, token=source.token, at=at)
        return array.rechunk(chunks)
    rows, columns = source.recipe.edges
    batch = Window(
        bisect_right(rows, window.top) - 1,
        bisect_left(rows, window.bottom),
        bisect_right(columns, window.left) - 1,
        bisect_left(columns, window.right),
    )
    results, row, column = source.recipe.of_batch(batch, reading)
    inner = Window(batch.top - row, batch.bottom - row, batch.left - column, batch.right - column)
    own = rows[batch.top : batch.bottom + 1], columns[batch.left : batch.right + 1]
    covered = Window(own[0][0], own[0][-1], own[1][0], own[1][-1])
    return _assembled(source, results, inner, _lengths(own))[window.within(covered)].rechunk(chunks)


def _assembled(made: Made, results: da.Array, blocks: Window, chunks: Chunks) -> da.Array:
    """The raster of some blocks of `results`, which have those chunks."""
    name = f"{made.key}-{tokenize(results.name)}"
    layer: Any = {}
    for row, column in product(range(*blocks[:2]), range(*blocks[2:])):
        key = (name, *(0 for _ in made.layers), row - blocks.top, column - blocks.left)
        layer[key] = Task(key, getitem, TaskRef((results.name, 0, row, column)), made.key)
    graph = HighLevelGraph.from_collections(name, layer, [results])  # type: ignore[list-item]
    chunks = (*((count,) for count in made.layers), *chunks)
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), made.dtype))


def _read_with_halos(recipe: Recipe, reader: Reader, batch: Window) -> da.Array:
    """For a reader that decodes a margin round every window anyway, and makes many bands of it.

    A little more margin costs it less than copying those bands between chunks would.
    """
    (rows, columns), name = recipe.edges, f"{recipe.name}-{'-'.join(map(str, batch))}"
    whole, tasks = Window(rows[0], rows[-1], columns[0], columns[-1]), {}
    for row, column in product(range(*batch[:2]), range(*batch[2:])):
        core = Window(*rows[row : row + 2], *columns[column : column + 2])
        key = (name, 0, row - batch.top, column - batch.left)
        tile = core.grown(recipe.depth) & whole
        tasks[key] = Task(key, partial(_on_read, recipe.function, reader, core, tile))
    chunks = ((1,), *((1,) * count for count in batch.shape))
    return da.Array(tasks, name, chunks, meta=np.empty((0, 0, 0), object))


def _on_read(function: Callable[..., Any], reader: Reader, core: Window, tile: Window) -> Any:
    return function(core, tile, reader(tile))


def _overlapped(recipe: Recipe, arrays: Sequence[da.Array], edges: Edges, name: str) -> da.Array:
    # An axis with one chunk needs no halo, and Dask refuses one deeper than the array.
    depths = {axis: recipe.depth if len(edges[axis - 1]) > 2 else 0 for axis in (1, 2)}
    call = _TileCall(recipe.function, edges, recipe.depth, [array.ndim for array in arrays])
    return da.map_overlap(
        _apply,
        *(array if array.ndim == 3 else array[None] for array in arrays),
        call=delayed(call, name=f"function-{name}", traverse=False),
        depth={0: 0, **depths},
        boundary="none",
        trim=False,
        align_arrays=False,
        allow_rechunk=False,
        chunks=(1, 1, 1),
        meta=np.empty((0, 0, 0), object),
        name=name,
    )


class _TileCall:
    """Works out a block's windows, which Dask reports only in the overlapped array."""

    def __init__(
        self, function: Callable[..., Any], edges: Edges, depth: int, ranks: list[int]
    ) -> None:
        self.function, self.depth, self.ranks = function, depth, ranks
        self.rows, self.columns = edges

    def run(self, row: int, column: int, blocks: Sequence[np.ndarray]) -> Any:
        core = Window(*self.rows[row : row + 2], *self.columns[column : column + 2])
        whole = Window(self.rows[0], self.rows[-1], self.columns[0], self.columns[-1])
        shaped = (b if rank == 3 else b[0] for b, rank in zip(blocks, self.ranks, strict=True))
        return self.function(core, core.grown(self.depth) & whole, *shaped)


def _apply(*blocks: np.ndarray, call: _TileCall, block_id: tuple[int, int, int]) -> Any:
    return call.run(*block_id[1:], blocks)
