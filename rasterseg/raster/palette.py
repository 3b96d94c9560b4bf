"""Colours for classes that have none."""

import colorsys
import re
from collections.abc import Iterator
from itertools import count

from msgspec.structs import replace

from rasterseg.errors import InputError
from rasterseg.raster.legend import Legend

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
        hue, lightness = (0.08 + step * _GOLDEN_TURN) % 1, (0.52, 0.38, 0.68)[step % 3]
        channels = colorsys.hls_to_rgb(hue, lightness, 0.5 + 0.3 * (step * 2**0.5 % 1))
        yield "#" + bytes(round(255 * channel) for channel in channels).hex()
