"""A setting of the C allocator, for processes that work through chunks: ours, and workers."""

import os
from functools import cache


@cache
def keep_freed_memory() -> None:
    """Left alone, glibc returns every chunk's arrays to the system, and a tenth of a run goes in
    faulting them back in.
    """
    if "CS_GNU_LIBC_VERSION" in getattr(os, "confstr_names", ()):
        import ctypes

        trim_threshold, mmap_threshold = -1, -3
        set_option = ctypes.CDLL(None).mallopt
        set_option(trim_threshold, 128 << 20)
        set_option(mmap_threshold, 32 << 20)
