"""Which values of a label raster stand for no class, where its nodata does not tell.

Zero is the hard case. People burn polygons on zeros and save them with any nodata, and classifiers
number their classes from zero and declare none. So the ground under the zeros has the last word.
"""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import dask.array as da
import numpy as np
import xarray as xr

from rasterseg.chunked.windows import read_windows
from rasterseg.labels.codes import BLOCK, MAX_CLASSES
from rasterseg.labels.rasters import Values
from rasterseg.raster.grid import sample_windows
from rasterseg.raster.legend import name_key
from rasterseg.raster.nodata import FILL_VALUES, as_floats
from rasterseg.raster.window import Window
from rasterseg.scenes.arrays import as_scene, nodata_of

log = logging.getLogger(__name__)

_FILL = {*FILL_VALUES, -128, 9999, 32767, -(2**31), 1 - 2**31, 2**31 - 1, 2**32 - 1}
# What programs call the pixels that nobody labelled. Some users call a class so, too.
_VAGUE = {"unclassified", "unlabelled", "unlabeled", "undefined", "nodata", "fill", "background"}
_BLOCKS = 6
_PIXELS = 400  # of each kind
_NEAR = 8  # Pixels this close look alike whatever their class.
# Contrasts. In 14 real scenes, scattered blanks had under 0.15, and one large blank up to 0.45.
_SLIGHT = 0.2
_DISTINCT = 0.5

Blocks = list[tuple[Window, np.ndarray]]  # of labels, as floats with NaN for none
Contrast = Callable[[Blocks, float], float]


@dataclass(frozen=True, eq=False)
class Counted:
    """A label raster, with the pixels in each block of every value but nodata."""

    values: Values
    counts: dict[float, np.ndarray]
    source: str


def blank_values(
    rasters: Sequence[Counted], source: str, contrast: Contrast, has_background: bool
) -> set[float]:
    """The values that mean no label in these rasters, which are judged as one."""
    pixels: Counter[float] = Counter()
    for raster in rasters:
        pixels.update({value: int(count.sum()) for value, count in raster.counts.items()})
    stated = {value for raster in rasters for value in _stated_classes(raster.values)}
    fills = {value for value in pixels if value in _FILL}
    # Beside 128, 255 is one more grey in which a class was painted.
    if len(pixels) > 2 and [value for value in pixels.keys() - fills if value > MAX_CLASSES] == [
        255
    ]:
        fills.add(255)
    # In a mask, whatever is not zero is the class.
    is_mask = len(pixels) == 2 and 0 in pixels
    blank = set() if is_mask else fills - stated
    rest = Counter({value: count for value, count in pixels.items() if value not in blank})
    blank |= {v for v in rest.keys() - stated - {-1, 0} if _is_backdrop(rasters, rest, v, contrast)}
    for value in sorted(blank):
        log.warning("%s: taking %d as unlabelled; `unlabelled` sets another", source, value)
    for value in (-1, 0):
        others = pixels.keys() - blank - {value}
        if value not in pixels or value in stated or (value == 0 and has_background):
            continue
        marked = bool(blank) or any(raster.values.declares_nodata for raster in rasters)
        if len(others) < 2:
            blank |= set() if others or marked or value else {0}
            continue
        if _is_blank(rasters, pixels, value, others, marked, contrast, source):
            blank.add(value)
    return blank


def _is_backdrop(
    rasters: Sequence[Counted], pixels: Counter[float], value: float, contrast: Contrast
) -> bool:
    """Whether the classes were drawn on a value: it is most of the raster, on any ground."""
    share = pixels[value] / pixels.total()
    # A value that counts on from another is a class like it.
    if share <= 0.5 or len(pixels) < 3 or value - 1 in pixels or value + 1 in pixels:
        return False
    blocks = _blocks(rasters, value, pixels.keys() - {value, 0})
    on_value, on_nothing = _borders(blocks, value)
    needed = _DISTINCT if min(on_value, share) > 0.9 else _SLIGHT
    return on_value > on_nothing and contrast(blocks, value) < needed


