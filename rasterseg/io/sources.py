"""Paths and URLs of inputs: finding them, naming them without secrets, and opening them."""

import glob
import logging
import os
import re
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import rasterio
from rasterio.env import get_gdal_config, set_gdal_config
from rasterio.errors import NotGeoreferencedWarning

from rasterseg.errors import InputError, Unfinished, check_named, redacted
from rasterseg.io.remote import (
    fetched,
    note_retry,
    retry_options,
    server_trouble,
    version_headers,
)

Source = str | os.PathLike
Sources = Source | Iterable[Source]
WILDCARD = re.compile(r"[*?[]")
# What a wildcard such as image.* finds beside a raster or a shapefile.
_SIDE_FILE = re.compile(
    r"\.(aux\.xml|ovr|msk|tfw|prj|hdr|partial|dbf|shx|cpg|qpj|qix|sb[nx]|shp\.xml|qml)$", re.I
)

# Enough for the blocks that neighbouring windows share. GDAL's default is 5 % of memory.
_GDAL_CACHE_BYTES = 64 << 20
_GDAL_DEFAULTS = {
    "GDAL_HTTP_CONNECTTIMEOUT": 30,
    "GDAL_HTTP_LOW_SPEED_TIME": 60,
    "GDAL_HTTP_LOW_SPEED_LIMIT": 1,
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",  # That decoder does not notice a truncated file.
}
_MOST_TEXT = 2**24
_per_thread = threading.local()
_MOST_OPEN = 500  # half of the usual limit on open files
# These pass on GDAL's messages, which quote whole URLs.
_RASTERIO_LOGGERS = [logging.getLogger(f"rasterio._{n}") for n in ("env", "err", "base", "io")]
# One variable of a file, as in NETCDF:"scene.nc":red.
_SUBDATASET = re.compile(r'([A-Za-z]\w+:)(?!//)"?(.+?)"?(:[^:]*)$')
# Python's warning filters are global, so only one thread at a time may change them.
_FILTERS = threading.RLock()
_SETTING = threading.Lock()
_cache_sizes: list[int] = []  # GDAL's own, once for each thread that is reading


def is_remote(path: str) -> bool:
    return bool(
        re.search(r"\b(https?|ftp|s3|gs|az|oss)://|/vsi(curl|s3|gs|az|adls|oss|swift)", path)
    )


def locate(source: Source) -> str:
    """The name by which any process can open an input."""
    if not isinstance(source, str | os.PathLike):
        raise InputError(None, f"expected a path or a URL, not {type(source).__name__}")
    path = os.fspath(source)
    check_named(path)
    local = Path(path).expanduser()
    if os.path.exists(local):
        return os.path.abspath(local)
    # pathlib folds the two slashes of a URL into one.
    path = re.sub(r"^(https?|ftp|s3|gs|az):/(?!/)", r"\1://", path)
    if is_remote(path) or path.startswith(("/vsi", "zip://", "tar://", "file://")):
        return path
    if parts := _SUBDATASET.match(path):
        return f'{parts[1]}"{locate(parts[2])}"{parts[3]}'
    raise InputError(path, "no such file", "check the path")


def matches(pattern: str, folder: Path = Path()) -> list[str]:
    """The files that a wildcard finds from a folder, in order. Any other name is its own match."""
    if (
        is_remote(pattern)
        or not WILDCARD.search(pattern)
        or os.path.exists(beside(folder, pattern))
    ):
        return [pattern]
    found = glob.glob(os.path.expanduser(pattern), root_dir=folder, recursive=True)
    return sorted(path for path in found if not is_side_file(path))


def is_side_file(path: str) -> bool:
    return bool(_SIDE_FILE.search(path))


def paths_of(given: Sources, keyword: str | None = None, *, once: bool = True) -> list[str]:
    """The paths of one input or several, with wildcards expanded and side files left out.

    A wildcard that finds nothing stays, to be reported as a missing file.
    """
    paths = []
    sources: Any = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for source in sources:
        check_named(source, keyword)
        name = os.fspath(source) if isinstance(source, Source) else locate(source)
        paths += matches(name) or [name]
    check_named(paths, keyword)
    owners = {name for p in paths if not is_side_file(p) for name in (p, os.path.splitext(p)[0])}
    paths = [p for p in paths if not is_side_file(p) or _SIDE_FILE.sub("", p) not in owners]
    return list(dict.fromkeys(paths)) if once else paths


