"""Which classes of a map are glacier, debris, lake and cloud."""

import logging
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from functools import partial

import msgspec
import numpy as np
import xarray as xr
from msgspec.structs import astuple

from rasterseg.chunked.windows import read_windows
from rasterseg.errors import InputError, option
from rasterseg.glaciers.class_names import LAND, UNKNOWN, meaning
from rasterseg.glaciers.outlines import rasterized
from rasterseg.io.xarrays import grid_of, legend_of
from rasterseg.labels.codes import count_values
from rasterseg.raster.grid import sample_windows
from rasterseg.raster.legend import Legend, name_key, whole_number

log = logging.getLogger(__name__)


class Cover(IntEnum):
    """What covers a pixel. Everything from BARE on is observed, and from ICE on is glacier."""

    OUTSIDE = 0
    UNOBSERVED = 1
    BARE = 2
    LAKE = 3
    ICE = 4
    DEBRIS = 5


Chosen = str | int | Sequence[str | int]


class ClassRoles(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A map's values by what they stand for. Every other value is land without ice."""

    glacier: tuple[int, ...] = ()
    debris: tuple[int, ...] = ()
    lake: tuple[int, ...] = ()
    cloud: tuple[int, ...] = ()  # and nodata: whatever is unobserved

    def cover(self, values: np.ndarray) -> np.ndarray:
        found = [np.isin(values, role) for role in astuple(self)]
        return np.select(found, [Cover.ICE, Cover.DEBRIS, Cover.LAKE, Cover.UNOBSERVED], Cover.BARE)

    def with_nodata(self, nodata: float | None) -> ClassRoles:
        """The roles on a map where that value, if any, is unobserved and nothing else."""
        missing = set() if nodata is None else {int(nodata)}
        *observed, cloud = map(set, astuple(self))
        roles = *(values - missing for values in observed), cloud | missing
        return ClassRoles(*(tuple(sorted(values)) for values in roles))


def class_names(labels: xr.DataArray) -> dict[int, str]:
    """The names that a map gives to its values. A number is no name."""
    return {entry.value: entry.name for entry in legend_of(labels) or () if entry.is_named}


def roles_of_legend(legend: Legend, source: str, options: Mapping[str, Chosen]) -> ClassRoles:
    """As `roles_of_map`, for a model's classes. The higher of two unnamed ones is glacier."""
    every = {entry.value: entry.name for entry in legend}
    names = {entry.value: entry.name for entry in legend if entry.is_named}
    given = _given(options, names or every, source)
    given = {role: [value for value in values if value in every] for role, values in given.items()}
    if not names and len(legend) == 2 and not any(given.values()):
        log.info("%s: taking %d as glacier; `glacier_class` says otherwise", source, max(every))
        given = {"glacier": [max(every)]}
    return _completed(given, names, names or every, source)


def roles_of_map(
    labels: xr.DataArray, source: str, options: Mapping[str, Chosen], outlines: np.ndarray
) -> ClassRoles:
    """The roles that options such as `lake_class` give. The classes' names settle the others.

    If the map names no class, a pass counts its values. Old `outlines`, of which there may be none,
    tell whether a class with an unknown name may be glacier.
    """
    nodata = labels.rio.nodata
    names = {value: name for value, name in class_names(labels).items() if value != nodata}
    known = names or {int(v): str(int(v)) for v in count_values(labels.data, source) if v != nodata}
    if nodata == 0 and len(known) == 1:
        # Or else the glaciers would have no margin, and could never retreat.
        log.warning("%s: is a mask that declares 0 as nodata; taking 0 as ice-free", source)
        nodata = None
    inside = partial(_mostly_inside, labels, outlines) if len(outlines) else None
    given = _given(options, known, source)
    return _completed(given, names, known, source, inside).with_nodata(nodata)


def _mostly_inside(labels: xr.DataArray, outlines: np.ndarray, values: list[int]) -> list[int]:
    """Those of the values that lie mostly within the outlines, in a sample of the map."""
    windows = sample_windows(labels.shape, 128, 8)
    owners = rasterized(outlines, grid_of(labels), labels.data.chunks)
    found, owner = (np.concatenate(read_windows(a, windows), None) for a in (labels.data, owners))
    return [v for v in values if 2 * np.count_nonzero(owner[found == v]) > (found == v).sum()]


def describe_classes(classes: ClassRoles, labels: xr.DataArray) -> str:
    """The roles in one line."""
    names = class_names(labels) | {labels.rio.nodata: "nodata"}
    titles = ("glacier", "debris-covered glacier", "lake", "unobserved", "without ice")
    roles = astuple(classes)
    rest = sorted(class_names(labels).keys() - {value for values in roles for value in values})
    return "; ".join(
        f"{title}: {', '.join(names.get(value, str(value)) for value in values)}"
        for title, values in zip(titles, (*roles, rest), strict=True)
        if values
    )


def _given(options: Mapping[str, Chosen], known: dict[int, str], source: str) -> dict[str, list]:
    """The values that the options give to each role."""
    given = {}
    for keyword, chosen in options.items():
        items = [chosen] if isinstance(chosen, str | int) else chosen or ()
        values = [_value(str(item), known, source, keyword) for item in items]
        given[keyword.removesuffix("_class")] = values
    return given


def _completed(
    given: dict[str, list],
    names: dict[int, str],
    known: dict[int, str],
    source: str,
    inside: Callable[[list[int]], list[int]] | None = None,
) -> ClassRoles:
    """The roles that are given, and the others from the names, or else as in a mask."""
    roles: dict[int, str] = {}
    for role, values in given.items():
        for value in values:
            both = sorted({roles.get(value, role), role})
            # Debris is glacier too, so naming it as both is no contradiction.
            if len(both) > 1 and both != ["debris", "glacier"]:
                name = known.get(value, str(value))
                raise InputError(f"class {name!r}", f"is given as {' and '.join(both)}")
            roles[value] = both[0]
    guessed = {value: meaning(name) for value, name in names.items() if value not in roles}
    for value, guess in guessed.items():
        if guess and guess not in (LAND, UNKNOWN) and not given.get(guess):
            roles[value] = guess
        elif guess in ("glacier", "debris"):
            message = "%s: the class %r does not count as glacier, as %s does not name it"
            log.warning(message, source, names[value], option(f"{guess}_class"))
    if not {"glacier", "debris"} & set(roles.values()):
        rest = sorted(known.keys() - roles.keys() - {0})
        is_mask = rest in ([], [1], [255]) or (len(rest) == 1 and 0 in known)
        if names or not is_mask:
            remedy = f"give `glacier_class`, from: {_listed(known)}"
            raise InputError(source, "cannot tell which class is glacier", remedy)
        roles |= dict.fromkeys(rest, "glacier")
    if not given.get("glacier"):
        unknown = [value for value, guess in guessed.items() if guess == UNKNOWN]
        doubted = [value for value, guess in guessed.items() if guess is None]
        doubted += inside(unknown) if inside and unknown else []
        if doubted:
            problem = f"cannot tell whether {_quoted(doubted, names)} should count as glacier"
            remedy = f"give `glacier_class` for each class that does, from: {_listed(names)}"
            raise InputError(source, problem, remedy)
        if unknown:
            message = "%s: taking %s as land without ice; `glacier_class` says otherwise"
            log.warning(message, source, _quoted(unknown, names))
    fields = ClassRoles.__struct_fields__
    return ClassRoles(*(tuple(sorted(v for v in roles if roles[v] == role)) for role in fields))


def _quoted(values: list[int], names: dict[int, str]) -> str:
    return " and ".join(repr(names[value]) for value in values)


def _value(item: str, known: dict[int, str], source: str, keyword: str) -> int:
    problem = f"has no class {item!r} for {option(keyword)}"
    value = next((v for v, name in known.items() if name_key(name) == name_key(item)), None)
    if value is None:
        value = whole_number(item.strip())
    if value is None:
        raise InputError(source, problem, f"choose from: {_listed(known)}")
    if value not in known:
        # Not an error: in a series of maps, one may hold no lake.
        log.warning("%s: %s; it has: %s", source, problem, _listed(known))
    return value


def _listed(known: dict[int, str]) -> str:
    return ", ".join(n if n == str(v) else f"{n} ({v})" for v, n in sorted(known.items()))
