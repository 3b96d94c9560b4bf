"""The commands. Each imports its work late, so that `--help` is quick."""

from collections import Counter
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import indent
from typing import Any

import click
import msgspec

from rasterseg.cli.options import command, overwrite, perform
from rasterseg.cli.repeats import Files
from rasterseg.declarations import declared, take
from rasterseg.options import (
    OF_ONE_DATE,
    ChangeOptions,
    DecisionOptions,
    InferenceOptions,
    InventoryOptions,
    LabelOptions,
    Options,
    OutlineOptions,
    RoleOptions,
    RunOptions,
    SaveOptions,
    SceneOptions,
    SeriesOptions,
)

_KINDS = ("probabilities", "confidence", "margin", "entropy")
_FITTING = (SceneOptions, LabelOptions, Options, InferenceOptions)
_INVENTORY = (OutlineOptions, RoleOptions, InventoryOptions)
_OF_A_MODEL = ("pin_labels", "save_shading", "save_model")
_images = click.argument("images", nargs=-1, required=True, metavar="IMAGE...")
_files = partial(click.option, cls=Files)
_labels = _files("--labels", help="Training labels: raster or vectors.")
_classes = click.option("--classes", type=int, metavar="N", help="Find N classes, without labels.")
_map = click.option("-o", "--output", required=True, metavar="FILE", help="The map: .tif or .zarr.")
_folder = click.option("-o", "--output", required=True, metavar="DIR", help="The folder to write.")


@command(*_FITTING, DecisionOptions, SaveOptions)
@_images
@_labels
@_classes
@click.option("--model", metavar="FILE", help="Apply a saved model.")
@_map
@overwrite
def segment(output: str, **given: Any) -> None:
    """Map a scene, from labels, a number of classes or a saved model.

    IMAGE... are the bands of one acquisition, in any number of files. Neighbours are joined.
    """
    from rasterseg.jobs.segmentation import Job, Segmentation

    outputs = {"labels": output} | take(given, SaveOptions)
    perform(Segmentation(Job.of(**given), outputs))


@command(*_FITTING)
@_images
@_labels
@_classes
@click.option("-o", "--output", required=True, metavar="FILE", help="The model, as JSON.")
@overwrite
def fit(output: str, **given: Any) -> None:
    """Learn a model, for `segment --model`."""
    from rasterseg.jobs.segmentation import Job, Segmentation

    perform(Segmentation(Job.of(**given), {"model": output}))


@command(InferenceOptions, DecisionOptions, SaveOptions, without=_OF_A_MODEL)
@click.argument("images", nargs=-1, required=True, metavar="PROBABILITIES...")
@_map
@_files("--guide", metavar="IMAGE", help="Smooth less across its edges.")
@click.option("--class-names", metavar="A,B,...", help="Names, in band order.")
@overwrite
def smooth(output: str, **given: Any) -> None:
    """Turn any classifier's probabilities into a coherent map."""
    from rasterseg.jobs.segmentation import Job, Smoothing

    outputs = {"labels": output} | take(given, SaveOptions)
    perform(Smoothing(Job.of(**given), outputs))


def _saves(function: Any) -> Any:
    for kind in reversed(_KINDS):
        flag = click.option(f"--save-{kind}", is_flag=True, help=f"Write DIR/{kind}/DATE.tif too.")
        function = flag(function)
    return function


def _variables(_: Any, __: Any, given: tuple[str, ...]) -> dict[str, list[str]]:
    variables: dict[str, list[str]] = {}
    for name, _, path in (text.partition("=") for text in given):
        if not (name and path):
            raise click.BadParameter("write it as NAME=FILE")
        variables.setdefault(name, []).append(path)
    return variables


@command(
    SeriesOptions,
    SceneOptions,
    LabelOptions,
    InferenceOptions,
    DecisionOptions,
    without=OF_ONE_DATE,
)
@click.argument("images", nargs=-1, metavar="[DATE.tif]...")
@click.option(
    "--variable",
    multiple=True,
    metavar="NAME=FILE",
    callback=_variables,
    help="A file with one band per date. Repeat it for each variable.",
)
@_files("--labels", required=True, help="Training labels of one date.")
@click.option("-o", "--output", required=True, metavar="DIR", help="The folder for DATE.tif.")
@_saves
@overwrite
def series(output: str, images: tuple[str, ...] = (), **given: Any) -> None:
    """Map every date of a series from the labels of one.

    Each date's smoothed posteriors are the next one's priors. Frames of one day are merged.
    """
    from rasterseg.jobs.series import Job, Series

    variables = given.pop("variable")
    if images and variables:
        raise click.UsageError("give one file per date or --variable, not both")
    kinds = [kind for kind in _KINDS if given.pop(f"save_{kind}", False)]
    perform(Series(variables or images, Job.of([], **given), output, kinds))


