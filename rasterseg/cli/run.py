"""The command that runs a workflow file."""

from collections import Counter
from textwrap import indent
from typing import Any

import click

from rasterseg.cli.options import RUNNING, command, running_options


@RUNNING
@command
@click.argument("workflow", metavar="WORKFLOW.toml")
@click.option("--overwrite", is_flag=True, help="Replace outputs that are out of date.")
def run(workflow: str, overwrite: bool, **values: Any) -> int:
    """Map the many scenes of a workflow file.

    Finished scenes are skipped. A scene that fails does not stop the others, but makes the exit
    status 1.
    """
    from rasterseg.jobs.batch import run_workflow
    from rasterseg.jobs.workflow_file import load_workflow

    options = running_options(values)
    if load_workflow(workflow).glaciers is None:
        outcomes = run_workflow(workflow, overwrite=overwrite, **options)
    else:
        from rasterseg.glaciers.mapping.monitoring import run_monitoring

        outcomes = run_monitoring(workflow, overwrite=overwrite, **options)
    for outcome in outcomes:
        if outcome.status == "due":
            click.echo(f"{outcome.name}\n{indent(outcome.message, '  ')}")
    counts = Counter(outcome.status for outcome in outcomes)
    done = f"{counts['due']} to map" if options.get("dry_run") else f"{counts['mapped']} mapped"
    if options["progress"] or options.get("dry_run") or counts["failed"]:
        click.echo(f"{done}, {counts['skipped']} skipped as finished, {counts['failed']} failed")
    for outcome in outcomes:
        if outcome.status == "failed":
            click.echo(f"  {outcome.name}: {outcome.message}")
    return 1 if counts["failed"] else 0
