"""The commands for glacier monitoring."""

from collections import ChainMap
from typing import Any

import click

from rasterseg.cli.options import (
    INFERENCE,
    LABELS,
    LEARNING,
    RUNNING,
    RUNNING_UNPLANNED,
    SCENE,
    Group,
    command,
    option,
    overwrite,
    session,
)

CLASSES = Group(
    "Classes (by name or value, each repeatable; by default from their names)",
    option("--glacier-class", "CLASS", "Glacier ice.", multiple=True),
    option("--debris-class", "CLASS", "Debris-covered ice; counts as glacier.", multiple=True),
    option("--lake-class", "CLASS", "Lakes.", multiple=True),
    option("--cloud-class", "CLASS", "What hides the ground, as nodata does.", multiple=True),
)
OUTLINES = Group(
    "Old outlines",
    option("--outlines", "FILE", "They split the ice into glaciers, and lend their ids."),
    option("--outline-layer", "NAME", "The layer to read, if the file has several."),
    option("--id-field", "NAME", "The field of ids, if not that of RGI or GLIMS."),
)
_folder = click.option("-o", "--output", required=True, metavar="DIR", help="The folder to write.")

_min_area = click.option(
    "--min-area", type=float, metavar="KM2", help="Of a glacier; by default 0.01."
)


@click.group()
def glaciers() -> None:
    """Glacier maps, their inventories, and their change."""


@OUTLINES
@CLASSES
@SCENE
@LABELS
@LEARNING
@INFERENCE
@RUNNING
@command
@click.argument("images", nargs=-1, required=True, metavar="IMAGE...")
@click.option("--labels", metavar="FILE", help="Learn from these, not from the outlines.")
@click.option("--model", metavar="FILE", help="Apply the model.json of an earlier run.")
@_folder
@click.option("--band-names", metavar="A,B,...", help="Such as red,green,blue,nir, if unnamed.")
@_min_area
@overwrite
def map_(**values: Any) -> None:
    """Map glaciers with their debris cover, and lakes. Needs --dem.

    Learns from --outlines or --labels, or applies a --model. Writes classes.tif, confidence.tif,
    model.json and all that `inventory` writes.
    """
    if values["dem"] is None:
        raise click.UsageError("Missing option '--dem'.")
    from rasterseg.glaciers.mapping.job import map_glaciers, plan_glaciers

    shared = [group.take(values) for group in (SCENE, LABELS, LEARNING, INFERENCE)]
    with session(values, lambda: plan_glaciers(shared[0], shared[2] | shared[3], **values)):
        map_glaciers(**_given(values), **ChainMap(*shared))


@OUTLINES
@CLASSES
@RUNNING_UNPLANNED
@command
@click.argument("labels", metavar="LABELS.tif")
@click.option("--dem", required=True, metavar="FILE", help="Heights, in any CRS.")
@_folder
@click.option("--date", metavar="YYYY-MM-DD", help="The date that the map shows.")
@_min_area
@click.option("--image", multiple=True, metavar="FILE", help="The report's picture; repeatable.")
@click.option("--confidence", metavar="FILE", help="The map's confidence, for the report.")
@click.option("--model", metavar="FILE", help="The map's model, for the report.")
@overwrite
def inventory(**values: Any) -> None:
    """Outline and measure the glaciers of a class map.

    Writes outlines.gpkg, hypsometry.csv and report.html, with the classes.tif and inventory.json
    that `change` reads.
    """
    from rasterseg.glaciers.inventory.make import make_inventory

    with session(values):
        make_inventory(**_given(values))


@OUTLINES
@RUNNING_UNPLANNED
@command
@click.argument("folders", nargs=-1, required=True, metavar="DIR...")
@_folder
@click.option("--outline-date", metavar="DATE", help="Of old outlines that have none.")
@click.option("--min-observed", type=float, metavar="SHARE", help="On both dates; by default 0.5.")
@click.option("--min-years", type=float, metavar="X", help="Between the dates; by default 0.5.")
@overwrite
def change(**values: Any) -> None:
    """Measure each glacier's change between dates, or against old outlines.

    Each DIR was written by `glaciers map` or `glaciers inventory`. Writes change.gpkg,
    change.csv, intervals.csv, totals.csv and report.html.
    """
    from rasterseg.glaciers.change.measure import measure_change

    with session(values):
        measure_change(**_given(values))


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value not in (None, ())}


glaciers.add_command(map_, "map")
glaciers.add_command(inventory)
glaciers.add_command(change)
