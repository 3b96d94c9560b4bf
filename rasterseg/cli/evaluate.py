"""The command that scores a map."""

from typing import Any

import click
import msgspec

from rasterseg.cli.options import command, perform
from rasterseg.options import LabelOptions


@command(LabelOptions)
@click.argument("images", metavar="MAP")
@click.option("--reference", required=True, metavar="FILE", help="A raster, polygons or points.")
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
