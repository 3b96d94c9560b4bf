"""The voids that a DEM does not declare. Zeros are the sea where the land comes down to them."""

import logging
from dataclasses import replace
from math import prod

import numpy as np

from rasterseg.errors import redacted
from rasterseg.io.band import Band, Fill
from rasterseg.io.read.fill import Sample, beside, evidence
from rasterseg.raster.window import Window

log = logging.getLogger(__name__)

_CEILINGS = (9999, 32767, 65535)
_SHORE_METRES = (10, 50)  # the height of the land beside the sea, in plains and in mountains
_INLAND_METRES = 200  # If a sample is nowhere lower, no coast lies between its windows.
_LEAST_RIM = 100  # pixels. Round a smaller area, high ground proves little.
_MOST_PIXELS = 2**24  # of a DEM whose areas of zeros are told apart


def with_voids(band: Band) -> Band:
    """A band of heights, which are metres once scaled, knowing its voids."""
    sample = Sample([band], per_axis=8)
    fills = [Fill(value) for value in _CEILINGS if _is_ceiling(sample, value)]
    if band.nodata != 0 and not band.offset and sample.measured:
        fills += _zeros(band, sample)
    return replace(band, fill=tuple(fills))


def _is_ceiling(sample: Sample, value: int) -> bool:
    found = sample.about([0], value)
    return found.is_cut or (not found.close and bool(found.count or not sample.is_whole))


def _zeros(band: Band, sample: Sample) -> list[Fill]:
    heights = np.abs(sample.planes[0] * band.scale)
    if not (heights == 0).any():
        return [] if sample.is_whole or (heights < _INLAND_METRES).any() else [Fill(0)]
    shore = np.clip(sample.reach(0, 0) * abs(band.scale), *_SHORE_METRES)
    found = evidence(heights == 0, heights <= shore, np.isfinite(heights))
    places = None
    if found.close and prod(band.grid.shape) <= _MOST_PIXELS:
        if not sample.is_whole:
            heights = np.abs(Sample([band], most=_MOST_PIXELS).planes[0] * band.scale)
        # No coast is so steep all along.
        places = _missing_tiles(heights[0], shore, 100 + 2 * band.grid.pixel_metres)
        if not places:
            return []
    elif found.close and not (found.solid and found.close_beside < 0.1):
        return []
    log.warning("%s: taking 0 as a void where no land comes down to it", redacted(band.path))
    return [Fill(0, places=places)]


def _missing_tiles(heights: np.ndarray, shore: float, cliff: float) -> tuple[Window, ...]:
    """The boxes round the areas of zeros that are no sea."""
    from scipy import ndimage

    areas, count = ndimage.label(heights == 0)
    neighbour = beside(areas)
    rim = (heights > 0) & (neighbour > 0)
    length, low, high = (
        np.bincount(neighbour[rim], weights, count + 1)
        for weights in (None, heights[rim] <= shore, heights[rim] > cliff)
    )
    boxes = ndimage.find_objects(areas)
    places = []
    for area in np.flatnonzero(
        (length >= _LEAST_RIM) & ((low < 0.1 * length) | (high > 0.1 * length))
    ):
        rows, columns = boxes[area - 1]
        box = Window(rows.start, rows.stop, columns.start, columns.stop)
        if low[area] >= 0.1 * length[area]:
            # A tile that opens on the sea reaches as far as its walls do.
            around = box.grown(1) & Window.of(heights.shape)
            walls = (neighbour[around.slices] == area) & (heights[around.slices] > cliff)
            y, x = np.nonzero(walls)
            walled = Window(y.min(), y.max() + 1, x.min(), x.max() + 1)
            walled = walled.moved(around.top, around.left)
            down, across = (length > 1 for length in walled.shape)
            box = Window(*(walled if down else box)[:2], *(walled if across else box)[2:])
        places.append(Window(*map(int, box)))
    return tuple(places)
