"""The command that maps a series of dates."""

from typing import Any

import click

from rasterseg.cli.options import command, overwrite, perform
from rasterseg.options import (
    OF_ONE_DATE,
    DecisionOptions,
    InferenceOptions,
    LabelOptions,
    SceneOptions,
)

_KINDS = ("probabilities", "confidence", "margin", "entropy")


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


@command(SceneOptions, LabelOptions, InferenceOptions, DecisionOptions, without=OF_ONE_DATE)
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
@click.option("--label-date", metavar="DATE", help="Of the labels; or last; by default first.")
@click.option("--rounds", type=int, metavar="N", help="Re-estimations per date; by default 2.")
@click.option(
    "--persistence", type=float, help="Earlier dates' share of the priors; by default 0.3."
)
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
    own = {key: given.pop(key) for key in ("label_date", "rounds", "persistence") if key in given}
    perform(Series(variables or images, Job.of([], **given), output, outputs=kinds, **own))
