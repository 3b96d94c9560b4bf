"""Files on servers: their versions, their bytes, and servers that keep failing."""

import ctypes
import logging
import re
import threading
import time
from functools import cache
from typing import Any

import rasterio.cache
from rasterio.env import set_gdal_config

_HEADERS = (b"ETag", b"Last-Modified", b"Content-Length")
_cached_versions: dict[str, tuple] = {}  # what GDAL's own cache, one per process, holds
_CLEARING = threading.Lock()
# GDAL waits this long before its first retry, and 2 to 2.5 times as long before each next one.
_RETRY_SECONDS = 0.2
_RETRIES = 5
_FAILING_SECONDS = 20
_SERVER = re.compile(r"(?:/vsicurl/)?(?:(?:https?|ftp|s3|gs|az|oss)://|/vsi(?:s3|gs|az)/)[^/]*")
_failures: dict[str, tuple[float, str, int]] = {}  # by server: time, path and status
_reading = threading.local()


def version_headers(path: str) -> tuple[str, ...]:
    """A remote file's ETag, time and size, as far as it has them.

    GDAL asks, with the credentials and retries that it reads with. rasterio does not wrap the call.
    """
    if (gdal := _gdal()) is None:
        return ()
    url = re.sub(r"^(?:zip|tar|gzip)\+([^!]*).*", r"\1", path)  # the archive, for a file in one
    listed = gdal.VSIGetFileMetadata(_gdal_name(url), b"HEADERS", None)
    values = [gdal.CSLFetchNameValue(listed, name) or b"" for name in _HEADERS]
    # A server that refuses HEAD is asked for a range, whose length is not the file's.
    whole = (gdal.CSLFetchNameValue(listed, b"Content-Range") or b"").rpartition(b"/")[2]
    gdal.CSLDestroy(listed)
    return tuple(value.decode("latin-1") for value in (*values[:2], whole or values[2]))


def can_fetch(path: str) -> bool:
    """Whether a path is a file on a server, and not one in an archive there."""
    return bool(_SERVER.match(path)) and _gdal() is not None


def fetched(path: str, start: int, size: int) -> bytes:
    """A range of a file, with GDAL's credentials. It is short if the file or the server fails."""
    gdal = _gdal()
    if gdal is None or not (file := gdal.VSIFOpenL(_gdal_name(path), b"rb")):
        return b""
    try:
        buffer = ctypes.create_string_buffer(size)
        gdal.VSIFSeekL(file, start, 0)
        return ctypes.string_at(buffer, gdal.VSIFReadL(buffer, 1, size, file))
    finally:
        gdal.VSIFCloseL(file)


def _gdal_name(url: str) -> bytes:
    name = re.sub(r"^(s3|gs|az|oss)://", r"/vsi\1/", re.sub(r"^(?=https?:|ftp:)", "/vsicurl/", url))
    return name.encode()


def note_retry(record: logging.LogRecord) -> bool:
    """Watch GDAL's warnings. It gives each side file that it looks for a full round of retries."""
    found = re.search(r"HTTP error code.*?: (\d+) .*again in ([\d.]+)", record.getMessage(), re.S)
    if found and float(found[2]) >= _RETRY_SECONDS * 2 ** (_RETRIES - 1):
        path = getattr(_reading, "path", "")
        _failures[_server(path)] = time.monotonic(), path, int(found[1])
        if getattr(_reading, "is_ours", False):
            set_gdal_config("GDAL_HTTP_MAX_RETRY", 1)
    return True


def retry_options(path: str, users: set[str]) -> dict[str, Any]:
    """GDAL's settings for this thread's next file: one retry, if its server has just failed."""
    _reading.path, _reading.is_ours = path, "GDAL_HTTP_MAX_RETRY" not in users
    count = 1 if _recent_failure(path) else _RETRIES
    return {"GDAL_HTTP_MAX_RETRY": count, "GDAL_HTTP_RETRY_DELAY": str(_RETRY_SECONDS)}


def server_trouble(path: str) -> str:
    """What to say if a request for this file has just used up its retries."""
    failed, status = _recent_failure(path) or ("", 0)
    return f"the server keeps answering {status or 'too late'}" if failed == path else ""


def _recent_failure(path: str) -> tuple[str, int] | None:
    last = _failures.get(_server(path))
    return last[1:] if last and time.monotonic() - last[0] < _FAILING_SECONDS else None


def _server(path: str) -> str:
    return found[0] if (found := _SERVER.search(path)) else path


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
        (library.VSIFOpenL, pointer, (text, text)),
        (library.VSIFSeekL, ctypes.c_int, (pointer, ctypes.c_uint64, ctypes.c_int)),
        (library.VSIFReadL, ctypes.c_size_t, (pointer, ctypes.c_size_t, ctypes.c_size_t, pointer)),
        (library.VSIFCloseL, ctypes.c_int, (pointer,)),
    ):
        function.restype, function.argtypes = result, arguments
    return library
