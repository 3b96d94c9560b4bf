"""Run the work of a workflow file: each piece once, whatever happens to the others.

A record of what each output was made from tells the next run whether it is up to date.
"""

import logging
import os
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any, Literal

import msgspec

from rasterseg.chunked.resources import (
    PROGRAM_BYTES,
    Settings,
    active_client,
    local_settings,
    memory_available,
    settings,
)
from rasterseg.chunked.windows import check_workers
from rasterseg.errors import InputError, Unfinished
from rasterseg.io.sources import companions, redacted, stamp
from rasterseg.io.transaction import atomic_file, make_folders
from rasterseg.jobs.job import Job, Plan, describe_plan, is_given, run_plan

log = logging.getLogger(__name__)

RECORDS = ".finished"
FORMAT_VERSION = 2


@dataclass(frozen=True)
class Outcome:
    """What became of one scene. "due" is for a dry run."""

    name: str
    status: Literal["mapped", "skipped", "failed", "due"]
    seconds: float = 0.0
    message: str = ""  # why it failed, or a dry run's plan
    warnings: tuple[str, ...] = ()  # logged on a worker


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
    followed: str | None = None  # the size and time of the file that the step follows


@dataclass(frozen=True)
class Work:
    """The outputs of some jobs, such as one scene's. One plan makes all that are due."""

    jobs: Sequence[Job]
    steps: Sequence[Step]
    planner: Callable[[Mapping[str, Path]], Plan]
    folder: Path
    overwrite: bool

    @property
    def paths(self) -> list[Path]:
        return [path for step in self.steps for path in step.outputs.values()]

    def due(self, record: RunRecord | None = None) -> dict[str, Path]:
        """The outputs that are missing or out of date.

        Replacing one needs `overwrite`, unless only the file that it follows has changed and
        nobody has edited it.
        """
        record = record or _record_of(self.jobs)
        wanted: dict[str, Path] = {}
        for step in self.steps:
            for name, path in step.outputs.items():
                if path.exists():
                    stored = _read(path, step)
                    reason = _difference(stored, record, step.ignores)
                    if stored and not reason:
                        stands = step.follows not in wanted.values()
                        if not step.follows or (stands and stored.followed == _followed(step)):
                            continue
                        if _is_newer(path, _file(path)):
                            reason = f"was edited, and {step.follows.name} has changed since"
                    if reason and not self.overwrite:
                        raise InputError(path, reason, "use `overwrite=True` to replace it")
                wanted[name] = path
        return wanted

    def plan(self, outputs: Mapping[str, Path]) -> Plan:
        plan = self.planner(outputs)
        plan.folder = self.folder
        return plan

    def make(self) -> bool:
        """Make the outputs that are due, and say whether any was."""
        record = _record_of(self.jobs)
        if not (outputs := self.due(record)):
            return False

        def forget() -> None:
            for path in outputs.values():
                _file(path).unlink(missing_ok=True)

        # `due` has refused what may not be replaced.
        run_plan(self.plan(outputs), any(path.exists() for path in outputs.values()), forget)
        for step in self.steps:
            own = msgspec.structs.replace(record, followed=_followed(step))
            for file in (_file(path) for name, path in step.outputs.items() if name in outputs):
                file.parent.mkdir(exist_ok=True)
                with atomic_file(file, overwrite=True) as temporary:
                    temporary.write_bytes(msgspec.json.encode(own))
        return True


def check_no_input_is_written(works: Sequence[Work]) -> None:
    inputs = {os.path.realpath(path) for w in works for job in w.jobs for path in job.inputs}
    for path in (path for work in works for path in work.paths):
        if os.path.realpath(path) in inputs:
            raise InputError(path, "is an input, and never overwritten", "change output.folder")


def run_batch(works: Mapping[str, Work], dry_run: bool) -> dict[str, Outcome]:
    """Each work's outcome, in their order. One that fails raises nothing."""
    outcomes: dict[str, Outcome] = {}
    if dry_run:
        return {name: _attempt(name, work, "plan") for name, work in works.items()}
    for outcome in _run_all(works):
        outcomes[outcome.name] = outcome
        for warning in outcome.warnings:
            log.warning("%s: %s", outcome.name, warning)
        if outcome.status == "failed":
            log.warning("%s: %s", outcome.name, outcome.message)
        elif outcome.status == "mapped":
            counts = len(outcomes), len(works)
            log.info("[%d/%d] %s: mapped in %.1f s", *counts, outcome.name, outcome.seconds)
    return {name: outcomes[name] for name in works}


def _run_all(works: Mapping[str, Work]) -> Iterator[Outcome]:
    # Made now, or a scene that fails could remove a folder that another is about to use.
    make_folders({path.parent for work in works.values() for path in work.paths})
    client = active_client()
    waiting = {}
    for name, work in works.items():
        if (outcome := _attempt(name, work, "check")).status == "due":
            waiting[name] = work
        else:
            yield outcome
    if client and len(waiting) >= max(check_workers(), 2) and _shares_disk(client, waiting):
        yield from _on_workers(client, waiting)
        return
    for name, work in waiting.items():
        if client and client.status != "running":
            raise Unfinished(None, "the cluster was lost", "start it and run the command again")
        yield _attempt(name, work, "make")


