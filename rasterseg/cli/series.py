"""The command that maps a series of dates."""

from collections.abc import Iterator
from typing import Any

import click

from rasterseg.cli.options import (
    INFERENCE,
    LABELS,
    MEASURES,
    RUNNING,
    SCENE,
    Group,
    command,
    option,
    overwrite,
    session,
)

_FOR_ALL_DATES = ("dem", "bands", "nodata", "mask", "grid", "bounds", "sensor", "keep_clouds")
_SCENE = Group(SCENE.title, *(o for o in SCENE.options if o.name in _FOR_ALL_DATES))
_SEQUENCE = Group(
    "From date to date",
    option("--label-date", "DATE", "The date that the labels show, or last. [default: first]"),
    option("--rounds", "N", "Re-estimations of the classes per date. [default: 2]", type=int),
    option("--persistence", "X", "Earlier dates' share of the priors. [default: 0.3]", type=float),
    option("--pin-labels", None, "Make the labelled date's map obey the labels."),
)
_MEASURES = Group(
    "More outputs, as DIR/probabilities/DATE.tif and so on",
    *(option(o.opts[0], None, o.help or "") for o in MEASURES.options),
)


def _variables(_: Any, __: Any, given: tuple[str, ...]) -> dict[str, list[str]]:
    variables: dict[str, list[str]] = {}
    for name, _, path in (text.partition("=") for text in given):
        if not (name and path):
            raise click.BadParameter("write it as NAME=FILE")
        variables.setdefault(name, []).append(path)
    return variables


@_SEQUENCE
@_SCENE
@LABELS
@INFERENCE
@_MEASURES
@RUNNING
@command
@click.argument("images", nargs=-1, metavar="[DATE.tif]...")
@click.option(
    "--variable",
    multiple=True,
    metavar="NAME=FILE",
    callback=_variables,
    help="A file with one band per date. Repeat it for each variable.",
)
@click.option("--labels", required=True, metavar="FILE", help="Training labels of one date.")
@click.option("-o", "--output", required=True, metavar="DIR", help="The folder for DATE.tif.")
@click.option("--loss", metavar="CSV", help="The cost of each decided and true class.")
@overwrite
def series(images: tuple[str, ...], variable: dict[str, list[str]], **values: Any) -> None:
    """Map every date of a series from the labels of one.

    Each date's smoothed posteriors are the next one's priors. Frames of one day are merged.
    """
    from rasterseg.jobs.series import open_dates, series

    if images and variable:
        raise click.UsageError("give one file per date or --variable, not both")
    outputs = [name.removeprefix("save_") for name in _MEASURES.take(values)]

    def plan() -> Iterator[str]:
        from rasterseg.jobs.plan import plan_series

        dates = open_dates(variable or images, _SCENE.take(values))
        return plan_series(dates, outputs, _SEQUENCE.take(values) | INFERENCE.take(values))

    with session(values, plan):
        for group in (_SEQUENCE, _SCENE, LABELS, INFERENCE):
            values |= group.take(values)
        series(variable or images, outputs=outputs, **values)
