"""Run a workflow file: many scenes, each mapped once, whatever happens to the others."""

import logging
import os
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any, Literal

import xarray as xr

from rasterseg.api.fit import fit
from rasterseg.chunked.resources import (
    PROGRAM_BYTES,
    active_client,
    local_settings,
    memory_available,
    running,
    setting,
)
from rasterseg.chunked.windows import check_workers
from rasterseg.errors import InputError, Unfinished
from rasterseg.io.sources import beside, redacted
from rasterseg.io.transaction import PathLike
from rasterseg.jobs.job import Job, Targets, check_task, describe, run_task, writing
from rasterseg.jobs.plan import plan_task
from rasterseg.jobs.records import due, forget, record_of, remember
from rasterseg.jobs.workflow_file import Workflow, given, load_workflow, tasks_of
from rasterseg.labels.open import open_labels
from rasterseg.model.file import load_model, save_model
from rasterseg.model.model import Model
from rasterseg.scenes.open import open_scene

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
class Step:
    """One scene's work. `make(task, outputs, overwrite)` writes some or all of the outputs."""

    task: Job
    outputs: Mapping[str, Path]
    make: Callable[[Job, Mapping[str, Path], bool], object]
    overwrite: bool


def run_workflow(
    path: PathLike, *, overwrite: bool = False, dry_run: bool = False, **options: Any
) -> list[Outcome]:
    """Map the scenes of a workflow file, but for those that are finished.

    Parameters
    ----------
    path
        The TOML file. Paths in it are relative to its folder.
    overwrite
        Whether to replace outputs whose inputs or options have changed, or that it did not make.
    dry_run
        Whether only to say what would be done.
    **options
        Those of `running`, in place of the file's.

    Returns
    -------
    list of Outcome
        One per scene, in the file's order. A scene that fails raises nothing.

    Examples
    --------
    >>> {scene.status for scene in run_workflow("batch.toml")}  # doctest: +SKIP
    {'mapped', 'skipped'}
    """
    workflow, home = load_workflow(path), Path(path).absolute().parent
    try:
        tasks = tasks_of(workflow, home)
        _check(workflow, tasks)
    except InputError as error:
        raise InputError(path, str(error)) from None
    folder = Path(beside(home, workflow.output.folder))
    outputs = {name: _outputs(workflow, folder, name) for name in tasks}
    check_no_input_is_written(tasks, outputs)
    with running(**resources_of(workflow, home) | options):
        outcomes: dict[str, Outcome] = {}
        to_map, refitting, unfitted = tasks, False, tasks
        if not (workflow.model.per_scene or workflow.model.file):
            model = {"model": folder / "model.json"}
            teachers = {name: tasks[name] for name in workflow.model.learn_from or tasks}
            refitting = _fit_once(teachers, model, overwrite, dry_run, outcomes)
            to_map = {name: _with_model(task, model["model"]) for name, task in tasks.items()}
            # A scene that does not teach needs no labels, so its plan borrows some.
            some = next((task.labels for task in teachers.values() if task.labels), None)
            unfitted = {
                name: task if name in teachers and task.labels else replace(task, labels=some)
                for name, task in tasks.items()
            }
        steps = {
            name: Step(task, outputs[name], _segment, overwrite)
            for name, task in to_map.items()
            if name not in outcomes
        }
        if dry_run:
            return [_planned(name, steps[name], unfitted[name], refitting) for name in steps]
        for outcome in run_all(steps, folder):
            outcomes[outcome.name] = outcome
            report(outcome, len(outcomes), len(tasks))
    return [outcomes[name] for name in tasks]


def resources_of(workflow: Workflow, home: Path) -> dict[str, Any]:
    """The file's options of `running`."""
    resources = given(workflow.running)
    if ":" not in resources.get("scheduler", ":"):
        resources["scheduler"] = beside(home, resources["scheduler"])
    return resources


def _check(workflow: Workflow, tasks: Mapping[str, Job]) -> None:
    """Refuse what would fail for every scene alike."""
    model = workflow.model
    if workflow.glaciers is not None:
        raise InputError(
            None, "has a [glaciers] table", "run it with rasterseg.glaciers.run_monitoring"
        )
    labelled = [task for task in tasks.values() if task.labels]
    if not (labelled or model.classes is not None or model.file):
        raise InputError(None, "[model] needs one of labels, classes and file")
    if model.file and model.per_scene or model.learn_from and (model.file or model.per_scene):
        raise InputError(None, "[model] takes only one of file, per_scene and learn_from")
    if unknown := [name for name in model.learn_from or () if name not in tasks]:
        known = ", ".join(list(tasks)[:10])
        raise InputError(
            "model.learn_from", f"no scene is named {unknown[0]}", f"choose from {known}"
        )
    check_task((labelled or list(tasks.values()))[0])
    for file in {
        task.model for task in tasks.values() if task.model and "{name}" not in (model.file or "")
    }:
        load_model(file)