def expanded(given: Any, keyword: str | None = None) -> Any:
    """The value of an option that takes files, as one path or a list. Arrays stay as they are."""
    items = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(item, Source) for item in items):
        return given
    paths = paths_of(items, keyword)
    return paths[0] if len(paths) == 1 else paths


def files_among(*given: Any) -> list[str]:
    """The paths among some inputs, and those that arrays, labels and models were made from."""
    paths: list[str] = []
    for item in given:
        if isinstance(item, Source):
            paths.append(os.fspath(item))
        elif isinstance(item, list | tuple):
            paths += files_among(*item)
        elif hasattr(item, "encoding") and hasattr(item, "attrs"):
            paths += files_among(item.attrs.get("sources"), item.encoding.get("source"))
        elif hasattr(item, "files"):
            paths += files_among(item.files)
    return paths


def beside(folder: Path, source: str) -> str:
    """A path that is relative to `folder` as an absolute one. URLs and the like stay."""
    if "\0" in source:
        raise InputError(f"{redacted(source)!r}", "a path cannot hold a NUL character", "remove it")
    if re.search(r"[\t\n\r\b\f]", source) and not os.path.exists(folder / source):
        problem = "a backslash in double quotes is an escape"
        raise InputError(f"{redacted(source)!r}", problem, "write paths with /")
    if is_remote(source) or source.startswith(("/vsi", "zip://", "tar://", "file://")):
        return source
    if parts := _SUBDATASET.match(source):
        return f'{parts[1]}"{beside(folder, parts[2])}"{parts[3]}'
    return os.path.abspath(folder / os.path.expanduser(source))


def companions(path: str) -> list[str]:
    """The other local files that hold a shapefile's or a VRT's content."""
    stem, suffix = os.path.splitext(path)
    if suffix.lower() == ".vrt" and os.path.isfile(path):
        with suppress(InputError), opened(path) as dataset:
            return dataset.files[1:]
    return [stem + other for other in (".dbf", ".prj", ".cpg") if suffix.lower() == ".shp"]


def stamp(paths: list[str]) -> tuple:
    """Sizes and times, which change with the content: the first path's, and any local one's."""
    if is_remote(paths[0]):
        with _process_settings(), _environment(paths[0]):
            return version_headers(paths[0])
    files: list[Path] = []
    for path in paths:
        parts = _SUBDATASET.match(path)
        local = Path(parts[2] if parts else re.sub(r"^/vsi\w+/(.*\.(zip|tar|gz))/.*", r"\1", path))
        files += sorted(local.rglob("*")) if os.path.isdir(local) else [local]
    found = [file.stat() for file in files if os.path.isfile(file)]
    return sum(status.st_size for status in found), hash(tuple(s.st_mtime_ns for s in found))


def remote_text(path: str) -> bytes:
    """The content of a file of metadata."""
    with _process_settings(), _environment(path):
        size = "".join(version_headers(path)[2:])
        content = fetched(path, 0, min(int(size or _MOST_TEXT), _MOST_TEXT))
    if not content or len(content) < int(size or 0):
        raise InputError(path, server_trouble(path) or "cannot be fetched", "check the address")
    return content


@contextmanager
def without_warnings(category: type[Warning]) -> Iterator[None]:
    with _FILTERS, warnings.catch_warnings(action="ignore", category=category):
        yield


# Rasters with no georeferencing are handled by us.
without_grid_warnings = partial(without_warnings, NotGeoreferencedWarning)