@command(LabelOptions)
@click.argument("images", metavar="MAP")
@_files("--reference", required=True, help="A raster, polygons or points.")
@click.option("--probabilities", metavar="FILE", help="The map's, to check their calibration.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of tables.")
def evaluate(reference: str, as_json: bool = False, **given: Any) -> None:
    """Score a map against a reference, and estimate areas."""
    from rasterseg.accuracy.text import format_evaluation
    from rasterseg.jobs.evaluation import Job, Scoring

    result = perform(Scoring(Job.of(labels=reference, **given)))
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(result)))
    else:
        click.echo(format_evaluation(result))


@command()
@click.argument("workflow", metavar="WORKFLOW.toml")
@click.option("--overwrite", is_flag=True, help="Replace outputs that are out of date.")
def run(workflow: str) -> int:
    """Map the many scenes of a workflow file.

    Finished scenes are skipped. A scene that fails does not stop the others, but makes the exit
    status 1.
    """
    from rasterseg import glaciers
    from rasterseg.jobs.workflow import run_workflow
    from rasterseg.jobs.workflow_file import load_workflow

    context = click.get_current_context()
    messages = context.obj
    values = context.params
    messages.only = ("overwrite",)  # The other options are keys of the file.
    given = {key: values[key] for key in declared(RunOptions) if values[key] is not None}
    runner = run_workflow if load_workflow(workflow).glaciers is None else glaciers.run_monitoring
    outcomes = runner(workflow, overwrite=values["overwrite"], dry_run=values["dry_run"], **given)
    for outcome in outcomes:
        if outcome.status == "due":
            click.echo(f"{outcome.name}\n{indent(outcome.message, '  ')}")
    counts = Counter(outcome.status for outcome in outcomes)
    done = f"{counts['due']} to map" if values["dry_run"] else f"{counts['mapped']} mapped"
    if values["dry_run"] or not values["quiet"] or counts["failed"]:
        click.echo(f"{done}, {counts['skipped']} skipped as finished, {counts['failed']} failed")
    for outcome in outcomes:
        if outcome.status == "failed":
            click.echo(f"  {outcome.name}: {messages.with_flags(outcome.message)}")
    return 1 if counts["failed"] else 0


@command()
@click.argument(
    "folder", default="rasterseg-demo", metavar="[DIR]", type=click.Path(path_type=Path)
)
@overwrite
def demo(folder: Path) -> None:
    """Make a synthetic glacier scene, map it, and draw the result."""
    from rasterseg.jobs.demo import demo_plan, run_demo
    from rasterseg.jobs.demo_scene import glacier_scene

    values = click.get_current_context().params
    if values["dry_run"]:
        with TemporaryDirectory() as elsewhere:
            perform(demo_plan(glacier_scene(), folder, values["overwrite"], Path(elsewhere)))
    click.echo(run_demo(folder, values["overwrite"]))


@command(*_INVENTORY, *_FITTING, DecisionOptions, SaveOptions)
@_images
@_files("--labels", help="Learn from these, not from the outlines.")
@click.option("--model", metavar="FILE", help="Apply the model.json of an earlier run.")
@_folder
@overwrite
def map_command(output: str, **given: Any) -> None:
    """Map glaciers with their debris cover, and lakes. Needs --dem.

    Learns from --outlines or --labels, or applies a --model. Writes classes.tif, confidence.tif,
    model.json and all that `inventory` writes.
    """
    if "dem" not in given:
        raise click.UsageError("Missing option '--dem'.")
    from rasterseg.glaciers.mapping.map import GlacierMap, Job

    perform(GlacierMap(Job.of(**given), output))


@command(*_INVENTORY)
@click.argument("labels", metavar="LABELS.tif")
@_files("--dem", required=True, help="Heights, in any CRS.")
@_folder
@click.option("--date", metavar="YYYY-MM-DD", help="The date that the map shows.")
@_files("--image", metavar="IMAGE", help="The report's picture.")
@click.option("--confidence", metavar="FILE", help="The map's confidence, for the report.")
@click.option("--model", metavar="FILE", help="The map's model, for the report.")
@overwrite
def inventory(**given: Any) -> None:
    """Outline and measure the glaciers of a class map.

    Writes outlines.gpkg, hypsometry.csv and report.html, with the classes.tif and inventory.json
    that `change` reads.
    """
    from rasterseg.glaciers.inventory.make import InventoryPlan

    perform(InventoryPlan(**given))


@command(OutlineOptions, ChangeOptions)
@click.argument("folders", nargs=-1, required=True, metavar="DIR...")
@_folder
@overwrite
def change(**given: Any) -> None:
    """Measure each glacier's change between dates, or against old outlines.

    Each DIR was written by `glaciers map` or `glaciers inventory`. Writes change.gpkg,
    change.csv, intervals.csv, totals.csv and report.html.
    """
    from rasterseg.glaciers.change.measure import ChangePlan

    perform(ChangePlan(**given))


@click.group(commands=[map_command, inventory, change])
def glaciers() -> None:
    """Glacier maps, their inventories, and their change."""


COMMANDS = [demo, segment, fit, smooth, series, evaluate, run, glaciers]
