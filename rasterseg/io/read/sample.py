"""A sample of a raster's stored numbers, and what it shows about those that may be fill."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import isqrt, prod

import numpy as np

from rasterseg.chunked.resources import in_threads
from rasterseg.io.band import Band, Fill
from rasterseg.io.read.areas import beside
from rasterseg.io.read.reader import band_reader
from rasterseg.raster.grid import sample_windows
from rasterseg.raster.nodata import FILL_VALUES, as_floats, storable
from rasterseg.raster.window import Window

LEAST = 16  # pixels that say anything
# A sensor may saturate at the positive ones, so single pixels of them are never fill.
_USUAL: tuple[float, ...] = (0, *FILL_VALUES, -999.9, -9998, -28672, -(2**31), 1 - 2**31)
_USUAL += (255, 9999, 32767, 99999, 2**31 - 1, 2**32 - 1, 1e20)
_SAMPLED = 2**22  # numbers; a raster with no more is read whole
_CORNER = 8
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
    solid = count >= LEAST and np.count_nonzero(touching & held) > 0.9 * count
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
        exact = np.result_type("f4", *{band.dtype for band in bands})
        read = band_reader(self.bands, grid, floats=exact)
        self.windows = windows
        parts = [read(*windows)] if self.is_whole else in_threads(read, windows)
        self.planes = as_floats(np.stack(parts, 1), read.nodata, exact)
        self.ranges = [(np.fmin.reduce(p, None), np.fmax.reduce(p, None)) for p in self.planes]

    @cached_property
    def suspects(self) -> list[float]:
        """The usual numbers of fill, and any extreme that lies far from all the rest of a band."""
        dtypes = sorted({band.dtype for band in self.bands})
        usual = (*_USUAL, -128) if "int8" in dtypes else _USUAL
        found = [v for value in usual for t in dtypes if (v := storable(value, t)) is not None]
        for plane, probe, ends in zip(self.planes, self._some, self.ranges, strict=True):
            for end in (float(end) for end in ends if abs(end) >= 99 and end not in found):
                rest = probe[(probe != end) & np.isfinite(probe)]
                is_far = rest.size and np.abs(rest - end).min() > 2 * np.ptp(rest)
                if is_far and len(np.unique(rest)) >= _LEVELS and (plane == end).sum() >= LEAST:
                    found.append(end)
        return list(dict.fromkeys(found))

    @property
    def _some(self) -> list[np.ndarray]:
        return [plane.ravel()[:: plane.size // 4096 | 1] for plane in self.planes]

    @cached_property
    def _probes(self) -> list[np.ndarray]:
        """Some thousand numbers of each band, apart from all that could be fill."""
        return [some[np.isfinite(some) & ~np.isin(some, self.suspects)] for some in self._some]

    @cached_property
    def measured(self) -> list[int]:
        return [i for i, step in enumerate(self._steps) if step]

    @cached_property
    def _steps(self) -> list[float]:
        """The least difference between a band's numbers, or 0 if it has few of them."""
        levels = map(np.unique, self._probes)
        return [np.diff(own).min() if len(own) >= _LEVELS else 0 for own in levels]

    def quantile(self, band: int, share: float) -> float:
        return float(np.quantile(self._probes[band], share))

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

    def may_be_clipped(self, band: int, bands: list[int]) -> bool:
        """Whether its numbers pile up at 0 where others' do not, or are too coarse to show that."""
        plane = self.planes[band]
        if np.abs(self._probes[band]).max() < 256 * self._steps[band]:
            return True
        alone = np.count_nonzero((plane == 0) & ~self.held(bands, 0))
        beside_zero = np.abs(plane) <= 4 * self._steps[band]
        return bool(alone > np.count_nonzero(beside_zero & (plane != 0)))

    def holds(self, band: int, value: float, reach: float = 0) -> bool:
        """Whether the value lies in the band's range."""
        return bool(self.ranges[band][0] - reach <= value <= self.ranges[band][1] + reach)

    def held(self, bands: list[int], value: float) -> np.ndarray:
        return np.logical_and.reduce([self.planes[i] == value for i in bands])

    def filled(self, band: int, fill: Fill) -> np.ndarray:
        return self.held([band, *map(self.bands.index, fill.witnesses)], fill.value)

    def edges(self) -> np.ndarray:
        """The raster's outermost pixels."""
        height, width = self.bands[0].grid.shape
        places = (np.ogrid[w.top : w.bottom, w.left : w.right] for w in self.windows)
        return np.stack(
            [np.isin(y, (0, height - 1)) | np.isin(x, (0, width - 1)) for y, x in places]
        )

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
