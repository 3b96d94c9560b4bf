"""Read any window of a list of bands on one grid."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from rasterseg.errors import InputError
from rasterseg.io.band import Band
from rasterseg.io.read.warp import Warp
from rasterseg.io.remote import forget_other_versions
from rasterseg.io.sources import is_remote, opened, redacted
from rasterseg.raster.grid import Grid
from rasterseg.raster.nodata import decode, is_narrow
from rasterseg.raster.slope import slope_degrees
from rasterseg.raster.window import Window

log = logging.getLogger(__name__)

_READ_TOGETHER = attrgetter("path", "variable", "dtype", "resampling", "masked")


@dataclass(frozen=True)
class _Run:
    """Neighbouring bands that one call reads, and where the target grid lies in their file."""

    bands: tuple[Band, ...]
    placement: Window | Warp
    flips: tuple[int, ...]  # axes along which the file runs against the target, and is reversed

    @property
    def covers(self) -> bool:
        whole = Window.of(self.bands[0].grid.shape)
        return isinstance(self.placement, Window) and self.placement & whole == self.placement

    def fill(self, out: np.ndarray, window: Window, *, raw: bool) -> None:
        first = self.bands[0]
        # Resampled and calibrated bands are read with margins, which the next window reads too.
        with _numbers_of(first, keep=not raw) as stored:
            dataset = _Reversed(stored, first.grid.shape, self.flips) if self.flips else stored
            read = partial(self._values, dataset, out.dtype)
            if isinstance(self.placement, Warp):
                self.placement.fill(out, window, read, first.resampling == "nearest")
                return
            wanted = window.moved(self.placement.top, self.placement.left)
            present = wanted & Window.of(first.grid.shape)
            if raw:
                dataset.read([band.index for band in self.bands], window=_ranges(wanted), out=out)
            elif present == wanted:
                read(present, out)
            else:
                out[:] = np.nan
                if 0 not in present.shape:
                    out[present.within(wanted)] = read(present)

    def _values(
        self, dataset: Any, dtype: np.dtype, window: Window, out: np.ndarray | None = None
    ) -> np.ndarray:
        """Floats for a window of the file, NaN where missing."""
        first = self.bands[0]
        if out is None:
            out = np.empty((len(self.bands), *window.shape), dtype)
        margin = any(band.slope for band in self.bands)
        around = window.grown(margin) & Window.of(first.grid.shape)
        values = np.empty((len(out), *around.shape), dtype) if margin else out
        indexes = [band.index for band in self.bands] + ([first.alpha] if first.alpha else [])
        numbers = dataset.read(indexes, window=_ranges(around))
        hidden = numbers[-1] == 0 if first.alpha else None
        if first.masked:
            hidden = dataset.read_masks(first.index, window=_ranges(around)) == 0
        for band, stored, plane in zip(self.bands, numbers, values, strict=False):
            decode(stored, plane, band.nodata, band.scale, band.offset, band.valid)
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
class _Reversed:
    """An open raster, read as if it were stored the other way round."""

    dataset: Any
    shape: tuple[int, int]
    axes: tuple[int, ...]

    def read(self, indexes: list[int], window: tuple, out: np.ndarray | None = None) -> np.ndarray:
        numbers = np.flip(self.dataset.read(indexes, window=self._stored(window)), self.axes)
        if out is not None:
            out[:] = numbers
        return numbers

    def read_masks(self, index: int, window: tuple) -> np.ndarray:
        return np.flip(self.dataset.read_masks(index, window=self._stored(window)), self.axes)

    def _stored(self, ranges: tuple) -> tuple:
        return _ranges(Window(*ranges[0], *ranges[1]).flipped(self.shape, self.axes))


@dataclass(frozen=True)
class BandReader:
    """Call it with a window to get (band, y, x). It holds no open file, and pickles."""

    runs: tuple[_Run, ...]
    masks: tuple[_Run, ...]
    dtype: np.dtype
    nodata: float | None  # None for floats, where a missing value is NaN

    def __call__(self, window: Window) -> np.ndarray:
        bands = [band for run in self.runs for band in run.bands]
        out = np.empty((len(bands), *window.shape), self.dtype)
        start = 0
        for run in self.runs:
            run.fill(out[start : start + len(run.bands)], window, raw=self.dtype.kind != "f")
            start += len(run.bands)
        for mask in self.masks:
            flags = np.empty((len(mask.bands), *window.shape), np.float32)
            mask.fill(flags, window, raw=False)
            hidden = (np.abs(flags) > 0).any(axis=0)
            for band, plane in zip(bands, out, strict=True):
                if not band.derived:
                    plane[hidden] = np.nan
        return out


def band_reader(
    bands: Sequence[Band], grid: Grid, masks: Sequence[Band] = (), floats: DTypeLike = np.float32
) -> BandReader:
    """A reader of `bands` on `grid`. Where a mask is not zero, bands not derived are missing.

    Integers of up to 32 bits stay as stored if nothing has to be done to them; else it reads
    `floats`.
    """
    runs = _runs(bands, grid)
    dtype, nodata = np.dtype(bands[0].dtype), bands[0].nodata
    alike = all(b.plain and (b.dtype, b.nodata) == (bands[0].dtype, nodata) for b in bands)
    if alike and not masks and is_narrow(dtype) and all(run.covers for run in runs):
        return BandReader(runs, (), dtype, nodata)
    nearest = [replace(mask, resampling="nearest") for mask in masks]
    return BandReader(runs, _runs(nearest, grid), np.dtype(floats), None)


def placement(source: Grid, target: Grid, name: str) -> Window | Warp:
    """Where `target` lies in `source`: a window if their pixels coincide, or else a warp."""
    if not (source.georeferenced and target.georeferenced) and source.shape == target.shape:
        return Window.of(source.shape)
    if source.georeferenced != target.georeferenced:
        which = "the scene" if source.georeferenced else "it"
        raise InputError(
            name,
            f"{which} has no georeferencing, and their sizes differ ({source.shape} against the "
            f"scene's {target.shape})",
            "georeference both",
        )
    if not source.overlaps(target):
        raise InputError(
            name,
            f"does not overlap the scene ({source.place} against {target.place})",
            "check that it is the right file, with the right CRS",
        )
    if (source.crs is None) != (target.crs is None):
        log.warning("%s: only one of it and the scene has a CRS; taking them to share it", name)
    if offset := target.offset_in(source):
        top, left = offset
        return Window(top, top + target.shape[0], left, left + target.shape[1])
    return Warp.between(source, target)


def _runs(bands: Sequence[Band], grid: Grid) -> tuple[_Run, ...]:
    return tuple(_run(tuple(group), grid) for _, group in groupby(bands, _READ_TOGETHER))


def _run(bands: tuple[Band, ...], grid: Grid) -> _Run:
    own, name = bands[0].grid, redacted(bands[0].path)
    if not (own.georeferenced or grid.georeferenced) and own.shape != grid.shape:
        raise InputError(
            name,
            f"has no georeferencing, and its size {own.shape} is not the scene's {grid.shape}",
            "georeference both",
        )
    placed = own.georeferenced and grid.georeferenced
    flips = tuple({*own.flips} ^ {*grid.flips}) if placed else ()
    return _Run(bands, placement(own.flipped(flips), grid, name), flips)


@contextmanager
def _numbers_of(band: Band, keep: bool) -> Iterator[Any]:
    if band.stamp and is_remote(band.path):
        forget_other_versions(band.path, band.stamp)
    if band.variable is None:
        placed, version = not band.grid.transform.is_identity, band.stamp if keep else ()
        with opened(band.path, georeferenced=placed, version=version) as dataset:
            yield dataset
    elif band.path.lower().endswith(".hdf"):
        from rasterseg.io.read.aster_hdf import opened_field

        with opened_field(band.path, band.variable) as field:
            yield field
    else:
        from rasterseg.io.read.zarr import opened_variable

        with opened_variable(band.path, band.variable) as variable:
            yield variable


def _ranges(window: Window) -> tuple[tuple[int, ...], ...]:
    return window[:2], window[2:]
