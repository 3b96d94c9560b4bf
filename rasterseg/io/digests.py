"""Know a saved model's label files again by their content, since it holds no path."""

import hashlib
from collections.abc import Collection
from pathlib import Path

import msgspec

Digest = tuple[int, str]  # bytes, and their SHA-256


class _Trained(msgspec.Struct):
    """What is read here of a model's file."""

    label_files: list[Digest] = []


def digest_of(path: Path) -> Digest:
    """Of a file, or of all those in a folder."""
    content = hashlib.sha256()
    for part in _parts(path):
        with part.open("rb") as file:
            hashlib.file_digest(file, lambda: content)
    return _size(path), content.hexdigest()


def is_among(path: Path, digests: Collection[Digest]) -> bool:
    """Nothing is read unless its size is one of theirs."""
    return bool(digests) and _size(path) in dict(digests) and digest_of(path) in digests


def labels_behind(path: Path) -> list[Digest]:
    """Those that trained the model in a file. Any other file has none."""
    try:
        with path.open("rb") as file:
            is_model = b'"rasterseg model"' in file.read(100)
        return (
            msgspec.json.decode(path.read_text("utf-8-sig"), type=_Trained).label_files
            if is_model
            else []
        )
    except OSError, ValueError:
        return []  # Loading it will say what is wrong.


def _parts(path: Path) -> list[Path]:
    return [part for part in (path, *sorted(path.rglob("*"))) if part.is_file()]


def _size(path: Path) -> int:
    return sum(part.stat().st_size for part in _parts(path))