def _outputs(workflow: Workflow, folder: Path, name: str) -> dict[str, Path]:
    file = f"{name}.{workflow.output.format}"
    outputs = {"labels": folder / file} | {
        kind: folder / kind / file for kind in workflow.output.save
    }
    return outputs | (
        {"model": folder / "models" / f"{name}.json"} if workflow.model.per_scene else {}
    )


def check_no_input_is_written(
    tasks: Mapping[str, Job], outputs: Mapping[str, Mapping[str, Path]]
) -> None:
    inputs = {os.path.realpath(path) for task in tasks.values() for path in task.inputs}
    for path in (path for own in outputs.values() for path in own.values()):
        if os.path.realpath(path) in inputs:
            raise InputError(path, "is an input, and never overwritten", "change output.folder")


def _segment(task: Job, outputs: Mapping[str, Path], overwrite: bool) -> None:
    rasters = {name: str(path) for name, path in outputs.items()}
    model = rasters.pop("model", None)
    run_task(task, Targets(rasters, model, overwrite))


def _with_model(task: Job, model: Path) -> Job:
    """The task of applying the shared model, which holds the options."""
    task = replace(task, model=str(model), classes=None, options={})
    if task.pin_labels and task.labels:
        return task
    return replace(task, labels=None, labelling={}, pin_labels=False)


def _fit_once(
    tasks: Mapping[str, Job],
    output: Mapping[str, Path],
    overwrite: bool,
    dry_run: bool,
    failures: dict[str, Outcome],
) -> bool:
    """Fit the shared model, and say whether that was due. Bad scenes are added to `failures`."""
    tasks = {name: task for name, task in tasks.items() if task.labels or task.classes is not None}
    if not tasks:
        raise InputError("model.learn_from", "none of these scenes has labels")
    record = record_of([replace(task, loss=None, pin_labels=False) for task in tasks.values()])
    if (is_due := bool(due(output, record, overwrite))) and not dry_run:
        _make_folders(output)
        inputs = [path for task in tasks.values() for path in task.inputs]
        with writing(Targets(model=str(output["model"]), overwrite=overwrite), inputs):
            model = _fit(tasks, failures)
            forget(output)
            save_model(model, output["model"], overwrite=overwrite)
        remember(output, record)
        for line in describe(model):
            log.info("%s", line)
    return is_due


def _fit(tasks: Mapping[str, Job], failures: dict[str, Outcome]) -> Model:
    scenes: dict[str, xr.DataArray] = {}
    labels, first_error = {}, None

    def fail(name: str, error: InputError) -> None:
        if isinstance(error, Unfinished):
            raise error
        failures[name] = Outcome(name, "failed", message=str(error))
        log.warning("%s: %s", name, error)
        scenes.pop(name, None)

    for name, task in tasks.items():
        try:
            scenes[name] = scene = open_scene(list(task.images), **task.scene)
            labels[name] = task.labels and open_labels(task.labels, scene, **task.labelling)
        except InputError as error:
            first_error = first_error or error
            # Labels for a whole region need not reach every scene of it.
            if name in scenes and sum(t.labels == task.labels for t in tasks.values()) > 1:
                log.info("%s is left out of the fit: %s", name, error)
                del scenes[name]
            else:
                fail(name, error)
    check_workers(*(scene.data for scene in scenes.values()))
    while scenes:
        # The first scene sets the bands, so it must not be the odd one.
        counts = Counter(len(scene) for scene in scenes.values())
        names = sorted(scenes, key=lambda name: -counts[len(scenes[name])])
        task = tasks[names[0]]
        try:
            taught = [labels[name] for name in names] if task.labels else None
            return fit([scenes[n] for n in names], taught, classes=task.classes, **task.options)
        except InputError as error:
            blamed = [n for n in names if str(error).startswith(_prefixes(tasks[n]))]
            if len(blamed) != 1 or len(names) == 1:
                raise
            fail(blamed[0], error)
    raise InputError(None, f"no scene can be learned from: {first_error}")


def _prefixes(task: Job) -> tuple[str, ...]:
    """How a message about one of the scene's images begins."""
    return tuple(f"{redacted(path)}{end}" for path in task.images for end in (":", os.sep))


def _make_folders(outputs: Mapping[str, Path]) -> None:
    for folder in {path.parent for path in outputs.values()}:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(folder, f"cannot be made a folder: {error.strerror}") from None


