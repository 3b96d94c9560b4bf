"""List and read the files of a folder or of an archive, without unpacking it."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from rasterseg.errors import redacted
from rasterseg.io.sources import failure, is_remote, remote_text

_ARCHIVE = r"\.(?:zip|tar|tar\.gz|tgz)"
_MEMBER = re.compile(rf"/vsi(?:zip|tar)/(.+?{_ARCHIVE})/(.+)", re.IGNORECASE)
# From a folder that holds a SAFE folder down to its bands.
_DEPTH = 6


def file_name(path: str) -> str:
    return PurePosixPath(redacted(path).replace("\\", "/")).name


def matching(paths: Iterable[str], pattern: str) -> list[str]:
    """The paths whose file name holds the pattern."""
    return [path for path in paths if re.search(pattern, file_name(path), re.IGNORECASE)]


def is_collection(path: str) -> bool:
    """Whether the path is a local folder or archive."""
    archive = re.search(f"{_ARCHIVE}$", path, re.IGNORECASE) and os.path.isfile(path)
    return bool(archive) or os.path.isdir(path)


def files_in(path: str) -> list[str]:
    """The files of a folder or archive, by the names that GDAL opens. Hidden ones are left out."""
    if os.path.isdir(path):
        found = []
        for folder, below, names in os.walk(path):
            deep = len(Path(folder).relative_to(path).parts) + 1 >= _DEPTH
            below[:] = [] if deep else [name for name in below if not name.startswith(".")]
            found += [os.path.join(folder, name) for name in names]
    else:
        with _archive(path) as archive:
            names = archive.namelist() if _is_zip(path) else archive.getnames()
        prefix = "/vsizip" if _is_zip(path) else "/vsitar"
        found = [f"{prefix}/{path}/{name.removeprefix('./')}" for name in names]
    return sorted(file for file in found if not os.path.basename(file).startswith("."))


def files_beside(paths: Iterable[str]) -> list[str]:
    """The files in the folders of those paths that are local, or in their SAFE folders."""
    found: set[str] = set()
    for folder in {Path(path).parent for path in paths if os.path.isfile(path)}:
        safe = next((p for p in (folder, *folder.parents) if p.suffix == ".SAFE"), None)
        found.update(files_in(str(safe)) if safe else map(str, folder.glob("[!.]*")))
    return sorted(found)


def text_of(paths: Iterable[str]) -> str:
    """The content of metadata files, joined."""
    return "\n".join(_content(path).decode("latin-1") for path in paths)


def _content(path: str) -> bytes:
    if is_remote(path):
        return remote_text(path)
    if parts := _MEMBER.fullmatch(path):
        with _archive(parts[1]) as archive:
            if _is_zip(parts[1]):
                return archive.read(parts[2])
            member = next(m for m in archive if m.name.removeprefix("./") == parts[2])
            return archive.extractfile(member).read()
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise failure(path, "cannot be read", "check the file", error) from None


def _is_zip(path: str) -> bool:
    return path.lower().endswith(".zip")


@contextmanager
def _archive(path: str) -> Iterator[Any]:
    import tarfile
    import zipfile

    try:
        with zipfile.ZipFile(path) if _is_zip(path) else tarfile.open(path) as archive:
            yield archive
    except (OSError, EOFError, tarfile.TarError, zipfile.BadZipFile) as error:
        raise failure(path, "cannot be unpacked", "fetch it again", error) from None
