"""Decoded pixels kept on disk, for passes that read them again and again.

Files, and not arrays, so that the process does not grow: the system keeps them in memory while it
has some to spare, and takes it back when it needs it.
"""

import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rasterseg.chunked.resources import active_client, local_settings, memory_limit, settings
from rasterseg.chunked.sources import ReaderSource, Substitute
from rasterseg.raster.window import Window


@dataclass(frozen=True)
class Cache:
    """A run's cache. On a cluster, each worker has a folder in its own scratch space."""

    name: str
    parent: Path
    limit: int | None
    homes: dict[Window, str] = field(default_factory=dict)  # the worker that holds each batch
    used: dict[Path, int] = field(default_factory=dict)  # bytes in each folder, once counted

    def folder(self, worker: object = None) -> Path:
        return Path(getattr(worker, "local_directory", self.parent)) / self.name

    def substitute(self, worker: object, fills: bool) -> Substitute | None:
        """Makes sources look here first, and with `fills` keep what they had to decode."""
        folder = self.folder(worker)
        if not (fills or folder.exists()):
            return None
        read = partial(self._read, folder, (self.limit or _default_limit(worker)) if fills else 0)
        return lambda s: replace(s, token=f"cached-{s.token}", reader=partial(read, s))

    def _read(self, folder: Path, limit: int, source: ReaderSource, window: Window) -> np.ndarray:
        file = folder / f"{source.token}-{'-'.join(map(str, window))}.npy"
        with suppress(OSError):
            return np.load(file)
        block = source.reader(window)
        if limit:
            with suppress(OSError):
                self._put(file, block, limit)
        return block

    def _put(self, file: Path, block: np.ndarray, limit: int) -> None:
        """Keep a block if it fits. The cache never takes more of the disk than it leaves free."""
        folder = file.parent
        if folder not in self.used:
            folder.mkdir(mode=0o700, exist_ok=True)
            self.used.setdefault(folder, sum(kept.stat().st_size for kept in folder.iterdir()))
        free = shutil.disk_usage(folder).free - block.nbytes
        if self.used[folder] + block.nbytes <= min(limit, free):
            self.used[folder] += block.nbytes
            temporary = file.with_name(f"{uuid.uuid4().hex}.npy")
            np.save(temporary, block)
            temporary.replace(file)


def cache_limit() -> int:
    """The bytes that a cache in this process may hold."""
    asked = settings().cache
    return _default_limit(None) if asked is None else asked


def _default_limit(worker: Any) -> int:
    """What the system can keep in memory. From a slow disk, reading may not beat decoding."""
    return (worker and worker.memory_manager.memory_limit or memory_limit()) // 2


@contextmanager
def caching(parent: Path | None = None) -> Iterator[None]:
    """Let the passes inside the block share decoded pixels. `parent` must be this run's alone."""
    if settings().decoded or settings().cache == 0:
        yield
        return
    name = f"rasterseg-decoded-{uuid.uuid4().hex}"
    for stale in parent.glob("rasterseg-decoded-*") if parent else ():
        shutil.rmtree(stale, ignore_errors=True)  # from a run that was killed
    cache = Cache(name, parent or Path(tempfile.gettempdir()), settings().cache)
    try:
        with local_settings(decoded=cache):
            yield
    finally:
        _clear(cache)
        if cache.homes and (client := active_client()) and client.status == "running":
            client.run(_clear, cache, on_error="ignore")


def _clear(cache: Cache, dask_worker: object = None) -> None:
    shutil.rmtree(cache.folder(dask_worker), ignore_errors=True)
