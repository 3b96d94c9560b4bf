"""The format of a workflow file, and the scenes that one names."""

import difflib
import os
import re
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from rasterseg import options
from rasterseg.chunked.resources import running
from rasterseg.declarations import schema
from rasterseg.errors import InputError, check_named, option, redacted
from rasterseg.io.sources import WILDCARD, beside, is_remote, matches
from rasterseg.io.transaction import PathLike
from rasterseg.jobs.job import FILE_OPTIONS, LIST_OPTIONS, MODEL_GROUPS, Job

FORMAT_VERSION = 1
_REMEDIES = {
    "Expected array, got": "put it in [ ]",
    "Expected str": "put it in quotes",
    "Expected bool": "write true or false, without quotes",
    "Expected int, got": "write a whole number, without quotes",
    "Expected float, got": "write a number, without quotes",
    "Invalid enum": "see --help for the choices, in lower case",
}


Reading: Any = schema(options.SceneOptions)
Running: Any = schema(options.RunOptions)
_ModelOptions: Any = schema(*MODEL_GROUPS, options.LabelOptions, options.DecisionOptions)
_GlacierOptions: Any = schema(
    options.OutlineOptions, options.RoleOptions, options.InventoryOptions, options.ChangeOptions
)


class Entry(Reading, kw_only=True):  # type: ignore[call-arg]
    """One scene, with what it has of its own."""

    images: str | list[str]
    name: str | None = None
    labels: str | list[str] | None = None


class Modelling(_ModelOptions):
    """Where the model comes from, and the options of labels, learning and inference."""

    labels: str | list[str] | None = None
    classes: int | None = None
    file: str | None = None
    per_scene: bool = False
    learn_from: list[str] | None = None


class Glaciers(_GlacierOptions):
    """The options of `glaciers map` and `glaciers change` that no other table has."""

    band_names: list[str] | None = None
    against_outlines: bool = False


