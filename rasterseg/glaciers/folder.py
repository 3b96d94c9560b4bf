"""The folders that the glacier commands write: their files, and what `change` reads back."""

import filecmp
import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import pandas as pd
import pyogrio.raw
from pyogrio.errors import DataLayerError, DataSourceError

from rasterseg.errors import InputError
from rasterseg.glaciers.outlines import GLACIERS
from rasterseg.io.transaction import PathLike, exists

CLASSES = "classes.tif"
OUTLINES = "outlines.gpkg"
RECORD = "inventory.json"
REPORT = "report.html"
COMPARED_FILES = (CLASSES, OUTLINES, RECORD)
# The first turns the JSON of version 1 into that of version 2, and so on.
_MIGRATIONS: tuple[Callable[[dict], dict], ...] = ()


class InventoryRecord(msgspec.Struct):
    """inventory.json. It names no path, so its folder may be moved.

    Any change but a new optional field needs a migration.
    """

    date: str | None
    classes: dict[Literal["glacier", "debris", "lake", "cloud"], tuple[int, ...]]
    min_area_km2: float
    model: tuple[str, ...] = ()
    held_out_accuracy: float | None = None
    map_sha256: str | None = None  # of classes.tif as it was made; empty once it is corrected
    version: int = len(_MIGRATIONS) + 1


def write_record(record: InventoryRecord, path: Path) -> None:
    path.write_bytes(msgspec.json.format(msgspec.json.encode(record)))


def read_record(folder: Path) -> InventoryRecord:
    """The record of an inventory, whose folder must have all the files that `change` reads."""
    path = folder / RECORD
    try:
        if missing := [name for name in COMPARED_FILES if not exists(folder / name)]:
            problem = f"has no {missing[0]}" if folder.is_dir() else "is not a folder"
            raise InputError(folder, problem, "give an inventory's folder")
        fields = msgspec.json.decode(path.read_bytes(), type=dict)
        version = msgspec.convert(fields.pop("version", 1), Annotated[int, msgspec.Meta(ge=1)])
        if version > len(_MIGRATIONS) + 1:
            raise InputError(path, f"has format version {version}", "upgrade rasterseg to read it")
        for migrate in _MIGRATIONS[version - 1 :]:
            fields = migrate(fields)
        return msgspec.convert(fields, InventoryRecord)
    except OSError as error:
        raise InputError(error.filename, f"cannot be read: {error.strerror}") from None
    except msgspec.DecodeError as error:
        raise InputError(path, f"cannot be read ({error})", "make it again") from None


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_corrected(path: Path) -> bool:
    """Whether a folder's classes.tif holds work that no run of ours could make again."""
    record = path.with_name(RECORD)
    with suppress(OSError, msgspec.DecodeError):
        made = msgspec.json.decode(record.read_bytes(), type=InventoryRecord).map_sha256
        if made is not None:
            return checksum(path) != made
        # The first release noted no checksum, and wrote the record after the map.
        if path.stat().st_mtime_ns > record.stat().st_mtime_ns:
            return True
    # Our maps have this in their header, until a program saves them anew or moves their tiles.
    with path.open("rb") as file:
        return b"KNOWN_INCOMPATIBLE_EDITION=NO" not in file.read(512)


def check_not_corrected(output: PathLike, sources: Sequence[str] = ()) -> None:
    """Refuse to replace a corrected map, unless by a copy of itself among `sources`."""
    path = Path(output)
    with suppress(OSError):  # If it cannot be read, writing to it will say so.
        if is_corrected(path) and not any(filecmp.cmp(path, s, shallow=False) for s in sources):
            remedy = "give it to `rasterseg glaciers inventory`, or move it away to have a new one"
            raise InputError(path, "was corrected by hand, and is never replaced", remedy)


def old_ids(path: Path) -> set[str]:
    """The ids that an inventory took from old outlines."""
    try:
        query = {"columns": ["rgi_id", "is_new"], "read_geometry": False}
        ids, new = pyogrio.raw.read(path, layer=GLACIERS, **query)[3]
    except DataSourceError, DataLayerError, ValueError:
        raise InputError(path, "is not as the inventory wrote it", "make it again") from None
    return set(ids[new == 0])


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    texts = {
        name: column.str.replace(r"^(?=\s*[=+\-@]|[\t\r])", "'", regex=True)
        for name, column in table.items()
        if len(column) and pd.api.types.is_string_dtype(column.dtype)
    }
    flags = {name: column.astype(int) for name, column in table.items() if column.dtype == bool}
    table.assign(**texts, **flags).to_csv(path, index=False, lineterminator="\r\n")