@contextmanager
def _process_settings() -> Iterator[None]:
    """Limit GDAL's cache and keep secrets out of rasterio's logs, while any thread of ours reads.

    Both are settings of the whole process, so the last thread to leave restores them.
    """
    with _SETTING:
        earlier = _cache_sizes[0] if _cache_sizes else get_gdal_config("GDAL_CACHEMAX")
        if not _cache_sizes and "GDAL_CACHEMAX" not in _users_options():
            set_gdal_config("GDAL_CACHEMAX", _GDAL_CACHE_BYTES)
        _cache_sizes.append(earlier)
        for logger in _RASTERIO_LOGGERS:
            logger.addFilter(note_retry)
            logger.addFilter(_redact_record)
    try:
        yield
    finally:
        with _SETTING:
            _cache_sizes.pop()
            if not _cache_sizes:
                set_gdal_config("GDAL_CACHEMAX", earlier)
                for logger in _RASTERIO_LOGGERS:
                    logger.removeFilter(note_retry)
                    logger.removeFilter(_redact_record)


def _users_options() -> set[str]:
    return {*os.environ, *(rasterio.env.getenv() if rasterio.env.hasenv() else ())}


def _environment(path: str) -> rasterio.Env:
    """Our defaults for GDAL, where the user has set nothing."""
    users = _users_options()
    options = _GDAL_DEFAULTS | retry_options(path, users)
    if is_remote(path):
        options["GDAL_ONE_BIG_READ"] = "NO"  # which would pad a raw file's short reads with zeros
    if is_remote(path) and re.search(r"\.(tiff?|vrt)$", redacted(path), re.IGNORECASE):
        # Listing a bucket to find side files can take longer than the read.
        options["GDAL_DISABLE_READDIR_ON_OPEN"] = "EMPTY_DIR"
    return rasterio.Env(**{key: options[key] for key in options.keys() - users})


@contextmanager
def opened(path: str, *, georeferenced: bool = False, version: tuple = ()) -> Iterator[Any]:
    """Open a raster with GDAL. A failure, also while reading, becomes an `InputError`.

    Threads open a file at the same time only if it is known to be `georeferenced`. Given the
    file's `version` (its `stamp`), a pool's thread keeps it open, with its decoded blocks.
    """
    problem = "cannot be opened as a raster", "check that it is a complete raster file"
    try:
        # Redacted whatever the path, since a local VRT may refer to URLs.
        with _process_settings(), _environment(path):
            kept = vars(_per_thread)
            if (known := kept.pop(path, None)) and known[0] == version:
                dataset = known[1]
            elif georeferenced:
                dataset = rasterio.open(path)
            else:
                with without_grid_warnings():
                    dataset = rasterio.open(path)
            problem = "cannot be read", "it may be truncated or damaged, so fetch it again"
            with ExitStack() as closing:
                closing.callback(dataset.close)
                yield dataset
                pooled = threading.current_thread() is not threading.main_thread()
                if version and pooled and (len(kept) + 1) * threading.active_count() < _MOST_OPEN:
                    kept[path] = version, dataset  # It closes when the thread ends.
                    closing.pop_all()
    except Exception as error:
        # GDAL's own errors have no public base class.
        if not type(error).__module__.startswith("rasterio.") or isinstance(error, Warning):
            raise
        failed = failure(path, *problem, error)
        if is_remote(path) and (trouble := server_trouble(path)):
            failed = InputError(path, f"{problem[0]}, as {trouble}", "try again later")
        # A server that has answered before may come back, so the work until now is worth keeping.
        raise (Unfinished(*failed.args) if georeferenced and is_remote(path) else failed) from None


def _redact_record(record: logging.LogRecord) -> bool:
    text = redacted(record.getMessage())
    # GDAL also begins messages with a URL's last part, which may be all query.
    record.msg, record.args = re.sub(r"\?\S*=\S*|\S+: (?=HTTP error)", "", text), ()
    return True


def failure(path: str, problem: str, remedy: str, error: BaseException) -> InputError:
    """A library's error as one line without secrets."""
    while error.__cause__ is not None:
        error = error.__cause__
    cause = " ".join(redacted(str(error)).split())
    # The rest repeats the path, or is advice for programmers.
    cause = re.sub(r"^'.*' (not recognized as being in a supported file format).*", r"\1", cause)
    cause = cause.rstrip(".")
    if is_remote(path) and "?" in path:
        cause = cause.replace(path[path.index("?") :], "")
    return InputError(path, f"{problem} ({cause[:200]})", remedy)