class Output(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    folder: str = "maps"
    format: Literal["tif", "zarr"] = "tif"
    save: list[options.SavedRaster] = []


class Workflow(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    version: int
    scenes: list[str | Entry]
    reading: Reading = Reading()
    model: Modelling = Modelling()
    output: Output = field(default_factory=Output)
    running: Running = Running()
    glaciers: Glaciers | None = None


@contextmanager
def opened_workflow(
    path: PathLike, check: Callable[[Workflow, dict[str, Job]], None], resources: dict[str, Any]
) -> Iterator[tuple[Workflow, dict[str, Job], Path]]:
    """Yield the file's tables, jobs and output folder, with its running options in force."""
    workflow = load_workflow(path)
    home = Path(path).absolute().parent
    try:
        jobs = jobs_of(workflow, home)
        check(workflow, jobs)
    except InputError as error:
        raise InputError(path, str(error)) from None
    own = _given(workflow.running)
    if ":" not in own.get("scheduler", ":"):
        own["scheduler"] = beside(home, own["scheduler"])
    with running(**own | resources):
        yield workflow, jobs, Path(beside(home, workflow.output.folder))


def load_workflow(path: PathLike) -> Workflow:
    """Read and check a workflow file. Its paths stay as they were written."""
    try:
        # TOML's own dates become text, as those in quotes are.
        tables = msgspec.to_builtins(tomllib.loads(Path(path).read_text("utf-8-sig")))
    except OSError as error:
        raise InputError(path, f"cannot be read: {error.strerror}") from None
    except tomllib.TOMLDecodeError as error:
        line = redacted(error.doc.split("\n")[error.lineno - 1].strip())[:80]
        problem = f"line {error.lineno} is not TOML ({error.msg}): {line!r}"
        remedy = (
            "write text in straight quotes, paths with /, numbers as 2.5, and true in lower case"
        )
        raise InputError(path, problem, remedy) from None
    except (UnicodeError, RecursionError) as error:
        raise InputError(path, f"is not TOML in UTF-8: {error}") from None
    version = tables.get("version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(path, f"has workflow format {version}", "upgrade rasterseg to read it")
    try:
        workflow = msgspec.convert({"version": 0} | tables, Workflow)
    except msgspec.ValidationError as error:
        raise InputError(path, _explained(str(error))) from None
    if version != FORMAT_VERSION:
        raise InputError(path, f"must begin with the line version = {FORMAT_VERSION}")
    return workflow


def _explained(message: str) -> str:
    problem, _, place = message.replace("`", "").partition(" - at $.")
    if not problem.startswith("Object contains unknown field "):
        problem = problem.replace("Object missing required field", "needs the key")
        problem = problem.replace(" | null", "")
        remedies = [text for start, text in _REMEDIES.items() if problem.startswith(start)]
        return ": ".join(filter(None, [place, "; ".join([problem, *remedies])]))
    key = problem.removeprefix("Object contains unknown field ")
    tables = {f.name: f.type for f in msgspec.structs.fields(Workflow) if f.name != "version"}
    tables = {"": Workflow} | tables | {"scenes": Entry, "glaciers": Glaciers}
    keys = {name: kind.__struct_fields__ for name, kind in tables.items()}
    own = keys[place.partition("[")[0]]
    if homes := [name for name in reversed(keys) if key in keys[name]]:
        remedy = f"it belongs {f'under [{homes[0]}]' if '' not in homes else 'above every table'}"
    elif close := difflib.get_close_matches(key.lower(), own, 1):
        remedy = f"did you mean {close[0]}?"
    else:
        remedy = f"choose among {', '.join(own)}"
    return f"unknown key {'.'.join(filter(None, [place, key]))}; {remedy}"


def _given(table: Struct) -> dict[str, Any]:
    """The keys of a table that have a value."""
    return {key: value for key, value in msgspec.structs.asdict(table).items() if value is not None}


def jobs_of(workflow: Workflow, folder: Path) -> dict[str, Job]:
    """Each scene's inputs and options by its name, with paths taken from the file's folder."""
    if is_remote(workflow.output.folder):
        raise InputError(None, "output.folder cannot be a URL", "give a local folder")
    jobs: dict[str, Job] = {}
    taken = set()
    output = Path(beside(folder, workflow.output.folder))
    for entry in _entries(workflow, folder, output):
        name = entry.name or ""
        if not re.fullmatch(r"[^./\\:\0][^/\\:\0]*", name):
            raise InputError(None, f"the scene name {name!r} cannot name a file", "change it")
        if name.casefold() in taken:
            raise InputError(None, f"two scenes are named {name}", "give each a name of its own")
        taken.add(name.casefold())
        jobs[name] = _job(workflow, entry, folder, output)
    if not jobs:
        raise InputError("scenes", "is empty", "list at least one")
    return jobs


def _entries(workflow: Workflow, folder: Path, output: Path) -> Iterator[Entry]:
    for item in workflow.scenes:
        if isinstance(item, Entry):
            patterns = [item.images] if isinstance(item.images, str) else item.images
            # A pattern that matches nothing stays, to be reported as this scene's missing file.
            found = [(p, _matches(p, folder, output) or [p]) for p in patterns]
            name = item.name or (_name(found[0][0], found[0][1][0]) if found else "")
            images = [path for _, paths in found for path in paths]
            yield msgspec.structs.replace(item, images=images, name=name)
        elif paths := _matches(item, folder, output):
            yield from (Entry(images=[path], name=_name(item, path)) for path in paths)
        else:
            raise InputError("scenes", f"nothing matches {item} in {folder}", "check the pattern")


def _matches(pattern: str, folder: Path, output: Path, key: str = "scenes") -> list[str]:
    check_named(pattern, key)
    # A wide pattern must not take the last run's maps for inputs.
    spared = Path(beside(folder, pattern)).is_relative_to(output)
    found = matches(pattern, folder)
    return [p for p in found if spared or not Path(beside(folder, p)).is_relative_to(output)]


def _name(pattern: str, path: str) -> str:
    """The file's name without its suffix, after those of any folders that a wildcard matched."""
    asked = Path(os.path.expanduser(pattern)).parts
    wild = [i for i, part in enumerate(asked) if WILDCARD.search(part) and path != pattern]
    parts = Path(path).parts[wild[0] : -1] if wild else ()
    last = PurePosixPath(redacted(Path(path).as_posix().replace(":/", "://", 1))).name
    return "_".join([*parts, re.sub(r"(\.tar)?\.[A-Za-z]\w*$", "", last)])


def _job(workflow: Workflow, entry: Entry, folder: Path, output: Path) -> Job:
    values: dict[str, Any] = {}
    for table in filter(None, [workflow.glaciers, workflow.reading, workflow.model, entry]):
        values |= _given(table)
    values["model"] = values.pop("file", None)
    for key in ("labels", "model", *FILE_OPTIONS):
        if (given := values.get(key)) is not None:
            listed = [given] if isinstance(given, str) else given
            patterns = [text.replace("{name}", str(entry.name)) for text in listed]
            found = [_matches(p, folder, output, key) or [p] for p in patterns]
            paths = [beside(folder, path) for some in found for path in some]
            if len(paths) > 1 and key not in LIST_OPTIONS:
                raise InputError(option(key, given), f"matches {len(paths)} files", "name one")
            values[key] = paths[0] if len(paths) == 1 else paths
    for key in ("images", "name", "per_scene", "learn_from", "against_outlines"):
        values.pop(key, None)
    images = [beside(folder, path) for path in entry.images]
    return Job.of(images, **values).for_outputs(workflow.output.save)
