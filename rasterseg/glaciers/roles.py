"""Which classes of a map are glacier, debris, lake and cloud."""

import logging
import re
from collections.abc import Sequence

import msgspec
import numpy as np
import xarray as xr

from rasterseg.errors import InputError
from rasterseg.io.xarrays import legend_of
from rasterseg.labels.counts import count_values
from rasterseg.raster.class_names import name_key, whole_number

log = logging.getLogger(__name__)

# What covers a pixel. Everything from GROUND on is observed, and from ICE on is glacier.
OUTSIDE, UNOBSERVED, GROUND, LAKE, ICE, DEBRIS = range(6)
COVERS = 8

Chosen = str | int | Sequence[str | int]
# The first pattern found in a name decides: "glacial lake" is a lake, "ice-free" is ground.
_MEANINGS = (
    (r"\b(non?|not) ?(glacier|ice|lake|water|cloud)|(ice|glacier|cloud) ?free|\bsea ice", None),
    (r"\b(off glacier|forefield|foreland|debris (flow|fan|cone))", None),
    (r"\b(clouds?|cloudy|no ?data|unobserved|unclassified)\b", "cloud"),
    (r"\b(lakes?|water|ponds?)\b", "lake"),
    (r"debris ?free|\b(no|non|without) ?debris", "glacier"),
    (r"\bdebris", "debris"),
    (r"\b(glaciers?|(clean)?ice|firn|foreground)\b", "glacier"),
    (r"\bshadows?\b", "cloud"),
)


class ClassRoles(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A map's values by what they stand for. Every other value is ground without ice."""

    glacier: tuple[int, ...] = ()
    debris: tuple[int, ...] = ()
    lake: tuple[int, ...] = ()
    cloud: tuple[int, ...] = ()  # and nodata: whatever hides the ground

    def cover(self, values: np.ndarray) -> np.ndarray:
        roles = (self.glacier, self.debris, self.lake, self.cloud)
        found = [np.isin(values, role) for role in roles]
        return np.select(found, [ICE, DEBRIS, LAKE, UNOBSERVED], GROUND)


def choose_classes(labels: xr.DataArray, source: str, **given: Chosen) -> ClassRoles:
    """The classes `given` by role, as names or values. Names settle the roles not given."""
    nodata = labels.rio.nodata
    names = {entry.value: entry.name for entry in legend_of(labels) or ()}
    names = {value: name for value, name in names.items() if name != str(value)}
    wanted = {
        role: [str(items)] if isinstance(items, str | int) else list(map(str, items))
        for role, items in given.items()
    }
    present = [] if names else [int(v) for v in count_values(labels.data, source) if v != nodata]
    if nodata == 0 and len(present) == 1:
        # Or else the glaciers would have no margin, and could never retreat.
        log.warning("%s: is a mask that declares 0 as nodata; taking 0 as ice-free ground", source)
        nodata = None
    known = names or {value: str(value) for value in present}
    roles: dict[int, str] = {}
    for role, items in wanted.items():
        for item in items:
            value = _value(item, known, source, f"has no class {item!r} for `{role}_class`")
            # Debris is glacier too, so naming it as both is no contradiction.
            both = {roles.get(value, role), role}
            if len(both) > 1 and both != {"glacier", "debris"}:
                raise InputError(f"class {item!r}", f"is given as {' and '.join(sorted(both))}")
            roles[value] = min(both)
    for value, name in names.items():
        if (meaning := _meaning(name)) and not wanted.get(meaning):
            roles.setdefault(value, meaning)
    if not {"glacier", "debris"} & set(roles.values()):
        rest = sorted(known.keys() - roles.keys() - {0})
        if names or rest not in ([], [1], [255]) and (len(rest) > 1 or 0 not in known):
            raise InputError(
                source,
                "cannot tell which class is glacier",
                f"give `glacier_class`, from: {_listed(known)}",
            )
        roles |= dict.fromkeys(rest, "glacier")
    if nodata is not None:
        roles[int(nodata)] = "cloud"
    by_role = {
        role: tuple(sorted(value for value in roles if roles[value] == role))
        for role in ClassRoles.__struct_fields__
    }
    return ClassRoles(**by_role)


def describe_classes(classes: ClassRoles, labels: xr.DataArray) -> str:
    """The roles in one line."""
    names = {entry.value: entry.name for entry in legend_of(labels) or ()}
    if labels.rio.nodata is not None:
        names[int(labels.rio.nodata)] = "nodata"
    titles = ("glacier", "debris-covered glacier", "lake", "unobserved")
    return "; ".join(
        f"{title}: {', '.join(names.get(value, str(value)) for value in values)}"
        for title, values in zip(titles, msgspec.structs.astuple(classes), strict=True)
        if values
    )


def _meaning(name: str) -> str | None:
    words = " ".join(re.findall("[a-z]+", name.lower()))
    return next((role for pattern, role in _MEANINGS if re.search(pattern, words)), None)


def _value(item: str, known: dict[int, str], source: str, problem: str) -> int:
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
