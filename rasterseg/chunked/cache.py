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
from rasterseg.chunked.windows import ReaderSource, Substitute
from rasterseg.raster.window import Window


@dataclass(frozen=True)
class Cache:
    """A run's cache. On a cluster, each worker has a folder in its own scratch space."""

    folder: Path
    limit: int | None
    homes: dict[Window, str] = field(default_factory=dict)  # the worker that holds each batch
    used: dict[Path, int] = field(default_factory=dict)  # bytes in each folder, once counted

    def on(self, worker: Any) -> Cache:
        """A worker's own part."""
        limit = self.limit or (worker.memory_manager.memory_limit or memory_limit()) // 2
        return replace(self, folder=Path(worker.local_directory, self.folder.name), limit=limit)

    def substitute(self, fills: bool) -> Substitute | None:
        """Makes sources look here first, and with `fills` keep what they had to decode."""
        if not (fills or self.folder.exists()):
            return None
        read = partial(self._read, (self.limit or cache_limit()) if fills else 0)
        return lambda s: replace(s, token=f"cached-{s.token}", reader=partial(read, s))

    def _read(self, limit: int, source: ReaderSource, window: Window) -> np.ndarray:
        file = self.folder / f"{source.token}-{'-'.join(map(str, window))}.npy"
        with suppress(OSError):
            return np.load(file)
        block = source.reader(window)
        if limit:
            with suppress(OSError):
                self._put(file, block, limit)
        return block

    def _put(self, file: Path, block: np.ndarray, limit: int) -> None:
        """Keep a block if it fits. The cache never takes more of the disk than it leaves free."""
        folder = self.folder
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
    """By default what the system can keep in memory, since a slow disk may not beat decoding."""
    asked = settings().cache
    return memory_limit() // 2 if asked is None else asked


@contextmanager
def caching(parent: Path | None = None) -> Iterator[None]:
    """Let the passes inside the block share decoded pixels. `parent` must be this run's alone."""
    if settings().decoded or settings().cache == 0:
        yield
        return
    name = f"rasterseg-decoded-{uuid.uuid4().hex}"
    for stale in parent.glob("rasterseg-decoded-*") if parent else ():
        shutil.rmtree(stale, ignore_errors=True)  # from a run that was killed
    cache = Cache(Path(parent or tempfile.gettempdir(), name), settings().cache)
    try:
        with local_settings(decoded=cache):
            yield
    finally:
        shutil.rmtree(cache.folder, ignore_errors=True)
        if cache.homes and (client := active_client()) and client.status == "running":
            client.run(_clear, cache, on_error="ignore")


def _clear(cache: Cache, dask_worker: Any) -> None:
    shutil.rmtree(cache.on(dask_worker).folder, ignore_errors=True)
