"""The command that shows the product without any data."""

from pathlib import Path
from tempfile import TemporaryDirectory

import click

from rasterseg.cli.options import command, overwrite, perform


@command()
@click.argument(
    "folder", default="rasterseg-demo", metavar="[DIR]", type=click.Path(path_type=Path)
)
@overwrite
def demo(folder: Path) -> None:
    """Make a synthetic glacier scene, map it, and draw the result."""
    from rasterseg.jobs.demo import demo_plan, run_demo

    values = click.get_current_context().params
    if values["dry_run"]:
        with TemporaryDirectory() as elsewhere:
            perform(demo_plan(Path(elsewhere)))
    result = run_demo(folder, values["overwrite"])
    click.echo(
        f"Accuracy on the pixels that did not train: {100 * result.accuracy:.1f} % "
        f"(pixel by pixel: {100 * result.pixelwise_accuracy:.1f} %)\nPicture: {result.picture}"
    )
