"""Apply a file's scale and offset exactly once."""

import logging
from dataclasses import replace
from functools import partial

import numpy as np

from rasterseg.errors import redacted
from rasterseg.io.band import Band
from rasterseg.io.read.reader import band_reader
from rasterseg.raster.grid import sample_windows
from rasterseg.raster.packing import is_applied, measured, without_fill

log = logging.getLogger(__name__)

_ENOUGH = 1000
_MOST_COUNTS = 2**24


def sample_of(band: Band) -> np.ndarray:
    """Stored numbers from all over a band, without fill."""
    bare = replace(band, scale=1.0, offset=0.0, convert=None, valid=None)
    read = band_reader([bare], band.grid, floats=np.float64)
    # The second look is for a raster that was clipped to a small area.
    for per_axis in (4, 24):
        windows = sample_windows(band.grid.shape, 64, per_axis)
        numbers = measured(np.hstack([read(window).ravel() for window in windows]), band.nodata)
        if len(numbers) >= _ENOUGH:
            break
    return numbers


def scaled_once(bands: list[Band]) -> list[Band]:
    """The bands of a file, without the scale and offset that its floats show to be applied."""
    alike: dict[tuple[float, float], list[int]] = {}
    for position, band in enumerate(bands):
        if np.dtype(band.dtype).kind == "f" and (band.scale, band.offset) != (1, 0):
            alike.setdefault((band.scale, band.offset), []).append(position)
    result = list(bands)
    for packing, positions in alike.items():
        some = positions[:: -(-len(positions) // 4)]
        numbers = np.hstack([sample_of(bands[i]) for i in some])
        applied = is_applied(numbers, *packing)
        if applied is None and np.abs(numbers).max() < _MOST_COUNTS * abs(packing[0]):
            message = "%s: applying its scale %g and offset %g; remove those tags if that was done"
            log.warning(message, redacted(bands[0].path), *packing)
        if applied:
            for i in positions:
                nodata = bands[i].nodata
                convert = None if nodata is None else partial(without_fill, nodata, *packing)
                result[i] = replace(bands[i], scale=1.0, offset=0.0, convert=convert)
    return result
