"""Recognise fill that a file does not declare, such as the zeros round a rotated footprint."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rasterseg.io.band import Band
from rasterseg.io.read.reader import band_reader
from rasterseg.io.sources import redacted
from rasterseg.raster.grid import sample_windows
from rasterseg.raster.nodata import FILL_VALUES
from rasterseg.raster.window import Window

log = logging.getLogger(__name__)

# 255 is absent on purpose: it is also saturated snow and cloud.
_FILL_VALUES = (0, *FILL_VALUES)
_PATCH = 8
# A measured band has at least this many values in a few small windows; a drawing has not.
_LEVELS = 16


def with_fill_declared(bands: Sequence[Band]) -> list[Band]:
    """The bands, with `nodata` set in those that show fill and declare none.

    Fill is a usual fill value throughout a corner of the raster, in every such band of its grid,
    where the rest of the image is not flat. A single band must show it in two corners.
    """
    result = list(bands)
    bare = [i for i, b in enumerate(bands) if b.nodata is None and not (b.alpha or b.masked)]
    while bare:
        group = [i for i in bare if bands[i].grid == bands[bare[0]].grid]
        bare = [i for i in bare if i not in group]
        value = _fill_value([bands[i] for i in group])
        if value is not None:
            log.warning(
                "%s: taking %g as nodata, because it fills a corner; `nodata='none'` keeps it",
                redacted(bands[group[0]].path),
                value,
            )
            for i in group:
                result[i] = replace(bands[i], nodata=value)
    return result


def _fill_value(bands: list[Band]) -> int | None:
    grid = bands[0].grid
    if min(grid.shape) < 4 * _PATCH:
        return None
    stored = [replace(band, scale=1.0, offset=0.0, convert=None, valid=None) for band in bands]
    first, every = band_reader(stored[:1], grid), band_reader(stored, grid)

    def value_in(corner: Window) -> int | None:
        patch = first(corner)
        if patch.flat[0] in _FILL_VALUES and (every(corner) == patch.flat[0]).all():
            return int(patch.flat[0])
        return None

    found = [value_in(corner) for corner in sample_windows(grid.shape, _PATCH, 2)]
    for value in _FILL_VALUES:
        if found.count(value) >= (2 if len(bands) == 1 and value == 0 else 1):
            samples = [first(window).ravel() for window in sample_windows(grid.shape, 32, 4)]
            return value if len(np.unique(np.concatenate(samples))) >= _LEVELS else None
    return None
