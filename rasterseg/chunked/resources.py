"""What a run may use: threads or a cluster, memory, and a place to keep unfinished work."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from numbers import Integral
from pathlib import Path
from typing import Any, Unpack

import dask
import dask.threaded
import psutil
from dask.system import CPU_COUNT
from dask.utils import parse_bytes

from rasterseg.chunked.internals import ThreadPool, configured_scheduler
from rasterseg.declarations import keywords
from rasterseg.errors import InputError, option
from rasterseg.options import RunOptions

# Python, the libraries, the compiled kernels and the sample, before any chunk is read.
PROGRAM_BYTES = 400_000_000
_LEAST_MEMORY = 10_000_000  # Below it, the unit was surely forgotten.
_DEFAULT_PER_THREAD = 500_000_000
# Dask's workers pause at 80 % of their limit, and SLURM and cgroups kill at 100 %.
_SHARE_OF_LIMIT = 0.7
_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_local: ContextVar[dict[str, Any]] = ContextVar("settings")


@dataclass(frozen=True)
class Settings:
    """The options of `running`, and what a run adds to them through `local_settings`."""

    chunk: int | None = None
    memory: int | None = None
    cache: int | None = None
    progress: bool = False
    on_worker: bool = False  # inside a cluster's task, which has one thread and submits nothing
    checkpoints: Path | None = None  # the folder for EM's finished rounds
    decoded: Any = None  # the `Cache` of an enclosing `caching` block


@contextmanager
@keywords(RunOptions)
def running(*, progress: bool | None = None, **options: Unpack[RunOptions]) -> Iterator[None]:
    """Set how the calls inside the block run. None of these options changes a result.

    Without `scheduler`, Dask's own choice holds: `dask.config.set(scheduler=...)`, or else the
    active `Client`, or else threads.

    Parameters
    ----------
    **options
    progress
        Whether to draw progress bars on standard error.

    Examples
    --------
    >>> with running(memory="2GB", workers=4):
    ...     model = fit(scene, classes=3)
    """
    scheduler = options.get("scheduler")
    given = {
        "num_workers": _count(options.get("workers"), "workers"),
        "rasterseg.chunk": _count(options.get("chunk"), "chunk"),
        "rasterseg.memory": _size(options.get("memory"), "memory"),
        "rasterseg.cache": _size(options.get("cache"), "cache", or_none=True),
        "rasterseg.progress": progress,
    }
    with ExitStack() as stack:
        stack.enter_context(dask.config.set({k: v for k, v in given.items() if v is not None}))
        if scheduler is not None:
            from rasterseg.chunked.cluster import connect

            # A closing client restores this setting only if it was the last.
            stack.enter_context(dask.config.set(scheduler="dask.distributed"))
            stack.enter_context(connect(os.fspath(scheduler)))
        yield


def _count(value: Any, keyword: str) -> int | None:
    if value is not None and not (isinstance(value, Integral) and int(value) > 0):
        raise InputError(option(keyword, value), "", "give a whole number of at least 1")
    return None if value is None else int(value)


def _size(value: str | int | None, keyword: str, or_none: bool = False) -> int | None:
    if value is None:
        return None
    with suppress(ValueError, OverflowError):
        size = parse_bytes(str(value))
        if str(value).strip()[:1].isdecimal() and (size >= _LEAST_MEMORY or (or_none and not size)):
            return size
    remedy = f"give a size of at least 10MB, such as 2GB{', or 0' if or_none else ''}"
    raise InputError(option(keyword, value), "", remedy)


def settings() -> Settings:
    """Those that hold here."""
    return replace(Settings(**dask.config.get("rasterseg", {})), **_local.get({}))


@contextmanager
def local_settings(**changes: Any) -> Iterator[None]:
    """Change `Settings` for this thread alone, since a worker may map several scenes at once."""
    with _local.set(_local.get({}) | changes):
        yield


def _scheduler() -> Callable[..., Any]:
    return dask.threaded.get if settings().on_worker else configured_scheduler()


def active_client() -> Any:
    """The `distributed.Client` that Dask would compute on, or None."""
    owner, distributed = getattr(_scheduler(), "__self__", None), sys.modules.get("distributed")
    return owner if distributed and isinstance(owner, distributed.Client) else None


def in_this_process() -> bool:
    """Whether tasks are sure to share this process's memory."""
    return _scheduler() in (dask.threaded.get, dask.get)


@contextmanager
def local_scheduler(threads: int) -> Iterator[Callable[..., Any]]:
    """The `get` function of the configured scheduler, or of threads in place of a cluster."""
    if _scheduler() is not dask.threaded.get and not active_client():
        yield _scheduler()
        return
    # A pool of our own waits for its tasks, so that none writes after a failure is reported. Its
    # threads close their files as they end.
    with ThreadPool(threads) as pool:
        yield partial(dask.threaded.get, pool=pool)


def thread_count() -> int:
    """Threads for work on this machine."""
    if settings().on_worker or _scheduler() is dask.get:
        return 1
    return dask.config.get("num_workers", None) or min(CPU_COUNT, _slurm_cores() or CPU_COUNT)


def memory_budget() -> int:
    """Bytes that this process may take."""
    default = _DEFAULT_PER_THREAD * max(thread_count(), 2)
    return settings().memory or min(default, int(_SHARE_OF_LIMIT * memory_limit()))


def memory_available() -> tuple[int, int]:
    """The bytes that one batch of chunks may take, and the threads that would work on it."""
    if (client := active_client()) is None:
        return _beside_program(memory_budget()), thread_count()
    workers = client.scheduler_info()["workers"].values()
    each = [_thread_memory(worker["memory_limit"], worker["nthreads"]) for worker in workers]
    return min(each, default=_thread_memory(None, 1)), 1


def _thread_memory(limit: int | None, threads: int) -> int:
    """The bytes for each thread of a worker."""
    budget = settings().memory or _DEFAULT_PER_THREAD * (threads + 1)
    return _beside_program(min(budget, int(_SHARE_OF_LIMIT * (limit or 2 * budget)))) // threads


def _beside_program(budget: int) -> int:
    return max(budget - PROGRAM_BYTES, budget // 8)


def memory_limit() -> int:
    """The least of the machine's memory, this process's cgroups' and its SLURM job's."""
    megabytes = _slurm("MEM_PER_NODE") or _slurm("MEM_PER_CPU") * (_slurm_cores() or 1)
    granted = [megabytes << 20] if megabytes else []
    return min([psutil.virtual_memory().total, *_cgroup_limits(), *granted])


def _slurm_cores() -> int:
    return _slurm("CPUS_PER_TASK") or _slurm("CPUS_ON_NODE")


def _slurm(name: str) -> int:
    text = os.environ.get(f"SLURM_{name}", "")
    return int(text) if text.isdecimal() else 0


def _cgroup_limits() -> list[int]:
    """Every ancestor counts: SLURM and systemd set their limits above the process's own group."""
    limits = []
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else ():
        _, controllers, group = line.split(":", 2)
        names = ["memory.limit_in_bytes"] if controllers else ["memory.max", "memory.high"]
        path = Path(group.lstrip("/"))
        for ancestor, name in product((path, *path.parents), names):
            with suppress(OSError, ValueError):  # absent, or "max"
                limits.append(int((_CGROUPS / controllers / ancestor / name).read_text()))
    return limits


def in_threads[In, Out](function: Callable[[In], Out], items: Iterable[In]) -> list[Out]:
    """Map on this machine, over work that is already in memory."""
    if thread_count() == 1:
        return list(map(function, items))
    with ThreadPool(thread_count()) as pool:
        return list(pool.map(function, items))
