"""Tell fill that a file does not declare from measurements that merely end at the same number.

Shadow, saturation and sea level are reached by degrees, so the pixels beside them come close to
their value. Fill is cut into ordinary ground. A sample of the raster shows which it is, and the
reader then finds the fill pixel by pixel.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import isqrt, prod
from operator import attrgetter

import numpy as np

from rasterseg.chunked.resources import in_threads
from rasterseg.errors import redacted
from rasterseg.io.band import Band, Fill
from rasterseg.io.read.areas import beside, collar, cut_areas
from rasterseg.io.read.reader import band_reader
from rasterseg.raster.grid import sample_windows
from rasterseg.raster.nodata import FILL_VALUES, as_floats, storable
from rasterseg.raster.window import Window

log = logging.getLogger(__name__)

_LOW = (0, *(value for value in FILL_VALUES if value < 0))
# A sensor may saturate at these, so single pixels of them are never fill.
_HIGH = (255, 9999, 32767, 65535)
_SAMPLED = 2**22  # numbers; a raster with no more is read whole
_CORNER = 8
_LEAST = 16  # pixels that say anything
_LEAST_AREA = 200
_SATURABLE = (("uint8", 255), ("uint16", 65535))
_SLIVER = 0.02
_TAKEN = attrgetter("date", "grid")
_LEVELS = 16  # A measured band has at least this many values; a drawing or a flag has not.
_CLOSE = 0.15  # of the usual distance from the value


@dataclass(frozen=True)
class Evidence:
    """What a sample shows about the pixels that hold one value."""

    count: int = 0
    solid: bool = False  # they form areas or lines
    close: float = 0  # the share of all other pixels that come close to the value
    close_beside: float = 1  # the same among their neighbours

    @property
    def is_cut(self) -> bool:
        """Whether they lie in ground that does not lead up to them."""
        return self.solid and (not self.close or self.close_beside < self.by_chance)

    @property
    def by_chance(self) -> float:
        """The largest share of close neighbours that ordinary ground would give them."""
        return min(0.01 + 2 * self.close, 0.5)


def evidence(held: np.ndarray, close: np.ndarray, known: np.ndarray) -> Evidence:
    """From masks of (window, y, x)."""
    count = int(np.count_nonzero(held))
    others = known & ~held
    share = float(np.count_nonzero(close & others) / (np.count_nonzero(others) or 1))
    if not count:
        return Evidence(close=share)
    touching = beside(held)
    solid = count >= _LEAST and np.count_nonzero(touching & held) > 0.9 * count
    rim = close[touching & others]
    return Evidence(count, bool(solid), share, float(rim.mean()) if rim.size else 1)


class Sample:
    """The stored numbers of bands on one grid, as (band, window, y, x), NaN where missing."""

    def __init__(self, bands: Sequence[Band], per_axis: int = 3, most: int = _SAMPLED) -> None:
        grid = bands[0].grid
        self.bands = [replace(b, scale=1.0, offset=0.0, convert=None, fill=()) for b in bands]
        self.is_whole = prod(grid.shape) * len(bands) <= most
        side = max(32, min(256, isqrt(most // len(bands)) // (2 * per_axis)))
        windows = sample_windows(grid.shape, side, per_axis)
        if self.is_whole:
            windows = [Window.of(grid.shape)]
        elif bands[0].striped:
            # Each row that is touched is decoded in full, so few rows are.
            width = min(grid.shape[1], side * side // _CORNER)
            rows = min(grid.shape[0], 2 * _CORNER)
            tops = np.linspace(0, grid.shape[0] - rows, 2 * per_axis, dtype=int).tolist()
            lefts = {0, grid.shape[1] - width}
            windows = [Window(y, y + rows, x, x + width) for y in tops for x in sorted(lefts)]
        else:
            windows = [_in_one_block(window, grid.shape) for window in windows]
            if per_axis == 3 and len(windows) == 9:  # Each costs a block of the file.
                windows = windows[::2]
        read = band_reader(self.bands, grid)
        self.windows = windows
        parts = [read(*windows)] if self.is_whole else in_threads(read, windows)
        self.planes = as_floats(np.stack(parts, 1), read.nodata)
        self.ranges = [(np.fmin.reduce(p, None), np.fmax.reduce(p, None)) for p in self.planes]

    @cached_property
    def _probes(self) -> list[np.ndarray]:
        """Some thousand numbers of each band, apart from all that could be fill."""
        probes = (plane.ravel()[:: plane.size // 4096 | 1] for plane in self.planes)
        return [probe[np.isfinite(probe) & ~np.isin(probe, _LOW + _HIGH)] for probe in probes]

    @cached_property
    def measured(self) -> list[int]:
        return [i for i, step in enumerate(self._steps) if step]

    @cached_property
    def _steps(self) -> list[float]:
        """The least difference between a band's numbers, or 0 if it has few of them."""
        levels = map(np.unique, self._probes)
        return [np.diff(own).min() if len(own) >= _LEVELS else 0 for own in levels]

    def usual(self, band: int) -> float:
        return float(np.median(self._probes[band]))

    def reach(self, band: int, value: float) -> float:
        """The distance within which a number is close to the value."""
        distances = np.abs(self._probes[band] - value)
        return max(_CLOSE * np.median(distances), 2 * self._steps[band]) if distances.size else 0

    def is_dark_beside(self, band: int, apart: np.ndarray | None) -> bool:
        """Whether its zeros border on its darkest quarter, as a lake's do in the infrared."""
        plane = self.planes[band]
        dark = np.abs(plane) <= np.quantile(np.abs(self._probes[band]), 0.25)
        known = np.isfinite(plane) & (True if apart is None else ~apart)
        return evidence((plane == 0) & known, dark, known).close_beside > 0.5

    def holds(self, band: int, value: float, reach: float = 0) -> bool:
        """Whether the value lies in the band's range."""
        return bool(self.ranges[band][0] - reach <= value <= self.ranges[band][1] + reach)

    def held(self, bands: list[int], value: float) -> np.ndarray:
        return np.logical_and.reduce([self.planes[i] == value for i in bands])

    def about(self, bands: list[int], value: float, apart: np.ndarray | None = None) -> Evidence:
        """The evidence on pixels that hold the value in all of these bands."""
        if not all(self.holds(i, value, self.reach(i, value)) for i in bands):
            return Evidence()
        close = self.close(bands, value)
        known = np.isfinite(self.planes[bands[0]])
        if apart is not None:
            known &= ~apart
        return evidence(self.held(bands, value) & known, close, known)

    def close(self, bands: list[int], value: float) -> np.ndarray:
        near = (np.abs(self.planes[i] - value) <= self.reach(i, value) for i in bands)
        close = np.logical_and.reduce(list(near))
        if value > 0:  # Bands saturate one after another.
            close |= np.logical_or.reduce([self.planes[i] == value for i in bands])
        return close

    def corners(self, value: float) -> int:
        """How many of the raster's corners hold the value in every band."""
        count = 0
        shape = self.bands[0].grid.shape
        for corner in sample_windows(shape, _CORNER, 2) if min(shape) >= 4 * _CORNER else []:
            i, window = next((i, w) for i, w in enumerate(self.windows) if w & corner == corner)
            count += bool((self.planes[:, i][corner.within(window)] == value).all())
        return count


