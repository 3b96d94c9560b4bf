"""What a server says about a file's version."""

import ctypes
from functools import cache
from typing import Any

import rasterio._base
from rasterio._path import _parse_path

_HEADERS = (b"ETag", b"Last-Modified", b"Content-Length")


def version_headers(path: str) -> tuple[str, ...]:
    """A remote file's ETag, time and size, as far as it has them.

    GDAL asks, with the credentials and retries that it reads with. rasterio does not wrap the call.
    """
    if (gdal := _gdal()) is None:
        return ()
    listed = gdal.VSIGetFileMetadata(_parse_path(path).as_vsi().encode(), b"HEADERS", None)
    values = [gdal.CSLFetchNameValue(listed, name) or b"" for name in _HEADERS]
    # A server that refuses HEAD is asked for a range, whose length is not the file's.
    whole = (gdal.CSLFetchNameValue(listed, b"Content-Range") or b"").rpartition(b"/")[2]
    gdal.CSLDestroy(listed)
    return tuple(value.decode("latin-1") for value in (*values[:2], whole or values[2]))


@cache
def _gdal() -> Any:
    """The GDAL that rasterio is linked to. Windows does not find symbols through a dependent."""
    library, text, pointer = ctypes.CDLL(rasterio._base.__file__), ctypes.c_char_p, ctypes.c_void_p
    if not hasattr(library, "VSIGetFileMetadata"):
        return None
    for function, result, arguments in (
        (library.VSIGetFileMetadata, pointer, (text, text, pointer)),
        (library.CSLFetchNameValue, text, (pointer, text)),
        (library.CSLDestroy, None, (pointer,)),
    ):
        function.restype, function.argtypes = result, arguments
    return library
