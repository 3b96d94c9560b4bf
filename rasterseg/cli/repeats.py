"""Options that are given more than once, or followed by what a shell made of a wildcard."""

import glob
import os
from functools import partial
from pathlib import Path
from typing import Any

import click

_VECTORS = (".shp", ".gpkg", ".geojson", ".kml", ".kmz", ".csv")


class Files(click.Option):
    """An option that takes any number of files. Its value is one path, or a list of several."""

    def __init__(self, names: list[str], **how: Any) -> None:
        how |= {"multiple": True, "callback": _paths, "help": f"{how['help']} Repeatable."}
        how.setdefault("metavar", "FILE")
        super().__init__(names, **how)


def _paths(_: Any, option: click.Option, given: tuple[str, ...]) -> Any:
    if not given:
        return None
    from rasterseg.io.sources import expanded

    return expanded(given, str(option.name))


def counting_repeats(option: click.Parameter) -> None:
    """Make an option see all of its values, where click would keep only the last."""
    if isinstance(option, click.Option) and not (option.is_flag or option.multiple):
        option.multiple = True
        option.callback = _only


def _only(_: Any, option: click.Parameter, given: tuple) -> Any:
    flag = option.opts[-1]
    if any(isinstance(value, str) and not value.strip() for value in given):
        raise click.UsageError(f"{flag} is empty; give it a value, or leave it out")
    if option.metavar == "A,B,...":
        return ",".join(given) or None
    if len(set(given)) > 1:
        raise click.UsageError(f"{flag} is given {len(given)} times, but takes one value; keep one")
    return given[0] if given else None


def with_wildcards(command: click.Command, words: list[str]) -> list[str]:
    """Repeat an option before each further file of its wildcard, which would be an argument."""
    options = {
        flag: option
        for option in command.params
        if isinstance(option, click.Option) and not option.is_flag
        for flag in option.opts
    }
    arguments: list[int] = []  # positions among the words
    values: dict[int, Files] = {}
    numbered = iter(enumerate(words))
    for position, word in numbered:
        if word == "--":
            arguments += [position for position, _ in numbered]
        elif not word.startswith("-"):
            arguments.append(position)
        elif option := options.get(word):
            for _ in range(option.nargs):
                position = next(numbered, (position,))[0]
            if isinstance(option, Files):
                values[position] = option
    result = list(words)
    is_single = any(isinstance(p, click.Argument) and p.nargs == 1 for p in command.params)
    for start, option in values.items():
        end = start + 1
        while end in arguments:
            end += 1
        others = partial(_outside, words, arguments, start)
        for stop in range(end, start + 1, -1):
            is_surplus = is_single and arguments[0] < start
            if is_surplus or _is_wildcard(words[start:stop], others(stop), option):
                for position in range(start + 1, stop):
                    result[position] = f"{option.opts[-1]}={words[position]}"
                    arguments.remove(position)
                break
    return result


def _outside(words: list[str], arguments: list[int], start: int, stop: int) -> list[str]:
    return [words[position] for position in arguments if not start < position < stop]


def _is_wildcard(run: list[str], arguments: list[str], option: Files) -> bool:
    """Whether the files after an option's value are more of its own, as against the images."""
    from rasterseg.io.band import band_in_file_name
    from rasterseg.io.read.headers import bands_of, holds_raster
    from rasterseg.io.sources import is_side_file, matches
    from rasterseg.scenes.mosaic import are_neighbours

    if not (arguments and all(map(os.path.isfile, run))):
        return False
    first, *more = paths = [path for path in run if not is_side_file(path)] or run
    suffixes = {Path(path).suffix.lower() for path in more}
    own = Path(first).suffix.lower()
    if suffixes <= {own, *_VECTORS} and not any(map(holds_raster, more)):
        return True
    if suffixes != {own} or not holds_raster(first):
        return False
    if option.metavar != "IMAGE":
        files = [bands_of(path) for path in paths]
        if any(len(bands) != len(files[0]) for bands in files):
            return False
        if are_neighbours([bands[0].grid for bands in files]):
            return True
        if any(map(band_in_file_name, more)) and not band_in_file_name(first):
            return False
    # The narrowest wildcard that finds them all must not find the arguments too.
    head = _shared_start(paths)
    tail = _shared_start([path[len(head) :][::-1] for path in paths])[::-1]
    if any(word.startswith(head) and word.endswith(tail) for word in arguments):
        return False
    shared = len(os.path.basename(head)) + len(tail) - len(own)
    return shared >= 3 or set(matches(f"{glob.escape(head)}*{glob.escape(tail)}")) == set(paths)


def _shared_start(texts: list[str]) -> str:
    start = texts[0]
    while not all(text.startswith(start) for text in texts):
        start = start[:-1]
    return start
