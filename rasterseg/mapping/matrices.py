"""Users' tables between classes: pairwise weights and losses."""

import csv
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rasterseg.errors import InputError
from rasterseg.io.numbers import typed_number
from rasterseg.model.model import Model
from rasterseg.options import MAX_WEIGHT_RATIO
from rasterseg.raster.legend import Legend, name_key

# A square array in class order, {(row class, column class): number}, or a CSV file.
Table = np.ndarray | list | Mapping[tuple[str, str], float] | str | os.PathLike


def class_index(legend: Legend, name: object, source: str) -> int:
    """The position of a class given by name or value."""
    for keys in ([name_key(c.name) for c in legend], [str(c.value) for c in legend]):
        if name_key(name) in keys:
            return keys.index(name_key(name))
    known = ", ".join(entry.name for entry in legend)
    raise InputError(source, f"there is no class {str(name)!r}", f"the classes are {known}")


def pairwise_weights(table: Table, model: Model, potts: float) -> np.ndarray:
    """Equation 2's g between segments. What the table leaves out is as in the Potts prior.

    A class's own entry ties each of its segments to itself. Two segments of a class have weight 1.
    """
    source = _source(table, "pairwise")
    if isinstance(table, np.ndarray | list) and len(table) == model.segments:
        weights = _square(table, model.segments, source)
    else:
        given = _entries(table, model.classes, source)
        given = np.where(np.isnan(given), given.T, given)
        by_class = np.where(np.isnan(given), 1 + (potts - 1) * np.eye(len(given)), given)
        owner = model.class_of_segment
        weights = by_class[owner[:, None], owner]
        weights[(owner[:, None] == owner) & ~np.eye(len(owner), dtype=bool)] = 1
    if (weights < 0).any() or not weights.any() or not np.allclose(weights, weights.T):
        raise InputError(source, "weights must be symmetric, not negative, and not all 0")
    weights = np.maximum(weights, weights.max() / MAX_WEIGHT_RATIO)  # "Never" becomes "seldom".
    return weights / weights.min()


def loss_matrix(table: Table, legend: Legend) -> np.ndarray:
    """Equation 12's c[decided, true]. What the table leaves out costs 1, or 0 if it is right."""
    source = _source(table, "loss")
    given = _entries(table, legend, source)
    loss = np.where(np.isnan(given), 1 - np.eye(len(legend)), given)
    if not np.ptp(loss, axis=0).any():
        raise InputError(source, "every decision costs the same", "rows are the decided classes")
    return loss


def _source(table: Table, option: str) -> str:
    return str(table) if isinstance(table, str | os.PathLike) else option


def _square(values: Any, size: int, source: str) -> np.ndarray:
    try:
        matrix = np.array(values, float)
    except TypeError, ValueError:
        matrix = np.empty(0)
    if matrix.shape != (size, size) or not np.isfinite(matrix).all():
        raise InputError(source, f"must be {size} x {size} finite numbers, in class order")
    return matrix


def _entries(table: Table, legend: Legend, source: str) -> np.ndarray:
    """(class, class), with NaN for what is not given."""
    if isinstance(table, str | os.PathLike):
        table = _read_csv(Path(table), legend)
    if not isinstance(table, Mapping):
        return _square(table, len(legend), source)
    matrix = np.full((len(legend), len(legend)), np.nan)
    if not all(isinstance(pair, tuple) and len(pair) == 2 for pair in table):
        raise InputError(source, "", "give pairs of classes, as in {('lake', 'snow'): 0.01}")
    for (row, column), value in table.items():
        place = class_index(legend, row, source), class_index(legend, column, source)
        if not np.isfinite(value):
            raise InputError(source, f"the entry for {row} and {column} is not a finite number")
        matrix[place] = value
    return matrix


def _rows(lines: list[str], legend: Legend) -> list[list[str]]:
    """From the header on. A title or notes may stand above it."""
    keys = {key for entry in legend for key in (name_key(entry.name), str(entry.value))}
    lines = [line for line in lines if line.strip(",;\t ")]
    for start, line in enumerate(lines):
        for delimiter in ";\t,":
            first, *others = map(name_key, next(csv.reader([line], delimiter=delimiter)))
            if keys & set(others) and (not start or first not in keys):
                return list(csv.reader(lines[start:], delimiter=delimiter))
    return []


def _read_csv(path: Path, legend: Legend) -> dict[tuple[str, str], float]:
    """Class names head the columns and begin the rows. Empty cells are not given."""
    try:
        rows = _rows(path.read_text("utf-8-sig").splitlines(), legend)
    except (OSError, UnicodeError, csv.Error) as error:
        raise InputError(path, f"cannot be read as UTF-8 text: {error}") from None
    if len(rows) < 2:
        problem = "must name classes in its first row, and begin the others with one"
        raise InputError(path, problem, f"the classes are {', '.join(c.name for c in legend)}")
    # 1,200 or 1.200 is a decimal only if the table's other numbers do not say otherwise.
    cells = [cell.strip() for row in rows[1:] for cell in row[1:]]
    doubtful = [cell for cell in cells if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", cell)]
    marks = {
        mark for cell in cells if cell not in doubtful for mark in re.findall("[.,]", cell)[-1:]
    }
    if odd := [cell for cell in doubtful if cell[-4] not in (marks or ".")]:
        raise InputError(
            path, f"{odd[0]} may hold thousands or decimals", "write it as 1200 or 1.2"
        )
    entries: dict[tuple[str, str], float] = {}
    for row in rows[1:]:
        if any(map(str.strip, row[len(rows[0]) :])):
            raise InputError(path, f"the row of {row[0]} is longer than the header")
        for column, cell in zip(rows[0][1:], row[1:], strict=False):
            if not cell.strip():
                continue
            try:
                number = typed_number(cell)
            except ValueError:
                problem = f"{cell!r}, for {row[0]} and {column}, is not a number such as 0.5"
                raise InputError(path, problem) from None
            if entries.setdefault((row[0], column), number) is not number:
                raise InputError(path, f"has two entries for {row[0]} and {column}", "keep one")
    if not entries:
        raise InputError(path, "has no numbers", "name the classes in the first row and column")
    return entries
