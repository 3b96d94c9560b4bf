"""The format of a workflow file, and the scenes that one names."""

import difflib
import glob
import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from rasterseg.errors import InputError
from rasterseg.io.sources import beside, is_remote, redacted
from rasterseg.io.transaction import PathLike
from rasterseg.jobs.job import Job
from rasterseg.labels.legends import LABEL_OPTIONS
from rasterseg.options import Options

FORMAT_VERSION = 1
_FILE_KEYS = ("dem", "mask", "grid", "labels", "label_extent", "file", "pairwise", "loss")
_NOT_SCENES = (".aux.xml", ".ovr", ".msk", ".tfw", ".prj", ".hdr", ".partial")
_WILDCARD = re.compile(r"[*?[]")


class _Table(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Reading(_Table, frozen=True, kw_only=True):
    """The options of `open_scene`."""

    dem: str | None = None
    bands: list[int | str] | str | None = None
    nodata: float | str | None = None
    mask: str | None = None
    grid: str | None = None
    bounds: tuple[float, float, float, float] | None = None
    date: str | None = None
    stack: bool | None = None
    sensor: str | None = None
    keep_clouds: bool | None = None


class Entry(Reading, frozen=True, kw_only=True):
    """One scene, with what it has of its own."""

    images: str | list[str]
    name: str | None = None
    labels: str | None = None


class Modelling(Options, frozen=True, kw_only=True):
    """Where the model comes from, and the options of labels, learning and inference."""

    labels: str | None = None
    classes: int | None = None
    file: str | None = None
    per_scene: bool = False
    learn_from: list[str] | None = None
    pin_labels: bool = False
    loss: str | None = None
    pairwise: str | None = None
    segments: dict[str, int] | None = None
    label_field: str | None = None
    label_layer: str | None = None
    label_extent: str | None = None
    background: str | None = None
    foreground: str | None = None
    unlabelled: int | str | None = None


class Glaciers(_Table, frozen=True, kw_only=True):
    """The options of `glaciers map` and `glaciers change` that no other table has."""

    outlines: str | None = None
    outline_layer: str | None = None
    id_field: str | None = None
    band_names: list[str] | None = None
    glacier_class: list[str | int] | str | int | None = None
    debris_class: list[str | int] | str | int | None = None
    lake_class: list[str | int] | str | int | None = None
    cloud_class: list[str | int] | str | int | None = None
    min_area: float | None = None
    outline_date: str | None = None
    against_outlines: bool = False
    min_observed: float | None = None
    min_years: float | None = None


class Output(_Table, frozen=True, kw_only=True):
    folder: str = "maps"
    format: Literal["tif", "zarr"] = "tif"
    save: list[Literal["probabilities", "confidence", "margin", "entropy", "shading"]] = []


class Running(_Table, frozen=True, kw_only=True):
    """The options of `running`."""

    chunk: int | None = None
    workers: int | None = None
    memory: str | int | None = None
    cache: str | int | None = None
    scheduler: str | None = None


class Workflow(_Table, frozen=True, kw_only=True):
    version: int
    scenes: list[str | Entry]
    reading: Reading = Reading()
    model: Modelling = Modelling()
    output: Output = field(default_factory=Output)
    running: Running = Running()
    glaciers: Glaciers | None = None


def load_workflow(path: PathLike) -> Workflow:
    """Read and check a workflow file. Its paths stay as they were written."""
    try:
        # TOML's own dates become text, as those in quotes are.
        tables = msgspec.to_builtins(tomllib.loads(Path(path).read_text("utf-8-sig")))
    except OSError as error:
        raise InputError(path, f"cannot be read: {error.strerror}") from None
    except (tomllib.TOMLDecodeError, UnicodeError, RecursionError) as error:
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
        return f"{place}{': ' * bool(place)}{problem.replace(' | null', '')}"
    key = problem.removeprefix("Object contains unknown field ")
    parts = {f.name: f.type for f in msgspec.structs.fields(Workflow)} | {"scenes": Entry}
    tables = {"": Workflow} | {name: kind for name, kind in parts.items() if name != "version"}
    tables["glaciers"] = Glaciers
    keys = {name: kind.__struct_fields__ for name, kind in tables.items()}
    own = keys[place.partition("[")[0]]
    if homes := [name for name in reversed(keys) if key in keys[name]]:
        remedy = f"it belongs {f'under [{homes[0]}]' if '' not in homes else 'above every table'}"
    elif close := difflib.get_close_matches(key.lower(), own, 1):
        remedy = f"did you mean {close[0]}?"
    else:
        remedy = f"choose among {', '.join(own)}"
    return f"unknown key {place}{'.' * bool(place)}{key}; {remedy}"


def given(table: Struct) -> dict[str, Any]:
    """The keys of a table that have a value."""
    return {key: value for key, value in msgspec.structs.asdict(table).items() if value is not None}


def tasks_of(workflow: Workflow, folder: Path) -> dict[str, Job]:
    """Each scene's inputs and options by its name, with paths taken from the file's folder."""
    if is_remote(workflow.output.folder):
        raise InputError(
            None, "output.folder cannot be a URL", "write to a local folder and upload it"
        )
    tasks: dict[str, Job] = {}
    taken = set()
    output = Path(beside(folder, workflow.output.folder))
    for entry in _entries(workflow, folder, output):
        name = entry.name or ""
        if not re.fullmatch(r"[^./\\:\0][^/\\:\0]*", name):
            raise InputError(
                None, f"the scene name {name!r} cannot name a file", "give the scene another"
            )
        if name.casefold() in taken:
            raise InputError(
                None, f"two scenes are named {name}", "list each once, with a name of its own"
            )
        taken.add(name.casefold())
        tasks[name] = _task(workflow, entry, folder)
    if not tasks:
        raise InputError("scenes", "is empty", "list at least one")
    return tasks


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


def _matches(pattern: str, folder: Path, output: Path) -> list[str]:
    full = beside(folder, pattern)
    if is_remote(pattern) or os.path.exists(full) or not _WILDCARD.search(pattern):
        return [pattern]
    found = glob.glob(os.path.expanduser(pattern), root_dir=folder, recursive=True)
    # A wide pattern must not take the last run's maps for scenes.
    spared = Path(full).is_relative_to(output)
    return sorted(
        path
        for path in found
        if not path.lower().endswith(_NOT_SCENES)
        and (spared or not Path(beside(folder, path)).is_relative_to(output))
    )


def _name(pattern: str, path: str) -> str:
    """The file's name without its suffix, after those of any folders that a wildcard matched."""
    asked = Path(os.path.expanduser(pattern)).parts
    wild = [i for i, part in enumerate(asked) if _WILDCARD.search(part) and path != pattern]
    parts = Path(path).parts[wild[0] : -1] if wild else ()
    last = PurePosixPath(redacted(Path(path).as_posix().replace(":/", "://", 1))).name
    return "_".join([*parts, re.sub(r"(\.tar)?\.[A-Za-z]\w*$", "", last)])


def _task(workflow: Workflow, entry: Entry, folder: Path) -> Job:
    values = given(workflow.reading) | given(workflow.model) | given(entry)
    for key in values.keys() & _FILE_KEYS:
        values[key] = beside(folder, values[key].replace("{name}", entry.name))

    def pick(*names: str) -> dict[str, Any]:
        return {name: values[name] for name in names if name in values}

    options = pick(*Options.__struct_fields__, "segments", "pairwise")
    if "shading" in workflow.output.save and "file" not in values:
        options["shading"] = options.get("shading", "auto").replace("auto", "shared")
    return Job(
        images=[beside(folder, path) for path in entry.images],
        model=values.get("file"),
        scene=pick(*Reading.__struct_fields__),
        labelling=pick(*LABEL_OPTIONS),
        options=options,
        **pick("labels", "classes", "pin_labels", "loss"),
    )