def _is_blank(
    rasters: Sequence[Counted],
    pixels: Counter[float],
    value: float,
    others: set[float],
    marked: bool,
    contrast: Contrast,
    source: str,
) -> bool:
    """0 is presumed to be blank, unless something else is `marked` so. -1 is presumed a class."""
    share = pixels[value] / sum(pixels[one] for one in (value, *others))
    if share > 0.98 and not (marked or value):
        return True  # The usual labels, which are not worth another look.
    blocks = _blocks(rasters, value, others)
    on_value, on_nothing = _borders(blocks, value)
    is_sea = on_value > 0.9  # in which the classes are islands
    if presumed_class := marked or value != 0 or on_nothing > 0.5:
        needed = _DISTINCT if is_sea else _SLIGHT
        is_blank = (is_sea or share > 0.5) and contrast(blocks, value) < needed
    elif is_sea:
        is_blank = True
    else:
        # A class is woven in with the others. A collar, or a part that is yet to be done, is not.
        woven = on_value > 0.65 * share and not fills_corners(rasters[0].values.data, value)
        is_blank = contrast(blocks, value) < (_SLIGHT if woven else _DISTINCT)
    if is_blank and (presumed_class or share < 0.5):
        message = "%s: taking %d as unlabelled; `unlabelled='none'` makes it a class"
        log.warning(message, source, value)
    elif not (is_blank or presumed_class):
        log.warning("%s: taking 0 as a class; `unlabelled=0` leaves it out", source)
    return is_blank


def fills_corners(data: da.Array, value: float) -> bool:
    """Whether a value lies in most corners of a raster, as a collar does."""
    corners = read_windows(data, sample_windows(data.shape, 8, 2))
    return sum(bool((corner == value).all()) for corner in corners) > 2


def _stated_classes(values: Values) -> list[int]:
    named = [c for c in values.classes.values() if c.is_named and name_key(c.name) not in _VAGUE]
    return list(values.classes) if values.has_legend else [entry.value for entry in named]


def _blocks(rasters: Sequence[Counted], value: float, others: set[float]) -> Blocks:
    """A few blocks spread over the labels, if possible where the value meets others."""
    found = []
    for raster in rasters:
        has_value = np.asarray(raster.counts.get(value, 0)) > 0
        has_other = np.asarray(sum(raster.counts.get(other, 0) for other in others)) > 0
        kinds = has_value.astype(int) + has_other
        found += [(kinds[y, x], raster.values, y, x) for y, x in np.argwhere(kinds).tolist()]
    found = [entry for entry in found if entry[0] == 2] or found
    blocks = []
    for index in np.linspace(0, len(found) - 1, min(len(found), _BLOCKS), dtype=int):
        _, values, y, x = found[index]
        window = Window(0, BLOCK, 0, BLOCK).moved(y * BLOCK, x * BLOCK)
        (block,) = read_windows(values.data, [window])
        blocks.append((window, np.where(np.isin(block, [value, *others]), block, np.nan)))
    return blocks


def _borders(blocks: Blocks, value: float) -> tuple[float, float]:
    """The shares of the other classes' borders that run along the value, and along no label."""
    beyond = []
    for _, block in blocks:
        for view in (block, block[::-1], block.T, block.T[::-1]):
            here, there = view[:-1], view[1:]
            beyond.append(there[(here == here) & (here != value) & (here != there)])
    met = np.concatenate(beyond)
    total = max(len(met), 1)
    return np.count_nonzero(met == value) / total, np.count_nonzero(met != met) / total


def contrast_in(image: xr.DataArray, blocks: Blocks, value: float) -> float:
    """How much more often a pixel's likeness elsewhere has the value, if the pixel has it too.

    This is 0 if the ground under the value is like the rest, and 1 if it is never mistaken for it.
    """
    scene = as_scene(image)
    random = np.random.default_rng(0)
    asked: list[np.ndarray] = []
    known: list[np.ndarray] = []
    for window, labels in blocks:
        bands = as_floats(read_windows(scene.data, [window])[0], nodata_of(scene))
        seen = (labels == labels) & np.isfinite(bands).any(axis=0)
        has = labels == value
        share = _PIXELS / len(blocks)
        # Both sides are asked about, however rare, but are looked for in their true proportions.
        for where, size, samples in (
            (seen & has, share, asked),
            (seen & ~has, share, asked),
            (seen, 12 * share * seen.mean(), known),
        ):
            y, x = random.permutation(np.argwhere(where))[: int(np.ceil(size))].T
            samples.append(
                np.vstack([has[y, x], y + window.top, x + window.left, bands[:, y, x]]).T
            )
    one, other = np.concatenate(asked), np.concatenate(known)
    if len(np.unique(one[:, 0])) < 2:
        return 0
    both = np.ma.masked_invalid(np.concatenate([one, other])[:, 3:])
    scaled = ((both - both.mean(axis=0)) / both.std(axis=0)).filled(0).astype(np.float32)
    a, b = np.split(scaled, [len(one)])
    distances = np.square(b).sum(axis=1) - 2 * a @ b.T
    distances[np.logical_and(*(abs(one[:, [i]] - other[:, i]) < _NEAR for i in (1, 2)))] = np.inf
    nearest = distances == distances.min(axis=1, keepdims=True)
    answers = nearest[:, other[:, 0] == 1].sum(axis=1) / nearest.sum(axis=1)
    return float(answers[one[:, 0] == 1].mean() - answers[one[:, 0] == 0].mean())
