"""Labels from polygons, lines and points: which field holds the classes, and their values."""

import logging
import re
from collections.abc import Sequence
from pathlib import PurePosixPath

import dask.array as da
import numpy as np
import pandas as pd

from rasterseg.errors import InputError
from rasterseg.io.glims import current_outlines
from rasterseg.io.sources import Source
from rasterseg.io.vectors import FOLDER, VectorLayer, check_decoded, read_features
from rasterseg.labels.codes import MAX_CLASSES, MAX_VALUES, codes_against_names, too_many_classes
from rasterseg.options import LabelOptions
from rasterseg.raster.grid import Grid
from rasterseg.raster.legend import MapClass, classes_by_name, members, name_key, tidy, whole_number
from rasterseg.scenes.vectors import on_scene, rasterized

log = logging.getLogger(__name__)

Meaning = tuple[MapClass, ...]
# Programs add these to number the features, so they never give a class its value.
_ROW_NUMBERS = ("fid", "objectid", "ogc_fid", "field_1", "system:index", "system_ind")
# How R, pandas, spreadsheets and databases write an empty cell.
_NO_LABEL = ("NA", "NaN", "nan", "#N/A", "NULL")
# What Google Earth and My Maps call a feature that nobody has named.
_UNTITLED = re.compile(r"(untitled.*|polygon|placemark|(path|point|line)[ _]*\d|)[ _\d]*", re.I)
# This many features with a label each may be dissolved classes, but are more often numbered.
_SUSPECT_ROWS = 10


def burn_labels(
    sources: Sequence[Source], grid: Grid, options: LabelOptions
) -> tuple[da.Array, dict, bool]:
    """A lazy (y, x) raster of values, and the classes that each value permits.

    The last result tells whether the files gave the classes their values.
    """
    background = options.get("background")
    foreground = options.get("foreground")
    field = options.get("label_field")
    layers = [read_features(source, grid, layer=options.get("label_layer")) for source in sources]
    layers = [current_outlines(layer, field=field or "") for layer in layers]
    geometries = on_scene(layers, grid)
    name = layers[0].source if len(layers) == 1 else "the labels"
    outside = [] if background is None else [MapClass(0, tidy(background))]
    coded = True
    if field is None and (outside or foreground or not (layers[0].table or layers[1:])):
        only = MapClass(1, tidy(foreground or "foreground"))
        meanings: list[Meaning] = [(only,)] * len(geometries)
    elif foreground:
        raise InputError(name, "", "give `label_field` or `foreground`, not both")
    else:
        texts = [_labels(layer, options, len(layers) > 1) for layer in layers]
        by_text, coded = _meanings(layers, texts, outside)
        pairs = zip(layers, texts, strict=True)
        meanings = [by_text[column[row]] for layer, column in pairs for row in layer.rows]
    if not any(meanings):
        raise InputError(name, "no feature on the scene has a label", "check the field")
    distinct = sorted({*meanings, tuple(outside)} - {()}, key=lambda m: [c.value for c in m])
    if len(distinct) > MAX_VALUES or len({c for m in distinct for c in m}) > MAX_CLASSES:
        raise too_many_classes(name)
    # A feature without a label gets a value with no meaning: it is not background either.
    values = {meaning: value for value, meaning in enumerate([*distinct, ()], 1)}
    codes = np.array([values[meaning] for meaning in meanings], np.uint8)
    if blank := meanings.count(()):
        log.warning("%s: %d features have no label", name, blank)
    kept = (codes != values[()]) | bool(outside)
    elsewhere = values[tuple(outside)] if outside else 0
    burnt = rasterized(geometries[kept], codes[kept], grid, elsewhere)
    return burnt, {values[meaning]: meaning for meaning in distinct}, coded


def _labels(features: VectorLayer, options: LabelOptions, among_others: bool) -> list[str]:
    """The label of every feature in the file, or an empty text."""
    wanted = options.get("label_field")
    if among_others and wanted is None and _says_nothing(features):
        # A file for each class.
        count = max([features.rows.max(initial=0) + 1, *map(len, features.table.values())])
        return [tidy(PurePosixPath(features.source).stem)] * count
    field = _field(features, wanted)
    texts = _texts(features.table[field])
    check_decoded(features.source, texts)
    numbered = among_others and wanted is None and field.lower() == "id"
    _check_repeats(features, field, wanted is not None, 1 if numbered else _SUSPECT_ROWS)
    if (unlabelled := options.get("unlabelled")) is not None:
        key = _comparable(str(unlabelled))
        texts = ["" if _comparable(text) == key else text for text in texts]
    return texts


def _says_nothing(features: VectorLayer) -> bool:
    """Whether all fields are as programs leave them: empty, an id of 0, or a default name."""
    for name, column in features.table.items():
        texts = set(_texts(column)) - ({"", "0"} if name.lower() == "id" else {""})
        if name.lower() not in _ROW_NUMBERS and not all(map(_is_untitled, texts)):
            return False
    return True


