"""Decoded pixels kept on disk, for passes that read the same ground again and again.

Files, and not arrays, so that the process does not grow: the system keeps them in memory while it
has some to spare, and takes it back when it needs it.
"""

import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from rasterseg.chunked.resources import active_client, local_settings, memory_limit, setting
from rasterseg.chunked.windows import Reader, narrowed
from rasterseg.raster.window import Window

_used: dict[Path, int] = {}  # bytes in each folder that this process fills


@dataclass(frozen=True)
class CacheFolder:
    """One process's part of a cache."""

    folder: Path
    limit: int

    def put(self, file: Path, block: np.ndarray) -> None:
        """Keep a block if it fits. The cache never takes more of the disk than it leaves free."""
        with suppress(OSError):
            if self.folder not in _used:
                self.folder.mkdir(mode=0o700, exist_ok=True)
            needed = _used.setdefault(self.folder, 0) + block.nbytes
            if needed <= min(self.limit, shutil.disk_usage(self.folder).free - block.nbytes):
                _used[self.folder] += block.nbytes
                temporary = file.with_name(f"{uuid.uuid4().hex}.npy")
                np.save(temporary, block)
                temporary.replace(file)


@dataclass(frozen=True)
class Cached:
    """A reader that looks on a shelf first, and with `fills` puts there what it had to decode."""

    reader: Reader
    token: str
    shelf: CacheFolder
    fills: bool

    def __call__(self, window: Window) -> np.ndarray:
        file = self.shelf.folder / f"{self.token}-{'-'.join(map(str, window))}.npy"
        with suppress(OSError):
            return np.load(file)
        block = narrowed(self.reader, window)(window)
        if self.fills:
            self.shelf.put(file, block)
        return block


@dataclass(frozen=True)
class Cache:
    """A run's cache. On a cluster, each worker has a shelf in its own scratch folder."""

    name: str
    parent: Path
    limit: int | None
    homes: dict[Window, str] = field(default_factory=dict)  # the worker that holds each batch

    def shelf(self, worker: object = None) -> CacheFolder:
        parent = Path(getattr(worker, "local_directory", self.parent))
        return CacheFolder(parent / self.name, self.limit or _default_limit(worker))


def cache_limit() -> int:
    """The bytes that a cache in this process may hold."""
    return _default_limit(None) if setting("cache") is None else setting("cache")


def _default_limit(worker: Any) -> int:
    """What the system can keep in memory. From a slow disk, reading may not beat decoding."""
    return (worker and worker.memory_manager.memory_limit or memory_limit()) // 2


@contextmanager
def caching(parent: Path | None = None) -> Iterator[None]:
    """Let the passes inside the block share decoded pixels. `parent` must be this run's alone."""
    if setting("decoded") or setting("cache") == 0:
        yield
        return
    name = f"rasterseg-decoded-{uuid.uuid4().hex}"
    for stale in parent.glob("rasterseg-decoded-*") if parent else ():
        shutil.rmtree(stale, ignore_errors=True)  # from a run that was killed
    cache = Cache(name, parent or Path(tempfile.gettempdir()), setting("cache"))
    try:
        with local_settings(decoded=cache):
            yield
    finally:
        _clear(cache)
        if cache.homes and (client := active_client()) and client.status == "running":
            client.run(_clear, cache, on_error="ignore")


def _clear(cache: Cache, dask_worker: object = None) -> None:
    shutil.rmtree(cache.shelf(dask_worker).folder, ignore_errors=True)
