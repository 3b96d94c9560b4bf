"""The commands that learn models and draw maps."""

from collections.abc import Iterator
from typing import Any

import click

from rasterseg.cli.options import (
    INFERENCE,
    LABELS,
    LEARNING,
    MEASURES,
    RUNNING,
    SCENE,
    command,
    overwrite,
    session,
)

_images = click.argument("images", nargs=-1, required=True, metavar="IMAGE...")
_labels = click.option("--labels", metavar="FILE", help="Training labels: raster or vectors.")
_classes = click.option("--classes", type=int, metavar="N", help="Find N classes, without labels.")
_map = click.option("-o", "--output", required=True, metavar="FILE", help="The map: .tif or .zarr.")
_loss = click.option("--loss", metavar="CSV", help="The cost of each decided and true class.")


@SCENE
@LABELS
@LEARNING
@INFERENCE
@MEASURES
@RUNNING
@command
@_images
@_labels
@_classes
@click.option("--model", metavar="FILE", help="Apply a saved model.")
@_map
@click.option("--pin-labels", is_flag=True, help="Make the map obey the labels.")
@_loss
@click.option("--save-model", metavar="FILE", help="The model, as JSON.")
@click.option("--save-shading", metavar="FILE", help="The shading; implies --shading shared.")
@overwrite
def segment(output: str, save_model: str, save_shading: str, **values: Any) -> None:
    """Map a scene, from labels, a number of classes or a saved model.

    IMAGE... are the bands of one acquisition, in any number of files.
    """
    rasters = _rasters(output, values) | ({"shading": save_shading} if save_shading else {})
    _run(rasters, save_model, values)


@SCENE
@LABELS
@LEARNING
@INFERENCE
@RUNNING
@command
@_images
@_labels
@_classes
@click.option("-o", "--output", required=True, metavar="FILE", help="The model, as JSON.")
@overwrite
def fit(output: str, **values: Any) -> None:
    """Learn a model, for `segment --model`."""
    _run({}, output, values)


@INFERENCE
@MEASURES
@RUNNING
@command
@click.argument("probabilities", nargs=-1, required=True)
@_map
@click.option("--guide", multiple=True, metavar="IMAGE", help="Smooth less across its edges.")
@click.option("--class-names", metavar="A,B,...", help="Names, in band order.")
@_loss
@overwrite
def smooth(probabilities: tuple[str, ...], output: str, overwrite: bool, **values: Any) -> None:
    """Turn any classifier's probabilities into a coherent map."""
    from rasterseg.jobs.job import Targets, run_smoothing

    targets = Targets(_rasters(output, values), overwrite=overwrite)

    def given() -> dict[str, Any]:
        return {name: value for name, value in values.items() if value not in (None, ())}

    def plan() -> Iterator[str]:
        from rasterseg.jobs.plan import plan_smoothing

        targets.checked(probabilities)
        return plan_smoothing(probabilities, targets.rasters, given())

    with session(values, plan):
        run_smoothing(probabilities, targets, **given())


def _rasters(output: str, values: dict[str, Any]) -> dict[str, str]:
    more = {name.removeprefix("save_"): path for name, path in MEASURES.take(values).items()}
    return {"labels": output, **more}


def _run(rasters: dict[str, str], model: str | None, values: dict[str, Any]) -> None:
    from rasterseg.jobs.job import Job, Targets, run_task

    targets = Targets(rasters, model, values.pop("overwrite"))
    scene, labelling = SCENE.take(values), LABELS.take(values)
    options, how = LEARNING.take(values) | INFERENCE.take(values), RUNNING.take(values)
    task = Job(scene=scene, labelling=labelling, options=options, **values)

    def plan() -> Iterator[str]:
        from rasterseg.jobs.plan import plan_task

        targets.checked(task.inputs)
        return plan_task(task, rasters)

    with session(how, plan):
        run_task(task, targets)
