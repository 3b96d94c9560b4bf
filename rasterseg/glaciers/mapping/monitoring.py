"""A workflow file with a [glaciers] table: map every scene, then measure the change."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import starmap
from pathlib import Path
from typing import Any

from rasterseg.chunked.resources import running
from rasterseg.errors import InputError
from rasterseg.glaciers import folder
from rasterseg.glaciers.change import measure as change
from rasterseg.glaciers.mapping import job as mapping
from rasterseg.io.sources import beside
from rasterseg.io.transaction import PathLike, claim, publish, staging_path
from rasterseg.jobs.batch import (
    Outcome,
    Step,
    check_no_input_is_written,
    report,
    resources_of,
    run_all,
)
from rasterseg.jobs.job import Job
from rasterseg.jobs.records import due, record_of
from rasterseg.jobs.workflow_file import Workflow, given, load_workflow, tasks_of

_CHANGE = "change"
_OF_OUTLINES = ("outlines", "outline_layer", "id_field")
_OF_CHANGE = ("outline_date", "min_observed", "min_years")


@dataclass(frozen=True)
class _GlacierTask(Job):
    glaciers: Mapping[str, Any] = field(default_factory=dict)

    @property
    def inputs(self) -> list[str]:
        return [*super().inputs, *filter(None, [self.glaciers.get("outlines")])]


def run_monitoring(
    path: PathLike, *, overwrite: bool = False, dry_run: bool = False, **options: Any
) -> list[Outcome]:
    """Run `map_glaciers` on each scene of a workflow file, and `measure_change` over them all.

    The parameters are those of `rasterseg.run_workflow`. Finished work is skipped.

    Returns
    -------
    list of Outcome
        One per scene, then one named "change", which leaves out the scenes that failed.

    Examples
    --------
    >>> run_monitoring("monitoring.toml")[-1].status  # doctest: +SKIP
    'mapped'
    """
    workflow, home = load_workflow(path), Path(path).absolute().parent
    if workflow.glaciers is None:
        raise InputError(path, "has no [glaciers] table", "add one, or use run_workflow")
    own = given(workflow.glaciers)
    if "outlines" in own:
        own["outlines"] = beside(home, own["outlines"])
    against = own.pop("against_outlines")
    of_change = {name: own.pop(name) for name in _OF_CHANGE if name in own}
    try:
        tasks = {
            name: _GlacierTask(**vars(task), glaciers=own)
            for name, task in tasks_of(workflow, home).items()
        }
        _check(workflow, tasks, against)
    except InputError as error:
        raise InputError(path, str(error)) from None
    if against or len(tasks) == 1:
        of_change |= {name: own[name] for name in _OF_OUTLINES if name in own}
    top = Path(beside(home, workflow.output.folder))
    outputs = {name: {file: top / name / file for file in mapping.FILES} for name in tasks}
    outputs[_CHANGE] = {file: top / _CHANGE / file for file in change.FILES}
    check_no_input_is_written(tasks, outputs)
    steps = {name: Step(task, outputs[name], _map, overwrite) for name, task in tasks.items()}
    outcomes: dict[str, Outcome] = {}

    def run(some: dict[str, Step]) -> None:
        for outcome in starmap(_planned, some.items()) if dry_run else run_all(some, top):
            outcomes[outcome.name] = outcome
            report(outcome, len(outcomes), len(outputs))

    with running(**resources_of(workflow, home) | options):
        run(steps)
        mapped = [name for name in tasks if outcomes[name].status != "failed"]
        read = [str(outputs[name][file]) for name in mapped for file in folder.COMPARED_FILES]
        comparing = _GlacierTask(read, glaciers=of_change)
        if any(outcome.status == "due" for outcome in outcomes.values()):
            outcomes[_CHANGE] = Outcome(_CHANGE, "due", message="after the scenes")
        else:
            run({_CHANGE: Step(comparing, outputs[_CHANGE], _compare, overwrite)})
    return [outcomes[name] for name in outputs]


def _check(workflow: Workflow, tasks: Mapping[str, _GlacierTask], against: bool) -> None:
    model, output = workflow.model, workflow.output
    idle = {f"model.{key}": getattr(model, key) for key in ("classes", "learn_from", "pin_labels")}
    idle |= {"model.loss": model.loss, "output.save": output.save}
    idle["output.format"] = output.format != "tif"
    if key := next((key for key, value in idle.items() if value), None):
        raise InputError(None, f"{key} does not go with [glaciers]", "leave it out")
    for name, task in tasks.items():
        if name.casefold() == _CHANGE:
            raise InputError(
                None, f"the name {name} is kept for the results", "give the scene another"
            )
        if "dem" not in task.scene:
            raise InputError(None, f"the scene {name} has no DEM", "give dem under [reading]")
        outlines = task.glaciers.get("outlines")
        if against and outlines is None:
            raise InputError(None, "glaciers.against_outlines needs glaciers.outlines")
        mapping.check_sources(outlines, task.labels, task.model, task.labelling, task.options)


def _planned(name: str, step: Step) -> Outcome:
    try:
        missing = due(step.outputs, record_of([step.task]), step.overwrite)
    except InputError as error:
        return Outcome(name, "failed", message=str(error))
    return Outcome(name, "due" if missing else "skipped", message=", ".join(missing))


def _map(task: Any, outputs: Mapping[str, Path], _: bool) -> None:
    options = {**task.scene, **task.labelling, **task.options, **task.glaciers}
    sources = {"labels": task.labels, "model": task.model}
    with _folder_for(outputs, mapping.FILES) as place:
        mapping.map_glaciers(task.images, place, overwrite=True, **sources, **options)


def _compare(task: Any, outputs: Mapping[str, Path], _: bool) -> None:
    folders = list(dict.fromkeys(Path(file).parent for file in task.images))
    with _folder_for(outputs, change.FILES) as place:
        change.measure_change(folders, place, overwrite=True, **task.glaciers)


@contextmanager
def _folder_for(wanted: Mapping[str, Path], names: Sequence[str]) -> Iterator[Path]:
    """Where to write all `names`, so that only the `wanted` files appear or are replaced.

    The others are finished, and may since have been corrected by hand.
    """
    first = next(iter(wanted.values()))
    if len(wanted) == len(names):
        yield first.parent
        return
    with claim(first):
        scratch = staging_path(first).parent
        yield scratch
        publish({path: scratch / name for name, path in wanted.items()})
