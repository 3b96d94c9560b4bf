"""A dask.distributed cluster: reaching it, checking its workers, and feeding them evenly."""

import asyncio
import json
import logging
import os
import pickle
import time
import uuid
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import Any
from weakref import WeakKeyDictionary

import cloudpickle
import dask
from distributed import Client, Future, KilledWorker, as_completed
from distributed.comm import get_address_host

from rasterseg import __version__
from rasterseg.chunked.allocator import keeping_freed_memory
from rasterseg.errors import InputError, Unfinished, option

log = logging.getLogger(__name__)

_CONNECT_SECONDS = 10
_RECOUNT_SECONDS = 2  # between looks for workers that have come or gone
_TASKS_PER_THREAD = 2  # One runs and one waits, so that no thread waits for the client.
_AGAIN = "run the same command again to continue"
# Raises InputError on a worker that is unfit for the work.
Check = Callable[[], object]


@dataclass
class _Checks:
    checks: dict[str, Check] = field(default_factory=dict)
    passed: set[tuple[str, str]] = field(default_factory=set)  # (worker, name of the check)


_known: WeakKeyDictionary[Client, _Checks] = WeakKeyDictionary()


@contextmanager
def connect(scheduler: str) -> Iterator[None]:
    """Make the scheduler at an address, or in a scheduler file, the active one."""
    address, remedy = scheduler.strip(), "give a running scheduler's address, or its scheduler file"
    if os.path.exists(scheduler) or ":" not in address:
        try:
            address = str(json.loads(Path(scheduler).read_bytes())["address"])
        except OSError, ValueError, LookupError, TypeError:
            address = ""
    if ":" not in address:  # Without an address, Dask would start a cluster of its own.
        raise InputError(option("scheduler", scheduler), "is no address or scheduler file", remedy)
    try:
        get_address_host(address)  # A Client would fail too, but stay the active one.
        client = Client(address, timeout=_CONNECT_SECONDS)
    except OSError:
        raise InputError(option("scheduler", scheduler), "nothing answers", remedy) from None
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(option("scheduler", scheduler), str(error), remedy) from None

    def worth_logging(record: logging.LogRecord) -> bool:
        return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))

    # Closing a client that is trying to reconnect logs a traceback, but `outcome` has told why.
    logging.getLogger("distributed.client").addFilter(worth_logging)
    try:
        with client:
            yield
    finally:
        logging.getLogger("distributed.client").removeFilter(worth_logging)


def checked_workers(client: Client, checks: Mapping[str, Check] | None = None) -> dict[str, int]:
    """Each worker's threads, once there is a worker and all have passed the checks.

    The checks are remembered, for workers that join later. None runs twice on a worker.
    """
    if client not in _known:
        try:
            found = client.run_on_scheduler(resolve_name, "rasterseg:__version__")
        except ImportError:
            found = None
        _check_version("the scheduler", found)
    known = _known.setdefault(client, _Checks())
    known.checks = dict(checks or known.checks)
    if not (workers := client.nthreads()):
        log.info("Waiting for a worker to join the cluster")
        client.wait_for_workers(1)
        workers = client.nthreads()

    def ask(name: str, *call: Any) -> dict[str, Any]:
        fresh = [worker for worker in workers if (worker, name) not in known.passed]
        answers = client.run(*call, workers=fresh, on_error="return") if fresh else {}
        # A worker that is lost in this moment does no harm.
        return {worker: a for worker, a in answers.items() if not isinstance(a, OSError)}

    # Only the standard library is certain to be there.
    for worker, version in ask("version", resolve_name, "rasterseg:__version__").items():
        _check_version(f"the worker {worker}", version)
        known.passed.add((worker, "version"))
    for name, check in known.checks.items():
        for worker, failure in ask(name, _failure, check).items():
            if failure is not None:
                problem = f"the worker {worker} cannot read it: {failure.problem}"
                raise InputError(failure.source, problem, "every worker needs it by this name")
            known.passed.add((worker, name))
    return workers


def _check_version(who: str, found: object) -> None:
    if found != __version__:
        has = f"rasterseg {found}" if isinstance(found, str) else "no rasterseg"
        raise InputError(None, f"{who} has {has}, not {__version__}", "install the same on all")


def _failure(check: Check) -> InputError | None:
    """Returned and not raised, since a worker would log the arguments, with any URL's secrets."""
    try:
        check()
    except InputError as error:
        return InputError(*error.args)  # without its traceback
    return None


def spread(
    client: Client,
    function: Callable[[Any, Any, Any], Any],
    shared: Any,
    items: Mapping[Any, Any],
    *,
    name: str,
    homes: dict[Any, str],
) -> Generator[tuple[Any, Future]]:
    """Run `function(shared, key, value)` for each item, and yield (key, future) as they end.

    `shared` reaches each worker once. Few tasks are out at a time, so that neither the scheduler
    nor unfetched results grow with the job. An item goes by preference to its worker in `homes`,
    where it is noted. The scheduler may still move it, and does if that worker is lost.
    """
    queues: dict[str | None, deque] = defaultdict(deque)
    for key in items:
        queues[homes.get(key)].append(key)
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "2GB"}):
        # A task and not scattered data, which would be lost for good with its worker.
        common = client.submit(pickle.loads, cloudpickle.dumps(shared), key=_key("shared"))
    out: dict[Future, tuple[Any, str]] = {}
    ended, left, counted = as_completed(loop=client.loop), len(items), -float("inf")
    assigned: Counter[str] = Counter()
    try:
        while left or out:
            if left and time.monotonic() > counted + _RECOUNT_SECONDS:
                workers, counted = checked_workers(client), time.monotonic()
            while left:
                worker = min(workers, key=lambda address: assigned[address] / workers[address])
                if assigned[worker] >= _TASKS_PER_THREAD * workers[worker]:
                    break
                key = (queues[worker] or queues[None] or max(queues.values(), key=len)).popleft()
                future = client.submit(
                    _call,
                    common,
                    cloudpickle.dumps((function, key, items[key])),
                    key=_key(name),
                    workers=[worker],
                    allow_other_workers=True,
                )
                out[future], homes[key], left = (key, worker), worker, left - 1
                assigned[worker] += 1
                ended.add(future)
            future = next(ended)
            key, worker = out.pop(future)
            assigned[worker] -= 1
            yield key, future
            future.release()
    finally:
        for future in (common, *out):
            future.release()


def _key(name: str) -> str:
    return f"{name}-{uuid.uuid4().hex}"


def _call(shared: Any, pickled: bytes) -> Any:
    function, *arguments = pickle.loads(pickled)
    with keeping_freed_memory():
        return function(shared, *arguments)


def outcome(future: Future) -> Any:
    """A task's result. The cluster's own failures become one line, and finished work is kept."""
    try:
        return future.result()
    except KilledWorker:
        problem = "several workers died on one task, perhaps out of memory"
        raise Unfinished(None, problem, f"lower `memory` and {_AGAIN}") from None
    except CancelledError:
        raise Unfinished(None, "the cluster was lost", f"start it and {_AGAIN}") from None