def _is_untitled(name: str) -> bool:
    return bool(_UNTITLED.fullmatch(name)) and not name.isdecimal()


def _check_repeats(features: VectorLayer, field: str, asked: bool, least: int) -> None:
    """Catch a field that tells features apart, and not classes."""
    texts = [text for text in _texts(features.table[field]) if text]
    if least <= len(texts) == len(set(texts)) <= MAX_CLASSES:  # More are refused anyway.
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
        if FOLDER in found:
            idle = _idle_in_kml(features.table) if set(found) <= {"Name", FOLDER} else [FOLDER]
            found = [name for name in found if name not in idle]
        problem = "it is not clear which field holds the classes"
    else:
        found = [name for name in names if name_key(name) == name_key(wanted)]
        check_decoded(features.source, [] if found else names)
        problem = f"has no field {wanted!r}"
    if len(found) != 1:
        remedy = f"give `label_field`, one of: {tidy(', '.join(names))}; or `background=NAME`"
        raise InputError(features.source, problem, remedy)
    return found[0]


def _idle_in_kml(table: dict[str, np.ndarray]) -> list[str]:
    """Which of a KML file's names and folders evidently do not tell its classes."""
    if "Name" not in table:
        return []
    names, folders = _texts(table["Name"]), _texts(table[FOLDER])
    own = ["" if _is_untitled(name) else name_key(name) for name in names]
    # "forest 1" and "forest 2", or what an untitled polygon is called in another language.
    stems = [name if name.isdecimal() else name.rstrip("0123456789_-") for name in own]
    distinct = len(set(stems) - {""})
    if distinct < 2:
        return ["Name"]
    pairs = {pair for pair in zip(folders, stems, strict=True) if pair[1]}
    if len(pairs) > distinct:
        return []  # A name in two folders may be a class at two sites, or a site of two classes.
    if stems == own and (distinct < sum(map(bool, own)) or len(own) == len(set(folders))):
        return [FOLDER]
    return ["Name"] if len(pairs) == len(dict(pairs)) else []


def _texts(column: np.ndarray) -> list[str]:
    """Each cell as tidy text, empty where it is null."""
    cells = zip(map(tidy, column.tolist()), pd.isna(column), strict=True)
    return ["" if null or text in _NO_LABEL else text for text, null in cells]


def _meanings(
    layers: list[VectorLayer], texts: list[list[str]], outside: list[MapClass]
) -> tuple[dict[str, Meaning], bool]:
    """The classes that each label permits, and whether the files give all of them their values."""
    numbers: dict[str, str] = {}  # with the file of each
    words: dict[str, str] = {}
    known: list[MapClass] = []
    for layer, column in zip(layers, texts, strict=True):
        names = {name: layer.source for text in set(column) for name in members(text)}
        if pd.to_numeric(pd.Series(list(names), dtype=object), errors="coerce").notna().all():
            numbers |= names
        else:
            words |= names
            known += _paired(layer, column)
    codes = {(name_key(entry.name), entry.value) for entry in known}
    if not len(codes) == len(dict(codes)) == len({value for _, value in codes}):
        known = []  # Each file has its own.
    if outside:
        known = [c for c in known if name_key(c.name) != name_key(outside[0].name)]
        known = outside + ([] if any(c.value == 0 for c in known) else known)
    by_key = classes_by_name(words, known)
    counted = by_key.keys() - {name_key(entry.name) for entry in known}
    if numbers and counted:
        raise codes_against_names(min(numbers.values()), min(words.values()))
    classes = {name: by_key[name_key(name)] for name in words}
    by_value = {entry.value: entry for entry in by_key.values()}
    for name, source in sorted(numbers.items()):
        value = whole_number(name)
        if value is None or abs(value) >= 2**31 - 1:
            raise InputError(source, f"has the label {name}", "give names or whole numbers")
        classes[name] = by_value.get(value, MapClass(value, str(value)))
    meanings = {
        text: tuple(sorted({classes[name] for name in members(text)}, key=lambda c: c.value))
        for text in set().union(*texts)
    }
    # One class beside the background is 1, as in any mask.
    return meanings, len(counted) <= (len(by_key) == 2 and bool(outside))


def _comparable(text: str) -> int | str:
    number = whole_number(text)
    return name_key(text) if number is None else number


def _paired(features: VectorLayer, texts: list[str]) -> list[MapClass]:
    """Classes with their values from a field of integers that pairs one to one with the names."""
    rows = [row for row, text in enumerate(texts) if len(members(text)) == 1]
    keys = [name_key(texts[row]) for row in rows]
    spelt = classes_by_name([texts[row] for row in rows], ())
    for name, column in features.table.items():
        if name.lower() in _ROW_NUMBERS:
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
