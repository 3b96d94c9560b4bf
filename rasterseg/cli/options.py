"""Groups of options, declared once and shared by the commands."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, get_args

import click

from rasterseg.options import option_group


class Group:
    """Options that belong together. Decorates a command, and later picks its values out."""

    def __init__(self, title: str, *options: click.Option) -> None:
        self.title, self.options = title, options

    def __call__(self, command: Command) -> Command:
        command.groups.insert(0, self)
        command.params.extend(self.options)
        return command

    def take(self, values: dict[str, Any]) -> dict[str, Any]:
        """Remove this group's values, and return those that the user gave."""
        taken = {option.name: values.pop(option.name or "", None) for option in self.options}
        return {
            k: v for k, v in taken.items() if k and v is not None and v is not False and v != ()
        }


class Command(click.Command):
    """A command whose help lists its options by group."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.groups: list[Group] = []

    def format_options(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        grouped = [option for group in self.groups for option in group.options]
        every = self.get_params(context)
        own = [o for o in every if isinstance(o, click.Option) and o not in grouped]
        for title, options in [("Options", own), *((g.title, g.options) for g in self.groups)]:
            with formatter.section(title):
                formatter.write_dl([r for o in options if (r := o.get_help_record(context))])


def command(function: Callable[..., Any]) -> Command:
    return click.command(cls=Command)(function)


def option(flags: str, metavar: str | None, help: str, **more: Any) -> click.Option:
    """A flag if it has no metavar."""
    return click.Option(
        flags.split(), metavar=metavar, help=help, is_flag=None if metavar else True, **more
    )


def _declared(group: str) -> Iterator[click.Option]:
    for name, (kind, meta) in option_group(group).items():
        choices = get_args(kind)
        metavar = "|".join(choices) or ("N" if kind is int else "X")
        kind = click.Choice(choices) if choices else kind
        yield option(f"--{name.replace('_', '-')}", metavar, meta.description or "", type=kind)


def _segment_counts(_: Any, __: Any, given: tuple[str, ...]) -> dict[str, int] | None:
    pairs = [item.rpartition("=") for text in given for item in text.split(",")]
    if not all(name and count.strip().isdecimal() for name, _, count in pairs):
        raise click.BadParameter("write it as CLASS=N")
    return {name: int(count) for name, _, count in pairs} or None


SCENE = Group(
    "Scene",
    option("--dem", "FILE", "Add elevation and slope as bands."),
    option("--bands", "A,B,...", "The image bands to use, by name or number."),
    option("--nodata", "VALUE|none", "The value of missing pixels, if not the declared one."),
    option("--mask", "FILE", "Ground to leave out: polygons, or a raster that is not zero."),
    option("--grid", "RASTER", "Work on this raster's grid, not on the finest image's."),
    option("--bounds", "LEFT BOTTOM RIGHT TOP", "The part to map.", type=float, nargs=4),
    option("--date", "YYYY-MM-DD", "The date of the acquisition."),
    option("--stack", None, "Accept files of different dates as bands."),
    option("--sensor", "aster|landsat|sentinel2|none", "The sensor, if not told by file names."),
    option("--keep-clouds", None, "Do not screen a sensor's product for cloud."),
)
LABELS = Group(
    "Labels and references",
    option("--label-field", "NAME", "The vectors' field that holds the class."),
    option("--label-layer", "NAME", "The layer to read, if the file has several."),
    option("--background", "NAME", "Make the ground outside the vectors a class."),
    option("--foreground", "NAME", "The one class that the vectors stand for."),
    option("--unlabelled", "VALUE|none", "The raster value that means no label."),
    option("--label-extent", "FILE", "The area within which the labels hold."),
)
LEARNING = Group(
    "Learning (chosen from the data unless given)",
    option(
        "--segments", "CLASS=N", "Segments of a class.", multiple=True, callback=_segment_counts
    ),
    *_declared("learning"),
)
INFERENCE = Group(
    "Inference (chosen from the data unless given)",
    *_declared("inference"),
    option("--pairwise", "CSV", "Weights of neighbouring classes, in place of Potts."),
    *_declared("seed"),
)
MEASURES = Group(
    "More outputs",
    option("--save-probabilities", "FILE", "One band per class."),
    option("--save-confidence", "FILE", "The largest probability."),
    option("--save-margin", "FILE", "Its lead over the second."),
    option("--save-entropy", "FILE", "From 0 (certain) to 1."),
)
RUNNING = Group(
    "Running (no effect on results)",
    option("--chunk", "PIXELS", "Side of a chunk.", type=click.IntRange(1)),
    option("--workers", "N", "Threads; by default all cores.", type=click.IntRange(1)),
    option("--memory", "SIZE", "Budget of this process or of each worker, such as 2GB."),
    option("--cache", "SIZE", "Disk space for pixels that EM reads again; 0 for none."),
    option("--scheduler", "ADDRESS|FILE", "Run on this Dask cluster."),
    option("--dry-run", None, "Print the grid, chunks, passes, memory and disk, and stop."),
    option("--quiet -q", None, "Print only warnings and errors."),
)
RUNNING_UNPLANNED = Group(RUNNING.title, *(o for o in RUNNING.options if o.name != "dry_run"))
overwrite = click.option("--overwrite", is_flag=True, help="Replace existing outputs.")


def running_options(values: dict[str, Any]) -> dict[str, Any]:
    """Take the options of the running group, and apply --quiet."""
    given = RUNNING.take(values)
    quiet = given.pop("quiet", False)
    logging.getLogger("rasterseg").setLevel(logging.WARNING if quiet else logging.INFO)
    return given | {"progress": not quiet}


@contextmanager
def session(
    values: dict[str, Any], plan: Callable[[], Iterable[str]] | None = None
) -> Iterator[None]:
    """Apply the options of the running group. --dry-run prints `plan()` in place of the block."""
    from rasterseg.chunked.resources import running

    given = running_options(values)
    dry_run = given.pop("dry_run", False)
    with running(**given):
        if dry_run:
            if plan is None:
                raise click.UsageError("this command has no --dry-run")
            click.echo("\n".join(plan()))
            raise click.exceptions.Exit(0)
        yield
