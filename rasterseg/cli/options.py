"""Commands whose options come from the groups of `rasterseg.options`."""

import logging
from collections.abc import Callable, Collection
from functools import wraps
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

import click

from rasterseg.cli.repeats import Files, counting_repeats, with_wildcards
from rasterseg.declarations import Option, declared, take
from rasterseg.options import RunOptions

if TYPE_CHECKING:
    from rasterseg.jobs.plan import Plan

overwrite = click.option("--overwrite", is_flag=True, help="Replace existing outputs.")


class Command(click.Command):
    """A command whose help lists its options by group."""

    sections: dict[str, list[click.Option]]

    def parse_args(self, context: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(context, with_wildcards(self, args))

    def format_options(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        grouped = [option for options in self.sections.values() for option in options]
        every = self.get_params(context)
        own = [o for o in every if isinstance(o, click.Option) and o not in grouped]
        for title, options in {"Options": own, **self.sections}.items():
            with formatter.section(title):
                formatter.write_dl([r for o in options if (r := o.get_help_record(context))])


def command(*groups: type, without: Collection[str] = ()) -> Callable[[Callable], Command]:
    """Make a command with these groups' options and those of running.

    The function is passed only the options that were given, but for those that `perform` applies.
    """

    def decorate(function: Callable) -> Command:
        @wraps(function)
        def call(quiet: bool, dry_run: bool, overwrite: bool = False, **values: Any) -> Any:
            logging.getLogger("rasterseg").setLevel(logging.WARNING if quiet else logging.INFO)
            given = {k: v for k, v in values.items() if v not in (None, ()) and v is not False}
            from rasterseg.chunked.resources import running

            with running(**take(given, RunOptions), progress=not quiet):
                return function(**given)

        made = click.command(cls=Command)(call)
        made.sections = {}
        for group in (*groups, RunOptions):
            options = [_flag(n, about) for n, about in declared(group).items() if n not in without]
            made.sections[group.__doc__ or ""] = options
        options += [
            click.Option(["--dry-run"], is_flag=True, help="Print the plan, and stop."),
            click.Option(["--quiet", "-q"], is_flag=True, help="Print only warnings and errors."),
        ]
        made.params += [option for options in made.sections.values() for option in options]
        for parameter in made.params:
            counting_repeats(parameter)
        return made

    return decorate


def perform[T](plan: Plan[T]) -> T:
    """Run a plan or, with --dry-run, print it and end the command."""
    from rasterseg.jobs.plan import describe_plan, run_plan

    context = click.get_current_context()
    overwrite = context.params.get("overwrite", False)
    if context.params["dry_run"]:
        click.echo(describe_plan(plan, overwrite))
        context.exit()
    return run_plan(plan, overwrite)


def _flag(name: str, about: Option) -> click.Option:
    kind = about.kind
    origin = get_origin(about.kind)
    how: dict[str, Any] = {"multiple": about.repeats}
    if kind is bool:
        how["is_flag"] = True
    elif kind in (int, float):
        how |= {"type": kind, "metavar": "N" if kind is int else "X"}
    elif origin is Literal:
        how |= {"type": click.Choice(get_args(kind)), "metavar": "|".join(get_args(kind))}
    elif origin is tuple:
        how["type"] = get_args(kind)
    elif origin is dict:
        how |= {"multiple": True, "callback": _counts_by_class}
    if about.metavar:
        how["metavar"] = about.metavar
    made = Files if about.is_file and about.repeats else click.Option
    return made([f"--{name.replace('_', '-')}"], help=about.text, **how)


def _counts_by_class(_: Any, __: Any, given: tuple[str, ...]) -> dict[str, int] | None:
    pairs = [item.rpartition("=") for text in given for item in text.split(",")]
    if not all(name and count.strip().isdecimal() for name, _, count in pairs):
        raise click.BadParameter("write it as CLASS=N")
    counts = {name: int(count) for name, _, count in pairs}
    if any(counts[name] != int(count) for name, _, count in pairs):
        raise click.BadParameter("give each class one number")
    return counts or None
