"""Labels from polygons, lines and points: which field holds the classes, and their values."""

import logging

import dask.array as da
import numpy as np
import pandas as pd

from rasterseg.errors import InputError
from rasterseg.io.sources import Source
from rasterseg.io.vectors import VectorLayer, read_features
from rasterseg.labels.codes import MAX_CLASSES, MAX_VALUES, too_many_classes
from rasterseg.options import LabelOptions
from rasterseg.raster.grid import Grid
from rasterseg.raster.legend import MapClass, classes_by_name, members, name_key, tidy, whole_number
from rasterseg.scenes.vectors import off_scene, rasterized

log = logging.getLogger(__name__)

Meaning = tuple[MapClass, ...]
# Programs add these to number the features, so they never give a class its value.
_ROW_NUMBERS = ("fid", "objectid", "ogc_fid", "field_1")
# How R, pandas, spreadsheets and databases write an empty cell.
_NO_LABEL = ("NA", "NaN", "nan", "#N/A", "NULL")
# This many features with a label each may be dissolved classes, but are more often numbered.
_SUSPECT_ROWS = 10


def burn_labels(source: Source, grid: Grid, options: LabelOptions) -> tuple[da.Array, dict]:
    """A lazy (y, x) raster of values, and the classes that each value permits."""
    background = options.get("background")
    foreground = options.get("foreground")
    field = options.get("label_field")
    features = read_features(source, grid, layer=options.get("label_layer"))
    if not len(features.rows):
        raise off_scene(features, grid, "feature")
    outside = [] if background is None else [MapClass(0, tidy(background))]
    if field is None and (outside or foreground or not features.table):
        only = MapClass(1, tidy(foreground or "foreground"))
        meanings: list[Meaning] = [(only,)] * len(features.rows)
    elif foreground:
        raise InputError(features.source, "", "give `label_field` or `foreground`, not both")
    else:
        chosen = _field(features, field)
        meanings = _meanings(features, chosen, outside, options.get("unlabelled"))
        _check_repeats(features, chosen, asked=field is not None)
    if not any(meanings):
        raise InputError(features.source, "no feature on the scene has a label", "check the field")
    distinct = sorted({*meanings, tuple(outside)} - {()}, key=lambda m: [c.value for c in m])
    if len(distinct) > MAX_VALUES or len({c for m in distinct for c in m}) > MAX_CLASSES:
        raise too_many_classes(features.source)
    # A feature without a label gets a value with no meaning: it is not background either.
    values = {meaning: value for value, meaning in enumerate([*distinct, ()], 1)}
    codes = np.array([values[meaning] for meaning in meanings], np.uint8)
    if blank := meanings.count(()):
        log.warning("%s: %d features have no label", features.source, blank)
    kept = (codes != values[()]) | bool(outside)
    elsewhere = values[tuple(outside)] if outside else 0
    burnt = rasterized(features.geometries[kept], codes[kept], grid, elsewhere)
    return burnt, {values[meaning]: meaning for meaning in distinct}


def _check_repeats(features: VectorLayer, field: str, asked: bool) -> None:
    """Catch a field that tells features apart, and not classes."""
    texts = [text for text in _texts(features.table[field]) if text]
    if _SUSPECT_ROWS <= len(texts) == len(set(texts)) <= MAX_CLASSES:  # More are refused anyway.
        problem = f"every feature has its own {field!r}, like an id"
        if not asked:
            remedy = "add a field of classes, use `background=NAME`, or confirm with `label_field`"
            raise InputError(features.source, problem, remedy)
        log.warning("%s: %s; taking each as a class", features.source, problem)


def _field(features: VectorLayer, wanted: str | None) -> str:
    names = list(features.table)
    if wanted in names:
        return str(wanted)
    if wanted is None:
        filled = [name for name in names if any(_texts(features.table[name]))]
        found = [name for name in filled if name.lower() not in _ROW_NUMBERS] or filled or names[:1]
        problem = "it is not clear which field holds the classes"
    else:
        found = [name for name in names if name_key(name) == name_key(wanted)]
        problem = f"has no field {wanted!r}"
    if len(found) != 1:
        remedy = f"give `label_field`, one of: {tidy(', '.join(names))}; or `background=NAME`"
        raise InputError(features.source, problem, remedy)
    return found[0]


def _texts(column: np.ndarray) -> list[str]:
    """Each cell as tidy text, empty where it is null."""
    cells = zip(map(tidy, column.tolist()), pd.isna(column), strict=True)
    return ["" if null or text in _NO_LABEL else text for text, null in cells]


def _meanings(
    features: VectorLayer, field: str, outside: list[MapClass], unlabelled: object
) -> list[Meaning]:
    """The classes that each feature on the scene permits. Values follow from the whole file."""
    texts = _texts(features.table[field])
    if unlabelled is not None:
        key = _comparable(str(unlabelled))
        texts = ["" if _comparable(text) == key else text for text in texts]
    names = {name for text in set(texts) for name in members(text)}
    if pd.to_numeric(pd.Series(list(names), dtype=object), errors="coerce").notna().all():
        classes = {name: _numbered(name, outside, features.source, field) for name in sorted(names)}
    else:
        known = _paired(features, field, texts)
        if outside:
            known = [c for c in known if name_key(c.name) != name_key(outside[0].name)]
            known = outside + ([] if any(c.value == 0 for c in known) else known)
        by_key = classes_by_name(names, known)
        classes = {name: by_key[name_key(name)] for name in names}
    meanings = {
        text: tuple(sorted({classes[name] for name in members(text)}, key=lambda c: c.value))
        for text in set(texts)
    }
    return [meanings[texts[row]] for row in features.rows]


def _comparable(text: str) -> int | str:
    number = whole_number(text)
    return name_key(text) if number is None else number


def _numbered(name: str, outside: list[MapClass], source: str, field: str) -> MapClass:
    value = whole_number(name)
    if value is None or abs(value) >= 2**31 - 1:
        raise InputError(source, f"the field {field!r} holds {name}", "give names or whole numbers")
    return outside[0] if outside and value == 0 else MapClass(value, str(value))


def _paired(features: VectorLayer, field: str, texts: list[str]) -> list[MapClass]:
    """Classes with their values from a field of integers that pairs one to one with the names."""
    rows = [row for row, text in enumerate(texts) if len(members(text)) == 1]
    keys = [name_key(texts[row]) for row in rows]
    spelt = classes_by_name([texts[row] for row in rows], ())
    for name, column in features.table.items():
        if name == field or name.lower() in _ROW_NUMBERS:
            continue
        values: dict[str, int] = {}
        for key, cell in zip(keys, column[rows], strict=True):
            value = whole_number(str(cell).strip())
            if value is None or abs(value) >= 2**16 - 1 or values.setdefault(key, value) != value:
                break
        else:
            if len(set(values.values())) == len(values):
                return [MapClass(value, spelt[key].name) for key, value in values.items()]
    return []
