"""Map the scenes of a workflow file, with one model or with a model each."""

import logging
import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from rasterseg.api.fit import fit
from rasterseg.chunked.windows import check_workers
from rasterseg.errors import InputError, Unfinished, redacted
from rasterseg.io.transaction import PathLike, Transaction
from rasterseg.jobs.batch import Outcome, Work, check_no_input_is_written, run_batch
from rasterseg.jobs.job import Job
from rasterseg.jobs.plan import Plan, Workload
from rasterseg.jobs.records import Step
from rasterseg.jobs.segmentation import Segmentation
from rasterseg.jobs.workflow_file import Workflow, opened_workflow
from rasterseg.model.file import load_model

log = logging.getLogger(__name__)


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
    >>> lines = ["version = 1", "scenes = ['image.tif']", "model.labels = 'training.tif'"]
    >>> _ = Path("batch.toml").write_text("\\n".join(lines))
    >>> [run_workflow("batch.toml")[0].status for _ in range(2)]
    ['mapped', 'skipped']
    """
    with opened_workflow(path, _check, options) as (workflow, jobs, folder):

        def mapping(name: str, job: Job) -> Work:
            steps = [Step(_outputs(workflow, folder, name))]
            return Work([job], steps, partial(Segmentation, job), folder, overwrite)

        works = {name: mapping(name, job) for name, job in jobs.items()}
        check_no_input_is_written(list(works.values()))
        if workflow.model.per_scene or workflow.model.file:
            return list(run_batch(works, dry_run).values())

        failures: dict[str, Outcome] = {}
        chosen = {name: jobs[name] for name in workflow.model.learn_from or jobs}
        training = {n: job for n, job in chosen.items() if job.labels or job.classes is not None}
        if not training:
            raise InputError("model.learn_from", "none of these scenes has labels")
        model = folder / "model.json"
        planner = partial(_SharedFit, training, failures)
        steps = [Step({"model": model}, ignores=("loss", "pin_labels"))]
        fitting = Work(list(training.values()), steps, planner, folder, overwrite)
        if dry_run and fitting.due():
            # Scenes that do not train borrow labels. Without jobs, no record can match.
            labels = next(iter(training.values())).labels
            for name, job in jobs.items():
                planned = job if name in training else replace(job, labels=labels)
                works[name] = replace(mapping(name, planned), jobs=[])
        else:
            fitting.make()
            left = (name for name in jobs if name not in failures)
            works = {name: mapping(name, jobs[name].with_model(model)) for name in left}
        outcomes = failures | run_batch(works, dry_run)
        return [outcomes[name] for name in jobs]


def _check(workflow: Workflow, jobs: Mapping[str, Job]) -> None:
    """Refuse what would fail for every scene alike."""
    model = workflow.model
    if workflow.glaciers is not None:
        raise InputError(None, "has a [glaciers] table", "use rasterseg.glaciers.run_monitoring")
    labelled = [job for job in jobs.values() if job.labels]
    if not (labelled or model.classes is not None or model.file):
        raise InputError(None, "[model] needs one of labels, classes and file")
    if sum(map(bool, (model.file, model.per_scene, model.learn_from))) > 1:
        raise InputError(None, "[model] takes only one of file, per_scene and learn_from")
    if unknown := [name for name in model.learn_from or () if name not in jobs]:
        remedy = f"choose from {', '.join(list(jobs)[:10])}"
        raise InputError("model.learn_from", f"no scene is named {unknown[0]}", remedy)
    first = (labelled or list(jobs.values()))[0]
    first.check()
    if model.file and "{name}" not in model.file:
        load_model(first.model)


def _outputs(workflow: Workflow, folder: Path, name: str) -> dict[str, Path]:
    file = f"{name}.{workflow.output.format}"
    outputs = {"labels": folder / file}
    outputs |= {kind: folder / kind / file for kind in workflow.output.save}
    if workflow.model.per_scene:
        outputs["model"] = folder / "models" / f"{name}.json"
    return outputs


class _SharedFit(Plan[None]):
    """One model from several scenes. Those that cannot be used are added to `failures`."""

    def __init__(
        self, jobs: Mapping[str, Job], failures: dict[str, Outcome], outputs: Mapping[str, Path]
    ) -> None:
        self.inputs = [path for job in jobs.values() for path in job.inputs]
        self.outputs = outputs
        self.failures = failures
        self.scenes: dict[str, Segmentation] = {}
        self.errors: list[InputError] = []
        for name, job in jobs.items():
            try:
                self.scenes[name] = Segmentation(job, outputs)
            except InputError as error:
                self._leave_out(name, error)

    def workload(self) -> Workload:
        return next(iter(self.scenes.values())).workload()

    def run(self, outputs: Transaction) -> None:
        labels = {}
        users = Counter(str(plan.job.labels) for plan in self.scenes.values())
        for name, plan in list(self.scenes.items()):
            try:
                labels[name] = plan.open_labels(plan.job.labels)
            except InputError as error:
                # Labels for a whole region need not reach every scene of it.
                self._leave_out(name, error, fails=users[str(plan.job.labels)] == 1)
        check_workers(*(plan.scene.data for plan in self.scenes.values()))
        while self.scenes:
            # The first scene sets the bands, so it must not be the odd one.
            counts = Counter(len(plan.scene) for plan in self.scenes.values())
            names = sorted(self.scenes, key=lambda name: -counts[len(self.scenes[name].scene)])
            first = self.scenes[names[0]]
            scenes = [self.scenes[name].scene for name in names]
            used = [labels[name] for name in names] if first.job.labels else None
            try:
                model = fit(scenes, used, classes=first.job.classes, **first.options)
            except InputError as error:
                blamed = [name for name in names if _is_about(error, self.scenes[name].job)]
                if len(blamed) != 1 or len(names) == 1:
                    raise
                self._leave_out(blamed[0], error)
            else:
                return first.write(model, None, outputs)
        raise InputError(None, f"no scene can be learned from: {self.errors[0]}")

    def _leave_out(self, name: str, error: InputError, fails: bool = True) -> None:
        if isinstance(error, Unfinished):
            raise error
        self.errors.append(error)
        self.scenes.pop(name, None)
        if fails:
            self.failures[name] = Outcome(name, "failed", message=str(error))
            log.warning("%s: %s", name, error)
        else:
            log.info("%s is left out of the fit: %s", name, error)


def _is_about(error: InputError, job: Job) -> bool:
    """Whether an error's source is one of the job's images, or lies within one."""
    source = f"{error.source}{os.sep}"
    return any(source.startswith(f"{redacted(image)}{os.sep}") for image in job.images)
