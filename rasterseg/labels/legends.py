"""Labels from several sources under one legend."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rasterseg.chunked.windows import map_pixels
from rasterseg.declarations import declared
from rasterseg.labels.codes import Labels
from rasterseg.options import LabelOptions
from rasterseg.raster.legend import Legend, MapClass, name_key

LABEL_OPTIONS = tuple(declared(LabelOptions))


def merged_legend(opened: Sequence[Labels]) -> Legend:
    """Scenes share a class by its name. Values are kept unless two names would have the same."""
    by_name = {name_key(entry.name): entry for one in reversed(opened) for entry in one.legend}
    entries = list(by_name.values())
    if len({entry.value for entry in entries}) < len(entries):
        ordered = (by_name[key] for key in sorted(by_name))
        entries = [MapClass(i, entry.name, entry.color) for i, entry in enumerate(ordered, 1)]
    return tuple(sorted(entries, key=lambda entry: entry.value))


@dataclass(frozen=True)
class _Lookup:
    table: np.ndarray

    def __call__(self, codes: np.ndarray) -> np.ndarray:
        return self.table.take(codes)


def recoded(labels: Labels, legend: Legend) -> Labels:
    """The same labels under another legend. Classes that it lacks become unlabelled."""
    if labels.legend == legend:
        return labels
    same = [[name_key(a.name) == name_key(b.name) for b in legend] for a in labels.legend]
    rows = [tuple(row) for row in labels.permits @ np.array(same)]
    singles = [tuple(row) for row in np.eye(len(legend), dtype=bool)]
    sets = list(dict.fromkeys([*singles, *(row for row in rows[1:] if any(row))]))
    table = np.array([0, *(1 + sets.index(row) if any(row) else 0 for row in rows[1:])], np.uint16)
    return replace(
        labels,
        legend=legend,
        permits=np.array([[True] * len(legend), *sets]),
        codes=map_pixels(_Lookup(table), labels.codes, table.dtype),
        counts=labels.counts @ np.eye(len(sets) + 1, dtype=int)[table],
    )
