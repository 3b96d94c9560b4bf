"""Run the work of a workflow file: each piece once, whatever happens to the others."""

import logging
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any, Literal

from rasterseg.chunked.resources import (
    PROGRAM_BYTES,
    Settings,
    active_client,
    local_settings,
    memory_available,
    settings,
)
from rasterseg.chunked.windows import check_workers
from rasterseg.errors import InputError, Unfinished, redacted
from rasterseg.io.transaction import make_folders
from rasterseg.jobs.job import Job
from rasterseg.jobs.plan import Plan, describe_plan, run_plan
from rasterseg.jobs.records import Step, due, forget, record_of, remember

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    """What became of one scene. "due" is for a dry run."""

    name: str
    status: Literal["mapped", "skipped", "failed", "due"]
    seconds: float = 0.0
    message: str = ""  # why it failed, or a dry run's plan
    warnings: tuple[str, ...] = ()  # logged on a worker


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

    def due(self) -> dict[str, Path]:
        return due(self.steps, self.jobs, record_of(self.jobs), self.overwrite)

    def plan(self, outputs: Mapping[str, Path]) -> Plan:
        plan = self.planner(outputs)
        plan.folder = self.folder
        return plan

    def make(self) -> bool:
        """Make the outputs that are due, and say whether any was."""
        record = record_of(self.jobs)
        if outputs := due(self.steps, self.jobs, record, self.overwrite):
            # `due` has refused what may not be replaced.
            replaces = any(path.exists() for path in outputs.values())
            run_plan(self.plan(outputs), replaces, partial(forget, outputs.values()))
            remember(self.steps, outputs, record)
        return bool(outputs)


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
