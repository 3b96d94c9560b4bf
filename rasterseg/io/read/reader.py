"""Read any window of a list of bands on one grid."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from rasterseg.errors import InputError, redacted
from rasterseg.io.band import Band, Fill
from rasterseg.io.read.complete import strictly
from rasterseg.io.read.variables import ZarrVariable, opened_field, zarr_raster
from rasterseg.io.read.warp import Warp
from rasterseg.io.remote import forget_other_versions
from rasterseg.io.sources import is_remote, opened
from rasterseg.raster.grid import Grid
from rasterseg.raster.nodata import as_floats, decode, is_narrow
from rasterseg.raster.slope import slope_degrees
from rasterseg.raster.window import Window

log = logging.getLogger(__name__)

_READ_TOGETHER = attrgetter("path", "variable", "dtype", "resampling", "masked", "grid")
_STORED = attrgetter("path", "variable", "index")
_PACKING = attrgetter("dtype", "nodata", "mark")
_ORIGIN = attrgetter("path", "variable", "index", "slope", "resampling")


@dataclass(frozen=True)
class _BandGroup:
    """Neighbouring bands that one call reads, and where the target grid lies in their file."""

    bands: tuple[Band, ...]
    placement: Window | Warp
    flips: tuple[int, ...]  # axes along which the file runs against the target, and is reversed
    mosaic: _Mosaic | None

    @property
    def covers(self) -> bool:
        whole = Window.of(self.bands[0].grid.shape)
        return isinstance(self.placement, Window) and self.placement & whole == self.placement

    def fill(self, out: np.ndarray, window: Window, *, raw: bool) -> None:
        first = self.bands[0]
        # Resampled and calibrated bands are read with margins, which the next window reads too.
        with self._opened(keep=not raw) as dataset:
            if not (first.variable or first.pieces):
                dataset = strictly(dataset, first.path, first.stamp)
            read = partial(self._values, dataset, out.dtype)
            if isinstance(self.placement, Warp):
                self.placement.fill(out, window, read, first.resampling == "nearest")
                return
            wanted = window.moved(self.placement.top, self.placement.left)
            present = wanted & Window.of(first.grid.shape)
            indexes = [band.index for band in self.bands]
            if raw and (first.variable or self.flips):
                out[:] = self._numbers(dataset.read, indexes, wanted)
            elif raw:
                dataset.read(indexes, window=(wanted[:2], wanted[2:]), out=out)
            elif present == wanted:
                read(present, out)
            else:
                out[:] = np.nan
                if 0 not in present.shape:
                    out[present.within(wanted)] = read(present)
        if raw and first.mark is not None:
            self._mark_fill(out, wanted, first.mark)

    def _mark_fill(self, numbers: np.ndarray, window: Window, mark: float) -> None:
        is_spare = self.bands[0].nodata is None
        if not (is_spare or any(band.fill for band in self.bands)):
            return
        low, high = numbers.min(), numbers.max()
        found = list(self._fill_in(numbers, window, low, high))
        if is_spare and low <= mark <= high:
            # The sample had no such measurement. As in GDAL's warper, one moves by a count.
            numbers[numbers == mark] = mark + (1 if mark <= 0 else -1)
        for position, area in found:
            numbers[position][area] = mark

    def _fill_in(
        self, numbers: np.ndarray, window: Window, low: float, high: float
    ) -> Iterator[tuple[int, np.ndarray]]:
        """The undeclared fill of each band, among numbers in that range."""
        areas: dict[Fill, np.ndarray] = {}
        for position, band in enumerate(self.bands):
            for fill in (fill for fill in band.fill if low <= fill.value <= high):
                held = numbers[position] == fill.value
                if held.any():
                    if fill not in areas:
                        areas[fill] = self._area_of(fill, numbers, window)
                    yield position, held & areas[fill]

    def _area_of(self, fill: Fill, numbers: np.ndarray, window: Window) -> np.ndarray:
        """Where the value of a fill means that."""
        grid = self.bands[0].grid
        area = np.ones(window.shape, bool)
        if fill.within is not None:
            top, bottom, left, right = window.flipped(grid.shape, self.flips)
            bits = np.unpackbits(fill.within[top:bottom], 1)[:, left:right]
            area &= np.flip(bits, self.flips) > 0
        planes = dict(zip(map(_STORED, self.bands), numbers, strict=False))
        for band in fill.witnesses:
            plane = planes.get(_STORED(band))
            if plane is None:
                plane = band_reader([band], grid.flipped(self.flips))(window)[0]
            area &= plane == fill.value
        return area

    def _opened(self, keep: bool) -> AbstractContextManager[Any]:
        """The file as a rasterio dataset, or as something with the same `read`."""
        band = self.bands[0]
        if self.mosaic is not None:
            return nullcontext(self.mosaic)
        if band.stamp and is_remote(band.path):
            forget_other_versions(band.path, band.stamp)
        if band.variable is None:
            placed = not band.grid.transform.is_identity
            return opened(band.path, georeferenced=placed, version=band.stamp if keep else ())
        if band.path.lower().endswith(".hdf"):
            return opened_field(band.path, band.variable)
        return nullcontext(self._zarr_variable)

    @cached_property
    def _zarr_variable(self) -> ZarrVariable:
        return ZarrVariable(self.bands[0].path, zarr_raster(self.bands[0]).variable)

    def _numbers(self, read: Callable[..., np.ndarray], indexes: Any, window: Window) -> np.ndarray:
        """A window of the file, as if it ran the same way as the target."""
        stored = window.flipped(self.bands[0].grid.shape, self.flips)
        return np.flip(read(indexes, window=(stored[:2], stored[2:])), self.flips)

    def _values(
        self, dataset: Any, dtype: np.dtype, window: Window, out: np.ndarray | None = None
    ) -> np.ndarray:
        """Floats for a window of the file, NaN where missing."""
        first = self.bands[0]
        if out is None:
            out = np.empty((len(self.bands), *window.shape), dtype)
        margin = 1 if any(band.slope for band in self.bands) else 0
        around = window.grown(margin) & Window.of(first.grid.shape)
        values = np.empty((len(out), *around.shape), dtype) if margin else out
        indexes = [band.index for band in self.bands] + ([first.alpha] if first.alpha else [])
        numbers = self._numbers(dataset.read, indexes, around)
        hidden = numbers[-1] == 0 if first.alpha else None
        if first.masked:
            hidden = self._numbers(dataset.read_masks, first.index, around) == 0
        for band, stored, plane in zip(self.bands, numbers, values, strict=False):
            decode(stored, plane, band.nodata, band.scale, band.offset, band.valid)
        if any(band.fill for band in self.bands):
            low, high = np.fmin.reduce(numbers, None), np.fmax.reduce(numbers, None)
            for position, area in self._fill_in(numbers, around, low, high):
                values[position][area] = np.nan
        for band, plane in zip(self.bands, values, strict=True):
            if hidden is not None:
                plane[hidden] = np.nan
            if band.convert is not None:
                plane[:] = band.convert(plane)
            if band.slope:
                plane[:] = slope_degrees(plane, band.grid.flipped(self.flips), around)
        if margin:
            out[:] = values[window.within(around)]
        return out


@dataclass(frozen=True)
class _Mosaic:
    """The part of a rasterio dataset that a group uses, for bands that lie in several files."""

    parts: tuple[tuple[Window, list[int], BandReader], ...]  # where, which bands, and from what

    @classmethod
    def of(cls, bands: Sequence[Band]) -> _Mosaic:
        grid = bands[0].grid
        parts = []
        for piece in bands[0].pieces:
            own = {i: b for i, band in enumerate(bands) if (b := piece.bands[band.index - 1])}
            if own:
                extents = (extent_in(grid, band.grid) for band in own.values())
                tops, bottoms, lefts, rights = zip(*extents, strict=True)
                window = Window(min(tops), max(bottoms), min(lefts), max(rights))
                reader = band_reader([*own.values()], grid.part(window), piece.screens)
                parts.append((window, [*own], reader))
        return cls(tuple(parts))

    def read(self, indexes: list[int], window: tuple) -> np.ndarray:
        wanted = Window(*window[0], *window[1])
        out = np.full((len(indexes), *wanted.shape), np.nan, np.float32)
        for place, positions, reader in self.parts:
            if 0 not in (part := place & wanted).shape:
                values = as_floats(reader(part.moved(-place.top, -place.left)), reader.nodata)
                for position, plane in zip(positions, values, strict=True):
                    merged = out[position][part.within(wanted)]
                    np.copyto(merged, plane, where=np.isnan(merged))
        return out


@dataclass(frozen=True)
class Screen:
    """`hides(*values of inputs)` tells where bands are missing, unless derived or spared."""

    inputs: tuple[Band, ...]
    hides: Callable[..., np.ndarray]
    spared: tuple[str, ...] = ()  # paths


@dataclass(frozen=True)
class BandReader:
    """Call it with a window to get (band, y, x). It holds no open file, and pickles."""

    groups: tuple[_BandGroup, ...]
    extra: tuple[_BandGroup, ...]  # what only the screens need
    screens: Sequence[Screen]
    dtype: np.dtype
    nodata: float | None  # None for floats, where a missing value is NaN

    def __call__(self, window: Window) -> np.ndarray:
        bands, out = self._read(self.groups, window)
        extra, values = self._read(self.extra, window)
        planes = dict(zip(map(_ORIGIN, bands + extra), [*out, *values], strict=True))
        areas = [s.hides(*(planes[_ORIGIN(band)] for band in s.inputs)) for s in self.screens]
        for screen, area in zip(self.screens, areas, strict=True):
            for band, plane in zip(bands, out, strict=True):
                if not band.derived and band.path not in screen.spared and area.any():
                    plane[area] = np.nan
        return out

    def _read(self, groups: Sequence[_BandGroup], window: Window) -> tuple[list[Band], np.ndarray]:
        bands = [band for group in groups for band in group.bands]
        out = np.empty((len(bands), *window.shape), self.dtype)
        start = 0
        for group in groups:
            group.fill(out[start : start + len(group.bands)], window, raw=self.dtype.kind != "f")
            start += len(group.bands)
        return bands, out


def band_reader(
    bands: Sequence[Band], grid: Grid, screens: Sequence[Screen] = (), floats: DTypeLike = "f4"
) -> BandReader:
    """A reader of `floats`, or of integers of up to 32 bits as stored, if they need no change."""
    groups = _groups(bands, grid)
    dtype = np.dtype(bands[0].dtype)
    nodata = bands[0].mark
    alike = all(b.plain and _PACKING(b) == _PACKING(bands[0]) for b in bands)
    if alike and not screens and is_narrow(dtype) and all(group.covers for group in groups):
        return BandReader(groups, (), (), dtype, nodata)
    read = set(map(_ORIGIN, bands))
    extra = {_ORIGIN(b): b for screen in screens for b in screen.inputs if _ORIGIN(b) not in read}
    return BandReader(groups, _groups(extra.values(), grid), screens, np.dtype(floats), None)


def placement(source: Grid, target: Grid, name: str) -> Window | Warp:
    """Where `target` lies in `source`: a window if their pixels coincide, or else a warp."""
    if not (source.georeferenced and target.georeferenced) and source.shape == target.shape:
        return Window.of(source.shape)
    if source.georeferenced != target.georeferenced:
        which = "the scene" if source.georeferenced else "it"
        problem = f"{which} has no georeferencing, and {source.shape} is not {target.shape} pixels"
        raise InputError(name, problem, "georeference both")
    if not source.overlaps(target):
        problem = f"does not overlap the scene ({source.place} against {target.place})"
        raise InputError(name, problem, "check the file and its CRS")
    if (source.crs is None) != (target.crs is None):
        log.warning("%s: only one of it and the scene has a CRS; taking them to share it", name)
    if offset := target.offset_in(source):
        top, left = offset
        return Window(top, top + target.shape[0], left, left + target.shape[1])
    return Warp.between(source, target)


def extent_in(frame: Grid, grid: Grid) -> Window:
    """The rows and columns of `frame`, also beyond its edges, whose centres a grid spans."""
    if not (frame.georeferenced and grid.georeferenced):
        return Window.of(frame.shape)
    lines = np.meshgrid(*(np.linspace(0, length, 17) for length in grid.shape))
    places = np.array(grid.locate_in(frame, *lines)).reshape(2, -1)
    places = places[:, np.isfinite(places).all(axis=0)]
    if not places.size:
        return Window(0, 0, 0, 0)
    (top, left), (bottom, right) = places.min(axis=1), places.max(axis=1)
    return Window(*(round(float(edge)) for edge in (top, bottom, left, right)))


def _groups(bands: Iterable[Band], grid: Grid) -> tuple[_BandGroup, ...]:
    return tuple(_group(tuple(alike), grid) for _, alike in groupby(bands, _READ_TOGETHER))


def _group(bands: tuple[Band, ...], grid: Grid) -> _BandGroup:
    own = bands[0].grid
    name = redacted(bands[0].path)
    if not (own.georeferenced or grid.georeferenced) and own.shape != grid.shape:
        problem = f"has no georeferencing, and its size {own.shape} is not the scene's {grid.shape}"
        raise InputError(name, problem, "georeference both")
    placed = own.georeferenced and grid.georeferenced
    flips = tuple({*own.flips} ^ {*grid.flips}) if placed else ()
    mosaic = _Mosaic.of(bands) if bands[0].pieces else None
    return _BandGroup(bands, placement(own.flipped(flips), grid, name), flips, mosaic)
