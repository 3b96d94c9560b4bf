"""Class names as users spell them, and how they are matched."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from rasterseg.raster.legend import MapClass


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
    """The class of each name's key: one that is known, or a new one numbered in sorted order."""
    classes = {name_key(entry.name): entry for entry in known}
    used = {*taken, *(entry.value for entry in known)}
    value = 1
    # Of several spellings the last in sorted order stands, which is lower case if there is one.
    for key, name in sorted({name_key(name): name for name in sorted(set(names))}.items()):
        if key not in classes:
            while value in used:
                value += 1
            classes[key] = MapClass(value, name)
            used.add(value)
    return classes