def _in_one_block(window: Window, shape: tuple[int, int]) -> Window:
    """Move an inner window to where a file's blocks usually begin."""
    down = window.top % 256 if window.bottom < shape[0] else 0
    across = window.left % 256 if window.right < shape[1] else 0
    return window.moved(-down, -across)


def with_fill(bands: Sequence[Band], together: bool = True) -> list[Band]:
    """The bands of an image, knowing their fill. They are of one date if they go `together`."""
    result = list(bands)
    left = list(range(len(bands)))
    while left:
        group = [i for i in left if _TAKEN(bands[i]) == _TAKEN(bands[left[0]])]
        left = [i for i in left if i not in group]
        for i, band in zip(group, _of_one_grid([bands[i] for i in group], together), strict=True):
            result[i] = band
    return result


def _of_one_grid(bands: list[Band], together: bool) -> list[Band]:
    name = redacted(bands[0].path)
    sample, saturation = _sampled(bands)
    if saturation is not None:
        bands = [replace(b, nodata=None) if b.nodata == saturation else b for b in bands]
    found: list[list[Fill]] = [[] for _ in bands]
    seen = []
    for value in _LOW + _HIGH:
        able = [i for i, b in enumerate(bands) if storable(value, b.dtype) not in (None, b.nodata)]
        fills, is_seen = _fills(sample, able, value, together, value == saturation)
        for i, fill in fills.items():
            found[i].append(fill)
        seen += [value] * is_seen
        if value == saturation:
            message = "%s: its nodata %g is also saturation, which is kept; `nodata=%g` hides it"
            log.warning(message, name, value, value)
        elif is_seen:
            # Exports are often a row or two short, which is not worth a warning.
            is_sliver = min(sample.held([i], value).mean() for i in fills) < _SLIVER
            message = "%s: taking %g as nodata, as it is fill; `nodata='none'` keeps it"
            log.log(logging.INFO if is_sliver else logging.WARNING, message, name, value)
        elif value == 255 and able and sample.measured and sample.corners(value) == 4:
            log.warning("%s: its corners are white, but so is its ground; `mask` hides them", name)
    if not any(found):
        return bands
    spare = _spare(sample, found, seen)
    return [replace(b, fill=tuple(f), spare=spare) for b, f in zip(bands, found, strict=True)]


def _sampled(bands: list[Band]) -> tuple[Sample, float | None]:
    """The sample, and the declared nodata if it is also the value at which the sensor saturates."""
    tops = [i for i, b in enumerate(bands) if (b.dtype, b.nodata) in _SATURABLE]
    stored = [replace(b, nodata=None) if i in tops else b for i, b in enumerate(bands)]
    sample = Sample(stored)
    some = sample.planes[:: max(1, len(bands) - 1)]
    if not sample.is_whole and max((some == value).mean() for value in (0, 255)) > _SLIVER:
        sample = Sample(stored, per_axis=5)  # These are worth a closer look.
    for i in tops:
        if i in sample.measured and _saturates(sample, i, top := float(bands[i].nodata or 0)):
            return sample, top
    for i in tops:
        sample.planes[i][sample.planes[i] == bands[i].nodata] = np.nan
    return sample, None


