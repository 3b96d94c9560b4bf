"""The command that runs a workflow file."""

from collections import Counter
from textwrap import indent

import click

from rasterseg.cli.options import command
from rasterseg.declarations import declared
from rasterseg.options import RunOptions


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
    messages, values = context.obj, context.params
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
