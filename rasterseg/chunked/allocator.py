"""Settings of glibc's allocator, for processes that work through chunks."""

import ctypes
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # as in malloc.h
_GLIBC_DEFAULT = 128 << 10
_LOCK = threading.Lock()
_keeping: set[int] = set()  # the threads inside `keeping_freed_memory`


def keep_freed_memory(trim: int = 128 << 20, mmap: int = 32 << 20) -> None:
    """Stop returning each chunk's arrays to the system: faulting them in again is slow."""
    if "CS_GNU_LIBC_VERSION" in getattr(os, "confstr_names", ()):
        set_option = ctypes.CDLL(None).mallopt
        set_option(_TRIM_THRESHOLD, trim)
        set_option(_MMAP_THRESHOLD, mmap)


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Within a worker's task. Dask starts workers with a threshold that nearly doubles our time.

    Without that variable nothing is changed, as glibc's own adjustment could not be restored.
    """
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    mmap = os.environ.get("MALLOC_MMAP_THRESHOLD_", str(_GLIBC_DEFAULT))
    if not (trim.isdecimal() and mmap.isdecimal()):
        yield
        return
    with _LOCK:
        _keeping.add(threading.get_ident())
        keep_freed_memory()
    try:
        yield
    finally:
        with _LOCK:
            _keeping.remove(threading.get_ident())
            if not _keeping:
                keep_freed_memory(int(trim), int(mmap))
