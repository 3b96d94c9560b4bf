"""Classes as the user knows them: a value in the map, a name and a colour."""

import colorsys
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import count

import msgspec
import numpy as np
from msgspec.structs import replace

from rasterseg.errors import InputError

# The first row with a word in the name wins: "debris-covered ice" is debris, "glacial lake" water.
_NATURAL = {
    "other background not non no unclassified": "#d9d2c5",
    "debris moraine": "#9c6644",
    "lake water river sea ocean pond": "#1f63b5",
    "shadow": "#3d3d52",
    "cloud": "#e3d7f0",
    "snow firn": "#f4faff",
    "glacier ice": "#8fd3f0",
    "burned burnt fire": "#5e2b25",
    "wetland marsh swamp": "#4fa79a",
    "forest tree wood woodland": "#24703a",
    "shrub shrubland scrub": "#a3a34a",
    "grass grassland herbaceous pasture meadow vegetation": "#93c765",
    "crop cropland agriculture farmland": "#ecc94b",
    "urban built building developed settlement": "#cf3f3a",
    "sand sediment beach": "#ecd9a0",
    "soil bare barren": "#c7a376",
    "rock bedrock": "#85807a",
}
_GOLDEN_TURN = (5**0.5 - 1) / 2


class MapClass(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One class. A class known only by its number is named by it, as in "3"."""

    value: int
    name: str
    color: str | None = None  # "#rrggbb"; None leaves the choice to the writer

    @property
    def is_named(self) -> bool:
        return self.name != str(self.value)


Legend = tuple[MapClass, ...]


def label_dtype(legend: Sequence[MapClass]) -> np.dtype:
    """The narrowest integer type that holds every value below its maximum, which is nodata."""
    values = [entry.value for entry in legend]
    return np.result_type(np.min_scalar_type(min(values)), np.min_scalar_type(max(values) + 1))


def tidy(name: object) -> str:
    """A name in one spelling of its accents and spaces."""
    return " ".join(unicodedata.normalize("NFC", str(name)).replace("\ufeff", "").split())


def name_key(name: object) -> str:
    """What is left of a name without its case and spaces, by which names are matched."""
    return unicodedata.normalize("NFKC", tidy(name)).casefold().replace(" ", "")


def members(label: str) -> list[str]:
    """The names in a label such as "glacier|lake"."""
    return [tidy(part) for part in label.split("|") if part.strip()]


def whole_number(text: str) -> int | None:
    """The integer that a text spells, also as in "3.0", or None."""
    match = re.fullmatch(r"([+-]?\d{1,18})(\.0*)?", text)
    return int(match[1]) if match else None


def classes_by_name(
    names: Iterable[str], known: Sequence[MapClass], taken: Iterable[int] = ()
) -> dict[str, MapClass]:
    """The class of each name's key: one that is known, or a new one numbered in sorted order.

    A name that is a whole number is that value, if it is free.
    """
    classes = {name_key(entry.name): entry for entry in known}
    used = {*taken, *(entry.value for entry in known)}
    value = 1
    # Of several spellings the last in sorted order stands, which is lower case if there is one.
    spelt = sorted({name_key(name): name for name in sorted(set(names))}.items())
    for key, name in spelt:
        number = whole_number(name)
        if (
            key not in classes
            and number is not None
            and abs(number) < 2**31 - 1
            and number not in used
        ):
            classes[key] = MapClass(number, name)
            used.add(number)
    for key, name in spelt:
        if key not in classes:
            while value in used:
                value += 1
            classes[key] = MapClass(value, name)
            used.add(value)
    return classes


def with_colors(legend: Legend) -> Legend:
    """Give every class a colour: its own, a natural one for its name, or one not yet used."""
    taken = {entry.color.lower() for entry in legend if entry.color}
    spare = (color for color in _distinct() if color not in taken)
    colored = []
    for entry in legend:
        color = entry.color or _natural(entry.name)
        if color is None or (not entry.color and color in taken):
            color = next(spare)
        taken.add(color)
        colored.append(replace(entry, color=color))
    return tuple(colored)


def rgb(color: str) -> tuple[int, int, int]:
    """The red, green and blue of "#rrggbb"."""
    if not re.fullmatch("#[0-9a-fA-F]{6}", color):
        raise InputError(None, f"the class colour {color!r} is not of the form #rrggbb")
    red, green, blue = bytes.fromhex(color[1:])
    return red, green, blue


def _natural(name: str) -> str | None:
    words = set(re.findall("[a-z]+", name.lower()))
    words |= {word.removesuffix("s") for word in words}
    return next((color for names, color in _NATURAL.items() if words & set(names.split())), None)


def _distinct() -> Iterator[str]:
    """Hues a golden angle apart, in three lightnesses, so that neighbours always differ."""
    for step in count():
        hue = (0.08 + step * _GOLDEN_TURN) % 1
        lightness = (0.52, 0.38, 0.68)[step % 3]
        channels = colorsys.hls_to_rgb(hue, lightness, 0.5 + 0.3 * (step * 2**0.5 % 1))
        yield "#" + bytes(round(255 * channel) for channel in channels).hex()