def _attempt(name: str, work: Work, action: Literal["check", "plan", "make"]) -> Outcome:
    start = time.monotonic()
    try:
        if action == "make" and work.make():
            return Outcome(name, "mapped", time.monotonic() - start)
        if action != "make" and (outputs := work.due()):
            plan = describe_plan(work.plan(outputs), overwrite=True) if action == "plan" else ""
            return Outcome(name, "due", message=plan)
    except Exception as error:  # Even a bug that one scene meets must not cost the others.
        log.debug("%s failed", name, exc_info=True)
        message = str(error) if isinstance(error, InputError) else redacted(repr(error))
        return Outcome(name, "failed", time.monotonic() - start, message)
    return Outcome(name, "skipped")


def _shares_disk(client: Any, works: Mapping[str, Work]) -> bool:
    """Whether every worker sees the files that this process sees, and can write beside them."""
    work = next(iter(works.values()))
    paths = [path for path in work.jobs[0].inputs if os.path.exists(path)]
    with tempfile.NamedTemporaryFile(dir=work.folder, prefix=".probe-") as probe:
        answers = client.run(_sees, [probe.name, *paths], work.folder, on_error="return")
    return all(answer is True for answer in answers.values())


def _sees(paths: list[str], folder: Path) -> bool:
    return all(map(os.path.exists, paths)) and os.access(folder, os.W_OK)


def _on_workers(client: Any, works: Mapping[str, Work]) -> Iterator[Outcome]:
    """Whole scenes as tasks, so that fitting and assembling files run in parallel too."""
    from rasterseg.chunked.cluster import outcome, spread

    log.info("Mapping %d scenes, each on one worker", len(works))
    memory = PROGRAM_BYTES + memory_available()[0]
    shared = Settings(settings().chunk, memory, settings().cache, on_worker=True)
    with closing(spread(client, _on_worker, shared, works, name="scene", homes={})) as ended:
        for name, future in ended:
            try:
                yield outcome(future)
            except Unfinished as error:
                if future.cancelled():
                    raise
                yield Outcome(name, "failed", message=str(error))


def _on_worker(shared: Settings, name: str, work: Work) -> Outcome:
    handler = BufferingHandler(10_000)
    thread = threading.get_ident()
    handler.addFilter(lambda record: record.thread == thread and record.levelno >= logging.WARNING)
    logging.getLogger("rasterseg").addHandler(handler)
    try:
        with local_settings(**vars(shared)):
            outcome = _attempt(name, work, "make")
    finally:
        logging.getLogger("rasterseg").removeHandler(handler)
    return replace(outcome, warnings=tuple(record.getMessage() for record in handler.buffer))


def _record_of(jobs: Sequence[Job]) -> RunRecord:
    """The record of an output that these jobs would make now."""
    names = {path: Path(redacted(path)).name for job in jobs for path in job.inputs}

    def portable(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [portable(item) for item in value]
        return names.get(value, value) if isinstance(value, str) else value

    options = []
    for job in jobs:
        keywords = {"images": job.images, "labels": job.labels, "model": job.model}
        keywords |= {"classes": job.classes, **job.options}
        options.append({k: portable(value) for k, value in keywords.items() if value is not None})
    return RunRecord(FORMAT_VERSION, [(n, _stamp(path)) for path, n in names.items()], options)


def _file(output: Path) -> Path:
    return output.parent / RECORDS / f"{output.name}.json"


def _stamp(path: str) -> str:
    return str(stamp([path, *companions(path)]))


def _followed(step: Step) -> str | None:
    return _stamp(str(step.follows)) if step.follows else None


def _is_newer(path: Path, other: Path) -> bool:
    return path.stat().st_mtime_ns > other.stat().st_mtime_ns


def _read(output: Path, step: Step) -> RunRecord | None:
    try:
        stored = msgspec.json.decode(_file(output).read_bytes(), type=RunRecord)
        if stored.version == 1:
            stored = _from_version_1(stored, output, step)
    except OSError, msgspec.DecodeError:
        return None
    return stored if stored.version == FORMAT_VERSION else None


def _from_version_1(stored: RunRecord, output: Path, step: Step) -> RunRecord:
    """It kept the options in groups, and did not note the file that an output follows."""
    options = []
    for job in stored.options:
        flat = dict(job)
        for group in ("scene", "labelling", "options", "glaciers"):
            flat |= flat.pop(group, {})
        options.append({name: value for name, value in flat.items() if is_given(value)})
    follows = step.follows and step.follows.exists() and not _is_newer(step.follows, output)
    return RunRecord(2, stored.inputs, options, _followed(step) if follows else None)


def _difference(stored: RunRecord | None, now: RunRecord, ignored: Collection[str]) -> str | None:
    if stored is None:
        return "exists, but this workflow has no record of making it"
    (old_files, old_options) = _without(stored, ignored)
    (files, options) = _without(now, ignored)
    if changed := old_files ^ files:
        return f"its input {min(changed)[0]} has changed since it was made"
    return None if options == old_options else "was made with other options"


def _without(record: RunRecord, ignored: Collection[str]) -> tuple[set[tuple[str, str]], list]:
    """A record's inputs and options, but for some options and the files that only they name."""
    options = [{k: v for k, v in job.items() if k not in ignored} for job in record.options]
    named = set()
    for job in options:
        named |= {*job["images"], *(value for value in job.values() if isinstance(value, str))}
    return {entry for entry in record.inputs if entry[0] in named}, options
