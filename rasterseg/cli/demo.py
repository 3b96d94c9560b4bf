"""The command that shows the product without any data."""

from pathlib import Path
from typing import Any

import click

from rasterseg.cli.options import RUNNING_UNPLANNED, command, overwrite, session


@RUNNING_UNPLANNED
@command
@click.argument(
    "folder", default="rasterseg-demo", metavar="[DIR]", type=click.Path(path_type=Path)
)
@overwrite
def demo(folder: Path, overwrite: bool, **values: Any) -> None:
    """Make a synthetic glacier scene, map it, and draw the result."""
    from rasterseg.jobs.demo import run_demo

    with session(values):
        result = run_demo(folder, overwrite)
    click.echo(
        f"Accuracy on the pixels that did not train: {100 * result.accuracy:.1f} % "
        f"(pixel by pixel: {100 * result.pixelwise_accuracy:.1f} %)\nPicture: {result.picture}"
    )
