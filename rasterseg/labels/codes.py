"""Labels as a code per pixel for the classes that it may have, counted and under one legend."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import dask.array as da
import numpy as np

from rasterseg.chunked.execute import stream
from rasterseg.chunked.halo import map_tiles
from rasterseg.chunked.windows import map_pixels
from rasterseg.errors import InputError
from rasterseg.raster.legend import Legend, MapClass, name_key
from rasterseg.raster.window import Window

BLOCK = 256
MAX_CLASSES = 64
# Classes, sets of classes, and the values that mean no label.
MAX_VALUES = 250


@dataclass(frozen=True, eq=False)
class Labels:
    """Labels on a scene's grid. Each pixel has a code, which stands for a set of classes.

    Attributes
    ----------
    legend
        The classes, sorted by value.
    permits
        Boolean (codes, classes). Code 0 is unlabelled and permits every class, codes 1 to K are
        the single classes in legend order, and later codes are sets such as "glacier|lake".
    codes
        Lazy (y, x) unsigned integers.
    counts
        (block rows, block columns, codes): pixels per code in each block of `BLOCK` pixels a side.
    source
        Where the labels came from, for messages.
    named
        Whether the classes have names, and not only numbers.
    coded
        Whether the classes' values are the source's own. If not, they only count its names.
    files
        The files that were read.
    """

    legend: Legend
    permits: np.ndarray
    codes: da.Array
    counts: np.ndarray
    source: str
    named: bool
    coded: bool = True
    files: tuple[str, ...] = ()


def too_many_classes(source: str) -> InputError:
    problem = f"has more than {MAX_CLASSES} classes, the limit"
    return InputError(source, problem, "check that it holds no measurements or ids")


def count_values(values: da.Array, source: str) -> dict[float, np.ndarray]:
    """Pixels of each value but NaN in each block, from one pass over a (y, x) raster."""
    shape = tuple(-(-length // BLOCK) for length in values.shape)
    counts: dict[float, np.ndarray] = {}

    def add(_: object, part: tuple[Window, dict[float, np.ndarray]]) -> None:
        blocks, found = part
        if len(counts.keys() | found.keys()) > MAX_VALUES:
            raise too_many_classes(source)
        for value, pixels in found.items():
            if value not in counts:
                counts[value] = np.zeros(shape, np.int32)
            counts[value][blocks.slices] += pixels

    stream(map_tiles(partial(_count_cells, source), [values], name="count"), add, title="Labels")
    return dict(sorted(counts.items()))


def _count_cells(source: str, core: Window, _: Window, block: np.ndarray) -> tuple:
    """The blocks that a chunk touches, and its pixels of each value in them."""
    top = core.top // BLOCK
    left = core.left // BLOCK
    blocks = Window(top, -(-core.bottom // BLOCK), left, -(-core.right // BLOCK))
    counts: dict[float, np.ndarray] = defaultdict(partial(np.zeros, blocks.shape, np.int32))
    for cell in core.cells(BLOCK):
        flat = block[cell.within(core)].ravel()
        # Labels come in runs, and counting runs is many times faster than counting pixels.
        bits = flat.view(f"u{flat.itemsize}")
        changes = np.flatnonzero(bits[1:] != bits[:-1])
        if len(changes):
            ends = np.concatenate(([-1], changes, [flat.size - 1]))
            found, which = np.unique(flat[ends[1:]], return_inverse=True)
            pixels = np.bincount(which, ends[1:] - ends[:-1]).astype(int)
        else:
            found = flat[:1]
            pixels = np.array([flat.size])
        if len(found) > MAX_VALUES:
            raise too_many_classes(source)
        known = found == found
        for value, count in zip(found[known].tolist(), pixels[known], strict=True):
            counts[value][cell.top // BLOCK - top, cell.left // BLOCK - left] += count
    return blocks, dict(counts)


def merged_legend(opened: Sequence[Labels]) -> Legend:
    """Labels share a class by its name. Values are kept unless two names would have the same.

    A class that is only a number is the one to which other labels give that value.
    """
    by_name = {name_key(entry.name): entry for one in reversed(opened) for entry in one.legend}
    # The name of the background comes from an option, and says nothing of the file.
    named = [one for one in opened if any(c.is_named and c.value for c in one.legend)]
    bare = [one for one in opened if one not in named and not all(c.is_named for c in one.legend)]
    if bare and named:
        codes = {(name_key(c.name), c.value) for one in named for c in one.legend if c.is_named}
        values = {value for _, value in codes}
        agreed = len(codes) == len(values) == len(dict(codes))
        if not (agreed and all(one.coded for one in named)):
            raise codes_against_names(bare[0].source, named[0].source)
        by_name = {key: c for key, c in by_name.items() if c.is_named or c.value not in values}
    entries = list(by_name.values())
    if len({entry.value for entry in entries}) < len(entries):
        ordered = (by_name[key] for key in sorted(by_name))
        entries = [MapClass(i, entry.name, entry.color) for i, entry in enumerate(ordered, 1)]
    return tuple(sorted(entries, key=lambda entry: entry.value))


def codes_against_names(coded: str, named: str) -> InputError:
    problem = f"its classes are only numbers, and nothing ties them to the names in {named}"
    return InputError(
        coded, problem, "give both names, or add a field of these numbers to the names"
    )


def recoded(labels: Labels, legend: Legend) -> Labels:
    """The same labels under another legend. Classes that it lacks become unlabelled."""
    if labels.legend == legend:
        return labels
    same = np.array([[name_key(a.name) == name_key(b.name) for b in legend] for a in labels.legend])
    for row, entry in zip(same, labels.legend, strict=True):
        if not (entry.is_named or row.any()):
            row[:] = [entry.value == other.value for other in legend]
    rows = [tuple(row) for row in labels.permits @ same]
    singles = [tuple(row) for row in np.eye(len(legend), dtype=bool)]
    sets = list(dict.fromkeys([*singles, *(row for row in rows[1:] if any(row))]))
    table = np.array([0, *(1 + sets.index(row) if any(row) else 0 for row in rows[1:])], np.uint16)
    return replace(
        labels,
        legend=legend,
        permits=np.array([[True] * len(legend), *sets]),
        codes=map_pixels(partial(np.take, table), labels.codes, table.dtype),
        counts=labels.counts @ np.eye(len(sets) + 1, dtype=int)[table],
    )
