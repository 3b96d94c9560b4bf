"""The command that scores a map."""

from typing import Any

import click
import msgspec

from rasterseg.cli.options import LABELS, RUNNING_UNPLANNED, command, session


@LABELS
@RUNNING_UNPLANNED
@command
@click.argument("labels", metavar="MAP")
@click.option("--reference", required=True, metavar="FILE", help="A raster, polygons or points.")
@click.option("--probabilities", metavar="FILE", help="The map's, to check their calibration.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of tables.")
def evaluate(labels: str, reference: str, probabilities: str, as_json: bool, **values: Any) -> None:
    """Score a map against a reference, and estimate areas."""
    from rasterseg.accuracy.compare import evaluate as score
    from rasterseg.accuracy.text import format_evaluation

    with session(values):
        result = score(labels, reference, probabilities=probabilities, **LABELS.take(values))
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(result)))
    else:
        click.echo(format_evaluation(result))
