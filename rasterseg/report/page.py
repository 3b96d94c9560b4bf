"""The parts of a report, and the self-contained page that shows them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jinja2
import numpy as np
import pandas as pd
import shapely
from affine import Affine
from numpy.typing import ArrayLike

from rasterseg import __version__

_UNITS = 8000  # along the longer side of a map; vertices are whole numbers of them
_SIZES = [0, 0.1, 0.5, 1, 5, 10, 50, np.inf]


@dataclass(frozen=True)
class Layer:
    """A picture or paths on the map, with the colours of its legend."""

    title: str
    key: Mapping[str, str] = field(default_factory=dict)
    picture: str = ""  # a data URL
    paths: Sequence[str] = ()
    style: str = ""  # a class of the style sheet; "glaciers" has one path per row of the table
    shown: bool = True


@dataclass(frozen=True)
class Section:
    """What one subject adds to each part of the page."""

    figures: Sequence[tuple[str, str, str]] = ()  # name, value and detail
    # The table's columns, each with its heading, and its decimals unless it is text.
    columns: Mapping[str, tuple[str, int | None]] = field(default_factory=dict)
    charts: Sequence[dict] = ()


@dataclass(frozen=True)
class Frame:
    """A map's extent, in units of some `metres`, from (0, 0) at its upper left."""

    width: float
    height: float
    from_crs: Affine
    metres: float = 1

    @property
    def scale(self) -> float:
        return _UNITS / max(self.width, self.height)

    def layer(self, title: str, shapes: ArrayLike, style: str, color: str = "") -> Layer:
        """With an SVG path for each shape."""
        moved = shapely.transform(shapes, lambda x, y: self.from_crs @ (x, y), interleaved=False)
        simple = shapely.simplify(moved, 1.5 / self.scale, preserve_topology=False)
        simple = np.where(shapely.is_empty(simple), shapely.envelope(moved), simple)
        parts, owners = shapely.get_parts(simple, return_index=True)
        rings, index = shapely.get_rings(parts, return_index=True)
        points = np.rint(shapely.get_coordinates(rings) * self.scale).astype(int)
        paths = [""] * len(moved)
        start = 0
        for owner, count in zip(owners[index], shapely.get_num_coordinates(rings), strict=True):
            numbers = points[start : start + count - 1].ravel().tolist()
            paths[owner] += f"M{' '.join(map(str, numbers))}Z"
            start += count
        return Layer(title, {"": color} if color else {}, paths=paths, style=style)


def size_classes(areas: pd.Series) -> pd.Series:
    """The name of each area's class of size, in km²."""
    names = [f"{low:g} to {high:g}" for low, high in zip(_SIZES[:-2], _SIZES[1:-1], strict=True)]
    return pd.cut(areas, _SIZES, right=False, labels=[*names, f"{_SIZES[-2]:g} or more"])


def chart(title: str, note: str, values: pd.Series, errors: pd.Series | None = None) -> dict:
    """Horizontal bars from the top down, placed in per cent of the chart's width."""
    spread = values * 0 if errors is None else errors
    low = np.min([0, *(values - spread)])
    high = np.max([0, *(values + spread)])
    unit = 100 / (high - low or 1)
    bars = [
        {
            "label": label,
            "value": value,
            "left": (min(value, 0) - low) * unit,
            "width": abs(value) * unit,
            "whisker": ((value - error - low) * unit, 2 * error * unit),
        }
        for label, value, error in zip(values.index, values, spread, strict=True)
    ]
    return {"title": title, "note": note, "bars": bars, "zero": -low * unit}


def flag_notes(table: pd.DataFrame, words: Mapping[str, str]) -> list[str]:
    """For each row, the words of the flags that it has."""
    names = np.array(list(words.values()))
    return [", ".join(names[row]) for row in table[list(words)].to_numpy(bool)]


def render(table: pd.DataFrame, sections: Sequence[Section], **parts: Any) -> str:
    """The page. Columns that the table lacks are left out, and so are names if there are none."""
    shown: dict = {}
    for section in sections:
        shown |= {name: head for name, head in section.columns.items() if name in table}
    if "glac_name" in shown and not table["glac_name"].any():
        del shown["glac_name"]
    parts["figures"] = [figure for section in sections for figure in section.figures]
    parts["charts"] = [chart for section in sections for chart in section.charts]
    rows = json.loads(table[list(shown)].to_json(orient="values", double_precision=5))
    loader = jinja2.PackageLoader("rasterseg.report", "templates")
    pages = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    data = {"columns": list(shown.values()), "rows": rows}
    return pages.get_template("report.html").render(data=data, version=__version__, **parts)