def _saturates(sample: Sample, band: int, value: float) -> bool:
    """Whether a band's measurements run into the value."""
    if not sample.holds(band, value):
        return False
    plane = sample.planes[band]
    # A writer that keeps the value free piles saturation up just below it.
    counts = np.unique(plane[plane < value], return_counts=True)[1]
    if counts[-1] >= max(3 * counts[-2], _LEAST):
        return False
    # Apart from a collar, which is the same in every band.
    others = [i for i in sample.measured if i != band][:3]
    every = sample.held([band, *others], value) if others else np.zeros(plane.shape, bool)
    found = sample.about([band], value, every)
    if found.count < _LEAST:
        return False
    alone = (plane == value) & ~every
    bright = [(sample.planes[i][alone] > sample.usual(i)).mean() > 0.9 for i in others]
    return any(bright) or bool(found.close and found.close_beside > found.by_chance)


def _fills(
    sample: Sample, bands: list[int], value: float, together: bool, is_declared: bool
) -> tuple[dict[int, Fill], bool]:
    """How each band is to be searched for the value, and whether the sample has any such fill."""
    if sample.is_whole and not any(sample.holds(i, value) for i in bands):
        return {}, False
    measured = [i for i in bands if i in sample.measured]
    fills: dict[int, Fill] = {}
    shared = None  # the fill that all bands have in common
    if together and measured:
        # A few bands stand for all, as each may be a file of its own.
        some = sorted({measured[0], measured[len(measured) // 2], measured[-1]})
        if fill := _common_fill(sample, some, value, is_declared):
            fills = dict.fromkeys(bands, fill)
            shared = held if (held := sample.held(some, value)).any() else None
    if value == 255 or is_declared:
        return fills, shared is not None
    searched = [
        i
        for i in (bands if value < 0 else measured)
        if not sample.is_whole or sample.holds(i, value)
    ]
    each = {i: sample.about([i], value, shared) for i in searched}
    clear = {i for i, e in each.items() if not e.close and (e.solid or (e.count and value < 0))}
    if value == 0:
        clear = {i for i in clear if not sample.is_dark_beside(i, shared)}
    is_seen = bool(clear) or shared is not None
    is_all_fill = is_seen and not any(fill.within is not None for fill in fills.values())
    for i, found in each.items():
        # Once fill is known, its edge may differ from band to band.
        follows = is_all_fill and (found.is_cut or not (found.count or sample.is_whole))
        unseen = not (sample.is_whole or found.close or found.count) and (value < 0 or not together)
        if i in clear or follows or unseen:
            fills[i] = Fill(value)
    return fills, is_seen


def _common_fill(sample: Sample, bands: list[int], value: float, is_declared: bool) -> Fill | None:
    """The fill of the pixels that hold the value in all of these bands."""
    fill = Fill(value, tuple(sample.bands[i] for i in bands))
    found = sample.about(bands, value)
    if not found.count:
        # What lies outside the sample is fill if nothing in it comes close.
        return None if sample.is_whole or found.close or value in (255, 9999) else fill
    corners = sample.corners(value)
    if value > 0:
        is_collar = corners >= 3
        if found.is_cut and (is_declared or not found.close or corners >= 2):
            return fill
    else:
        bare = all(b.nodata is None and not (b.alpha or b.masked) for b in sample.bands)
        is_collar = bare and corners >= (2 if value == 0 and len(sample.bands) == 1 else 1)
        if found.is_cut or not found.close:
            return fill
    if not sample.is_whole:
        return fill if is_collar and (value <= 0 or is_declared) else None
    if found.count < _LEAST_AREA and not is_collar:
        return None
    # Measurements hold the value too, so each area is judged alone.
    held = sample.held(bands, value)[0]
    others = np.isfinite(sample.planes[bands[0], 0]) & ~held
    if value <= 0:
        # One band may fall to zero at a shore. It is rare for all to do so at once.
        most = max(found.by_chance, 0.3 if len(bands) > 1 else 0)
        area = cut_areas(held, others, sample.close(bands, value)[0], most, is_collar)
    else:
        area = collar(held, others) if is_collar else np.zeros_like(held)
    return replace(fill, within=np.packbits(area, 1)) if area.any() else None


def _spare(sample: Sample, fills: list[list[Fill]], seen: list[int]) -> int | None:
    """A number of the bands' type that no measurement in the sample has."""
    if np.dtype(dtype := sample.bands[0].dtype).kind not in "iu":
        return None
    for value in (*seen, np.iinfo(dtype).min, np.iinfo(dtype).max):
        for i, own in enumerate(fills):
            if sample.holds(i, value):
                real = sample.planes[i] == value
                for fill in (fill for fill in own if fill.value == value and fill.within is None):
                    witnesses = [sample.bands.index(band) for band in fill.witnesses]
                    real &= ~sample.held(witnesses or [i], value)
                if real.any():
                    break
        else:
            return value
    return None
