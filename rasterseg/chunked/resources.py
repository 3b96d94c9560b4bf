"""What a run may use: threads or a cluster, memory, and a place to keep unfinished work."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import dask
from dask.system import CPU_COUNT
from dask.utils import parse_bytes


@contextmanager
def running(
    *,
    chunk: int | None = None,
    workers: int | None = None,
    memory: str | int | None = None,
    scheduler: str | None = None,
    progress: bool | None = None,
) -> Iterator[None]:
    """Set how the calls inside the block run. None of these options changes a result.

    Parameters
    ----------
    chunk
        Side of a chunk in pixels, rounded up to whole cells. By default it follows from `memory`.
    workers
        Threads on this machine. By default, every core that the process may use.
    memory
        The budget, as in "2GB".
    scheduler
        Address of a dask.distributed scheduler. An active `Client` is used without it.
    progress
        Whether to draw progress bars on standard error.
    """
    given = {
        "num_workers": workers,
        "rasterseg.chunk": chunk,
        "rasterseg.memory": None if memory is None else parse_bytes(memory),
        "rasterseg.progress": progress,
    }
    with ExitStack() as stack:
        stack.enter_context(dask.config.set({k: v for k, v in given.items() if v is not None}))
        if scheduler is not None:
            from distributed import Client

            stack.enter_context(Client(scheduler))
        yield


def active_client() -> Any:
    """The current `distributed.Client`, or None. Never imports distributed, which is slow."""
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].default_client()
    except ValueError:
        return None


def thread_count() -> int:
    """Threads for work on this machine."""
    return dask.config.get("num_workers", None) or CPU_COUNT


def memory_budget() -> int:
    """Bytes that the work in flight on this machine may take."""
    return dask.config.get("rasterseg.memory", None) or 500_000_000 * max(thread_count(), 2)


def checkpoint_folder() -> Path | None:
    """Where finished passes are kept for a run that is started again, if anywhere."""
    return dask.config.get("rasterseg.checkpoints", None)
