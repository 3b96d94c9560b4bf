"""Run a graph in bounded batches, on threads or on the active cluster."""

import sys
import threading
from collections.abc import Callable, Collection, Iterator
from math import isqrt
from typing import Any

import dask
import dask.threaded
from dask.optimization import cull
from dask.task_spec import Task, TaskRef
from tqdm import tqdm

from rasterseg.chunked.halo import Tiled
from rasterseg.chunked.plan import BATCH_SIDE
from rasterseg.chunked.resources import active_client, thread_count
from rasterseg.window import Window

Index = tuple[int, int]
Receiver = Callable[[Index, Any], None]


def stream(tiled: Tiled, receive: Receiver, *, title: str, skip: Collection[Index] = ()) -> None:
    """Compute each chunk's result and hand it to `receive((row, column), result)`.

    Results arrive one at a time, in any order, in this process, and are dropped afterwards.
    """
    client = active_client()
    threads = sum(client.nthreads().values()) if client else thread_count()
    batches = list(_batches(tiled, skip, max(BATCH_SIDE, isqrt(8 * threads))))
    keys = [key for batch in batches for key in batch]
    graph = dict(tiled.results.__dask_optimize__(tiled.results.dask, keys)) if keys else {}
    with progress_bar(title, len(keys)) as bar:

        def deliver(index: Index, result: Any) -> None:
            receive(index, result)
            bar.update()

        parts = ((cull(graph, batch)[0], batch) for batch in batches)
        if client:
            _on_cluster(client, parts, deliver)
        else:
            _on_threads(parts, deliver)


def progress_bar(title: str, total: int, unit: str = "chunk") -> tqdm:
    """A bar that appears once the work has proved long, and redraws seldom in a log file."""
    return tqdm(
        desc=title,
        total=total,
        unit=unit,
        delay=1,
        mininterval=0.1 if sys.stderr.isatty() else 5,
        leave=False,
        disable=not dask.config.get("rasterseg.progress", False),
    )


def _batches(tiled: Tiled, skip: Collection[Index], side: int) -> Iterator[list[tuple]]:
    for part in Window.of(tiled.results.numblocks).cells(side):
        keys = [
            (tiled.results.name, 0, row, column)
            for row in range(part.top, part.bottom)
            for column in range(part.left, part.right)
            if (row, column) not in skip
        ]
        if keys:
            yield keys


def _on_threads(parts: Iterator[tuple[dict, list[tuple]]], deliver: Receiver) -> None:
    lock = threading.Lock()

    def sink(index: Index, result: Any) -> None:
        with lock:
            deliver(index, result)

    for graph, keys in parts:
        sinks = {
            ("sink", *key[2:]): Task(("sink", *key[2:]), sink, key[2:], TaskRef(key))
            for key in keys
        }
        dask.threaded.get(graph | sinks, list(sinks), num_workers=thread_count())


def _on_cluster(client: Any, parts: Iterator[tuple[dict, list[tuple]]], deliver: Receiver) -> None:
    from distributed import as_completed

    pending = as_completed()

    def drain(down_to: int) -> None:
        while pending.count() > down_to:
            future = next(pending)
            deliver(future.key[2:], future.result())
            future.release()

    for graph, keys in parts:
        pending.update(client.get(graph, keys, sync=False))
        # The next batch is submitted before this one ends, so that no worker waits.
        drain(len(keys) // 2)
    drain(0)
