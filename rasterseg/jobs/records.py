"""What each output of a workflow was made from, so that the next run knows whether it stands."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec

from rasterseg.errors import InputError
from rasterseg.io.sources import companions, redacted, stamp
from rasterseg.io.transaction import atomic_file
from rasterseg.jobs.job import Job

RECORDS = ".finished"


class RunRecord(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Files go by name, size and time, so that a project's folder may move."""

    version: int
    inputs: list[tuple[str, str]]
    options: list[Any]


def record_of(tasks: Sequence[Job]) -> RunRecord:
    """The record of an output that these tasks would make now."""
    names = {path: Path(redacted(path)).name for task in tasks for path in task.inputs}

    def portable(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: portable(item) for key, item in value.items() if item is not None}
        if isinstance(value, list | tuple):
            return [portable(item) for item in value]
        return names.get(value, value) if isinstance(value, str) else value

    inputs = [(name, str(stamp([path, *companions(path)]))) for path, name in names.items()]
    return RunRecord(1, inputs, [portable(asdict(task)) for task in tasks])


def due(outputs: Mapping[str, Path], record: RunRecord, overwrite: bool) -> dict[str, Path]:
    """Those of the outputs that are missing or out of date. Replacing one needs `overwrite`."""
    wanted = {}
    for name, path in outputs.items():
        reason = _why_stale(path, record) if path.exists() else None
        if reason and not overwrite:
            raise InputError(path, reason, "use `overwrite=True` to replace it")
        if reason or not path.exists():
            wanted[name] = path
    return wanted


def forget(outputs: Mapping[str, Path]) -> None:
    """Drop the records of outputs that are about to change."""
    for path in outputs.values():
        _file(path).unlink(missing_ok=True)


def remember(outputs: Mapping[str, Path], record: RunRecord) -> None:
    for path in outputs.values():
        _file(path).parent.mkdir(exist_ok=True)
        with atomic_file(_file(path), overwrite=True) as temporary:
            temporary.write_bytes(msgspec.json.encode(record))


def _file(output: Path) -> Path:
    return output.parent / RECORDS / f"{output.name}.json"


def _why_stale(path: Path, record: RunRecord) -> str | None:
    with suppress(OSError, msgspec.DecodeError):
        stored = msgspec.json.decode(_file(path).read_bytes(), type=RunRecord)
        if changed := sorted({name for name, _ in set(stored.inputs) ^ set(record.inputs)}):
            return f"its input {changed[0]} has changed since it was made"
        return None if stored == record else "was made with other options"
    return "exists, but this workflow has no record of making it"
