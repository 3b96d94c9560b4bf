"""Run a pass in bounded batches, on the scheduler that Dask is configured to use."""

import sys
import threading
from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from types import SimpleNamespace
from typing import Any

import dask.array as da
from dask.task_spec import Task, TaskRef
from tqdm import tqdm

from rasterseg.chunked.cache import Cache
from rasterseg.chunked.halo import PassSource, Tiled
from rasterseg.chunked.internals import culled, source_of, tasks_of
from rasterseg.chunked.plan import ChunkCost, Chunks, batches, plan_batches
from rasterseg.chunked.resources import (
    active_client,
    in_this_process,
    local_scheduler,
    local_settings,
    settings,
)
from rasterseg.chunked.windows import ReaderSource, check_workers
from rasterseg.raster.window import Window

Index = tuple[int, int]
Receiver = Callable[[Index, Any], None]
Graph = tuple[dict, Mapping[Any, Index]]  # tasks, and the chunk that each wanted key stands for


@dataclass(frozen=True)
class PassPlan:
    """How `stream` runs a pass."""

    batches: list[Window]  # of chunk indexes
    threads: int  # of this machine, or of the whole cluster
    on_cluster: bool
    working_bytes: int  # beside the program itself; on a cluster, for each thread


def plan_pass(
    arrays: Sequence[da.Array], chunks: Chunks, made: int = 0, returned: int = 0, working: int = 0
) -> PassPlan:
    """Plan a pass over arrays in these (y, x) chunks. It checks a cluster, but computes nothing.

    The numbers are as in `ChunkCost`. They are raised to what earlier passes need for the arrays.
    """
    given = sum(map(_pixel_bytes, arrays))
    sources = [source_of(array) for array in arrays]
    found = [each for source in sources for each in source.walk()] if all(sources) else []
    read = {s.token: _pixel_bytes(s) for s in found if isinstance(s, ReaderSource)}
    if earlier := [s.tiled.working_bytes for s in found if isinstance(s, PassSource)]:
        made, working = max(made, given), max(working, *earlier)
    cost = ChunkCost(prod(map(max, chunks)), sum(read.values()) or given, made, returned, working)
    counts, cluster_threads = tuple(map(len, chunks)), check_workers(*arrays)
    plan = plan_batches(cost, counts, cluster_threads)
    return PassPlan(
        list(batches(counts, plan.side)),
        cluster_threads or plan.threads,
        cluster_threads > 0,
        cost.bytes(plan, counts),
    )


def _pixel_bytes(raster: Any) -> int:
    return raster.dtype.itemsize * prod(raster.shape[:-2])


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
    passes over the same pixels will follow, so that they are worth caching once decoded.
    """
    plan = plan_pass(tiled.arrays, tiled.chunks, returned=returned, working=tiled.working_bytes)
    wanted = {}
    for batch in plan.batches:
        indexes = product(range(batch.top, batch.bottom), range(batch.left, batch.right))
        if unfinished := [index for index in indexes if index not in skip]:
            wanted[batch] = unfinished
    with progress_bar(title, sum(map(len, wanted.values()))) as bar:

        def deliver(index: Index, result: Any) -> None:
            receive(index, result)
            bar.update()

        if tiled.sources:
            cache = settings().decoded
            graphs = (_batch_graph(tiled, cache, repeats, *item) for item in wanted.items())
        else:
            graphs = _parts_of_whole_graph(tiled, list(wanted.values()))
        if (client := active_client()) is None:
            _run_locally(graphs, deliver, plan.threads)
        elif tiled.sources:
            _submit_batches(client, tiled, repeats, wanted, deliver)
        else:
            _submit_graphs(client, graphs, deliver)


class _Bar(tqdm):
    monitor_interval = 0  # Otherwise tqdm starts a thread that never ends.


def progress_bar(title: str, total: int, unit: str = "chunk") -> tqdm:
    """A bar that appears once the work has proved long, and redraws seldom in a log file."""
    return _Bar(
        desc=title,
        total=total,
        unit=unit,
        delay=1,
        miniters=1,
        mininterval=0.1 if sys.stderr.isatty() else 5,
        leave=False,
        disable=not settings().progress,
    )


def _batch_graph(
    tiled: Tiled, cache: Cache | None, fills_cache: bool, batch: Window, indexes: list[Index]
) -> Graph:
    substitute = cache.substitute(fills_cache) if cache else None
    results, edges = tiled.of_batch(batch, substitute or (lambda source: source))
    # The first block is a rim, unless the batch starts at the raster's edge or has no halo.
    top = batch.top - edges[0].index(tiled.edges[0][batch.top])
    left = batch.left - edges[1].index(tiled.edges[1][batch.left])
    graph, keys = tasks_of(results, [(0, row - top, column - left) for row, column in indexes])
    return graph, dict(zip(keys, indexes, strict=True))


def _parts_of_whole_graph(tiled: Tiled, wanted: list[list[Index]]) -> Generator[Graph]:
    indexes = [index for batch in wanted for index in batch]
    graph, keys = tasks_of(tiled.results, [(0, *index) for index in indexes])
    key_of = dict(zip(indexes, keys, strict=True))
    for batch in wanted:
        own = {key_of[index]: index for index in batch}
        yield culled(graph, list(own)), own


def _run_locally(graphs: Iterable[Graph], deliver: Receiver, threads: int) -> None:
    lock = threading.Lock()

    def sink(index: Index, result: Any) -> None:
        with lock:
            deliver(index, result)

    with local_scheduler(threads) as get:
        for graph, keys in graphs:
            if in_this_process():
                # Delivered by a task, a result need not wait in memory for the batch to end.
                sinks = {
                    ("sink", *index): Task(("sink", *index), sink, index, TaskRef(key))
                    for key, index in keys.items()
                }
                get(graph | sinks, list(sinks))
            else:
                for index, result in zip(keys.values(), get(graph, list(keys)), strict=True):
                    deliver(index, result)


def _submit_batches(
    client: Any, tiled: Tiled, repeats: bool, wanted: Mapping[Window, list], deliver: Receiver
) -> None:
    """One task per batch. Pixels never pass between workers, nor does the scheduler see chunks."""
    from rasterseg.chunked.cluster import outcome, spread

    cache = settings().decoded
    homes = cache.homes if cache and (repeats or cache.homes) else {}
    shared = replace(tiled, arrays=()), cache and replace(cache, homes={}, used={}), repeats
    with closing(spread(client, _run_batch, shared, wanted, name=tiled.name, homes=homes)) as ended:
        for _, future in ended:
            for index, result in outcome(future).results:
                deliver(index, result)


def _run_batch(shared: tuple, batch: Window, indexes: list[Index]) -> SimpleNamespace:
    from distributed import get_worker

    tiled, cache, repeats = shared
    graph, keys = _batch_graph(tiled, cache and cache.on(get_worker()), repeats, batch, indexes)
    with local_settings(on_worker=True), local_scheduler(1) as get:
        # One object, since Dask would serialise each item of a list on its own.
        return SimpleNamespace(results=list(zip(indexes, get(graph, list(keys)), strict=True)))


def _submit_graphs(client: Any, graphs: Iterable[Graph], deliver: Receiver) -> None:
    """The scheduler runs the graph itself, which may hold futures or any other library's tasks."""
    from distributed import as_completed

    from rasterseg.chunked.cluster import outcome

    pending, threads = as_completed(loop=client.loop), sum(client.nthreads().values())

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
