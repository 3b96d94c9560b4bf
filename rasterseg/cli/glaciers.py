"""The commands for glacier monitoring."""

from typing import Any

import click

from rasterseg import options
from rasterseg.cli.options import command, overwrite, perform

_OF_INVENTORY = (options.OutlineOptions, options.RoleOptions, options.InventoryOptions)
_folder = click.option("-o", "--output", required=True, metavar="DIR", help="The folder to write.")


@click.group()
def glaciers() -> None:
    """Glacier maps, their inventories, and their change."""


@command(
    *_OF_INVENTORY,
    options.SceneOptions,
    options.LabelOptions,
    options.Options,
    options.InferenceOptions,
    options.DecisionOptions,
    options.SaveOptions,
)
@click.argument("images", nargs=-1, required=True, metavar="IMAGE...")
@click.option("--labels", metavar="FILE", help="Learn from these, not from the outlines.")
@click.option("--model", metavar="FILE", help="Apply the model.json of an earlier run.")
@_folder
@overwrite
def map_(output: str, **given: Any) -> None:
    """Map glaciers with their debris cover, and lakes. Needs --dem.

    Learns from --outlines or --labels, or applies a --model. Writes classes.tif, confidence.tif,
    model.json and all that `inventory` writes.
    """
    if "dem" not in given:
        raise click.UsageError("Missing option '--dem'.")
    from rasterseg.glaciers.mapping.map import GlacierMap, Job

    perform(GlacierMap(Job.of(**given), output))


@command(*_OF_INVENTORY)
@click.argument("labels", metavar="LABELS.tif")
@click.option("--dem", required=True, metavar="FILE", help="Heights, in any CRS.")
@_folder
@click.option("--date", metavar="YYYY-MM-DD", help="The date that the map shows.")
@click.option("--image", multiple=True, metavar="FILE", help="The report's picture; repeatable.")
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


@command(options.OutlineOptions, options.ChangeOptions)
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


glaciers.add_command(map_, "map")
glaciers.add_command(inventory)
glaciers.add_command(change)
