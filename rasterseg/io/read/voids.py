"""The voids that a DEM does not declare. Zeros are the sea, unless no coast looks like theirs."""

import logging
from dataclasses import replace
from math import prod

import numpy as np

from rasterseg.errors import redacted
from rasterseg.io.band import Band, Fill
from rasterseg.io.read.areas import beside, is_straight, missing_tiles
from rasterseg.io.read.sample import Sample, evidence

log = logging.getLogger(__name__)

_CEILINGS = (9999, 32767, 65535)
_SHORE_METRES = (10, 50)  # the height of the land beside the sea, in plains and in mountains
_INLAND_METRES = 200  # If a sample is nowhere lower, no coast lies between its windows.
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
    cliff = 100 + 2 * band.grid.pixel_metres
    zeros, within = heights == 0, None
    found = evidence(zeros, heights <= shore, np.isfinite(heights))
    may_be_sea = found.close or (zeros.mean() > 0.01 and (heights[~zeros] <= 2 * cliff).any())
    if may_be_sea and prod(band.grid.shape) <= _MOST_PIXELS:
        if not sample.is_whole:
            heights = np.abs(Sample([band], most=_MOST_PIXELS).planes[0] * band.scale)
        within = np.packbits(missing_tiles(heights[0], shore, cliff), 1)
        if not within.any():
            return []
    elif may_be_sea:
        rim = beside(zeros) & (heights > 0)
        is_walled = rim.any() and (heights[rim] > 2 * cliff).mean() > 0.9
        if found.close_beside >= 0.1 or not (is_walled or is_straight(zeros, rim)):
            return []
    log.warning("%s: taking 0 as a void where its edge is no coast", redacted(band.path))
    return [Fill(0, within=within)]
