"""A workflow file with a [glaciers] table: map every scene, then measure the change."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from rasterseg.declarations import declared
from rasterseg.errors import InputError
from rasterseg.glaciers.change.measure import FILES as CHANGE_FILES
from rasterseg.glaciers.change.measure import ChangePlan
from rasterseg.glaciers.folder import CLASSES, COMPARED_FILES
from rasterseg.glaciers.inventory.make import INVENTORY_FILES
from rasterseg.glaciers.mapping.map import (
    MAP_FILES,
    GlacierMap,
    learns_from_outlines,
    segmentation_job,
)
from rasterseg.io.transaction import PathLike
from rasterseg.jobs.batch import Outcome, Work, check_no_input_is_written, run_batch
from rasterseg.jobs.job import MODEL_GROUPS, Job
from rasterseg.jobs.records import Step
from rasterseg.jobs.workflow_file import Workflow, opened_workflow
from rasterseg.options import (
    ChangeOptions,
    DecisionOptions,
    InventoryOptions,
    LabelOptions,
    OutlineOptions,
    RoleOptions,
)

_CHANGE = "change"


def run_monitoring(
    path: PathLike, *, overwrite: bool = False, dry_run: bool = False, **options: Any
) -> list[Outcome]:
    """Run `map_glaciers` on each scene of a workflow file, and `measure_change` over them all.

    The parameters are those of `rasterseg.run_workflow`. Finished work is skipped.

    Returns
    -------
    list of Outcome
        One per scene, then one named "change", which leaves out the scenes that failed.
    """
    with opened_workflow(path, _check, options) as (workflow, jobs, top):
        assert workflow.glaciers is not None
        works = {}
        for name, job in jobs.items():
            own = {k: v for k, v in job.options.items() if k not in declared(ChangeOptions)}
            job = replace(job, options=own)
            folder = top / name
            steps = _steps(job, folder, workflow)
            works[name] = Work([job], steps, partial(GlacierMap, job, folder), top, overwrite)
        first = next(iter(jobs.values()))
        given = first.group(ChangeOptions)
        if workflow.glaciers.against_outlines or len(jobs) == 1:
            given |= first.group(OutlineOptions)

        def change(names: list[str]) -> Work:
            job = Job.of([str(top / n / file) for n in names for file in COMPARED_FILES], **given)
            steps = [Step({file: top / _CHANGE / file for file in CHANGE_FILES})]
            planner = partial(ChangePlan, [top / name for name in names], top / _CHANGE, **given)
            return Work([job], steps, planner, top, overwrite)

        check_no_input_is_written([*works.values(), change([])])
        outcomes = run_batch(works, dry_run)
        if any(outcome.status == "due" for outcome in outcomes.values()):
            outcomes[_CHANGE] = Outcome(_CHANGE, "due", message="after the scenes")
        else:
            mapped = [name for name in jobs if outcomes[name].status != "failed"]
            outcomes |= run_batch({_CHANGE: change(mapped)}, dry_run)
        return list(outcomes.values())


def _steps(job: Job, folder: Path, workflow: Workflow) -> list[Step]:
    """A scene's model, map and inventory. Each ignores the options that cannot change it."""
    files = {name: folder / file for name, file in MAP_FILES.items()}
    files |= {kind: folder / f"{kind}.tif" for kind in workflow.output.save}
    of_inventory = [*declared(InventoryOptions), "id_field"]
    if not learns_from_outlines(job):
        of_inventory += declared(OutlineOptions)
    of_map = ["labels", "model", *declared(LabelOptions, DecisionOptions, *MODEL_GROUPS)]
    of_rasters = [*of_inventory, *declared(RoleOptions)]
    return [
        Step({n: path for n, path in files.items() if n != "model"}, of_rasters),
        Step({"model": files["model"]}, [*of_inventory, *declared(DecisionOptions)]),
        Step({file: folder / file for file in INVENTORY_FILES}, of_map, follows=folder / CLASSES),
    ]


def _check(workflow: Workflow, jobs: Mapping[str, Job]) -> None:
    if workflow.glaciers is None:
        raise InputError(None, "has no [glaciers] table", "add one, or use run_workflow")
    idle = {"model.classes": workflow.model.classes, "model.learn_from": workflow.model.learn_from}
    idle["output.format"] = workflow.output.format != "tif"
    if key := next((key for key, value in idle.items() if value), None):
        raise InputError(None, f"{key} does not go with [glaciers]", "leave it out")
    if workflow.glaciers.against_outlines and workflow.glaciers.outlines is None:
        raise InputError(None, "glaciers.against_outlines needs glaciers.outlines")
    for name, job in jobs.items():
        if name.casefold() == _CHANGE:
            remedy = "give the scene another"
            raise InputError(None, f"the name {name} is kept for the results", remedy)
        if "dem" not in job.options:
            raise InputError(None, f"the scene {name} has no DEM", "give dem under [reading]")
        segmentation_job(job)
