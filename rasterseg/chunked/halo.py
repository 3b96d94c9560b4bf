"""Apply a function to every chunk with its halo, through `dask.array.map_overlap`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import getitem
from typing import Any

import dask.array as da
import numpy as np
from dask import delayed
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from numpy.typing import DTypeLike

from rasterseg.chunked.plan import fit_halo
from rasterseg.window import Window


@dataclass(frozen=True)
class Tiled:
    """One lazy Python object per chunk of a raster."""

    results: da.Array  # (1, chunk rows, chunk columns); each block is the function's return value
    chunks: tuple[tuple[int, ...], ...]  # in pixels

    def raster(self, key: Any, dtype: DTypeLike, layers: int | None = None) -> da.Array:
        """The raster made of each `result[key]`: (y, x), or (layers, y, x)."""
        chunks = self.chunks if layers is None else ((layers,), *self.chunks)
        results = self.results.name
        name = f"{key}-{tokenize(results)}"
        leading = () if layers is None else (0,)
        layer: Any = {
            (name, *leading, *index): Task(
                (name, *leading, *index), getitem, TaskRef((results, 0, *index)), key
            )
            for index in np.ndindex(self.results.numblocks[1:])
        }
        graph = HighLevelGraph.from_collections(name, layer, [self.results])  # type: ignore[list-item]
        return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))


def map_tiles(
    function: Callable[..., Any], arrays: Sequence[da.Array], depth: int = 0, *, name: str
) -> Tiled:
    """Lazily call `function(core, tile, *blocks)` once per chunk.

    `arrays` are (y, x) or (band, y, x) on one grid; the first sets the chunks. `core` is the
    chunk's window in the raster and `tile` that of the blocks: the core and `depth` pixels
    around it, cut at the raster's edge. `function` travels to each worker once, so it may hold
    a model. The graph's name depends only on its content, which checkpoints rely on.
    """
    stacks = [array if array.ndim == 3 else array[None] for array in arrays]
    first = fit_halo(stacks[0], depth)
    chunks = first.chunks[1:]
    # An axis with one chunk needs no halo, and Dask refuses one deeper than the array.
    depths = {axis: depth if len(chunks[axis - 1]) > 1 else 0 for axis in (1, 2)}
    token = tokenize(function, [array.name for array in arrays], chunks, depth)
    call = _TileCall(function, chunks, depth, [array.ndim for array in arrays])
    results = da.map_overlap(
        _apply,
        first,
        *(stack.rechunk((-1, *chunks)) for stack in stacks[1:]),
        call=delayed(call, name=f"function-{token}", traverse=False),
        depth={0: 0, **depths},
        boundary="none",
        trim=False,
        align_arrays=False,
        allow_rechunk=False,
        chunks=(1, 1, 1),
        meta=np.empty((0, 0, 0), object),
        name=f"{name}-{token}",
    )
    return Tiled(results, chunks)


class _TileCall:
    """Works out a block's windows, which Dask reports only in the overlapped array."""

    def __init__(
        self,
        function: Callable[..., Any],
        chunks: tuple[tuple[int, ...], ...],
        depth: int,
        ranks: list[int],
    ) -> None:
        self.function, self.depth, self.ranks = function, depth, ranks
        self.rows, self.columns = ([0, *accumulate(lengths)] for lengths in chunks)

    def run(self, row: int, column: int, blocks: Sequence[np.ndarray]) -> Any:
        core = Window(*self.rows[row : row + 2], *self.columns[column : column + 2])
        tile = core.grown(self.depth) & Window.of((self.rows[-1], self.columns[-1]))
        shaped = (b if rank == 3 else b[0] for b, rank in zip(blocks, self.ranks, strict=True))
        return self.function(core, tile, *shaped)


def _apply(*blocks: np.ndarray, call: _TileCall, block_id: tuple[int, int, int]) -> Any:
    return call.run(*block_id[1:], blocks)
