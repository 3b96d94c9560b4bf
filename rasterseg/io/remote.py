"""What a server says about a file's version."""

import ctypes
import re
import threading
from functools import cache
from typing import Any

import rasterio.cache

_HEADERS = (b"ETag", b"Last-Modified", b"Content-Length")
_cached_versions: dict[str, tuple] = {}  # what GDAL's own cache, one per process, holds
_CLEARING = threading.Lock()


def version_headers(path: str) -> tuple[str, ...]:
    """A remote file's ETag, time and size, as far as it has them.

    GDAL asks, with the credentials and retries that it reads with. rasterio does not wrap the call.
    """
    if (gdal := _gdal()) is None:
        return ()
    url = re.sub(r"^(?:zip|tar|gzip)\+([^!]*).*", r"\1", path)  # the archive, for a file in one
    name = re.sub(r"^(s3|gs|az|oss)://", r"/vsi\1/", re.sub(r"^(?=https?:|ftp:)", "/vsicurl/", url))
    listed = gdal.VSIGetFileMetadata(name.encode(), b"HEADERS", None)
    values = [gdal.CSLFetchNameValue(listed, name) or b"" for name in _HEADERS]
    # A server that refuses HEAD is asked for a range, whose length is not the file's.
    whole = (gdal.CSLFetchNameValue(listed, b"Content-Range") or b"").rpartition(b"/")[2]
    gdal.CSLDestroy(listed)
    return tuple(value.decode("latin-1") for value in (*values[:2], whole or values[2]))


def forget_other_versions(path: str, version: tuple = ()) -> None:
    """Drop what GDAL has cached of a remote file, unless it is known to be of this version.

    GDAL never asks again, and a worker or a notebook outlives the files that it has read.
    """
    with _CLEARING:
        if not version or _cached_versions.get(path) != version:
            rasterio.cache.invalidate(path)
            _cached_versions[path] = version


@cache
def _gdal() -> Any:
    """The GDAL that rasterio is linked to. Windows does not find symbols through a dependent."""
    library, text, pointer = ctypes.CDLL(rasterio.cache.__file__), ctypes.c_char_p, ctypes.c_void_p
    if not hasattr(library, "VSIGetFileMetadata"):
        return None
    for function, result, arguments in (
        (library.VSIGetFileMetadata, pointer, (text, text, pointer)),
        (library.CSLFetchNameValue, text, (pointer, text)),
        (library.CSLDestroy, None, (pointer,)),
    ):
        function.restype, function.argtypes = result, arguments
    return library