def _planned(name: str, step: Step, own: Job, refitting: bool) -> Outcome:
    try:
        # No record matches a model that is yet to be fitted.
        outputs = due(step.outputs, record_of([] if refitting else [step.task]), step.overwrite)
        if not outputs:
            return Outcome(name, "skipped")
        rasters = {kind: str(path) for kind, path in outputs.items() if kind != "model"}
        plan = plan_task(own if refitting else step.task, rasters)
        return Outcome(name, "due", message="\n".join(plan))
    except InputError as error:
        return Outcome(name, "failed", message=str(error))


def run_all(steps: Mapping[str, Step], folder: Path) -> Iterator[Outcome]:
    _make_folders({name: path for step in steps.values() for name, path in step.outputs.items()})
    client, waiting = active_client(), {}
    for name, step in steps.items():
        if outcome := _attempt(name, step, only_if_idle=True):
            yield outcome
        else:
            waiting[name] = step
    if client and len(waiting) >= max(check_workers(), 2) and _shares_disk(client, waiting, folder):
        yield from _on_workers(client, waiting)
        return
    for name, step in waiting.items():
        if client and client.status != "running":
            raise Unfinished(
                None, "the cluster was lost", "start it and run the same command again"
            )
        yield _attempt(name, step) or Outcome(name, "skipped")


def _attempt(name: str, step: Step, only_if_idle: bool = False) -> Outcome | None:
    """Do what is due. With `only_if_idle`, return None if that is anything."""
    start = time.monotonic()
    try:
        record = record_of([step.task])
        if not (outputs := due(step.outputs, record, step.overwrite)):
            return Outcome(name, "skipped")
        if only_if_idle:
            return None
        forget(outputs)
        step.make(step.task, outputs, step.overwrite)
        remember(outputs, record)
    except Exception as error:  # Even a bug that one scene meets must not cost the others.
        log.debug("%s failed", name, exc_info=True)
        message = str(error) if isinstance(error, InputError) else redacted(repr(error))
        return Outcome(name, "failed", time.monotonic() - start, message)
    return Outcome(name, "mapped", time.monotonic() - start)


def _shares_disk(client: Any, steps: Mapping[str, Step], folder: Path) -> bool:
    """Whether every worker sees the files that this process sees, and can write beside them."""
    paths = [path for path in next(iter(steps.values())).task.inputs if os.path.exists(path)]
    with tempfile.NamedTemporaryFile(dir=folder, prefix=".probe-") as probe:
        answers = client.run(_sees, [probe.name, *paths], folder, on_error="return")
    return all(answer is True for answer in answers.values())


def _sees(paths: list[str], folder: Path) -> bool:
    return all(map(os.path.exists, paths)) and os.access(folder, os.W_OK)


def _on_workers(client: Any, steps: Mapping[str, Step]) -> Iterator[Outcome]:
    """Whole scenes as tasks, so that fitting and assembling files run in parallel too."""
    from rasterseg.chunked.cluster import outcome, spread

    log.info("Mapping %d scenes, each on one worker", len(steps))
    settings = {name: setting(name) for name in ("chunk", "cache")}
    settings |= {
        "on_worker": True,
        "progress": False,
        "memory": PROGRAM_BYTES + memory_available()[0],
    }
    with closing(spread(client, _on_worker, settings, steps, name="scene", homes={})) as ended:
        for name, future in ended:
            try:
                yield outcome(future)
            except Unfinished as error:
                if future.cancelled():
                    raise
                yield Outcome(name, "failed", message=str(error))


def _on_worker(settings: dict[str, Any], name: str, step: Step) -> Outcome:
    with local_settings(**settings), _own_warnings() as records:
        outcome = _attempt(name, step) or Outcome(name, "skipped")
        return replace(outcome, warnings=tuple(record.getMessage() for record in records))


@contextmanager
def _own_warnings() -> Iterator[list[logging.LogRecord]]:
    handler, thread = BufferingHandler(10_000), threading.get_ident()
    handler.addFilter(lambda record: record.thread == thread and record.levelno >= logging.WARNING)
    logging.getLogger("rasterseg").addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logging.getLogger("rasterseg").removeHandler(handler)


def report(outcome: Outcome, number: int, total: int) -> None:
    for warning in outcome.warnings:
        log.warning("%s: %s", outcome.name, warning)
    if outcome.status == "failed":
        log.warning("%s: %s", outcome.name, outcome.message)
    elif outcome.status == "mapped":
        log.info("[%d/%d] %s: mapped in %.1f s", number, total, outcome.name, outcome.seconds)
