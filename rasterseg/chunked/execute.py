"""Run a pass in bounded batches, on threads or on the active cluster."""

import logging
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import Any

import dask.array as da
import dask.local
import dask.threaded
from dask.optimization import cull
from dask.task_spec import Task, TaskRef
from tqdm import tqdm

from rasterseg.chunked.cache import Cache, Cached, CacheFolder
from rasterseg.chunked.halo import Read, Recipe, Tiled
from rasterseg.chunked.plan import ChunkCost, batches, plan_batches
from rasterseg.chunked.resources import active_client, setting
from rasterseg.chunked.windows import Reader, check_workers
from rasterseg.raster.window import Window

log = logging.getLogger(__name__)

Index = tuple[int, int]
Receiver = Callable[[Index, Any], None]
Graph = tuple[dict, Mapping[Any, Index]]  # tasks, and the chunk that each wanted key stands for


def stream(
    tiled: Tiled,
    receive: Receiver,
    *,
    title: str,
    skip: Collection[Index] = (),
    returned: int = 0,
    repeats: bool = False,
) -> None:
    """Compute each chunk's result and hand it to `receive((row, column), result)`.

    Results arrive one at a time, in any order, in this process, and are dropped afterwards.
    `returned` is their size in bytes per pixel, if they are large. `repeats` says that more
    passes over the same ground will follow, so that decoded pixels are worth caching.
    """
    client, recipe, cache = active_client(), tiled.recipe, setting("decoded")
    counts = tuple(map(len, tiled.chunks))
    threads = check_workers(*tiled.arrays)
    pace = plan_batches(_load(tiled, returned), counts, threads)
    wanted = {
        batch: done
        for batch in batches(counts, pace.side)
        if len(done := frozenset(i for i in _indexes(batch) if i in skip)) < prod(batch.shape)
    }
    with progress_bar(title, prod(counts) - len(skip)) as bar:

        def deliver(index: Index, result: Any) -> None:
            receive(index, result)
            bar.update()

        if client and recipe.sources is not None:
            _by_recipe(client, _Pass(recipe, cache, repeats), wanted, deliver)
            return
        if recipe.sources is None:
            graphs = _culled(tiled, wanted)
        else:
            work = _Pass(recipe, cache, repeats)
            graphs = (work.graph(batch, done) for batch, done in wanted.items())
        if client:
            _by_graph(client, graphs, deliver)
        else:
            _on_threads(graphs, deliver, pace.threads)


def progress_bar(title: str, total: int, unit: str = "chunk") -> tqdm:
    """A bar that appears once the work has proved long, and redraws seldom in a log file."""
    return tqdm(
        desc=title,
        total=total,
        unit=unit,
        delay=1,
        mininterval=0.1 if sys.stderr.isatty() else 5,
        leave=False,
        disable=not setting("progress"),
    )


@dataclass(frozen=True)
class _Pass:
    """All that a process needs to compute any batch."""

    recipe: Recipe
    cache: Cache | None
    fills: bool

    def graph(self, batch: Window, done: Collection[Index], worker: object = None) -> Graph:
        shelf = self.cache.shelf(worker) if self.cache else None
        results, top, left = self.recipe.of_batch(batch, lambda read: self._reader(read, shelf))
        keys = {
            (results.name, 0, row - top, column - left): (row, column)
            for row, column in _indexes(batch)
            if (row, column) not in done
        }
        return _optimised(results, keys), keys

    def _reader(self, read: Read, shelf: CacheFolder | None) -> Reader:
        if shelf and (self.fills or shelf.folder.exists()):
            return Cached(read.reader, read.token, shelf, self.fills)
        return read.reader


def _load(tiled: Tiled, returned: int) -> ChunkCost:
    given = sum(array.itemsize * prod(array.shape[:-2]) for array in tiled.arrays)
    reads = {read.token: read.dtype.itemsize * prod(read.layers) for read in tiled.recipe.reads()}
    direct = all(isinstance(source, Read) for source in tiled.recipe.sources or ())
    pixels = prod(map(max, tiled.chunks))
    overlapped = tiled.recipe.self_reading is None
    return ChunkCost(
        pixels, sum(reads.values()) or given, 0 if direct else given, returned, overlapped
    )


def _indexes(batch: Window) -> Iterable[Index]:
    return product(range(batch.top, batch.bottom), range(batch.left, batch.right))


def _optimised(results: da.Array, keys: Iterable[tuple]) -> dict:
    return dict(results.__dask_optimize__(results.dask, list(keys)))


def _culled(tiled: Tiled, wanted: Mapping[Window, Collection[Index]]) -> Iterator[Graph]:
    """Each batch's part of the whole graph, for arrays that have no recipe."""
    parts = [
        {(tiled.results.name, 0, *index): index for index in _indexes(batch) if index not in done}
        for batch, done in wanted.items()
    ]
    graph = _optimised(tiled.results, (key for keys in parts for key in keys)) if parts else {}
    return ((cull(graph, list(keys))[0], keys) for keys in parts)


def _on_threads(graphs: Iterable[Graph], deliver: Receiver, threads: int) -> None:
    lock = threading.Lock()

    def sink(index: Index, result: Any) -> None:
        with lock:
            deliver(index, result)

    # A pool of our own waits for its tasks, so that none writes after a failure is reported.
    with dask.threaded.ContextAwareThreadPoolExecutor(threads) as pool:
        for graph, keys in graphs:
            sinks = {
                ("sink", *index): Task(("sink", *index), sink, index, TaskRef(key))
                for key, index in keys.items()
            }
            dask.threaded.get(graph | sinks, list(sinks), pool=pool)


def _by_recipe(
    client: Any, work: _Pass, wanted: Mapping[Window, Collection[Index]], deliver: Receiver
) -> None:
    """One task per batch. Pixels never pass between workers, nor does the scheduler see chunks."""
    from rasterseg.chunked.cluster import outcome, spread

    homes = work.cache.homes if work.cache and (work.fills or work.cache.homes) else {}
    work = replace(work, cache=work.cache and replace(work.cache, homes={}))
    name = work.recipe.name.partition("-")[0]
    with closing(spread(client, _run_batch, work, wanted, name=name, homes=homes)) as finished:
        for _, future in finished:
            for index, result in outcome(future).results:
                deliver(index, result)


@dataclass(frozen=True)
class _Finished:
    """One object, since Dask would serialise each item of a list on its own."""

    results: list[tuple[Index, Any]]


def _run_batch(work: _Pass, batch: Window, done: Collection[Index]) -> _Finished:
    from distributed import get_worker

    graph, keys = work.graph(batch, done, get_worker())
    results = dask.local.get_sync(graph, list(keys))
    return _Finished(list(zip(keys.values(), results, strict=True)))


def _by_graph(client: Any, graphs: Iterable[Graph], deliver: Receiver) -> None:
    """The scheduler runs the graph itself, which may hold futures or any other library's tasks."""
    from distributed import as_completed

    from rasterseg.chunked.cluster import outcome

    pending, threads = as_completed(), sum(client.nthreads().values())

    def drain(down_to: int) -> None:
        while pending.count() > down_to:
            future = next(pending)
            deliver(future.key[2:], outcome(future))
            future.release()

    for graph, keys in graphs:
        pending.update(client.get(graph, list(keys), sync=False))
        # The next batch is submitted before this one ends, so that no worker waits.
        drain(max(len(keys) // 2, 2 * threads))
    drain(0)
