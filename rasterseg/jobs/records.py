"""What each output of a workflow was made from, so that the next run knows whether it stands."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from rasterseg.errors import InputError, redacted
from rasterseg.io.transaction import atomic_file
from rasterseg.jobs.job import Job, is_given
from rasterseg.jobs.side_files import first_states, state_of

RECORDS = ".finished"
FORMAT_VERSION = 2


@dataclass(frozen=True)
class Step:
    """Outputs that depend on the same files and options of a job."""

    outputs: Mapping[str, Path]
    ignores: Collection[str] = ()  # options, and `labels` or `model`
    follows: Path | None = None  # an earlier step's output, which these must never contradict


class RunRecord(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Files go by name, size and time, so that a project's folder may move."""

    version: int
    inputs: list[tuple[str, str]]
    options: list[dict[str, Any]]  # of each job
    followed: str | None = None  # the state of the file that the step follows


def record_of(jobs: Sequence[Job]) -> RunRecord:
    """The record of an output that these jobs would make now."""
    names = _names(jobs)

    def portable(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [portable(item) for item in value]
        return names.get(value, value) if isinstance(value, str) else value

    options = []
    for job in jobs:
        keywords = {"images": job.images, "labels": job.labels, "model": job.model}
        keywords |= {"classes": job.classes, **job.options}
        options.append({k: portable(value) for k, value in keywords.items() if value is not None})
    return RunRecord(FORMAT_VERSION, [(n, state_of(path)) for path, n in names.items()], options)


def due(
    steps: Sequence[Step], jobs: Sequence[Job], record: RunRecord, overwrite: bool
) -> dict[str, Path]:
    """The outputs that are missing or out of date.

    Replacing one needs `overwrite`, unless only the file that it follows has changed and nobody
    has edited it. A file that others follow is never replaced once it has been edited.
    """
    wanted: dict[str, Path] = {}
    followed = [step.follows for step in steps]
    for step in steps:
        for name, path in step.outputs.items():
            if path.exists():
                stored = _read(path, step, jobs)
                reason = _difference(stored, record, step.ignores)
                if stored and not reason:
                    is_remade = step.follows in wanted.values()
                    if not is_remade and stored.followed == _followed(step):
                        continue
                    if step.follows and _was_edited(path):
                        reason = f"was edited, and {step.follows.name} has changed since"
                if stored and path in followed and _was_edited(path):
                    problem = f"was corrected by hand, but {reason}"
                    raise InputError(path, problem, "move it away to have it made again")
                if reason and not overwrite:
                    raise InputError(path, reason, "use `overwrite=True` to replace it")
            wanted[name] = path
    return wanted


def forget(outputs: Iterable[Path]) -> None:
    """Drop the records of outputs that are about to change."""
    for path in outputs:
        _file(path).unlink(missing_ok=True)


def remember(steps: Sequence[Step], made: Collection[str], record: RunRecord) -> None:
    for step in steps:
        own = msgspec.structs.replace(record, followed=_followed(step))
        for file in (_file(path) for name, path in step.outputs.items() if name in made):
            file.parent.mkdir(exist_ok=True)
            with atomic_file(file, overwrite=True) as temporary:
                temporary.write_bytes(msgspec.json.encode(own))


def _file(output: Path) -> Path:
    return output.parent / RECORDS / f"{output.name}.json"


def _names(jobs: Sequence[Job]) -> dict[str, str]:
    return {path: Path(redacted(path)).name for job in jobs for path in job.inputs}


def _followed(step: Step) -> str | None:
    return state_of(str(step.follows)) if step.follows else None


def _was_edited(output: Path) -> bool:
    """A record is written after its output. Edits to an open GeoPackage are in its -wal."""
    log = Path(f"{output}-wal")
    edited = log if log.exists() and log.stat().st_size else output
    return edited.stat().st_mtime_ns > _file(output).stat().st_mtime_ns


def _read(output: Path, step: Step, jobs: Sequence[Job]) -> RunRecord | None:
    try:
        stored = msgspec.json.decode(_file(output).read_bytes(), type=RunRecord)
        if stored.version == 1:
            stored = _from_version_1(stored, step, jobs, _file(output).stat().st_mtime_ns)
    except OSError, msgspec.DecodeError:
        return None
    return stored if stored.version == FORMAT_VERSION else None


def _from_version_1(stored: RunRecord, step: Step, jobs: Sequence[Job], time: int) -> RunRecord:
    """It kept the options in groups, and noted few side files and no file that is followed."""
    unchanged = {
        (name, first): state_of(path)
        for path, name in _names(jobs).items()
        for first in first_states(path, time)
    }
    inputs = [(name, unchanged.get((name, first), "")) for name, first in stored.inputs]
    options = []
    for job in stored.options:
        flat = dict(job)
        for group in ("scene", "labelling", "options", "glaciers"):
            flat |= flat.pop(group, {})
        options.append({name: value for name, value in flat.items() if is_given(value)})
    follows = step.follows and step.follows.exists() and not _was_edited(step.follows)
    return RunRecord(2, inputs, options, _followed(step) if follows else None)


def _difference(stored: RunRecord | None, now: RunRecord, ignored: Collection[str]) -> str | None:
    if stored is None:
        return "exists, but this workflow has no record of making it"
    (old_files, old_options), (files, options) = _without(stored, ignored), _without(now, ignored)
    if changed := old_files ^ files:
        return f"its input {min(changed)[0]} has changed since it was made"
    return None if options == old_options else "was made with other options"


def _without(record: RunRecord, ignored: Collection[str]) -> tuple[set[tuple[str, str]], list]:
    """A record's inputs and options, but for some options and the files that only they name."""
    # An option may give one file or several.
    options = [
        {k: v if isinstance(v, list) else [v] for k, v in job.items() if k not in ignored}
        for job in record.options
    ]
    named = {v for job in options for values in job.values() for v in values if isinstance(v, str)}
    return {entry for entry in record.inputs if entry[0] in named}, options
